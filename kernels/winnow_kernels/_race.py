"""Where an op has several ways, the card in hand decides: each is timed once for each shape."""

import logging
import math
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

import torch

_Result = TypeVar("_Result")
_winners: dict[Hashable, str] = {}


def fastest(shape: Hashable, ways: Mapping[str, Callable[[], _Result]]) -> _Result:
    """Run the fastest of `ways`, which must have no side effects. The first must always work."""
    key = (shape, *ways)
    if key not in _winners:
        if len(ways) == 1 or torch.cuda.is_current_stream_capturing():
            return next(iter(ways.values()))()
        _winners[key] = min(ways, key=lambda name: _milliseconds(name, ways[name]))
    return ways[_winners[key]]()


def _milliseconds(name: str, way: Callable[[], object]) -> float:
    from triton.runtime.errors import OutOfResources
    from triton.testing import do_bench

    try:
        return float(do_bench(way, warmup=2, rep=10, return_mode="median"))
    except OutOfResources:  # a tile too large for this card's shared memory
        return math.inf
    except Exception as error:  # such as a FlashAttention built without this head size
        logging.getLogger(__name__).warning("going on without %s: %s", name, error)
        return math.inf
