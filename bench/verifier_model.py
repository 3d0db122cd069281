"""How well a small real model settles the outside answers that the rules leave undecided.

Each reply is kept in a file as it comes, so the measurement can be stopped and taken up again.
"""

import argparse
import copy
import json
from collections import Counter
from functools import cache, partial, reduce
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from check import OUTSIDE
from harness import markdown, publish, read_rows
from winnow import verify
from winnow.answers.settling import dispute_over
from winnow.judging.rubric import Rubric
from winnow.records import Problem, digest

MODEL = "HuggingFaceTB/SmolLM3-3B"
BATCH = 16
HADAMARD = reduce(torch.kron, [torch.tensor([[1.0, 1], [1, -1]])] * 6) / 8
MOST_TOKENS = 80
DEVELOPMENT = "b4"  # problems whose digests sort after this are for working on the prompt


class Case(NamedTuple):
    problem: Problem
    answer: str  # what the verifier is shown of the response
    right: bool


def undecided() -> dict[str, list[Case]]:
    """The distinct undecided answers, in two parts that share no problem."""
    by_problem: dict[str, dict[str, Case]] = {}
    for name in OUTSIDE:
        for row in read_rows(f"verifier/outside/{name}.jsonl.gz"):
            problem = Problem("", row.get("question") or "", row["reference"])
            check = verify(problem.reference, row["response"], problem=problem.text)
            dispute = dispute_over(check, problem, row["response"], cut_off=False)
            if check.verdict == "undecided" and dispute:
                cases = by_problem.setdefault(digest(problem.text + row["reference"]), {})
                cases.setdefault(dispute.answer, Case(problem, dispute.answer, row["correct"]))
    parts: dict[str, list[Case]] = {"test": [], "development": []}
    for key in sorted(by_problem):
        part = "test" if key < DEVELOPMENT else "development"
        parts[part] += by_problem[key].values()
    return parts


def replies_to(prompts: list[str], file: Path) -> list[str]:
    lines = file.read_text(encoding="utf-8").splitlines() if file.exists() else []
    kept = dict(map(json.loads, lines))
    if missing := sorted({one for one in prompts if digest(one) not in kept}):
        model = load_model()
        model.read_shared_start(prompts)
        missing.sort(key=lambda prompt: len(model.encode(prompt)))
        for start in range(0, len(missing), BATCH):
            batch = missing[start : start + BATCH]
            new = dict(zip(map(digest, batch), model.answer(batch), strict=True))
            with file.open("a", encoding="utf-8") as end:
                end.writelines(json.dumps(pair) + "\n" for pair in new.items())
            kept |= new
    return [kept[digest(prompt)] for prompt in prompts]


def rotated(x: torch.Tensor) -> torch.Tensor:
    """Spreads large values over their neighbours. Rotating both factors keeps their product."""
    return (x.float().unflatten(-1, (-1, len(HADAMARD))) @ HADAMARD).flatten(-2)


class Model:
    """Greedy replies without thinking, in 8-bit products, which a CPU does twice as fast."""

    def __init__(self) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self._model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
        self._model.get_input_embeddings().register_forward_hook(lambda *call: call[-1].float())
        for layer in self._model.modules():
            if isinstance(layer, torch.nn.Linear):
                weight = rotated(layer.weight.detach())
                steps = weight.abs().amax(1) / 127
                weight = torch.quantize_per_channel(weight, steps, 0 * steps.long(), 0, torch.qint8)
                layer.forward = partial(self._linear, torch.ops.quantized.linear_prepack(weight))
                del layer.weight

    def _linear(self, weight: Any, x: torch.Tensor) -> torch.Tensor:
        """Each token has its own scale, and padding is skipped."""
        real = self._mask[:, -x.shape[1] :].bool()
        rows = rotated(x[real])
        scales = rows.abs().amax(1, keepdim=True)
        products = torch.ops.quantized.linear_dynamic(rows / scales, weight, True).mul_(scales)
        return x.new_zeros(*real.shape, products.shape[1]).index_put_((real,), products)

    def encode(self, prompt: str) -> list[int]:
        turns = [{"role": "user", "content": prompt}]
        text = self._tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        return list(self._tokenizer(text, add_special_tokens=False).input_ids)

    @torch.inference_mode()
    def read_shared_start(self, prompts: list[str]) -> None:
        columns = zip(*(self.encode(prompt)[:-1] for prompt in prompts), strict=False)
        self._prefix = [ids[0] for ids in takewhile(lambda ids: len(set(ids)) == 1, columns)]
        self._mask = torch.ones(1, len(self._prefix))
        output = self._model(torch.tensor([self._prefix]), use_cache=True, logits_to_keep=1)
        self._cache = output.past_key_values

    @torch.inference_mode()
    def answer(self, prompts: list[str]) -> list[str]:
        rests = [self.encode(prompt)[len(self._prefix) :] for prompt in prompts]
        width, pad = max(map(len, rests)), self._tokenizer.eos_token_id
        # The padding goes between the shared start and each prompt's own part.
        ids = torch.tensor([[pad] * (width - len(rest)) + rest for rest in rests])
        mask = torch.tensor(
            [[1] * len(self._prefix) + [0] * (width - len(r)) + [1] * len(r) for r in rests]
        )
        cache = copy.deepcopy(self._cache)
        cache.batch_repeat_interleave(len(prompts))
        replies: list[list[int]] = [[] for _ in prompts]
        running = replies
        while running and len(running[0]) < MOST_TOKENS:
            self._mask = mask
            positions = mask.cumsum(1)[:, -ids.shape[1] :] - 1
            logits = self._model(
                ids, mask, positions, past_key_values=cache, use_cache=True, logits_to_keep=1
            ).logits
            ids = logits.argmax(-1)
            for reply, token in zip(running, ids.flatten().tolist(), strict=True):
                reply.append(token)
            # Unlike `generate`, this drops the replies that have ended.
            going = [at for at, reply in enumerate(running) if reply[-1] != pad]
            if len(going) < len(running):
                running, ids, mask = [running[at] for at in going], ids[going], mask[going]
                cache.batch_select_indices(torch.tensor(going, dtype=torch.long))
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        return list(self._tokenizer.batch_decode(replies, skip_special_tokens=True))


load_model = cache(Model)


def measure(cases: list[Case], rubric: Rubric, file: Path) -> list[dict[str, Any]]:
    replies = replies_to([rubric.prompt(one.problem, one.answer) for one in cases], file)
    counts: Counter[tuple[bool, float | None]] = Counter()
    for case, reply in zip(cases, replies, strict=True):
        grade = rubric.read(reply, case.problem, case.answer)
        counts[case.right, grade.score if grade and grade.score in (0, 1) else None] += 1
    return [
        {
            "label": "right" if right else "wrong",
            "answers": sum(case.right == right for case in cases),
            "accepted": counts[right, 1],
            "rejected": counts[right, 0],
            "left undecided": counts[right, None],
        }
        for right in (True, False)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="the file that keeps the replies")
    parser.add_argument(
        "--try", dest="prompt", type=Path, help="a prompt, for the development part"
    )
    options = parser.parse_args()
    parts = undecided()
    if options.prompt:
        rubric = Rubric.to_verify(options.prompt.read_text(encoding="utf-8").removesuffix("\n"))
        print(markdown(measure(parts["development"], rubric, options.cache)))
        return
    right, wrong = rows = measure(parts["test"], Rubric.to_verify(), options.cache)
    publish(
        "check-verifier-model",
        "A small model as the verifier",
        f"""SmolLM3-3B in 8 bits, greedy and without thinking, with the built-in prompt, on
        {len(parts["test"])} distinct answers from the seven outside sets that the rules leave
        undecided. {len(parts["development"])} others are kept apart for work on the prompt.
        The labels are the sets' own, mostly a model's, and some are doubtful.""",
        rows,
        note=f"""It settles {right["accepted"] + wrong["rejected"]} of {len(parts["test"])} as
        labelled, and accepts {wrong["accepted"]} of the {wrong["answers"]} wrong ones.""",
        command="python bench/verifier_model.py --cache FILE",
    )


if __name__ == "__main__":
    main()
