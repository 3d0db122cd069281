"""The rejection-sampling script that people write: generate, then verify, then grade."""

import multiprocessing
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import replay
import workloads


@dataclass(frozen=True)
class Work:
    model: str
    rubric: str
    prompts: list[str]
    replays: list[workloads.Replay]
    scale: float

    @classmethod
    def of(cls, model: Path, problems: int, scale: float) -> "Work":
        rubric, _ = workloads.scoring_inputs(model, "critic", 0)
        replays = workloads.replays(problems, scale)
        return cls(str(model), rubric, workloads.prompts(model, problems), replays, scale)

    def sample(self, problem: int, index: int) -> tuple[str, bool]:
        """Its text, and whether it is whole. A shortened one keeps its end, with the answer."""
        stored = self.replays[problem]
        text = stored.texts[index].removeprefix(replay.HEADER)
        whole = stored.lengths[index] < replay.LONGEST * self.scale
        return text[int(len(text) * (1 - self.scale)) :], whole


class Vllm:
    """Stock vLLM: compiled, with its own sampler, and with no seeds, which would slow that."""

    _running: "Vllm | None" = None

    def __init__(self, model: str, context: int, **settings: Any) -> None:
        began, settings = time.perf_counter(), workloads.vllm_settings(model) | settings
        import vllm

        self._llm = vllm.LLM(model, max_model_len=context, enable_prefix_caching=True, **settings)
        self._params = vllm.SamplingParams
        self.generate(["1 + 1", "2 + 2"], [[4], [8]], temperature=1)
        self.loading_seconds = time.perf_counter() - began

    @classmethod
    def started(cls, model: str, context: int = 8192, **settings: Any) -> "Vllm":
        """This process's engine, with nothing left in its prefix cache from an earlier run."""
        if cls._running is None:
            cls._running = cls(model, context, **settings)
        cls._running._llm.reset_prefix_cache()
        return cls._running

    def generate(self, prompts: list, lengths: list[list[int]], **sampling: Any) -> int:
        draws = [(p, length) for p, own in zip(prompts, lengths, strict=True) for length in own]
        params = [self._params(max_tokens=n, ignore_eos=True, **sampling) for _, n in draws]
        outputs = self._llm.generate([prompt for prompt, _ in draws], params, use_tqdm=False)
        return sum(len(output.outputs[0].token_ids) for output in outputs)

    def rendered(self, question: str) -> str:
        turns, tokenizer = [{"role": "user", "content": question}], self._llm.get_tokenizer()
        return tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)

    def grade(self, prompts: list[str]) -> None:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        self._llm.chat(chats, self._params(temperature=0, max_tokens=1), use_tqdm=False)


def _is_correct(reference: str, text: str) -> bool:
    from math_verify import parse, verify

    return bool(verify(parse(f"${reference}$"), parse(text)))


def script(work: Work, keep: int, temperature: float) -> dict:
    with multiprocessing.get_context("spawn").Pool() as pool:
        engine = Vllm.started(work.model)
        pool.starmap(_is_correct, [("1", "1")] * 64)
        start = time.perf_counter()

        lengths = [one.lengths for one in work.replays]
        tokens = engine.generate(work.prompts, lengths, temperature=temperature)
        sampling = time.perf_counter() - start
        samples = [
            (one.problem, text)
            for number, one in enumerate(work.replays)
            for text, whole in (work.sample(number, index) for index in range(workloads.N))
            if whole
        ]
        verdicts = pool.starmap(_is_correct, [(p.reference, text) for p, text in samples])
        correct = [sample for sample, right in zip(samples, verdicts, strict=True) if right]
        engine.grade([_filled(work.rubric, p.text, str(p.reference), text) for p, text in correct])
        distinct: dict[str, set[str]] = {}
        for problem, text in correct:
            distinct.setdefault(problem.id, set()).add("".join(text.split()))
        kept = sum(min(keep, len(texts)) for texts in distinct.values())
        seconds = time.perf_counter() - start
    workloads.stop_engines()
    result = {"kept/s": kept / seconds, "kept": kept, "seconds": seconds, "tokens": tokens}
    return result | {"loading, s": engine.loading_seconds, "sampled tokens/s": tokens / sampling}


def _filled(rubric: str, problem: str, reference: str, response: str) -> str:
    parts = {"problem": problem, "reference": reference, "response": response}
    return re.sub(r"\{(problem|reference|response)\}", lambda found: parts[found[1]], rubric)
