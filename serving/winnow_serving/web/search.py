"""Finds problems by their words as a page shows them.

Each word becomes a pattern that passes over LaTeX's markup, so there is no index to build.
A column's name and value, as in "level: Level 3", are held against the text of its badge.
"""

import html
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.reports.statistics import Bools
from winnow.store import Run
from winnow.store.index import is_true
from winnow_serving.web.markup import formula

Commands = Mapping[str, Sequence[str]]  # by a sign, the names of LaTeX commands that give it

_MOST_WORDS = 16
_LONGEST_VALUE = 300  # characters of a column that a query is held against
_WORD = re.compile(r'"([^"]*[^"\s][^"]*)"|(\S+)')

# Patterns for RE2. The other columns are stored as JSON, which doubles each backslash.
_FONT = r"\\+(?:text[a-z]{0,2}|math[a-z]{2,4}|emph|mbox|boxed|overline|[dt]?frac|left|right)"
_MARKUP = rf"[${{}}^_]|\*\*|\\+[()\[\]!]|{_FONT}"
_SPACE = r'[\s\pZ~"]|\\+(?:[,;: n]|q?quad)'
_STRING_VALUE = r'": ?"(?:[^"\\]|\\.)*'
_ALIKE = ["-\u2212\u2013\u2014", "'\u2018\u2019\u2032", '"\u201c\u201d', "*\u2217", "\u00b7\u22c5"]
_SPELLINGS = {"\\": [r"\\+"], "/": [r"\}\{"], "°": [r"\\+circ"], "<": [r"\\+lt"]}


class Search:
    def __init__(self, run: Run) -> None:
        self._run = run

    def find(self, query: str) -> Bools:
        """For each problem, whether it holds every word, in any of its columns."""
        run, (found, rest) = self._run, self._by_columns(query)
        words = [phrase or word for phrase, word in _WORD.findall(rest)][:_MOST_WORDS]
        commands = {} if rest.isascii() else self._commands
        patterns = [_pattern(word, commands) for word in words]
        batches = run.view("problems").batches(["problem_id", "problem", "reference", "extra"])
        held = _held(batches, patterns)[:, run.index.problem_rows]
        # Some candidate's score holds nearly any digits, so a number needs its column's name.
        patterns = [_STRING_VALUE + pattern for pattern in patterns]
        own = _held(run.view("candidates").batches(["extra"]), patterns)[:, run.index.rows]
        word, place = np.nonzero(own)
        held[word, run.index.slots[place] >> 32] = True
        return np.asarray(found & held.all(axis=0))

    def _by_columns(self, query: str) -> tuple[Bools, str]:
        """The problems that have each value that the query names, and the rest of the query."""
        found = np.ones(len(self._run.index.problem_ids), np.bool_)
        names = "|".join(map(re.escape, self._columns)) if ":" in query else ""
        rest, *named = re.split(rf"(?i)(?<!\S)({names}):", query) if names else [query]
        for name, text in zip(named[::2], named[1::2], strict=True):
            words, values = _words(text), self._columns.get(name.lower(), {})
            fits = {value: _fit(value, words) for value in values}
            taken, _ = best = max(fits.values(), default=(0, 0))
            positions = [p for v, fit in fits.items() if taken and fit == best for p in values[v]]
            found &= np.isin(np.arange(len(found)), positions)
            rest = " ".join([rest, *text.split()[taken:]])
        return found, rest

    @cached_property
    def _columns(self) -> dict[str, dict[tuple[str, ...], list[int]]]:
        """By a column's name and the words of a value, the positions of the problems with it."""
        run, columns = self._run, defaultdict[str, Any](lambda: defaultdict(list))
        problems = ({"id": p.id, "reference": p.reference, **p.extra} for p in run.problems())
        extras = run.view("candidates").take(run.index.rows, ["extra"])[0].to_pylist()
        candidates = zip((run.index.slots >> 32).tolist(), extras, strict=True)
        imported = ((position, json.loads(extra)) for position, extra in candidates if extra)
        for position, row in chain(enumerate(problems), imported):
            for name, value in row.items():
                shown = "" if value is None else str(value)[:_LONGEST_VALUE]
                columns[name.lower()][_words(shown)].append(position)
        return columns

    @cached_property
    def _commands(self) -> Commands:
        """Of the LaTeX commands that the problems use, those for each sign."""
        names, commands = set(), defaultdict(list)
        for batch in self._run.view("problems").batches(["problem", "reference", "extra"]):
            texts = (text for column in batch.columns for text in column.drop_null().to_pylist())
            names.update(re.findall(r"\\([a-zA-Z]+)", " ".join(texts)))
        for name in names:
            sign = html.unescape(re.sub("<[^>]*>", "", formula(f"\\{name}") or ""))
            commands[unicodedata.normalize("NFKC", sign)].append(name)
        return commands


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip('"') for word in text.lower().split())


def _fit(value: tuple[str, ...], words: tuple[str, ...]) -> tuple[int, int]:
    """How many of the query's words a value takes up, and how well: only the best are found.

    A whole value goes before one that starts so, that before one that has the word, and that
    before one that has it within a word.
    """
    count = min(len(value), len(words))
    if count and value[:count] == words[:count]:
        return count, 3 if count == len(value) else 2
    if count and " ".join(value[:count]).startswith(" ".join(words[:count])):
        return count, 1
    return (1, -(words[0] not in value)) if count and words[0] in " ".join(value) else (0, 0)


def _held(batches: Iterator[pa.Table], patterns: Sequence[str]) -> Bools:
    """Shape (patterns, rows): whether any of the row's columns matches."""
    found = [np.zeros((len(patterns), 0), dtype=bool)]
    for batch in batches:
        found.append(np.zeros((len(patterns), len(batch)), dtype=bool))
        for hits, pattern in zip(found[-1], patterns, strict=True):
            for texts in batch.columns:
                hits |= is_true(pc.match_substring_regex(texts, pattern, ignore_case=True))
    return np.concatenate(found, axis=1)


def _pattern(word: str, commands: Commands) -> str:
    signs = " ".join(unicodedata.normalize("NFC", word).split())
    braces = "?" if re.search(r"\w", signs) else ""  # x^{2} is x^2
    pieces = []
    for sign, following in pairwise([*signs, ""]):
        if sign != " ":
            pieces.append(_sign(sign, commands, not following) + (braces if sign in "{}" else ""))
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


def _sign(sign: str, commands: Commands, last: bool) -> str:
    """Itself, what looks like it, and the commands that give it."""
    plain = unicodedata.normalize("NFKC", sign)  # a copied formula has italic letters of its own
    forms = {sign, plain, unicodedata.normalize("NFD", sign)}
    forms.update(*(alike for alike in _ALIKE if plain in alike))
    end = "(?:[^a-z]|$)" if last else ""  # \le is not the start of \left
    named = [rf"\\+{name}{end}" for form in forms for name in commands.get(form, ())]
    literals = ["".join(f"\\x{{{ord(one):x}}}" for one in form) for form in forms]
    return f"(?:{'|'.join([*literals, *named, *_SPELLINGS.get(sign, ())])})"
