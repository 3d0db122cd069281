"""An estimate of whole jobs of long samples: the real schedulers, on a cost model of an H100.

The job loop, the checker, the store, and the native sampler's scheduler and draft policy are the
product's. Only the GPU is simulated, on a clock of its own.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

import harness
import replay
import self_drafts
import traces
from winnow.config.job import Job
from winnow.config.sampling import Decoding
from winnow.pipeline.run import run_job
from winnow.records import Candidate, Key, Problem
from winnow.sampling.native.admission import AdmissionLimit
from winnow.sampling.native.capacity import Capacity
from winnow.sampling.native.decoder import Decoder
from winnow.sampling.native.draft_policy import (
    CHANCES,
    FIXED_CHANCE,
    NGRAM_DEPTH,
    SELF_DEPTH,
    StepCosts,
    StepPlan,
)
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


@dataclass(frozen=True)
class Setting:
    drafts: str = "none"  # what the runner has, as `runner.Drafters`; `--draft auto` chooses
    fp8: bool = False
    until_correct: int | None = None
    agreement: float | None = None  # in place of the measured one
    replayed_ngrams: bool = False  # they gain what they do in `drafts.py`, which is less
    scale: float = 1.0  # of the recorded lengths


def ngram_curve(replayed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Rows and tokens of a sample's pass, as n-gram drafts get bolder.

    It is the long samples' mean in `drafts.py`, as `replayed` or scaled to what `self_drafts.py`
    measured.
    """
    table = json.loads((harness.RESULTS / "drafts.json").read_text())["tables"][0]
    long = [row for row in table if "Llama" not in row["samples"]]
    points = [[r for r in long if r["least chance"] == c] for c in (FIXED_CHANCE, CHANCES[-1])]
    tokens = [fmean(row["tokens a read"] for row in rows) for rows in points]
    rows = [fmean(row["tokens a read"] * row["rows a token"] for row in rows) for rows in points]
    gain = tokens[0] if replayed else self_drafts.measured()["tokens a draft pass"]
    scale = (gain - 1) / (tokens[0] - 1)
    return tuple(1 + scale * (np.array([1, *curve]) - 1) for curve in (rows, tokens))


class Gpu:
    """Stands in for the native sampler's runner, and for its n-gram drafter."""

    def __init__(self, capacity: Capacity, token_bytes: int, setting: Setting) -> None:
        self.clock, self.ngrams, self._curve = 0.0, self, ngram_curve(setting.replayed_ngrams)
        self._random, self._view = np.random.default_rng(0), capacity.draft_view.tokens
        self._agreement = setting.agreement or self_drafts.measured()["agreement"]
        sizes = [capacity.batch_sizes, capacity.draft_sizes]
        if setting.drafts == "both":
            sizes += [capacity.draft_sizes, capacity.verifying_sizes]
        token = token_bytes / BANDWIDTH
        verified = max(token, (SELF_DEPTH + 1) * PAIR_FLOPS / MATRIX_RATE)
        seconds = ({n: step_seconds(n) for n in some} for some in sizes)
        self.costs = StepCosts(*seconds, cached_token=token, verified_token=verified)

    def prefill(self, work: Prefill) -> None:
        if work.ids:
            pairs = sum(length**2 / 2 for length in work.lengths)
            self.clock += step_seconds(len(work.ids)) + pairs * PAIR_FLOPS / MATRIX_RATE

    def start(self, states: np.ndarray, _table: np.ndarray, steps: int, plan: StepPlan) -> None:
        size, cached, costs = (steps, len(states)), states["position"], self.costs
        rejected = np.zeros(size, bool)
        if plan.draft_passes:
            drafted = self._drafted(plan, size)
            drawn = np.minimum(drafted + 1, self._random.geometric(1 - self._agreement, size))
            rejected = drawn <= drafted
            read = np.minimum(cached, self._view).sum() * costs.cached_token
            seconds = plan.draft_passes * (step_seconds(plan.draft_rows) + read)
            seconds += cached.sum() * costs.verified_token
        else:
            rows = plan.rows if plan.least_chance else len(states)
            drawn, seconds = self._with_ngrams(rows, size), cached.sum() * costs.cached_token
        self.clock += steps * (seconds + step_seconds(plan.rows))
        left = states["end"] - states["position"]
        alive = drawn.cumsum(0) - drawn < left
        states["fresh"] = np.minimum(drawn.sum(0), left)
        states["passes"], states["rejections"] = alive.sum(0), (alive & rejected).sum(0)
        states["position"] += states["fresh"]
        states["alive"] = states["position"] < states["end"]
        self._states = states

    def _with_ngrams(self, rows: int, size: tuple[int, ...]) -> np.ndarray:
        """The tokens of each sample's pass. Most n-gram drafts give none, and a few give many."""
        mean = np.interp(rows / size[-1], *self._curve)
        return np.minimum(self._random.geometric(1 / mean, size), NGRAM_DEPTH + 1)

    def _drafted(self, plan: StepPlan, size: tuple[int, int]) -> np.ndarray:
        """The drafts' lengths, with the longest cut until all have rows in the full pass."""
        drafted = self._with_ngrams(plan.draft_rows, (plan.draft_passes, *size)).sum(0)
        wanted = drafted[:, None] > np.arange(SELF_DEPTH)[:, None]  # [steps, depth, samples]
        ranks = wanted.reshape(len(wanted), -1).cumsum(1).reshape(wanted.shape)
        return (wanted & (ranks <= plan.rows - size[1])).sum(1)

    def finish(self, samples: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        nothing = np.zeros((samples, self._states["fresh"].max()), np.int32)
        return self._states, nothing, nothing

    def chances_seen(self) -> np.ndarray:
        counts = np.zeros(len(CHANCES))
        for rows, tokens in zip(*map(np.diff, self._curve), strict=True):
            counts[np.count_nonzero(tokens / rows < CHANCES)] += rows
        return counts


class Simulated:
    def __init__(self, problems: dict[str, list[tuple[int, str]]], setting: Setting) -> None:
        token_bytes = TOKEN_BYTES // 2 if setting.fp8 else TOKEN_BYTES
        tokens = int(CACHE_BYTES / token_bytes)
        sizes = (8, 16, 32, 64, *range(128, tokens // 512, 128), tokens // 512)
        capacity = Capacity(sizes[-1], tokens // PAGE, 8, 16384, sizes)
        self.gpu, self._problems = Gpu(capacity, token_bytes, setting), problems
        self.decoder = Decoder(self.gpu, capacity, "off" if setting.drafts == "none" else "auto")
        self._admission = AdmissionLimit(capacity, self.gpu.costs, int(setting.scale * LONGEST))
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


def play(count: int, seed: int, setting: Setting) -> dict:
    draw = random.Random(seed)
    rows = draw.sample(traces.outcomes(), count)
    samples = {}
    for row in rows:
        lengths = [max(1, int(setting.scale * tokens)) for tokens in row["completion_tokens"]]
        samples[row["unique_id"]] = draw.sample(
            [*zip(lengths, row["final_answers"], strict=True)], N
        )
    sampler = Simulated(samples, setting)
    problems = [Problem(row["unique_id"], row["unique_id"], row["answer"]) for row in rows]
    values = {"n": N, "max_tokens": LONGEST, "in_process": True}
    if setting.until_correct:
        values["until_correct"] = setting.until_correct
    with tempfile.TemporaryDirectory() as out:
        job = Job.from_values(values)
        summary = run_job(problems, out, job, sampler=replay.plan(lambda _: sampler))
    figures = {"seconds": float(sampler.gpu.clock), "tokens": sampler.tokens, "kept": summary.kept}
    return figures | {"drawn": sampler.decoder.tokens, "reads": sampler.decoder.full_reads}


@cache
def played(count: int, seeds: int, setting: Setting) -> dict:
    runs = [play(count, seed, setting) for seed in range(seeds)]
    total = {name: sum(one[name] for one in runs) for name in runs[0]}
    figures = {
        "tokens a full read": total["drawn"] / total["reads"],
        "tokens/s": total["tokens"] / total["seconds"],
        "kept a GPU-hour": 3600 * total["kept"] / total["seconds"],
    }
    print(count, setting, figures, flush=True)
    return figures


LEVERS = {
    "none": Setting(),
    "n-gram drafts alone": Setting("n-grams"),
    "`--draft auto`": Setting("both"),
    "an FP8 cache, without drafts": Setting(fp8=True),
    "an FP8 cache and `--draft auto`": Setting("both", fp8=True),
    f"the same, with `--until-correct {KEEP}`": Setting("both", fp8=True, until_correct=KEEP),
}
CAUTIOUS = {
    "`--draft auto`, with the replays' n-grams": Setting("both", replayed_ngrams=True),
    "the same, with an FP8 cache": Setting("both", fp8=True, replayed_ngrams=True),
}
HARD_CASES = {
    **{f"an agreement of {a}": Setting("both", agreement=a) for a in (0.3, 0.6, 0.7, 0.8)},
    **{f"1/{n} of the lengths": Setting("both", scale=1 / n) for n in (4, 8, 32)},
}


def gains(count: int, seeds: int, levers: dict[str, Setting]) -> list[dict]:
    base = played(count, seeds, Setting())["kept a GPU-hour"]
    return [
        {"problems": count, "lever": lever, **row, "gain": f"{row['kept a GPU-hour'] / base:.2f}x"}
        for lever, setting in levers.items()
        for row in [played(count, seeds, setting)]
    ]


def against_ngrams(count: int) -> list[dict]:
    rows = []
    for case, setting in HARD_CASES.items():
        alone = replace(setting, drafts="n-grams", agreement=None)
        auto, ngrams = (played(count, 1, one)["tokens/s"] for one in (setting, alone))
        rows.append({"case": case, "`--draft auto` against n-grams alone": f"{auto / ngrams:.3f}x"})
    return rows


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    harness.publish(
        "think-estimate",
        "Whole jobs of long samples: an estimate",
        f"""An estimate until a GPU confirms it. The product's job loop, native scheduler and draft
        policy run on a cost model of Qwen3-8B on an H100: {BANDWIDTH / 1e12:g} TB/s,
        {MATRIX_RATE / 1e12:g} TFLOP/s and {CACHE_BYTES / 1e9:g} GB of cache. It counts the matrix
        products and the reads of the cache, and no smaller kernel. Lengths and answers are those
        recorded for that model on AIME and HMMT, N={N}, keeping {KEEP} a problem. The agreement and
        the n-grams' tokens a pass are those measured on SmolLM3-3B with `--draft self`; two rows
        take the n-grams' lower gain in the replays, which cover far more text. Prefill,
        preemption and the tail are included. The small job is the total of five draws of its
        problems. The last table is the large job where the model's own drafts gain little.""",
        gains(90, 1, LEVERS | CAUTIOUS),
        gains(8, 5, LEVERS),
        against_ngrams(90),
    )
