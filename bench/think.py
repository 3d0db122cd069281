"""The steady state of a job of long samples: a cache full of samples part-way through, decoding.

`gpu.py` runs it. Each sampler fills the same share of its own cache with samples whose contexts are
spread as in a long job. Random weights accept no draft, so in ours the recorded tokens stand in
for the drawn ones, and a draft pass draws the recorded token as often as a real model agreed with
itself in `self_drafts.py`.
"""

import itertools
import time
from dataclasses import dataclass
from functools import partial
from unittest import mock

import numpy as np
import torch

import gpu_profile
import self_drafts
import traces
import workloads
from gpu_report import REPLAYED_DRAFTS
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.sampling.native import NativeSampler
from winnow.sampling.native.draft_policy import DraftPolicy
from winnow.sampling.native.paged_model import PagedModel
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
    other_drafts: tuple[str, ...] = ("on", "off")  # timed after auto


TOY = Size("tiny", seconds=0.5, scale=0.01, most_cached=600, other_drafts=("self", "on", "off"))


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
        chances = torch.rand(len(self.script), generator=torch.Generator().manual_seed(0))
        self._disagrees = (chances > self_drafts.measured()["agreement"]).to(backbone.device)
        self.plan = None
        super().__init__(backbone, *arguments, **keywords)

    def start(self, states, table, steps, plan):
        self.plan = plan
        super().start(states, table, steps, plan)

    def _run(self, one):
        self._model.draw = partial(self._draw, one.kind == "draft")
        super()._run(one)

    def _draw(self, is_draft, hidden, own, positions, filtered):
        _, logprobs = PagedModel.draw(self._model, hidden, own, positions, filtered)
        places = (own["seed"] + positions) % len(self.script)
        tokens = self.script[places]
        if is_draft:
            tokens = (tokens + self._disagrees[places]) % self._model.shape.vocabulary
        return tokens, logprobs


def started_native(size: Size, cache: str) -> tuple[NativeSampler, list[InFlight]]:
    folder = workloads.checkpoint(size.shape)
    engine = EngineConfig(model=str(folder), backend="native", draft="self", kv_cache_dtype=cache)
    with mock.patch("winnow.sampling.native.sampler.Runner", _Replaying):
        sampler = NativeSampler(engine, Precision(), decoding=Decoding(max_tokens=2048))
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
    while sampler._decoder.scheduler.waiting:
        sampler._decoder.poll()
        sampler._decoder.launch()
    return sampler, samples


def native(cache: str, toy: bool = False) -> dict:
    """`--draft auto` and then the other settings, on one engine and from the same contexts."""
    began, size = time.perf_counter(), TOY if toy else Size()
    sampler, samples = started_native(size, cache)
    decoder, start_up = sampler._decoder, time.perf_counter() - began
    with gpu_profile.busy_share() as busy:
        rate, tokens_a_read = _steady_state(sampler, size, "auto")
    result = _result(samples, rate, start_up) | busy
    result |= {
        "tokens a full read": tokens_a_read,
        "agreement, applied from a real model's": self_drafts.measured()["agreement"],
        "last plan": str(decoder._runner.plan),
    }
    result |= gpu_profile.costliest_kernels(decoder.launch)
    for draft in size.other_drafts:
        result[f"tokens/s, --draft {draft}"] = _steady_state(sampler, size, draft)[0]
    return result | {"preemptions": decoder.scheduler.preemptions}


def _steady_state(sampler: NativeSampler, size: Size, draft: str) -> tuple[float, float]:
    """Tokens a second, and tokens a full read."""
    decoder = sampler._decoder
    runner, state = decoder._runner, decoder.scheduler.slots.state
    decoder.poll()
    decoder._policy = DraftPolicy(draft, runner.costs, runner._capacity.draft_view.tokens)
    decoder.tokens = decoder.full_reads = 0
    before, start = state["drawn"].copy(), time.perf_counter()
    ended = sampler.collect(size.seconds)
    decoder.poll()
    seconds, drawn = time.perf_counter() - start, state["drawn"] - before
    assert not ended, "a sample used up its recorded tokens"
    # The next setting starts from the same lengths. Its text is new, or the n-grams would know it.
    with torch.inference_mode():
        for slot, sample in decoder.scheduler.slots.samples.items():
            at = sampler._replies[sample].draw.index * size.ahead
            own = runner.script[at : at + size.ahead]
            own.copy_(own.roll(-int(drawn[slot])))
    state["drawn"] -= drawn
    state["position"] -= drawn
    state["has_chosen"] = False
    return decoder.tokens / seconds, decoder.tokens / decoder.full_reads


def stock_vllm(cache: str, toy: bool = False) -> dict:
    """With no drafts. The result also gives what the better of its drafts reaches in a replay."""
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
    replayed = max(ngram_tokens_a_read(samples), suffix_tokens_a_read(samples))
    return _result(samples, tokens / seconds, start - began) | {REPLAYED_DRAFTS: replayed}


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


def suffix_tokens_a_read(samples: list[InFlight], depth: int = 8, replayed: int = 1000) -> float:
    """Suffix drafts: the commonest token after the longest earlier match of up to 24 tokens."""
    reads = tokens = 0
    for one in samples:
        text = np.array(one.so_far + one.to_come[:replayed])
        matched, in_draft = np.zeros(len(text), int), 0  # how far back each place matches `at`
        for at in range(max(len(one.so_far) - 24, 1), len(text)):
            matched[1:at] = np.minimum(matched[: at - 1] + 1, 24) * (text[: at - 1] == text[at - 1])
            if at >= len(one.so_far):
                followers = text[:at][matched[:at] == max(matched.max(), 1)]
                guesses, counts = np.unique(followers, return_counts=True)
                right = len(guesses) and guesses[counts.argmax()] == text[at]
                in_draft = in_draft + 1 if right and in_draft < depth else 0
                reads, tokens = reads + (in_draft == 0), tokens + 1
    return tokens / max(reads, 1)


def _result(samples: list[InFlight], rate: float, start_up: float) -> dict:
    return {
        "tokens/s": rate,
        "samples": len(samples),
        "mean context": sum(len(one.so_far) for one in samples) // len(samples),
        "start-up and prefill, s": start_up,
    }
