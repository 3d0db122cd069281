"""Finds problems by their words as a page shows them.

Each word becomes a pattern that passes over LaTeX's markup, so there is no index to build.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from latex2mathml.symbols_parser import SYMBOLS

from winnow.reports.arrays import flags
from winnow.reports.statistics import Bools
from winnow.store import Run

_MOST_WORDS = 16
_WORD = re.compile(r'"(?P<phrase>[^"]*[^"\s][^"]*)"|(?P<column>\w+):\s*\S+|\S+')

# Patterns for RE2. The other columns are stored as JSON, which doubles each backslash.
_FONT = r"\\+(?:text[a-z]{0,2}|math[a-z]{2,4}|emph|mbox|boxed|overline|[dt]?frac|left|right)"
_MARKUP = rf"[${{}}^_]|\*\*|\\+[()\[\]!]|{_FONT}"
_SPACE = r'[\s\pZ~"]|\\+(?:[,;: n]|q?quad)'
_STRING_VALUE = r'": ?"(?:[^"\\]|\\.)*'
_ALIKE = ["-\u2212\u2013\u2014", "'\u2018\u2019\u2032", '"\u201c\u201d', "*\u2217", "\u00b7\u22c5"]
_SPELLINGS = {"\\": [r"\\+"], "/": [r"\}\{"], "°": [r"\\+circ"]}


class Search:
    def __init__(self, run: Run) -> None:
        self._run = run

    def find(self, query: str) -> Bools:
        """For each problem, whether it holds every word, in any of its columns."""
        run, words = self._run, list(self._words(query))[:_MOST_WORDS]
        patterns = [_pattern(word) for word, _ in words]
        batches = run.view("problems").batches(["problem_id", "problem", "reference", "extra"])
        held = _held(batches, patterns)[:, run.index.problem_rows]
        if self._candidates_have_columns:
            # Some candidate's score holds nearly any digits, so a number needs its column's name.
            patterns = [("" if named else _STRING_VALUE) + _pattern(word) for word, named in words]
            own = _held(run.view("candidates").batches(["extra"]), patterns)[:, run.index.rows]
            word, place = np.nonzero(own)
            held[word, run.index.slots[place] >> 32] = True
        return np.asarray(held.all(axis=0))

    def _words(self, query: str) -> Iterator[tuple[str, bool]]:
        """Each with whether it is a column's name and value, as in "level: 3"."""
        for found in _WORD.finditer(query):
            if found["column"] and self._has_column(found["column"]):
                yield found[0], True
            else:
                words = [found["phrase"]] if found["phrase"] else found[0].split()
                yield from ((word, False) for word in words)

    def _has_column(self, name: str) -> bool:
        tables = ["problems", "candidates"] if self._candidates_have_columns else ["problems"]
        batches = (batch for table in tables for batch in self._run.view(table).batches(["extra"]))
        return bool(_held(batches, [f'"{name}":']).any())

    @cached_property
    def _candidates_have_columns(self) -> bool:
        batches = self._run.view("candidates").batches(["extra"])
        return any(batch[0].null_count < len(batch) for batch in batches)


def _held(batches: Iterator[pa.Table], patterns: Sequence[str]) -> Bools:
    """Shape (patterns, rows): whether any of the row's columns matches."""
    found = [np.zeros((len(patterns), 0), dtype=bool)]
    for batch in batches:
        found.append(np.zeros((len(patterns), len(batch)), dtype=bool))
        for hits, pattern in zip(found[-1], patterns, strict=True):
            for texts in batch.columns:
                hits |= flags(pc.match_substring_regex(texts, pattern, ignore_case=True))
    return np.concatenate(found, axis=1)


def _pattern(word: str) -> str:
    signs = " ".join(unicodedata.normalize("NFC", word).split())
    braces = "?" if re.search(r"\w", signs) else ""  # x^{2} is x^2
    pieces = []
    for sign, following in pairwise([*signs, ""]):
        if sign != " ":
            pieces.append(_sign(sign, last=not following) + (braces if sign in "{}" else ""))
            pieces.append(_between(sign, following))
    return "".join(pieces)


def _between(sign: str, following: str) -> str:
    """What a text may have between two signs of a word. A space parts only words, or numbers."""
    pair = unicodedata.normalize("NFKC", sign + following)
    if not following:
        return ""
    if (sign + following).isdecimal():
        return r"(?:\\+[,!])?"
    if pair.isalpha() and pair.isascii():
        return f"(?:{_MARKUP})*"
    return f"(?:{_MARKUP}|{_SPACE})*"


def _sign(sign: str, last: bool) -> str:
    """Itself, what looks like it, and the commands that give it."""
    plain = unicodedata.normalize("NFKC", sign)  # a copied formula has italic letters of its own
    forms = {sign, plain, unicodedata.normalize("NFD", sign)}
    forms.update(*(alike for alike in _ALIKE if plain in alike))
    end = "(?:[^a-z]|$)" if last else ""  # \le is not the start of \left
    commands = [rf"\\+{name}{end}" for form in forms for name in _commands().get(form, ())]
    literals = ["".join(f"\\x{{{ord(one):x}}}" for one in form) for form in forms]
    return f"(?:{'|'.join([*literals, *commands, *_SPELLINGS.get(sign, ())])})"


@cache
def _commands() -> dict[str, list[str]]:
    """The names of the commands for each sign."""
    names = defaultdict(list)
    for command, code in SYMBOLS.items():
        if re.fullmatch(r"\\[a-zA-Z]+", command):
            names[chr(int(code, 16))].append(command[1:])
    return names
