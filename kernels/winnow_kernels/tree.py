"""Where the tokens of a packed prefix tree lie, and which of them ask."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
_Plan = TypeVar("_Plan")


@dataclass(frozen=True, eq=False)
class TreeLayout:
    """Segments lie end to end. A token sees its segment's ancestors, then its own segment.

    A *run* is a stretch of consecutive tokens of one segment that all ask. When every token
    asks, the runs are the segments that are not empty.
    """

    starts: Ints  # [segments] each segment's first token
    lengths: Ints  # [segments]
    parents: Ints  # [segments] -1 for a root
    depths: Ints  # [segments] how many tokens its ancestors hold
    positions: Ints  # [tokens] each token's place in its own sequence
    run_queries: Ints  # [runs + 1] where each run's queries start
    run_segments: Ints  # [runs]
    run_offsets: Ints  # [runs] where in its segment each run starts
    _plans: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def build(
        cls,
        lengths: Sequence[int] | Ints,
        parents: Sequence[int] | Ints,
        rows: ArrayLike | None = None,
    ) -> TreeLayout:
        """A parent comes before its children. Only `rows`, if given, ask (in increasing order)."""
        sizes, above = np.asarray(lengths, np.int64), np.asarray(parents, np.int64)
        if sizes.shape != above.shape or (above >= np.arange(len(above))).any():
            raise ValueError("each segment needs a parent that comes before it, or -1")
        depths = np.zeros_like(sizes)
        for segment, parent in enumerate(above.tolist()):
            if parent >= 0:
                depths[segment] = depths[parent] + sizes[parent]
        starts, total = sizes.cumsum() - sizes, int(sizes.sum())
        positions = np.arange(total) + (depths - starts).repeat(sizes)

        asking = np.arange(total) if rows is None else np.asarray(rows, np.int64)
        if (np.diff(asking, prepend=-1, append=total) <= 0).any():
            raise ValueError("rows must be token indices in strictly increasing order")
        owners = np.arange(len(sizes)).repeat(sizes)[asking]
        breaks = (np.diff(asking, prepend=-2) != 1) | (np.diff(owners, prepend=-1) != 0)
        firsts = np.flatnonzero(breaks)
        segments = owners[firsts]
        queries, offsets = np.append(firsts, len(asking)), asking[firsts] - starts[segments]
        return cls(starts, sizes, above, depths, positions, queries, segments, offsets)

    @property
    def run_keys(self) -> Ints:
        """[runs] how many keys the last query of each run sees, with no window."""
        keys: Ints = self.depths[self.run_segments] + self.run_offsets + np.diff(self.run_queries)
        return keys

    def ancestors(self, segment: int) -> list[int]:
        """From the root down."""
        chain = []
        while (segment := int(self.parents[segment])) >= 0:
            chain.append(segment)
        return chain[::-1]

    def sequence(self, segment: int) -> Ints:
        """The token indices of the sequence that ends with `segment`."""
        chain = [*self.ancestors(segment), segment]
        return np.concatenate([self.starts[s] + np.arange(self.lengths[s]) for s in chain])

    def plan(self, make: Callable[..., _Plan], *arguments: Hashable) -> _Plan:
        """`make(layout, *arguments)`, made for the first layer and kept for the others."""
        key = (make, *arguments)
        if key not in self._plans:
            self._plans[key] = make(self, *arguments)
        plan: _Plan = self._plans[key]
        return plan


def to_device(array: NDArray[np.integer[Any]], device: torch.device) -> torch.Tensor:
    """As int32. From pinned memory, so that the host need not wait for the GPU's earlier work."""
    tensor = torch.from_numpy(np.ascontiguousarray(array, np.int32))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
