"""Batches that are bounded by size as well as by count: one value may be a long trace."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def twice(values: Iterable[T]) -> tuple[Iterator[T], Iterator[T]]:
    """As `itertools.tee`, which lets go of what both have read only in blocks of 57 values."""
    source, unread = iter(values), (deque[T](), deque[T]())

    def reader(own: deque[T]) -> Iterator[T]:
        while True:
            if not own:
                try:
                    own.append(next(source))
                except StopIteration:
                    return
                unread[own is unread[0]].append(own[0])
            yield own.popleft()

    return reader(unread[0]), reader(unread[1])


def batched(
    values: Iterable[T], size: Callable[[T], int], most_size: int, most_count: int
) -> Iterator[list[T]]:
    """A batch ends with the value that brings it to either limit."""
    batch, total = [], 0
    for value in values:
        batch.append(value)
        total += size(value)
        if total >= most_size or len(batch) == most_count:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
