"""The model with its paged KV cache: the prefill, and one forward pass that advances a batch."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from winnow.model.backbone import Backbone
from winnow.model.rotary import long_positions
from winnow.sampling.native.batch import Batch, Fields, fields_of
from winnow.sampling.native.capacity import cache_dtype
from winnow.sampling.native.pages import PAGE, SCRATCH
from winnow.sampling.native.rows import Rows
from winnow.sampling.native.scheduler import Prefill
from winnow_kernels.cutoffs import Filters
from winnow_kernels.linear import linear, prepack
from winnow_kernels.project_sample import project_and_sample
from winnow_kernels.rotary import CacheWrite
from winnow_kernels.sample import Draws, likeliest, sample
from winnow_kernels.tree import TreeLayout
from winnow_kernels.tree_attention import tree_attention

# (layer, queries, the layer's cached keys, its cached values, its window) -> [rows, heads, D]
CacheReader = Callable[[int, Tensor, Tensor, Tensor, int | None], Tensor]


def cached_tokens(samples: Fields) -> Tensor:
    """An idle sample counts as empty, so that its padding rows cost little."""
    return samples["position"] * samples["alive"]


def whole_cache(batch: Batch, samples: Fields, rows: Rows) -> CacheReader:
    attention = rows.attention(batch.table, cached_tokens(samples))
    return lambda _, q, k, v, window: attention(q, k, v, window)


class PagedModel:
    def __init__(
        self, backbone: Backbone, pages: int, end_tokens: Collection[int], fp8_cache: bool
    ) -> None:
        self._backbone, self._fp8_cache = backbone, fp8_cache
        self._head, self.shape = prepack(backbone.lm_head), backbone.shape
        self._is_end = self._upload(np.isin(np.arange(self.shape.vocabulary), list(end_tokens)))
        size = (2, pages + 1, PAGE, self.shape.kv_heads, self.shape.head_dim)
        dtype, device = cache_dtype(backbone, fp8_cache), backbone.device
        # A CPU's pages cost nothing until written. A GPU may multiply a masked key: no NaN.
        new = torch.empty if device.type == "cpu" else torch.zeros
        self.cache = [new(size, dtype=dtype, device=device) for _ in range(self.shape.layers)]

    def prefill(self, work: Prefill) -> None:
        if work.ids:
            self._compute(work)
        if work.copies:
            sources, targets = self._upload(np.array(work.copies).T)
            for layer in self.cache:
                pages = layer.view(torch.int32)  # torch cannot index every FP8 tensor
                pages.index_copy_(1, targets, pages.index_select(1, sources))

    def advance(
        self, batch: Batch, rows: Rows, read: CacheReader, filtered: bool
    ) -> tuple[Tensor, Tensor]:
        """One token or more for each live sample. On a GPU nothing here waits for the device.

        Returns the token that each row drew, and whether its sample kept it.
        """
        own = fields_of(batch.states.index_select(0, rows.owners))  # by row
        positions = cached_tokens(own) + rows.offsets
        pages = torch.where(own["alive"], batch.table[rows.owners, positions // PAGE], SCRATCH)
        write = partial(self._write, pages.long() * PAGE + positions % PAGE)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self.cache[layer]
            return read(layer, q, keys, values, self.shape.windows[layer])

        hidden = self._backbone.forward(rows.contexts[:, 0], positions, attend, None, write)
        if batch.top_logprobs:  # they need the logits, which `draw` may never write
            logits = linear(hidden, self._head)
            tokens, logprobs = sample(logits, *_sampling(own, positions, filtered))
        else:
            tokens, logprobs = self.draw(hidden, own, positions, filtered)
        ended = (positions + 1 >= own["end"]) | (self._is_end[tokens] & own["heeds_end_tokens"])
        ended |= logprobs.isnan()
        # A row's token is the sample's own if the draft was right up to that row.
        kept = own["alive"] & rows.reached(tokens, ended)
        places = rows.owners, torch.where(kept, own["fresh"] + rows.offsets, -1)
        batch.tokens[places], batch.logprobs[places] = tokens.int(), logprobs
        if batch.top_logprobs:
            batch.tops[places] = likeliest(logits, tokens, logprobs, batch.top_logprobs)
        _move_on(batch.samples(len(rows.starts) - 1), rows, tokens, kept, ended)
        return tokens, kept

    def draw(
        self, hidden: Tensor, own: Fields, positions: Tensor, filtered: bool
    ) -> tuple[Tensor, Tensor]:
        return project_and_sample(hidden, self._head, *_sampling(own, positions, filtered))

    def _compute(self, work: Prefill) -> None:
        is_read = np.isin(np.arange(len(work.lengths)), list(work.cached)).repeat(work.lengths)
        rows, windows = np.flatnonzero(~is_read), self.shape.windows
        layout = TreeLayout.build(work.lengths, work.parents, rows)
        if work.cached:
            pages = self._upload(np.concatenate(list(work.cached.values())))
            # For each of the tree's tokens, its place among the new ones and then the cached.
            order = self._upload(np.argsort(np.argsort(is_read, kind="stable")))

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            if layer == len(windows) - 1:  # only its keys and values are of any use
                return q
            if work.cached:  # as bytes, since torch cannot index every FP8 tensor
                cache = self.cache[layer]
                held = cache.view(torch.uint8)[:, pages].view(cache.dtype).flatten(1, 2)
                k, v = torch.cat([torch.stack([k, v]), held.to(k.dtype)], 1)[:, order]
            return tree_attention(q, k, v, layout, window=windows[layer])

        ids, positions = self._upload(np.array(work.ids)), self._upload(layout.positions[rows])
        if any(work.is_long):
            is_long = self._upload(np.repeat(work.is_long, work.lengths)[rows])
            positions = long_positions(self.shape, positions, is_long)
        write = partial(self._write, self._upload(np.array(work.places)))
        self._backbone.forward(ids, positions, attend, ids.new_zeros(1), write)

    def _write(self, places: Tensor, layer: int, values: Tensor) -> CacheWrite:
        return CacheWrite(values, self.cache[layer], places, self._fp8_cache)

    def _upload(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self._backbone.device)


def _sampling(own: Fields, positions: Tensor, filtered: bool) -> tuple[Draws, Filters | None]:
    draws = Draws(own["temperature"].contiguous(), own["seed"].contiguous(), positions)
    filters = Filters(*(own[name].contiguous() for name in Filters._fields)) if filtered else None
    return draws, filters


def _move_on(samples: Fields, rows: Rows, tokens: Tensor, kept: Tensor, ended: Tensor) -> None:
    """Bring each sample's state up to the last token that it kept."""
    counts = torch.zeros_like(rows.starts[1:]).index_add_(0, rows.owners, kept.long())
    last = (rows.starts[:-1] + counts - 1).clamp_(min=0)
    samples["context"].copy_(torch.cat([tokens[:, None], rows.contexts[:, :-1]], 1)[last])
    samples["position"] += counts
    samples["fresh"] += counts
    samples["passes"] += samples["alive"]
    samples["alive"] &= ~ended[last]
    samples["rejections"] += samples["alive"] & (counts < rows.starts.diff())
