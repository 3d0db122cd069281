"""The steady state of a job of long samples: a cache full of samples part-way through, decoding.

`gpu.py` runs it. Each sampler fills the same share of its own cache with samples whose contexts are
spread as in a long job. Random weights accept no draft, so in ours the recorded tokens stand in
for the drawn ones.
"""

import itertools
import time
from dataclasses import dataclass

import numpy as np
import torch

import traces
import workloads
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.sampling.native import NativeSampler
from winnow.sampling.native.draft_policy import DraftPolicy
from winnow.sampling.native.pages import PAGE
from winnow.sampling.native.runner import Runner
from winnow.stages import Draw, Request

TEMPERATURE, TOP_P = 0.6, 0.95
FILLED = 0.85  # of the cache at the start; the samples grow into the rest


@dataclass(frozen=True)
class Size:
    shape: str = "8B"
    seconds: float = 10.0  # for each setting
    scale: float = 1.0  # of the recorded lengths
    ahead: int = 4000  # recorded tokens that each sample still has to draw
    most_cached: int = 1 << 40


TOY = Size("tiny", seconds=0.5, scale=0.01, most_cached=600)


@dataclass(frozen=True)
class InFlight:
    problem: int
    so_far: list[int]
    to_come: list[int]


def in_flight(cache_tokens: int, size: Size) -> list[InFlight]:
    """A job's slots hold a long sample for longer, and are anywhere along it with equal chance.

    Where a recorded text is shorter than the context that it is given, padding goes before it.
    """
    lengths = np.array([n for row in traces.outcomes() for n in row["completion_tokens"]])
    running = (lengths[:, None] > np.arange(0, lengths.max(), 50)).sum(0)  # at each context
    budget = FILLED * min(cache_tokens, size.most_cached)
    mean = size.scale * (lengths**2).sum() / (2 * lengths.sum())
    count = max(1, round(budget / mean))
    shares = (np.arange(count) + 0.5) / count
    contexts = 1 + np.searchsorted(running.cumsum() / running.sum(), shares)
    contexts = np.random.default_rng(0).permutation(contexts * budget / contexts.sum()).astype(int)

    files = zip(*map(traces.long_texts, (traces.DEEPSEEK, traces.GPT_OSS)), strict=True)
    texts = (
        (number, ids)
        for number, problem in enumerate(itertools.cycle([p for pair in files for p in pair]))
        for ids in traces.tokenised([problem])[0].samples
        if len(ids) > size.ahead
    )
    found = []
    for index, (context, (problem, ids)) in enumerate(zip(contexts.tolist(), texts, strict=False)):
        at = min(context, len(ids) - size.ahead)
        padding = [1000 + index] * (1 + context - at)  # its own, so that no two share a prefix
        found.append(InFlight(problem, padding + ids[:at], ids[at : at + size.ahead]))
    return found


class _Replaying(Runner):
    """A sample's seed says where its recorded tokens lie in `script`, less its position."""

    def __init__(self, backbone, *arguments, **keywords):
        self.script = torch.zeros(1 << 21, dtype=torch.int64, device=backbone.device)
        self.reads = self.rows = 0
        super().__init__(backbone, *arguments, **keywords)

    def start(self, states, table, steps, plan):
        self.reads, self.rows = self.reads + steps * len(states), self.rows + steps * plan.rows
        super().start(states, table, steps, plan)

    def _draw(self, hidden, own, positions, filtered):
        _, logprobs = super()._draw(hidden, own, positions, filtered)
        return self.script[(own["seed"] + positions) % len(self.script)], logprobs


class _Sampler(NativeSampler):
    _runner_class = _Replaying


def started_native(size: Size, cache: str) -> tuple[_Sampler, list[InFlight]]:
    folder = workloads.checkpoint(size.shape)
    engine = EngineConfig(model=str(folder), backend="native", kv_cache_dtype=cache)
    sampler = _Sampler(engine, Precision())
    runner, scheduler = sampler._decoder._runner, sampler._decoder.scheduler
    samples = in_flight(scheduler.pages.count * PAGE, size)
    with torch.inference_mode():
        script = torch.tensor([one.to_come for one in samples]).flatten() % sampler._vocabulary
        runner.script[: len(script)] = script
    decoding = Decoding(temperature=TEMPERATURE, top_p=TOP_P)
    for index, one in enumerate(samples):
        prompt, so_far = f"Problem {one.problem}", [t % sampler._vocabulary for t in one.so_far]
        position = len(sampler._prompts.chat.encode([prompt])[0]) - 1 + len(so_far)
        seed = len(runner.script) + index * size.ahead - position
        draw = Draw(index, seed, len(so_far) + size.ahead, so_far)
        sampler.submit([Request(str(one.problem), prompt, [draw], decoding)])
    while scheduler.waiting:
        sampler.collect(0)
    return sampler, samples


def native(cache: str, toy: bool = False) -> dict:
    """`--draft auto`, `on` and `off` in turn, on one engine and from the same contexts."""
    began, size = time.perf_counter(), TOY if toy else Size()
    sampler, samples = started_native(size, cache)
    start_up = time.perf_counter() - began
    figures = _steady_state(sampler, size, "auto")
    result = _result(samples, figures.pop("tokens/s"), start_up) | figures
    for draft in ("on", "off"):
        result[f"tokens/s, --draft {draft}"] = _steady_state(sampler, size, draft)["tokens/s"]
    return result | {"preemptions": sampler._decoder.scheduler.preemptions}


def _steady_state(sampler: _Sampler, size: Size, draft: str) -> dict:
    decoder = sampler._decoder
    runner, state = decoder._runner, decoder.scheduler.slots.state
    decoder.poll()
    decoder._policy = DraftPolicy(draft, runner.costs)
    runner.reads = runner.rows = 0
    before, start = state.copy(), time.perf_counter()
    ended = sampler.collect(size.seconds)
    decoder.poll()
    seconds, drawn = time.perf_counter() - start, state["drawn"] - before["drawn"]
    assert not ended, "a sample used up its recorded tokens"
    # The next setting starts from the same lengths. Its text is new, or the n-grams would know it.
    with torch.inference_mode():
        for slot, sample in decoder.scheduler.slots.samples.items():
            at = sampler._replies[sample].draw.index * size.ahead
            own = runner.script[at : at + size.ahead]
            own.copy_(own.roll(-int(drawn[slot])))
    state["drawn"] -= drawn
    state["position"] -= drawn
    tokens = int(drawn.sum())
    return {
        "tokens/s": tokens / seconds,
        "tokens a read": tokens / runner.reads,
        "rows a token": runner.rows / tokens if runner.costs.plain else None,
    }


def stock_vllm(cache: str, toy: bool = False) -> dict:
    """With no drafts. The result also gives what vLLM's own drafts reach in a replay."""
    size = TOY if toy else Size()
    began, folder = time.perf_counter(), workloads.checkpoint(size.shape)
    settings = workloads.vllm_settings(folder) or {"kv_cache_dtype": cache}  # FP8 only on a GPU
    from vllm import LLM, SamplingParams
    from vllm.sampling_params import RequestOutputKind

    llm = LLM(str(folder), **settings)
    engine, config = llm.llm_engine, llm.llm_engine.vllm_config
    samples = in_flight(config.cache_config.num_gpu_blocks * config.cache_config.block_size, size)
    vocabulary = config.model_config.get_vocab_size()
    for index, one in enumerate(samples):
        options = {
            "max_tokens": size.ahead,
            "ignore_eos": True,
            "output_kind": RequestOutputKind.DELTA,
        }
        params = SamplingParams(temperature=TEMPERATURE, top_p=TOP_P, **options)
        ids = [token % vocabulary for token in one.so_far]
        engine.add_request(str(index), {"prompt_token_ids": ids}, params)
    decoding = set()
    while len(decoding) < len(samples):
        decoding |= {output.request_id for output in engine.step()}
    start, tokens = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < size.seconds:
        tokens += sum(len(output.outputs[0].token_ids) for output in engine.step())
    engine.engine_core.shutdown()
    replayed = {"tokens a read, its n-gram drafts in a replay": ngram_tokens_a_read(samples)}
    return _result(samples, tokens / seconds, start - began) | replayed


def ngram_tokens_a_read(samples: list[InFlight], depth: int = 4) -> float:
    """vLLM's method: what followed the first earlier match of the last 6 to 2 tokens."""
    reads = tokens = 0
    for one in samples:
        text, firsts, at, indexed = one.so_far + one.to_come, {}, len(one.so_far), 6
        while at < len(text):
            for end, order in itertools.product(range(indexed, at), range(2, 7)):
                firsts.setdefault(tuple(text[end - order : end]), end)
            contexts, indexed = (
                (tuple(text[max(at - n, 0) : at]) for n in range(6, 1, -1)),
                max(at, 6),
            )
            match = next((firsts[context] for context in contexts if context in firsts), at)
            pairs = zip(text[match : min(match + depth, at)], text[at : at + depth], strict=False)
            at += 1 + sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
            reads += 1
        tokens += at - len(one.so_far)
    return tokens / reads


def _result(samples: list[InFlight], rate: float, start_up: float) -> dict:
    return {
        "tokens/s": rate,
        "samples": len(samples),
        "mean context": sum(len(one.so_far) for one in samples) // len(samples),
        "start-up and prefill, s": start_up,
    }
