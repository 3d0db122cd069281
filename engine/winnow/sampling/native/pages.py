"""The free pages of the key-value cache."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

PAGE = 16  # tokens; the least that FlashAttention 2 takes
SCRATCH = 0  # the page that takes the writes of idle rows; it is never handed out

Ints = NDArray[np.int32]
_Count = TypeVar("_Count", int, NDArray[np.int64])


def pages_for(tokens: _Count) -> _Count:
    return (tokens + PAGE - 1) // PAGE


class Pages:
    """A stack: a page just freed goes out first, so a CPU never touches more than it needs."""

    def __init__(self, count: int) -> None:
        self._stack = np.arange(count, SCRATCH, -1, dtype=np.int32)
        self.count = self.free = count

    def take(self, count: int) -> Ints:
        assert count <= self.free
        self.free -= count
        return self._stack[self.free : self.free + count][::-1].copy()

    def give_back(self, pages: Ints) -> None:
        self._stack[self.free : self.free + len(pages)] = pages
        self.free += len(pages)
