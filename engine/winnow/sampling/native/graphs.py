"""The decode step as CUDA graphs: one for each batch size, with and without filters and drafts."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

_ROWS_A_SAMPLE = 3  # in a typical step that drafts


class Graphs:
    """All are captured at once, the largest first, so that the others fit in its memory.

    Their pool gives nothing back: captured as they were needed, each might add to it.
    """

    def __init__(
        self,
        step: Callable[[int, bool, bool], None],
        sizes: Sequence[int],
        draft_sizes: Sequence[int],
        make_up_samples: Callable[[int], None],
    ) -> None:
        self._graphs: dict[tuple[int, bool, bool], torch.cuda.CUDAGraph] = {}
        pool = torch.cuda.graph_pool_handle()
        kinds = [(size, False) for size in sizes] + [(size, True) for size in draft_sizes]
        for size, drafting in sorted(kinds, reverse=True):
            for filtered in (True, False):
                make_up_samples(size // _ROWS_A_SAMPLE if drafting else size)
                step(size, filtered, drafting)  # to compile and choose the kernels
                self._graphs[size, filtered, drafting] = graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                    step(size, filtered, drafting)

    def replay(self, size: int, filtered: bool, drafting: bool) -> None:
        self._graphs[size, filtered, drafting].replay()

    def seconds(self, drafting: bool) -> dict[int, float]:
        """A step's time at each size, on the samples now loaded."""
        sizes = sorted({size for size, _, drafts in self._graphs if drafts == drafting})[::-1]
        times = [gpu_seconds(partial(self.replay, size, False, drafting)) for size in sizes]
        # A smaller step that seems slower was held up by another program.
        return dict(zip(sizes, np.minimum.accumulate(times).tolist(), strict=True))


def gpu_seconds(work: Callable[[], object], repeats: int = 2) -> float:
    """The least of some runs."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    events[0].record()
    for event in events[1:]:
        work()
        event.record()
    events[-1].synchronize()
    return min(float(events[i].elapsed_time(events[i + 1])) for i in range(repeats)) / 1000
