"""The passes as CUDA graphs, by kind and size, with and without filters; and their costs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch

from winnow.sampling.native.draft_policy import StepCosts

# "plain", "n-grams" and "verify" are full passes: with no draft, with an n-gram draft, and with the
# model's own. "draft" is a draft pass, and "begin" prepares the draft passes of one step.
Kind = Literal["plain", "n-grams", "begin", "draft", "verify"]
TIMED: tuple[Kind, ...] = ("plain", "n-grams", "draft", "verify")  # as in `StepCosts`
_TYPICAL_ROWS_A_SAMPLE: dict[Kind, int] = {"plain": 1, "n-grams": 3, "draft": 3, "verify": 10}
_TIMED_ROWS = 384  # of the verifying pass whose reading of the cache is timed


class Pass(NamedTuple):
    rows: int
    kind: Kind
    filtered: bool


BEGIN = Pass(0, "begin", False)


class Graphs:
    """All are captured at once, the largest first, so that the others fit in its memory.

    Their pool gives nothing back: captured as they were needed, each might add to it.
    """

    def __init__(
        self,
        run: Callable[[Pass], None],
        sizes: Mapping[Kind, Sequence[int]],
        make_up_samples: Callable[[int], int],
    ) -> None:
        self._sizes, self._make_up_samples = sizes, make_up_samples
        self._graphs: dict[Pass, torch.cuda.CUDAGraph] = {}
        pool = torch.cuda.graph_pool_handle()
        passes = [
            Pass(rows, kind, filtered)
            for kind, some in sizes.items()
            for rows in some
            for filtered in (True, False)
        ]
        if "draft" in sizes:
            passes.append(BEGIN)
        for one in sorted(passes, reverse=True):
            self._load_for(one)
            run(one)  # to compile and choose the kernels
            self._graphs[one] = graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                run(one)

    def replay(self, one: Pass) -> None:
        self._graphs[one].replay()

    def costs(self, cached_token: float) -> StepCosts:
        """Time the passes on one short sample, and what a cached token adds to a verifying pass.

        That pass has more rows and scores the pages, so it may not read at the memory's speed.
        """
        self._make_up_samples(1)
        plain, ngrams, draft, verify = map(self._seconds, TIMED)
        verified_token = cached_token
        if verify:
            timed = Pass(min(verify, key=lambda rows: abs(rows - _TIMED_ROWS)), "verify", False)
            tokens = self._load_for(timed)
            reading = gpu_seconds(partial(self.replay, timed)) - verify[timed.rows]
            verified_token = max(cached_token, reading / max(tokens, 1))
        return StepCosts(plain, ngrams, draft, verify, cached_token, verified_token)

    def _load_for(self, one: Pass) -> int:
        return self._make_up_samples(max(one.rows // _TYPICAL_ROWS_A_SAMPLE.get(one.kind, 1), 1))

    def _seconds(self, kind: Kind) -> dict[int, float]:
        sizes = sorted(self._sizes.get(kind, ()), reverse=True)
        times = [gpu_seconds(partial(self.replay, Pass(rows, kind, False))) for rows in sizes]
        # A smaller pass that seems slower was held up by another program.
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
