"""Solutions that reason alike, and problems that overlap a test set."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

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
