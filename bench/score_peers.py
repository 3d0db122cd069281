"""The peers of bench/score.py, from text to scores, each written to be as fast as it can be.

Both tokenise in parallel and read a critic's grade from one token, so that 10 counts as 1.
"""

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

import workloads
from winnow.records import Group
from winnow.scoring.rubric import GRADE_CUE, critic_messages

MARKER = "<|endoftext|>"  # one token, which ends each step
ON_GPU = torch.cuda.is_available()
DTYPE = "bfloat16" if ON_GPU else "float32"

Peer = Callable[[list[Group]], list[float]]


class Tokens(NamedTuple):
    ids: list[int]
    reads: list[int]


class Texts:
    """Candidates to token ids and the places that are read."""

    def __init__(self, folder: Path, readout: str, rubric: str) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.readout, self.rubric = readout, rubric
        self.digits = self.tokenizer.convert_tokens_to_ids(list("123456789"))

    def chat(self, *contents: str) -> str:
        turns = [
            {"role": r, "content": c} for r, c in zip(("user", "assistant"), contents, strict=False)
        ]
        opened = len(turns) == 1
        return self.tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=opened
        )

    def text(self, group: Group, response: str) -> str:
        problem = group.problem
        if self.readout == "critic":
            (message,) = critic_messages(problem.text, response, problem.reference, self.rubric)
            return self.chat(message.content) + GRADE_CUE
        if self.readout == "steps":
            response = "".join(s.strip() + MARKER for s in response.split("\n\n") if s.strip())
        return self.chat(problem.text, response)

    def encode(self, texts: list[str]) -> list[list[int]]:
        fast = self.tokenizer.backend_tokenizer
        return [one.ids for one in fast.encode_batch_fast(texts, add_special_tokens=False)]

    def __call__(self, groups: list[Group]) -> list[Tokens]:
        encoded = iter(self.encode([self.text(g, text) for g in groups for text in g.responses]))
        prompts = self.encode([self.chat(group.problem.text) for group in groups])
        marker, found = self.tokenizer.convert_tokens_to_ids(MARKER), []
        for group, prompt in zip(groups, prompts, strict=True):
            for ids in islice(encoded, len(group.responses)):
                reads = [len(ids) - 1]
                if self.readout == "steps":
                    reads = [place for place, token in enumerate(ids) if token == marker]
                elif self.readout == "logprob":  # a leading line break can merge with the prompt's
                    start = len(prompt) - (ids[len(prompt) - 1] != prompt[-1])
                    reads = list(range(start - 1, len(ids) - 1))
                found.append(Tokens(ids, reads))
        return found


def expected_grade(logits: torch.Tensor) -> torch.Tensor:
    return logits.float().softmax(-1) @ torch.arange(1.0, 10, device=logits.device)


def padded_transformers(folder: Path, readout: str, rubric: str) -> Peer:
    """Batches sorted by length and padded on the right, which needs no mask. Only rows that are
    read go through the head."""
    texts, device = Texts(folder, readout, rubric), "cuda" if ON_GPU else "cpu"
    words = readout in ("critic", "logprob")
    auto = (
        transformers.AutoModelForCausalLM
        if words
        else transformers.AutoModelForSequenceClassification
    )
    model = auto.from_pretrained(folder, dtype=DTYPE).to(device)
    budget = 16384 if ON_GPU else 2048

    def values(batch: list[Tokens]) -> torch.Tensor:
        padded = [one.ids + [0] * (len(batch[0].ids) - len(one.ids)) for one in batch]
        ids = torch.tensor(padded, device=device)
        places = [(row, place) for row, one in enumerate(batch) for place in one.reads]
        rows, columns = torch.tensor(places, device=device).T
        hidden = model.model(ids, use_cache=False).last_hidden_state[rows, columns]
        if readout == "critic":
            return expected_grade(hidden @ model.lm_head.weight[texts.digits].T)
        if readout == "outcome":
            return model.score(hidden)[:, 0].float()
        if readout == "steps":
            each, how = model.score(hidden)[:, 0].float().sigmoid(), "amin"
        else:
            parts = zip(hidden.split(2048), ids[rows, columns + 1].split(2048), strict=True)
            loss = torch.nn.functional.cross_entropy
            each = -torch.cat(
                [loss(model.lm_head(h).float(), t, reduction="none") for h, t in parts]
            )
            how = "sum"
        return each.new_empty(len(batch)).scatter_reduce_(0, rows, each, how, include_self=False)

    @torch.inference_mode()
    def score(groups: list[Group]) -> list[float]:
        inputs = texts(groups)
        order = sorted(range(len(inputs)), key=lambda i: -len(inputs[i].ids))
        done, parts = 0, []
        while done < len(order):
            size = max(1, budget // len(inputs[order[done]].ids))
            parts.append(values([inputs[i] for i in order[done : done + size]]))
            done += size
        return torch.cat(parts).cpu()[torch.tensor(order).argsort()].tolist()

    return score


def stock_vllm(folder: Path, readout: str, rubric: str) -> Peer:
    """Compiled, with token ids in, the prefix cache on, and batches as large as ours."""
    settings = workloads.vllm_settings(folder)
    import vllm
    from vllm.config import PoolerConfig

    texts = Texts(folder, readout, rubric)
    settings |= {"dtype": DTYPE, "max_model_len": 8192, "enable_prefix_caching": True}
    if ON_GPU:  # the memory left over is for the logits of prompt_logprobs
        settings |= {"gpu_memory_utilization": 0.6, "max_num_seqs": 1024}
        settings["max_num_batched_tokens"] = 8192 if readout == "logprob" else 32768
    else:
        settings |= {"max_num_seqs": 64, "max_model_len": 2048, "max_num_batched_tokens": 4096}
    task = {"outcome": "classify", "steps": "token_classify"}.get(readout)
    if task:
        settings |= {"runner": "pooling", "pooler_config": PoolerConfig(task=task)}
    engine = vllm.LLM(str(folder), **settings)

    def score(groups: list[Group]) -> list[float]:
        inputs = texts(groups)
        prompts = [{"prompt_token_ids": one.ids} for one in inputs]
        if task:
            raw = vllm.PoolingParams(use_activation=False)
            pooled = engine.encode(prompts, raw, pooling_task=task, use_tqdm=False)
            logits = [output.outputs.data.float() for output in pooled]
            if readout == "outcome":
                return [float(one[0]) for one in logits]
            return [
                float(x[one.reads].min().sigmoid()) for x, one in zip(logits, inputs, strict=True)
            ]
        wanted = (
            {"logprob_token_ids": texts.digits} if readout == "critic" else {"prompt_logprobs": 0}
        )
        one_token = vllm.SamplingParams(max_tokens=1, temperature=0, detokenize=False, **wanted)
        outputs = engine.generate(prompts, one_token, use_tqdm=False)
        if readout == "critic":
            tops = [output.outputs[0].logprobs[0] for output in outputs]
            return expected_grade(
                torch.tensor([[t[d].logprob for d in texts.digits] for t in tops])
            ).tolist()
        return [
            sum(
                output.prompt_logprobs[place + 1][one.ids[place + 1]].logprob for place in one.reads
            )
            for output, one in zip(outputs, inputs, strict=True)
        ]

    return score
