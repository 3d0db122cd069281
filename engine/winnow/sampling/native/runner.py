"""The device's side: the cache, the running samples' state, and the step that advances them."""

from collections.abc import Collection
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from winnow.model.backbone import Backbone
from winnow.model.rotary import long_positions
from winnow.sampling.native.capacity import Capacity, cache_dtype
from winnow.sampling.native.draft_policy import DEPTH, StepCosts, StepPlan, cpu_cost
from winnow.sampling.native.drafter import Drafter, scopes_of
from winnow.sampling.native.graphs import Graphs, gpu_seconds
from winnow.sampling.native.pages import PAGE, SCRATCH, Ints, pages_for
from winnow.sampling.native.rows import Fields, Rows, as_bytes, fields_of
from winnow.sampling.native.scheduler import Prefill
from winnow.sampling.native.slots import STATE, Floats, States
from winnow_kernels.cutoffs import Filters
from winnow_kernels.linear import prepack
from winnow_kernels.paged_attention import PagedAttention
from winnow_kernels.project_sample import project_and_sample
from winnow_kernels.rotary import CacheWrite
from winnow_kernels.sample import Draws
from winnow_kernels.tree import TreeLayout
from winnow_kernels.tree_attention import tree_attention

_WARM_UP_TOKENS = 4096  # the most that a sample has, in the steps on which the kernels are raced


class Runner:
    @torch.inference_mode()
    def __init__(
        self,
        backbone: Backbone,
        capacity: Capacity,
        context: int,
        end_tokens: Collection[int],
        *,
        drafts: bool = False,
        fp8_cache: bool = False,
    ) -> None:
        self._backbone, self._capacity, self._fp8_cache = backbone, capacity, fp8_cache
        self._head, shape = prepack(backbone.lm_head), backbone.shape
        self.drafter = Drafter(capacity.ngram_entries, backbone.device) if drafts else None
        draft_sizes = capacity.draft_sizes if drafts else ()
        slots = max([capacity.slots, *draft_sizes])
        self._is_end = self._upload(np.isin(np.arange(shape.vocabulary), list(end_tokens)))
        with backbone.device:
            self._states = torch.zeros(slots, STATE.itemsize, dtype=torch.uint8)
            self._table = torch.zeros(slots, pages_for(context), dtype=torch.int32)
            # What each sample has drawn since the last poll. The last column is for the rest.
            self._tokens = torch.zeros(slots, capacity.steps * (DEPTH + 1) + 1, dtype=torch.int32)
            self._logprobs = torch.zeros_like(self._tokens, dtype=torch.float32)
            pages = (capacity.pages + 1, PAGE, shape.kv_heads, shape.head_dim)
            dtype = cache_dtype(backbone, fp8_cache)
            # A CPU's pages cost nothing until written. A GPU may multiply a masked key: no NaN.
            new = torch.empty if backbone.device.type == "cpu" else torch.zeros
            self._cache = [new(2, *pages, dtype=dtype) for _ in range(shape.layers)]
        self._graphs: Graphs | None = None
        if backbone.device.type == "cuda" and capacity.batch_sizes:
            self.costs = self._capture(context, draft_sizes)
        else:
            plain, drafting = (
                {n: float(cpu_cost(n)) for n in sizes}
                for sizes in (capacity.batch_sizes, draft_sizes)
            )
            self.costs = StepCosts(plain, drafting)

    @torch.inference_mode()
    def prefill(self, work: Prefill) -> None:
        if work.ids:
            is_read = np.isin(np.arange(len(work.lengths)), list(work.cached)).repeat(work.lengths)
            rows, windows = np.flatnonzero(~is_read), self._backbone.shape.windows
            layout = TreeLayout.build(work.lengths, work.parents, rows)
            if work.cached:
                pages = self._upload(np.concatenate(list(work.cached.values())))
                # For each of the tree's tokens, its place among the new ones and then the cached.
                order = self._upload(np.argsort(np.argsort(is_read, kind="stable")))

            def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
                if layer == len(windows) - 1:  # only its keys and values are of any use
                    return q
                if work.cached:  # as bytes, since torch cannot index every FP8 tensor
                    cache = self._cache[layer]
                    held = cache.view(torch.uint8)[:, pages].view(cache.dtype).flatten(1, 2)
                    k, v = torch.cat([torch.stack([k, v]), held.to(k.dtype)], 1)[:, order]
                return tree_attention(q, k, v, layout, window=windows[layer])

            ids, positions = self._upload(np.array(work.ids)), self._upload(layout.positions[rows])
            if any(work.is_long):
                is_long = self._upload(np.repeat(work.is_long, work.lengths)[rows])
                positions = long_positions(self._backbone.shape, positions, is_long)
            write = partial(self._write, self._upload(np.array(work.places)))
            self._backbone.forward(ids, positions, attend, ids.new_zeros(1), write)
        if work.copies:
            sources, targets = self._upload(np.array(work.copies).T)
            for layer in self._cache:
                pages = layer.view(torch.int32)  # torch cannot index every FP8 tensor
                pages.index_copy_(1, targets, pages.index_select(1, sources))
        if self.drafter:
            for sample, start in work.new_text:
                text = sample.prompt + sample.tokens.tolist()
                self.drafter.read(text, start, sample.seed, sample.prompt_number)

    @torch.inference_mode()
    def start(self, states: States, table: Ints, steps: int, plan: StepPlan) -> None:
        """Set these samples going for some steps. On a GPU, it returns while they run."""
        self._load(states, table)
        drafting = plan.least_chance is not None
        if self.drafter and plan.least_chance is not None:
            self.drafter.require(plan.least_chance)
        filtered = bool(
            ((states["min_p"] > 0) | (states["top_k"] > 0) | (states["top_p"] < 1)).any()
        )
        for _ in range(steps):
            (self._graphs.replay if self._graphs else self._step)(plan.rows, filtered, drafting)

    def finish(self, samples: int) -> tuple[States, Ints, Floats]:
        """Wait for the steps: the samples' state after them, and their tokens and logprobs."""
        states = self._states[:samples].cpu().numpy().view(STATE)[:, 0]
        drawn = (slice(samples), slice(int(states["fresh"].max())))
        return states, self._tokens[drawn].cpu().numpy(), self._logprobs[drawn].cpu().numpy()

    def _step(self, size: int, filtered: bool, drafting: bool) -> None:
        """One token or more for each live sample. On a GPU nothing here waits for the device."""
        samples, table = fields_of(self._states[:size]), self._table[:size]
        if drafting and self.drafter:
            rows = self.drafter.rows(samples, padded=bool(self._capacity.batch_sizes))
        else:
            rows = Rows.plain(samples["context"])
        own = fields_of(self._states.index_select(0, rows.owners))  # by row
        positions = own["position"] + rows.offsets
        pages = torch.where(own["alive"], table[rows.owners, positions // PAGE], SCRATCH)
        write = partial(self._write, pages.long() * PAGE + positions % PAGE)
        lengths = samples["position"] * samples["alive"] + rows.starts.diff()
        attention = PagedAttention(table, lengths.int(), rows.starts.int(), 1 + DEPTH * drafting)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self._cache[layer]
            return attention(q, keys, values, self._backbone.shape.windows[layer])

        hidden = self._backbone.forward(rows.contexts[:, 0], positions, attend, None, write)
        tokens, logprobs = self._draw(hidden, own, positions, filtered)
        ended = (positions + 1 >= own["end"]) | (self._is_end[tokens] & own["heeds_end_tokens"])
        self._keep(samples, own, rows, tokens, logprobs, ended | logprobs.isnan())

    def _draw(
        self, hidden: Tensor, own: Fields, positions: Tensor, filtered: bool
    ) -> tuple[Tensor, Tensor]:
        draws = Draws(own["temperature"].contiguous(), own["seed"].contiguous(), positions)
        filters = (
            Filters(*(own[name].contiguous() for name in Filters._fields)) if filtered else None
        )
        return project_and_sample(hidden, self._head, draws, filters)

    def _keep(
        self,
        samples: Fields,
        own: Fields,
        rows: Rows,
        tokens: Tensor,
        logprobs: Tensor,
        ended: Tensor,
    ) -> None:
        """A row's token is the sample's own if the draft was right up to that row."""
        kept = own["alive"] & rows.reached(tokens, ended)
        places = rows.owners, torch.where(kept, own["fresh"] + rows.offsets, -1)
        self._tokens[places], self._logprobs[places] = tokens.int(), logprobs
        if self.drafter:
            self.drafter.learn(rows, scopes_of(own), tokens, kept)
        counts = torch.zeros_like(rows.starts[1:]).index_add_(0, rows.owners, kept.long())
        last = (rows.starts[:-1] + counts - 1).clamp_(min=0)
        samples["context"].copy_(torch.cat([tokens[:, None], rows.contexts[:, :-1]], 1)[last])
        samples["position"] += counts
        samples["fresh"] += counts
        samples["alive"] &= ~ended[last]

    def _write(self, places: Tensor, layer: int, values: Tensor) -> CacheWrite:
        return CacheWrite(values, self._cache[layer], places, self._fp8_cache)

    def _load(self, states: States, table: Ints) -> None:
        self._states[len(states) :] = 0
        self._states[: len(states)] = as_bytes(states)
        self._table[: len(table), : table.shape[1]] = self._upload(table)

    def _capture(self, context: int, draft_sizes: tuple[int, ...]) -> StepCosts:
        def zero_cache() -> None:  # which takes about as long as reading it
            for layer in self._cache:
                layer.view(torch.int32).zero_()

        cached_token = gpu_seconds(zero_cache) / (self._capacity.pages * PAGE)
        sizes = (self._capacity.batch_sizes, draft_sizes)
        self._graphs = graphs = Graphs(self._step, *sizes, partial(self._make_up_samples, context))
        self._states.zero_()
        costs = StepCosts(graphs.seconds(False), graphs.seconds(True), cached_token)
        if self.drafter:
            self.drafter.forget()
        return costs

    def _make_up_samples(self, context: int, count: int) -> None:
        """Samples of unlike lengths that share the cache out, as in a job."""
        pages = self._capacity.pages
        longest = min(context - 1, _WARM_UP_TOKENS, max(pages // count, 1) * PAGE)
        states = np.zeros(count, STATE)
        states["context"] = np.arange(count)[:, None] % len(self._head)
        states["end"] = np.linspace(max(longest // 4, 1), longest, count)
        states["position"], states["alive"] = states["end"] - 1, True
        states["temperature"] = states["top_p"] = 1
        table = 1 + np.arange(count * pages_for(longest), dtype=np.int32) % pages
        self._load(states, table.reshape(count, -1))

    def _upload(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self._backbone.device)
