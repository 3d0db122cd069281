"""The device's side of the loop. A step is one full pass, after any draft passes."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Literal

import numpy as np
import torch

from winnow.model.backbone import Backbone
from winnow.sampling.native.batch import Batch, Fields
from winnow.sampling.native.capacity import VERIFYING_ROWS_A_SAMPLE, Capacity
from winnow.sampling.native.draft_policy import SELF_DEPTH, StepCosts, StepPlan, cpu_cost
from winnow.sampling.native.drafter import Drafter
from winnow.sampling.native.graphs import BEGIN, TIMED, Graphs, Kind, Pass, gpu_seconds
from winnow.sampling.native.ngram_drafter import NgramDrafter
from winnow.sampling.native.paged_model import CacheReader, PagedModel, whole_cache
from winnow.sampling.native.pages import PAGE, Ints, pages_for
from winnow.sampling.native.rows import Rows
from winnow.sampling.native.scheduler import Prefill
from winnow.sampling.native.self_drafter import SelfDrafter
from winnow.sampling.native.slots import STATE, Floats, Index, States

Drafters = Literal["none", "n-grams", "both"]  # "both" adds the model itself to the n-grams

_WARM_UP_TOKENS = 4096  # the most that a sample has, in the steps on which the kernels are raced
_WARM_UP_STEPS = 8  # that a made-up sample lives for


class Runner:
    @torch.inference_mode()
    def __init__(
        self,
        backbone: Backbone,
        capacity: Capacity,
        context: int,
        end_tokens: Collection[int],
        *,
        drafts: Drafters = "none",
        fp8_cache: bool = False,
    ) -> None:
        self._capacity, self._context, device = capacity, context, backbone.device
        self._model = model = PagedModel(backbone, capacity.pages, end_tokens, fp8_cache)
        samples = max([capacity.slots, *capacity.draft_sizes])
        table = torch.zeros(samples, pages_for(context), dtype=torch.int32, device=device)
        self._batch = Batch(table, capacity.steps * (SELF_DEPTH + 1), capacity.top_logprobs)
        self.ngrams: NgramDrafter | None = None
        self._self_drafter: SelfDrafter | None = None
        self._drafters: dict[Kind, Drafter] = {}  # by the full pass that verifies their drafts
        sizes: dict[Kind, tuple[int, ...]] = {"plain": capacity.batch_sizes}
        if drafts != "none":
            self.ngrams = self._drafters["n-grams"] = NgramDrafter(capacity.ngram_entries, device)
            sizes["n-grams"] = capacity.draft_sizes
        if self.ngrams and drafts == "both":
            self._self_drafter = SelfDrafter(model, self._batch, self.ngrams, capacity)
            self._drafters["verify"] = self._self_drafter
            sizes |= {"draft": capacity.draft_sizes, "verify": capacity.verifying_sizes}
        self._graphs: Graphs | None = None
        if device.type == "cuda" and capacity.batch_sizes:
            self.costs = self._capture(sizes)
        else:
            plain, ngrams, draft, verify = (
                {rows: float(cpu_cost(rows)) for rows in sizes.get(kind, ())} for kind in TIMED
            )
            self.costs = StepCosts(plain, ngrams, draft, verify)

    @torch.inference_mode()
    def prefill(self, work: Prefill) -> None:
        self._model.prefill(work)
        if self.ngrams:
            for sample, start in work.new_text:
                text = sample.prompt + sample.tokens.tolist()
                self.ngrams.read(text, start, sample.seed, sample.prompt_number)

    @torch.inference_mode()
    def start(self, states: States, table: Ints, steps: int, plan: StepPlan) -> None:
        """Set these samples going for some steps. On a GPU, it returns while they run."""
        self._batch.load(states, table)
        filtered = bool(
            ((states["min_p"] > 0) | (states["top_k"] > 0) | (states["top_p"] < 1)).any()
        )
        step = [Pass(plan.rows, "plain", filtered)]
        if self.ngrams and plan.least_chance is not None:
            self.ngrams.require(plan.least_chance)
            step = [Pass(plan.rows, "n-grams", filtered)]
        if plan.draft_passes:
            drafting = [Pass(plan.draft_rows, "draft", filtered)] * plan.draft_passes
            step = [BEGIN, *drafting, Pass(plan.rows, "verify", filtered)]
        for one in step * steps:
            (self._graphs.replay if self._graphs else self._run)(one)

    def finish(self, samples: int) -> tuple[States, Ints, Floats]:
        """Wait for the steps: the samples' state after them, and their tokens and logprobs."""
        return self._batch.read(samples)

    def tops(self, fresh: Index) -> list[bytes]:
        return self._batch.read_tops(fresh)

    def _run(self, one: Pass) -> None:
        """What a CUDA graph holds."""
        if self._self_drafter and one.kind == "begin":
            self._self_drafter.begin()
        elif self._self_drafter and one.kind == "draft":
            self._self_drafter.extend(one.rows, one.filtered)
        else:
            self._full_pass(one)

    def _full_pass(self, one: Pass) -> None:
        batch, drafter = self._batch, self._drafters.get(one.kind)
        total, count = one.rows if self._capacity.batch_sizes else None, one.rows
        reader: Callable[[Fields, Rows], CacheReader] = partial(whole_cache, batch)
        if isinstance(drafter, SelfDrafter):
            reader = drafter.whole_cache
            count = total // VERIFYING_ROWS_A_SAMPLE if total else count
        samples = batch.samples(count)
        if drafter:
            rows = Rows.drafted(samples, drafter.propose(samples), total)
        else:
            rows = Rows.plain(samples)
        tokens, kept = self._model.advance(batch, rows, reader(samples, rows), one.filtered)
        if self.ngrams:
            self.ngrams.learn(samples, rows, tokens, kept)

    def _capture(self, sizes: dict[Kind, tuple[int, ...]]) -> StepCosts:
        def zero_cache() -> None:  # which takes about as long as reading it
            for layer in self._model.cache:
                layer.view(torch.int32).zero_()

        cached_token = gpu_seconds(zero_cache) / (self._capacity.pages * PAGE)
        self._graphs = Graphs(self._run, sizes, self._make_up_samples)
        costs = self._graphs.costs(cached_token)
        if self.ngrams:
            self.ngrams.forget()
        return costs

    def _make_up_samples(self, count: int) -> int:
        """Load samples of unlike lengths that share the cache out, and count their tokens."""
        pages = self._capacity.pages
        longest = min(self._context - 1, _WARM_UP_TOKENS, max(pages // count, 1) * PAGE)
        states = np.zeros(count, STATE)
        states["context"] = np.arange(count)[:, None] % self._model.shape.vocabulary
        states["end"] = np.linspace(max(longest // 4, 1), longest, count)
        states["position"], states["alive"] = np.maximum(states["end"] - _WARM_UP_STEPS, 0), True
        states["temperature"] = states["top_p"] = 1
        table = 1 + np.arange(count * pages_for(longest), dtype=np.int32) % pages
        self._batch.load(states, table.reshape(count, -1))
        if self._self_drafter:
            self._self_drafter.begin()
        return int(states["position"].sum())
