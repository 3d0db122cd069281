"""How well a real reasoning model drafts for itself, through the native sampler."""

import argparse
import json
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from statistics import fmean, stdev
from unittest import mock

import numpy as np
import torch

import harness
import prefilled
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.sampling.native import NativeSampler, paged_model
from winnow.sampling.native.capacity import Capacity
from winnow.sampling.native.draft_policy import FIXED_PASSES, SELF_DEPTH, DraftPolicy, StepPlan
from winnow.sampling.native.pages import pages_for
from winnow.sampling.native.scheduler import Prefill
from winnow.stages import Draw, Request
from winnow_kernels.paged_attention import PagedAttention
from winnow_kernels.tree import TreeLayout

DECODING = Decoding(temperature=0.6, top_p=0.95, max_tokens=10_000)
STEPS, DEPTH = 18, 8  # full reads of each trace in a run; drafted tokens, without n-grams
LATEST, ATTENTION = "first and latest", "by attention"
WITH_NGRAMS = "by attention, with n-grams"
SEEDS = {LATEST: 1, ATTENTION: 2, WITH_NGRAMS: 1}
_NO_NGRAMS = 2.0  # a least chance that no token has


def measured() -> dict:
    """The published figures of `--draft self`, for benchmarks that have no real model."""
    rows = json.loads((harness.RESULTS / "self-drafts.json").read_text())["tables"][0]
    return next(row for row in rows if row["pages"] == WITH_NGRAMS)


@cache
def _sampler() -> NativeSampler:
    """With a 16-bit cache, as on a GPU. A CPU's is float32."""
    engine = EngineConfig(model=prefilled.MODEL, draft="self", max_model_len=DECODING.max_tokens)
    count = len(prefilled.TRACES)
    capacity = Capacity(count, count * pages_for(DECODING.max_tokens), 1, 2048, ())
    with mock.patch.object(paged_model, "cache_dtype", lambda *_: torch.bfloat16):
        return NativeSampler(engine, Precision(dtype="bfloat16"), capacity=capacity)


def _restore(model: paged_model.PagedModel, work: Prefill) -> None:
    """In place of the prefill, copy its keys and values from the disk."""
    (sample,) = work.samples
    saved = next(one for one in prefilled.load() if one.prompt == sample.prompt)
    positions = TreeLayout.build(work.lengths, work.parents).positions
    assert work.ids == np.array(saved.prompt + saved.trace)[positions].tolist()
    for layer, known in zip(model.cache, saved.cache, strict=True):
        layer.flatten(1, 2)[:, work.places] = known[:, positions]


def _unscored(attention: PagedAttention, *arguments) -> tuple[torch.Tensor, torch.Tensor]:
    """Where all pages score alike, the latest are chosen."""
    return attention(*arguments), attention._no_scores()


@torch.inference_mode()
def sample(way: str, seed: int) -> dict:
    sampler, with_table, lengths = _sampler(), PagedAttention.with_table, []
    decoder, runner = sampler._decoder, sampler._decoder._runner
    runner.ngrams.forget()
    for number, one in enumerate(prefilled.load()):
        prompt = sampler._prompts.chat.decode(one.prompt, controls=True)
        draw = Draw(0, seed * len(prefilled.TRACES) + number, None, one.trace)
        sampler.submit([Request(str(number), prompt, [draw], DECODING)])

    def noting_lengths(attention: PagedAttention, table: torch.Tensor) -> PagedAttention:
        lengths.append(int(attention._lengths.max()))
        return with_table(attention, table)

    def without_ngrams(_policy: DraftPolicy, samples: int, *_) -> StepPlan:
        return StepPlan(samples, _NO_NGRAMS, DEPTH, samples)

    reads = []
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(paged_model.PagedModel, "prefill", _restore))
        patches.enter_context(mock.patch.object(PagedAttention, "with_table", noting_lengths))
        if way != WITH_NGRAMS:
            patches.enter_context(mock.patch.object(DraftPolicy, "plan", without_ngrams))
        if way == LATEST:
            patches.enter_context(mock.patch.object(PagedAttention, "scoring", _unscored))
        for _ in range(STEPS):
            decoder.launch()
            slots = decoder.scheduler.slots
            running = [slots.samples[slot] for slot in slots.running()]
            full = runner._batch.samples(len(running))
            drafted = runner._self_drafter._copy.samples(len(running))
            for at, one in enumerate(running):
                reads.append(
                    {
                        "trace": int(sampler._replies[one].key[0]),
                        "tokens": int(full["fresh"][at]),
                        "rejected": int(full["rejections"][at]),
                        "drafted": int(drafted["fresh"][at]),
                        "draft passes": int(drafted["passes"][at]),
                    }
                )
            decoder.poll()
            print([one["tokens"] for one in reads[-len(running) :]], end=" ", flush=True)
    sampler.cancel([reply.key for reply in sampler._replies.values()])
    for done in sampler.collect(0):
        print(f"\n...{((done.reasoning or '') + done.text)[-300:]!r}")
    return {"most read": max(lengths), "reads": reads}


def _figures(reads: list[dict]) -> dict:
    def total(name: str) -> int:
        return sum(one[name] for one in reads)

    tokens, confirmed = [one["tokens"] for one in reads], total("tokens") - len(reads)
    return {
        "full reads": len(reads),
        "tokens a full read": fmean(tokens),
        "standard error": stdev(tokens) / len(tokens) ** 0.5,
        "agreement": confirmed / (confirmed + total("rejected")),
        "mean depth": total("drafted") / len(reads),
        "tokens a draft pass": total("drafted") / total("draft passes"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FILE", help="save each run, to go on from")
    keep = parser.parse_args().keep
    overall, by_trace = [], [{"trace": name} for name in prefilled.NAMES]
    for way, seeds in SEEDS.items():
        options = argparse.Namespace(runs=seeds, keep=keep)
        runs = harness.in_turns("self drafts", {way: partial(sample, way)}, options)[way]
        reads = [one for run in runs for one in run["reads"]]
        most = max(run["most read"] for run in runs)
        overall.append({"pages": way, "most tokens a draft pass read": most} | _figures(reads))
        for number, row in enumerate(by_trace):
            row[way] = fmean(one["tokens"] for one in reads if one["trace"] == number)
    harness.publish(
        "self-drafts",
        "The model as its own drafter",
        f"""SmolLM3-3B in bfloat16 goes on from {len(by_trace)} recorded traces through the native
        sampler, at temperature {DECODING.temperature} and top-p {DECODING.top_p}: {STEPS} full
        reads of each for a seed. Transformers computed the recorded part's keys and values. The
        first two rows draft {DEPTH} tokens, so a read gives {DEPTH + 1} at most.
        The last is `--draft self`: {FIXED_PASSES} draft passes, with n-grams inside them and
        no siblings to learn from, for up to {SELF_DEPTH} tokens. Agreement is the share of drafted
        tokens that the full pass confirmed, up to the first that it rejected. The second table
        gives the tokens a full read for each trace.""",
        overall,
        by_trace,
    )


if __name__ == "__main__":
    main()
