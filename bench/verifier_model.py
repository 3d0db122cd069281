"""How well a small real model settles the outside answers that the rules leave undecided.

Each reply is kept in a file as it comes, so the measurement can be stopped and taken up again.
"""

import argparse
import copy
import json
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from check import OUTSIDE
from harness import markdown, publish, read_rows
from winnow import verify
from winnow.answers.settling import dispute_over
from winnow.judging.rubric import Rubric
from winnow.records import Problem, digest

MODEL = "HuggingFaceTB/SmolLM3-3B"
BATCH = 12
MOST_TOKENS = 100
TEST_SIZE = 155  # at least; the other answers are for working on the prompt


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
        part = "test" if len(parts["test"]) < TEST_SIZE else "development"
        parts[part] += by_problem[key].values()
    return parts


def replies_to(prompts: list[str], cache: Path) -> list[str]:
    lines = cache.read_text(encoding="utf-8").splitlines() if cache.exists() else []
    kept = dict(map(json.loads, lines))
    if missing := sorted({one for one in prompts if digest(one) not in kept}, key=len):
        model = Model(missing)
        for start in range(0, len(missing), BATCH):
            batch = missing[start : start + BATCH]
            new = dict(zip(map(digest, batch), model.answer(batch), strict=True))
            with cache.open("a", encoding="utf-8") as file:
                file.writelines(json.dumps(pair) + "\n" for pair in new.items())
            kept |= new
    return [kept[digest(prompt)] for prompt in prompts]


class Model:
    """Greedy replies without thinking. The start that all of the prompts share is read once."""

    def __init__(self, prompts: list[str]) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self._tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self._model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
        encoded = list(map(self._encode, prompts))
        shared = (at for at, ids in enumerate(zip(*encoded, strict=False)) if len(set(ids)) > 1)
        self._prefix = encoded[0][: next(shared, 1)]
        with torch.inference_mode():
            self._cache = self._model(
                torch.tensor([self._prefix]), use_cache=True, logits_to_keep=1
            ).past_key_values

    def _encode(self, prompt: str) -> list[int]:
        turns = [{"role": "user", "content": prompt}]
        text = self._tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        return list(self._tokenizer(text, add_special_tokens=False).input_ids)

    def answer(self, prompts: list[str]) -> list[str]:
        import torch

        rests = [self._encode(prompt)[len(self._prefix) :] for prompt in prompts]
        width, pad = max(map(len, rests)), self._tokenizer.eos_token_id
        # The padding goes between the shared start and each prompt's own part.
        ids = [self._prefix + [pad] * (width - len(rest)) + rest for rest in rests]
        mask = [[1] * len(self._prefix) + [0] * (width - len(r)) + [1] * len(r) for r in rests]
        with torch.inference_mode():
            cache = copy.deepcopy(self._cache)
            cache.batch_repeat_interleave(len(prompts))
            output = self._model.generate(
                torch.tensor(ids),
                attention_mask=torch.tensor(mask),
                past_key_values=cache,
                use_cache=True,
                do_sample=False,
                max_new_tokens=MOST_TOKENS,
                pad_token_id=pad,
            )
        return list(
            self._tokenizer.batch_decode(output[:, len(ids[0]) :], skip_special_tokens=True)
        )


def measure(cases: list[Case], rubric: Rubric, cache: Path) -> list[dict[str, Any]]:
    replies = replies_to([rubric.prompt(one.problem, one.answer) for one in cases], cache)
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
        f"""SmolLM3-3B in bfloat16, greedy and without thinking, with the built-in prompt, on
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
