"""The device's side: the cache, the running samples' state, and the step that advances them."""

from collections.abc import Collection
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from winnow.model.backbone import Backbone
from winnow.sampling.native.capacity import Capacity, cache_dtype
from winnow.sampling.native.pages import PAGE, SCRATCH, Ints, pages_for
from winnow.sampling.native.scheduler import Prefill
from winnow.sampling.native.slots import DEVICE_STATE, Floats, Index
from winnow_kernels.cutoffs import Filters
from winnow_kernels.linear import prepack
from winnow_kernels.paged_attention import PagedAttention
from winnow_kernels.project_sample import project_and_sample
from winnow_kernels.sample import Draws
from winnow_kernels.tree import TreeLayout
from winnow_kernels.tree_attention import tree_attention


class Runner:
    @torch.inference_mode()
    def __init__(
        self, backbone: Backbone, capacity: Capacity, context: int, end_tokens: Collection[int]
    ) -> None:
        self._backbone, self._sizes = backbone, capacity.batch_sizes
        self._head = prepack(backbone.lm_head)
        shape, slots = backbone.shape, capacity.slots
        self._state = {name: self._upload(np.zeros(slots, kind)) for name, kind in DEVICE_STATE}
        self._is_end = self._upload(np.isin(np.arange(shape.vocabulary), list(end_tokens)))
        with backbone.device:
            self._table = torch.zeros(slots, pages_for(context), dtype=torch.int32)
            self._tokens = torch.zeros(capacity.steps, slots, dtype=torch.int64)
            self._logprobs = torch.zeros(capacity.steps, slots, dtype=torch.float32)
            self._turn = torch.zeros(1, dtype=torch.int64)  # steps since the host's last look
            pages = (capacity.pages + 1, PAGE, shape.kv_heads, shape.head_dim)
            self._cache = [
                torch.empty(2, *pages, dtype=cache_dtype(backbone)) for _ in range(shape.layers)
            ]
        self._graphs: dict[tuple[int, bool], torch.cuda.CUDAGraph] = {}
        if backbone.device.type == "cuda":
            for layer in self._cache:
                layer.zero_()  # a masked key still must not be NaN
            self._capture()

    @torch.inference_mode()
    def prefill(self, work: Prefill) -> None:
        if work.ids:
            layout = TreeLayout.build(work.lengths, work.parents)
            places, windows = self._upload(np.array(work.places)), self._backbone.shape.windows

            def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
                self._store(layer, places, k, v)
                if layer == len(windows) - 1:  # only its keys and values are of any use
                    return q
                return tree_attention(q, k, v, layout, window=windows[layer])

            ids, positions = self._upload(np.array(work.ids)), self._upload(layout.positions)
            self._backbone.forward(ids, positions, attend, rows=ids.new_zeros(1))
        if work.copies:
            sources, targets = self._upload(np.array(work.copies).T)
            for layer in self._cache:
                layer.index_copy_(1, targets, layer.index_select(1, sources))

    @torch.inference_mode()
    def start(self, state: NDArray[np.void], table: Ints, steps: int) -> None:
        """Set these samples going for some steps. On a card, it returns while they run."""
        self._state["alive"].zero_()
        self._turn.zero_()
        for name, values in self._state.items():
            values[: len(state)] = torch.from_numpy(state[name].copy())
        self._table[: len(table), : table.shape[1]] = self._upload(table)
        size = next((size for size in self._sizes if size >= len(state)), len(state))
        filtered = bool(((state["min_p"] > 0) | (state["top_k"] > 0) | (state["top_p"] < 1)).any())
        for _ in range(steps):
            if self._graphs:
                self._graphs[size, filtered].replay()
            else:
                self._step(size, filtered)

    def finish(self, rows: int, steps: int) -> tuple[Index, Floats, NDArray[np.bool_]]:
        """Wait for the steps: their tokens and log-probabilities, and which samples go on."""
        tokens, logprobs = (x[:steps, :rows].cpu().numpy() for x in (self._tokens, self._logprobs))
        return tokens, logprobs, self._state["alive"][:rows].cpu().numpy()

    def _capture(self) -> None:
        """All graphs at once, the largest first, so that the others fit in its memory.

        Their pool gives nothing back: captured as they were needed, each might add to it.
        """
        pool, tokens = torch.cuda.graph_pool_handle(), self._state["token"]
        tokens += torch.arange(len(tokens), device=tokens.device) % len(self._head)  # unlike rows
        for size, filtered in product(reversed(self._sizes), (True, False)):
            self._turn.zero_()
            self._step(size, filtered)  # on idle rows, to compile and choose the kernels
            self._graphs[size, filtered] = graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                self._step(size, filtered)

    def _step(self, size: int, filtered: bool) -> None:
        """One token for each live row. Nothing here waits for the device."""
        state = {name: values[:size] for name, values in self._state.items()}
        alive, positions, table = state["alive"], state["position"], self._table[:size]
        pages = table.gather(1, positions[:, None] // PAGE)[:, 0].long()
        places = torch.where(alive, pages, SCRATCH) * PAGE + positions % PAGE
        attention = PagedAttention(table, torch.where(alive, positions + 1, 1).int())

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self._store(layer, places, k, v)
            return attention(q, keys, values, self._backbone.shape.windows[layer])

        hidden = self._backbone.forward(state["token"], positions, attend)
        draws = Draws(state["temperature"], state["seed"], positions)
        filters = Filters(state["min_p"], state["top_k"], state["top_p"]) if filtered else None
        tokens, logprobs = project_and_sample(hidden, self._head, draws, filters)

        self._tokens[:, :size].index_copy_(0, self._turn, torch.where(alive, tokens, -1)[None])
        self._logprobs[:, :size].index_copy_(0, self._turn, logprobs[None])
        self._turn += 1
        state["token"].copy_(tokens)
        positions += alive
        ended = (positions >= state["end"]) | (self._is_end[tokens] & state["heeds_end_tokens"])
        alive &= ~(ended | logprobs.isnan())

    def _store(self, layer: int, places: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self._cache[layer]
        keys.flatten(0, 1).index_copy_(0, places, k.to(keys.dtype))
        values.flatten(0, 1).index_copy_(0, places, v.to(values.dtype))
        return keys, values

    def _upload(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self._backbone.device)
