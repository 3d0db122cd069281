"""Where an op has several ways, the card in hand decides: each is timed once for each shape."""

import logging
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

import torch
from torch import Tensor

_Result = TypeVar("_Result", Tensor, tuple[Tensor, Tensor])
_winners: dict[Hashable, str] = {}
_COMPARED_ROWS = 256
_ROUNDING = 0.05  # of the mean size of a result: ten times what bfloat16 accounts for


def fastest(
    shape: Hashable, ways: Mapping[str, Callable[[], _Result]], slack: float = 0.0
) -> _Result:
    """Run the fastest of `ways`, which must have no side effects.

    A way takes no part if it fails, or if its result is not that of the first which runs. `slack`
    is a further mean difference to allow. Of a pair, the second tensor is compared.
    """
    key = (shape, *ways)
    if key not in _winners:
        first = next(iter(ways))
        if len(ways) == 1 or torch.cuda.is_current_stream_capturing():
            return ways[first]()
        times = _race(ways, slack)
        _winners[key] = min(times, key=times.__getitem__, default=first)
    return ways[_winners[key]]()


def _race(ways: Mapping[str, Callable[[], _Result]], slack: float) -> dict[str, float]:
    from triton.runtime.errors import OutOfResources

    times, reference = {}, None
    for name, way in ways.items():
        try:
            found = _excerpt(way())
            source, expected = reference = reference or (name, found)
            if (found - expected).abs().mean() > _ROUNDING * expected.abs().mean() + slack:
                raise ValueError(f"its result differs from that of {source}")
            times[name] = _milliseconds(way)
        except OutOfResources:  # a tile too large for this card's shared memory
            continue
        except torch.OutOfMemoryError:  # it says nothing of the way, and the caller can shrink
            raise
        except Exception as error:  # such as a FlashAttention built without this head size
            logging.getLogger("winnow.kernels").warning("going on without %s: %s", name, error)
    return times


def _excerpt(result: _Result) -> Tensor:
    """Rows from all over it. What is not finite becomes large, so that it is compared too."""
    values = result if isinstance(result, Tensor) else result[1]
    return values[:: len(values) // _COMPARED_ROWS + 1].float().nan_to_num(1e9, 1e9, -1e9)


def _milliseconds(way: Callable[[], object]) -> float:
    from triton.testing import do_bench

    return float(do_bench(way, warmup=2, rep=10, return_mode="median"))
