"""Where an op has several ways, the GPU in hand decides: each is timed once for each shape.

The race judges speed alone. The self-test has turned off the ways that are wrong.
"""

import logging
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

import torch

from winnow_kernels.switches import still_on

_Result = TypeVar("_Result")
_winners: dict[tuple[str, Hashable, tuple[str, ...]], str | None] = {}


def fastest(
    op: str,
    shape: Hashable,
    ways: Mapping[str, Callable[[], _Result]],
    twin: Callable[[], _Result],
) -> _Result:
    """Run the fastest of `ways`, which must have no side effects, or `twin` if none can run."""
    ways = still_on(op, ways)
    key = (op, shape, tuple(ways))
    if key not in _winners:
        if len(ways) < 2 or not _can_time():
            return next(iter(ways.values()), twin)()
        times = _race(op, ways)
        _winners[key] = min(times, key=times.__getitem__, default=None)
    winner = _winners[key]
    return twin() if winner is None else ways[winner]()


def _can_time() -> bool:
    return torch.cuda.is_available() and not torch.cuda.is_current_stream_capturing()


def _race(op: str, ways: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    from triton.runtime.errors import OutOfResources

    times = {}
    for name, way in ways.items():
        try:
            times[name] = _milliseconds(way)
        except OutOfResources:  # a tile too large for this GPU's shared memory
            continue
        except torch.OutOfMemoryError:  # it says nothing of the way, and the caller can shrink
            raise
        except Exception as error:
            log = logging.getLogger("winnow.kernels")
            log.warning("%s goes on without %s: %s", op, name, error)
    return times


def _milliseconds(way: Callable[[], object]) -> float:
    from triton.testing import do_bench

    return float(do_bench(way, warmup=2, rep=10, return_mode="median"))
