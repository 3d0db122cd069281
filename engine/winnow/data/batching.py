"""Batches that are bounded by size as well as by count: one value may be a long trace."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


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
