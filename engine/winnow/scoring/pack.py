"""Token sequences to one prefix tree, in which each shared token stands once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Input:
    """What the model is given for one response, and where it is read."""

    ids: Ints
    reads: Ints  # positions, in order; never empty
    truncated: bool = False

    @property
    def needed(self) -> Ints:
        """The tokens after the last read change nothing that is read."""
        return self.ids[: self.reads[-1] + 1]


@dataclass(frozen=True, slots=True)
class Packed:
    """Segments lie end to end, depth first. A sequence is a segment after its ancestors."""

    ids: Ints  # [tokens]
    lengths: Ints  # [segments]
    parents: Ints  # [segments], -1 for a root
    rows: Ints  # the tokens that are read, increasing
    order: Ints  # for each read of each input in turn, its place in `rows`


def shared_length(first: Ints, second: Ints) -> int:
    both = min(len(first), len(second))
    differing = np.flatnonzero(first[:both] != second[:both])
    return int(differing[0]) if len(differing) else both


def pack(inputs: Sequence[Input]) -> Packed:
    """In sorted order, all that a sequence shares with those before it, it shares with the last."""
    sequences = [one.needed for one in inputs]
    path = np.empty(max(map(len, sequences)), np.int64)  # where the last sequence's tokens lie
    previous, total = path[:0], 0
    branches, starts, forks = [], [], []  # new tokens, where they start, the token before them
    reads = [previous] * len(inputs)
    for index in sorted(range(len(inputs)), key=lambda i: sequences[i].tobytes()):
        ids = sequences[index]
        shared = shared_length(previous, ids)
        if new := len(ids) - shared:
            branches.append(ids[shared:])
            starts.append(total)
            forks.append(path[shared - 1] if shared else -1)
            path[shared : len(ids)] = np.arange(total, total + new)
            total += new
        reads[index], previous = path[inputs[index].reads], ids

    before = np.arange(total) - 1  # for each token, the one that it follows in its sequence
    before[starts] = forks
    cuts = np.union1d(starts, np.add(forks, 1))  # a segment ends wherever another hangs from it
    parents = np.searchsorted(cuts, before[cuts], side="right") - 1
    rows, order = np.unique(np.concatenate(reads), return_inverse=True)
    return Packed(np.concatenate(branches), np.diff(cuts, append=total), parents, rows, order)
