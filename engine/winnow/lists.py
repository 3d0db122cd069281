"""A column of lists from cells that are Arrow arrays. `pa.array` would copy them item by item."""

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa


def holds_arrays(cells: Sequence[Any]) -> bool:
    import pyarrow as pa

    return isinstance(next((cell for cell in cells if cell is not None), None), pa.Array)


def list_column(cells: Sequence["pa.Array | None"]) -> "pa.Array":
    import pyarrow as pa

    ends = accumulate(0 if cell is None else len(cell) for cell in cells)
    items = pa.concat_arrays([cell for cell in cells if cell is not None])
    missing = pa.array([cell is None for cell in cells])
    return pa.LargeListArray.from_arrays([0, *ends], items, mask=missing)
