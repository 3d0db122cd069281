"""An estimate of whole jobs of long samples: the real schedulers, on a cost model of an H100.

The job loop, the checker, the store, and the native sampler's scheduler and draft policy are the
product's. Only the GPU is simulated, on a clock of its own.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

import numpy as np

import harness
import replay
import traces
from winnow.config.job import Job
from winnow.config.sampling import Decoding
from winnow.pipeline.run import run_job
from winnow.records import Candidate, Key, Problem
from winnow.sampling.native.admission import AdmissionLimit
from winnow.sampling.native.capacity import Capacity
from winnow.sampling.native.decoder import Decoder
from winnow.sampling.native.draft_policy import CHANCES, DEPTH, StepCosts, StepPlan
from winnow.sampling.native.pages import PAGE
from winnow.sampling.native.scheduler import Prefill
from winnow.sampling.native.slots import Sample
from winnow.sampling.text import resolve
from winnow.stages import Request, SamplerInfo

BANDWIDTH, MATRIX_RATE, CACHE_BYTES = 2.7e12, 650e12, 54e9
PARAMETERS, TOKEN_BYTES = 7.6e9, 147_456  # Qwen3-8B: what a step multiplies by, and a cached token
PAIR_FLOPS = 4 * 4096 * 36  # attention's, for a query and a key
N, KEEP, PROMPT, LONGEST = 16, 4, 150, 40_960


def step_seconds(rows: int) -> float:
    return max(2 * PARAMETERS / BANDWIDTH, 2 * PARAMETERS * rows / MATRIX_RATE)


def draft_curve() -> tuple[list[float], list[float]]:
    """Rows and tokens for each read, as drafts get bolder: the long samples' mean in drafts.py."""
    table = json.loads((harness.RESULTS / "drafts.json").read_text())["tables"][0]
    long = [row for row in table if "Llama" not in row["samples"]]
    points = [
        [row for row in long if row["least chance"] == least]
        for least in sorted({row["least chance"] for row in long}, reverse=True)
    ]
    tokens = [fmean(row["tokens a read"] for row in rows) for rows in points]
    rows = [fmean(row["tokens a read"] * row["rows a token"] for row in rows) for rows in points]
    return [1, *rows], [1, *tokens]


class Gpu:
    """Stands in for the native sampler's runner, and for its drafter."""

    def __init__(self, capacity: Capacity, token_bytes: int) -> None:
        self.clock, self.drafter, self._curve = 0.0, self, draft_curve()
        self._random = np.random.default_rng(0)
        plain, drafting = (
            {n: step_seconds(n) for n in sizes}
            for sizes in (capacity.batch_sizes, capacity.draft_sizes)
        )
        self.costs = StepCosts(plain, drafting, token_bytes / BANDWIDTH)

    def prefill(self, work: Prefill) -> None:
        if work.ids:
            pairs = sum(length**2 / 2 for length in work.lengths)
            self.clock += step_seconds(len(work.ids)) + pairs * PAIR_FLOPS / MATRIX_RATE

    def start(self, states: np.ndarray, _table: np.ndarray, steps: int, plan: StepPlan) -> None:
        gain = np.interp(plan.rows / len(states), *self._curve) - 1 if plan.least_chance else 0
        drawn = steps + self._random.binomial(steps * DEPTH, gain / DEPTH, len(states))
        states["fresh"] = np.minimum(drawn, states["end"] - states["position"])
        cache = states["position"].sum() * self.costs.cached_token
        self.clock += steps * (step_seconds(plan.rows) + cache)
        states["position"] += states["fresh"]
        states["alive"] = states["position"] < states["end"]
        self._states = states

    def finish(self, samples: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        nothing = np.zeros((samples, self._states["fresh"].max()), np.int32)
        return self._states, nothing, nothing

    def chances_seen(self) -> np.ndarray:
        counts = np.zeros(len(CHANCES))
        for rows, tokens in zip(*map(np.diff, self._curve), strict=True):
            counts[np.count_nonzero(tokens / rows < CHANCES)] += rows
        return counts


class Simulated:
    def __init__(self, problems: dict[str, list[tuple[int, str]]], draft: Any, fp8: bool) -> None:
        token_bytes = TOKEN_BYTES // (1 + fp8)
        tokens = int(CACHE_BYTES / token_bytes)
        sizes = (8, 16, 32, 64, *range(128, tokens // 512, 128), tokens // 512)
        capacity = Capacity(sizes[-1], tokens // PAGE, 8, 16384, sizes)
        self.gpu, self._problems = Gpu(capacity, token_bytes), problems
        self.decoder = Decoder(self.gpu, capacity, draft)
        self._admission = AdmissionLimit(capacity, self.gpu.costs, LONGEST)
        self._keys: dict[Sample, Key] = {}
        self._done: list[Candidate] = []
        self.tokens, self.last_admission = 0, 0.0

    @property
    def info(self) -> SamplerInfo:
        return SamplerInfo("simulated", self._admission.slots, {}, self._admission.cheap_slots)

    def submit(self, requests: Sequence[Request]) -> None:
        for request in requests:
            for draw in request.draws:
                length = self._problems[request.problem_id][draw.index][0]
                sample = Sample(
                    [0] * PROMPT, request.problem_id.encode(), 0, resolve(Decoding()), length
                )
                self._keys[sample] = request.problem_id, draw.index
                self.decoder.scheduler.waiting.append(sample)

    def collect(self, timeout: float) -> list[Candidate]:
        """Until a sample ends, since the job has nothing to do before then."""
        decoder = self.decoder
        while self._keys and not (decoder.ended or self._done):
            decoder.launch()
            decoder.poll()
        for sample in decoder.ended:
            self._admission.ended(sample)
            self._finish(sample, "stop")
        decoder.ended.clear()
        self._admission.update(decoder.scheduler.slots)
        done, self._done = self._done, []
        return done

    def cancel(self, keys: Collection[Key]) -> None:
        for sample in self.decoder.remove(lambda sample: self._keys[sample] in keys):
            self._finish(sample, "cancelled")

    def close(self) -> None:
        pass

    def _finish(self, sample: Sample, reason: Any) -> None:
        problem, index = self._keys.pop(sample)
        text = f"Sample {index}: \\boxed{{{self._problems[problem][index][1]}}}"
        self.tokens += len(sample.tokens)
        self._done.append(Candidate(problem, index, text, reason, len(sample.tokens)))


def play(count: int, seed: int, draft: str, fp8: bool, **settings: Any) -> dict:
    draw = random.Random(seed)
    rows = draw.sample(traces.outcomes(), count)
    samples = {
        row["unique_id"]: draw.sample(
            [*zip(row["completion_tokens"], row["final_answers"], strict=True)], N
        )
        for row in rows
    }
    sampler = Simulated(samples, draft, fp8)
    problems = [Problem(row["unique_id"], row["unique_id"], row["answer"]) for row in rows]
    job = Job.from_values({"n": N, "max_tokens": LONGEST, "in_process": True} | settings)
    with tempfile.TemporaryDirectory() as out:
        summary = run_job(problems, out, job, sampler=replay.plan(lambda _: sampler))
    return {"seconds": sampler.gpu.clock, "tokens": sampler.tokens, "kept": summary.kept}


LEVERS = {
    "none": ("off", False, {}),
    "drafts": ("auto", False, {}),
    "an FP8 cache, without drafts": ("off", True, {}),
    "both": ("auto", True, {}),
    f"both, and --until-correct {KEEP}": ("auto", True, {"until_correct": KEEP}),
}


def table(count: int, seeds: int) -> list[dict]:
    rows = []
    for lever, (*choices, settings) in LEVERS.items():
        played = [play(count, seed, *choices, **settings) for seed in range(seeds)]
        seconds, tokens, kept = (sum(one[name] for one in played) for name in played[0])
        row = {"problems": count, "lever": lever, "tokens/s": tokens / seconds}
        rows.append(row | {"kept": kept, "kept a GPU-hour": 3600 * kept / seconds})
        print(rows[-1], flush=True)
    first = rows[0]["kept a GPU-hour"]
    return [row | {"gain": f"{row['kept a GPU-hour'] / first:.2f}x"} for row in rows]


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    harness.publish(
        "think-estimate",
        "Whole jobs of long samples: an estimate",
        f"""Not a measurement. The product's job loop and native scheduler run on a cost model of
        Qwen3-8B on an H100: {BANDWIDTH / 1e12:g} TB/s, {MATRIX_RATE / 1e12:g} TFLOP/s and
        {CACHE_BYTES / 1e9:g} GB of cache. Lengths and answers are those recorded for that model on
        AIME and HMMT, N={N}, keeping {KEEP} a problem. Drafts gain what they do in the replays of
        long samples. Prefill, preemption and the tail are included. The small job is the total of
        five draws of its problems.""",
        table(90, 1),
        table(8, 5),
    )
