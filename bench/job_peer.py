"""The rejection-sampling script that people write: generate, then verify, then grade."""

import multiprocessing
import re
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import replay
import workloads
from winnow.sampling.vllm import set_environment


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


@dataclass(frozen=True)
class Result:
    engine: str
    kept: int
    seconds: float
    loading: float


class Vllm:
    name = "vllm"

    def __init__(self, model: str) -> None:
        set_environment()
        import torch
        import vllm

        on_cpu = {"dtype": "float32", "enforce_eager": True, "kv_cache_memory_bytes": 2 << 30}
        settings = {} if torch.cuda.is_available() else on_cpu
        self._llm = vllm.LLM(model, max_model_len=8192, enable_prefix_caching=True, **settings)
        self._params = vllm.SamplingParams

    def generate(self, prompts: list[str], lengths: list[list[int]], temperature: float) -> None:
        draws = [(p, length) for p, own in zip(prompts, lengths, strict=True) for length in own]
        params = [
            self._params(temperature=temperature, seed=seed, max_tokens=length, ignore_eos=True)
            for seed, (_, length) in enumerate(draws)
        ]
        self._llm.generate([prompt for prompt, _ in draws], params, use_tqdm=False)

    def grade(self, prompts: list[str]) -> None:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        self._llm.chat(chats, self._params(temperature=0, max_tokens=1), use_tqdm=False)


class Transformers:
    """Where there is no vLLM."""

    name = "transformers"

    def __init__(self, model: str) -> None:
        import transformers

        self._tokenizer = transformers.AutoTokenizer.from_pretrained(model, padding_side="left")
        self._model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype="float32")

    def generate(self, prompts: list[str], lengths: list[list[int]], temperature: float) -> None:
        for prompt, own in zip(prompts, lengths, strict=True):  # a batch runs to its longest
            self._model.generate(
                **self._tokenizer(prompt, return_tensors="pt"),
                do_sample=True,
                temperature=temperature,
                top_k=0,
                min_new_tokens=max(own),
                max_new_tokens=max(own),
                num_return_sequences=len(own),
            )

    def grade(self, prompts: list[str]) -> None:
        chats = [[{"role": "user", "content": prompt}] for prompt in sorted(prompts, key=len)]
        for start in range(0, len(chats), 8):
            batch = self._tokenizer.apply_chat_template(
                chats[start : start + 8],
                add_generation_prompt=True,
                padding=True,
                return_tensors="pt",
            )
            self._model.generate(**batch, max_new_tokens=1, do_sample=False)


def _is_correct(reference: str, text: str) -> bool:
    from math_verify import parse, verify

    return bool(verify(parse(f"${reference}$"), parse(text)))


def script(work: Work, keep: int, temperature: float) -> Result:
    began = time.perf_counter()
    with multiprocessing.get_context("spawn").Pool() as pool:
        engine = (Vllm if find_spec("vllm") else Transformers)(work.model)
        engine.generate(["1 + 1"], [[8]], temperature)
        pool.starmap(_is_correct, [("1", "1")] * 64)
        start = time.perf_counter()

        engine.generate(work.prompts, [one.lengths for one in work.replays], temperature)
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
        return Result(engine.name, kept, time.perf_counter() - start, start - began)


def _filled(rubric: str, problem: str, reference: str, response: str) -> str:
    parts = {"problem": problem, "reference": reference, "response": response}
    return re.sub(r"\{(problem|reference|response)\}", lambda found: parts[found[1]], rubric)
