"""Solutions that reason alike, and problems that overlap a test set."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from zlib import crc32

import numpy as np

_NOTATION = re.compile(r"<<.{0,200}?>>|\\left|\\right|\\[,;!()\[\]$]|[$ \t]|(?<=\d),(?=\d{3})")
_TIMES = re.compile(r"\\times|\\cdot|[×·]")
# A run of formula: anything but words, sentence marks and line ends.
_FORMULA = re.compile(
    r"(?:\\[a-zA-Z]+|\.(?=\d)|[\d=+\-*/^_(){}÷]|(?<![a-zA-Z])[a-zA-Z](?![a-zA-Z]))+"
)
_TOKEN = re.compile(r"[a-z]+|\d+|[^\W\d_]|[-+*/=^<>]")
_GRAM = 8


def equation_chain(solution: str) -> tuple[str, ...]:
    """The solution's equations in order, without the words between them."""
    marked = re.sub(r"(?<![\\a-zA-Z])[a-zA-Z]{2,}", "\n", solution)
    bare = _NOTATION.sub("", _TIMES.sub("*", marked))
    return tuple(formula for formula in _FORMULA.findall(bare) if "=" in formula.strip("="))


def most_unlike_first(texts: Sequence[str], count: int) -> list[int]:
    """The places of `count` texts: the first, then each time the one least like any taken."""
    phrases = list(map(_phrases, texts))
    taken, likeness = [0][: len(texts)], np.zeros(len(texts))
    while len(taken) < min(count, len(texts)):
        likeness = np.maximum(likeness, [_jaccard(one, phrases[taken[-1]]) for one in phrases])
        likeness[taken] = np.inf
        taken.append(int(likeness.argmin()))
    return taken


def _phrases(text: str) -> np.ndarray:
    """A hash of each distinct run of three words. A set of them would take ten times the memory."""
    words = ["", *_TOKEN.findall(text.lower()), "", ""]
    hashes = np.array([crc32(word.encode(errors="replace")) for word in words], np.uint64)
    return np.unique((hashes[:-2] << np.uint64(32)) ^ (hashes[1:-1] << np.uint64(16)) ^ hashes[2:])


def _jaccard(one: np.ndarray, other: np.ndarray) -> float:
    shared = len(np.intersect1d(one, other, assume_unique=True))
    return shared / (len(one) + len(other) - shared)


class TestSet:
    """Two problems overlap by the share of the shorter one's word 8-grams that both have. Case,
    punctuation and spacing do not matter.

    A single shared phrase is not enough: competitions repeat whole sentences.
    """

    def __init__(self, problems: Iterable[str]) -> None:
        self._holders: dict[int, list[int]] = defaultdict(list)
        self._sizes: list[int] = []
        for number, text in enumerate(problems):
            grams = _grams(text)
            self._sizes.append(len(grams))
            for gram in grams:
                self._holders[gram].append(number)

    def nearest(self, text: str) -> tuple[int, float]:
        """The number of the test problem that this overlaps most, and by how much."""
        grams = _grams(text)
        shared = Counter(number for gram in grams for number in self._holders.get(gram, ()))
        shares = ((n, count / min(len(grams), self._sizes[n])) for n, count in shared.items())
        return max(
            shares, key=lambda found: (found[1], shared[found[0]], -found[0]), default=(0, 0)
        )


def _grams(text: str) -> set[int]:
    tokens = _TOKEN.findall(unicodedata.normalize("NFKC", text).lower())
    starts = range(max(1, len(tokens) - _GRAM + 1))
    return {hash(tuple(tokens[start : start + _GRAM])) for start in starts}
