"""Solutions that reason alike."""

import re
from collections.abc import Sequence
from zlib import crc32

import numpy as np

_NOTATION = re.compile(r"<<.{0,200}?>>|\\left|\\right|\\[,;!()\[\]$]|[$ \t]|(?<=\d),(?=\d{3})")
_TIMES = re.compile(r"\\times|\\cdot|[×·]")
# A run of formula: anything but words, sentence marks and line ends.
_FORMULA = re.compile(
    r"(?:\\[a-zA-Z]+|\.(?=\d)|[\d=+\-*/^_(){}÷]|(?<![a-zA-Z])[a-zA-Z](?![a-zA-Z]))+"
)
_TOKEN = re.compile(r"[a-z]+|\d+|[^\W\d_]|[-+*/=^<>]")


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
