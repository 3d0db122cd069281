"""Finding the few test problems that a problem is worth comparing with, in linear time."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import numpy.typing as npt

from winnow.selection.overlap.wording import NUMBER, is_number, token_of

Hashes = npt.NDArray[np.uint64]
Ints = npt.NDArray[np.int64]

GRAM = 4
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MOST_HOLDERS = 8  # an n-gram that more test problems have is a stock phrase, and is not indexed
_FILTER_BITS = 24


class Encoded:
    """Many texts' tokens as one array of hashes."""

    def __init__(self, hashes: Ints, lengths: Ints) -> None:
        self.hashes, self.lengths = hashes.view(np.uint64), lengths
        self.owners = np.repeat(np.arange(len(lengths)), lengths)

    def grams(self, sizes: Sequence[int]) -> Iterator[tuple[int, Hashes, Ints]]:
        """For each of these sizes, the hashes of the n-grams and the text that each is in."""
        grams = self.hashes * _MULTIPLIER
        for size in range(1, max(sizes, default=0) + 1):
            if size in sizes:
                owners = self.owners[: len(grams)]
                inside = owners == self.owners[size - 1 :]
                yield size, grams[inside], owners[inside]
            grams = (grams[:-1] + self.hashes[size:]) * _MULTIPLIER


def encode(texts: Sequence[Sequence[str]]) -> tuple[Encoded, Encoded]:
    """The texts' words as they are, and as shapes, in which all numbers are alike."""
    words = list(chain.from_iterable(texts))
    places = {word: place for place, word in enumerate(set(words))}
    tokens = [token_of(word) for word in places]
    found = np.fromiter(map(places.__getitem__, words), np.int64, len(words))
    lengths = np.array([len(text) for text in texts], np.int64)
    exact = np.array([hash(token) for token in tokens], np.int64)
    shapes = np.where([is_number(token) for token in tokens], hash(NUMBER), exact)
    return Encoded(exact[found], lengths), Encoded(shapes[found], lengths)


class GramIndex:
    """Each text is indexed by its rare n-grams, and by its rarest one if none is rare.

    So a phrase that many share costs nothing, and yet a copy of any text is always found.
    """

    def __init__(self, texts: Encoded) -> None:
        sizes = np.minimum(texts.lengths, GRAM)  # a shorter text is one n-gram
        self._sizes = sorted(set(sizes.tolist()) - {0})
        pairs = [np.zeros((0, 2), np.uint64)]
        for size, grams, owners in texts.grams(self._sizes):
            own = sizes[owners] == size
            pairs.append(np.stack([grams[own], owners[own].astype(np.uint64)], axis=1))
        distinct = np.unique(np.concatenate(pairs), axis=0)
        grams, holders = distinct[:, 0], distinct[:, 1].astype(np.int64)
        _, which, counts = np.unique(grams, return_inverse=True, return_counts=True)
        kept = counts[which] <= _MOST_HOLDERS
        rarest_first = np.argsort(counts[which], kind="stable")
        kept[rarest_first[np.unique(holders[rarest_first], return_index=True)[1]]] = True
        self._grams, self._holders = grams[kept], holders[kept]
        self._indexed = np.bincount(self._holders, minlength=len(sizes))
        # Most n-grams are in no test problem, and this table says so faster than a search.
        self._filter = np.zeros(1 << _FILTER_BITS, np.bool_)
        self._filter[_top_bits(self._grams)] = True

    def search(self, texts: Encoded, least: float, most: int) -> Iterator[tuple[int, int, bool]]:
        """Pairs of a text and an indexed one that share at least `least` of the shorter's n-grams.

        A text gets the `most` that share most, and every one that it may hold whole, which the
        third value marks.
        """
        owners, holders = self._hits(texts)
        pairs, hits = np.unique(owners * len(self._indexed) + holders, return_counts=True)
        owners, holders = np.divmod(pairs, max(len(self._indexed), 1))
        own_grams = np.maximum(texts.lengths[owners] - GRAM + 1, 1)
        shares = hits / np.minimum(self._indexed[holders], own_grams)
        order = np.flatnonzero(shares >= least)
        order = order[np.lexsort((-hits[order], -shares[order], owners[order]))]
        ranks = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
        order = order[(ranks < most) | (shares[order] >= 1)]
        whole = hits[order] == self._indexed[holders[order]]
        return zip(owners[order].tolist(), holders[order].tolist(), whole.tolist(), strict=True)

    def _hits(self, texts: Encoded) -> tuple[Ints, Ints]:
        """For each distinct n-gram that a text shares with an indexed one, the two of them."""
        found = [np.zeros(0, np.int64)]
        for _, grams, owners in texts.grams(self._sizes):
            likely = self._filter[_top_bits(grams)]
            grams, owners = grams[likely], owners[likely]
            starts = np.minimum(np.searchsorted(self._grams, grams), len(self._grams) - 1)
            found.append((owners << 32 | starts)[self._grams[starts] == grams])
        owners, starts = np.divmod(np.unique(np.concatenate(found)), 1 << 32)
        counts = np.searchsorted(self._grams, self._grams[starts], "right") - starts
        entries = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
        return np.repeat(owners, counts), self._holders[entries]


def _top_bits(grams: Hashes) -> Hashes:
    return grams >> np.uint64(64 - _FILTER_BITS)
