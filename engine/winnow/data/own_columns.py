"""Which of a file's other columns are a candidate's own, and which are its problem's.

One row cannot tell: a problem's rows may lie far apart, and a list may have an item for each
candidate by chance. So the whole file is seen before any column is given away.
"""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from winnow.data.cells import as_json
from winnow.data.responses import Unshared
from winnow.data.row import Row
from winnow.records import Candidate, Problem

_NO_VALUE = hash(repr(None))


class OwnColumns:
    def __init__(self) -> None:
        self._names: dict[str, None] = {}  # of all columns, in the order seen
        self._first_rows: dict[str, bytes] = {}  # by problem id: a hash for each of `_names`
        self._differing: set[str] = set()  # between the rows of a problem
        self._itemised: set[str] = set()  # some row has a value for each of its candidates
        self._whole: set[str] = set()  # some row has one value for all of its candidates

    def see(
        self, problem: Problem, row: Row, parts: Sequence[Row], passed_over: set[str]
    ) -> list[dict[str, Any]]:
        """All that may be each candidate's own. `passed_over` are columns that never are."""
        extra = problem.extra
        if extra or self._names:
            self._compare(problem.id, extra)
        found = []
        for part in parts:
            own = dict(extra)
            for name, value in part.values.items():
                if name in passed_over or value is row.values.get(name):
                    continue
                if not isinstance(value, Unshared):
                    own[name] = as_json(value)
                    self._itemised.add(name)
                elif value.value is not None:
                    self._whole.add(name)
            found.append(own)
        return found

    def _compare(self, problem_id: str, extra: Mapping[str, Any]) -> None:
        self._names.update(dict.fromkeys(extra))
        hashes = array("q", [hash(repr(extra.get(name))) for name in self._names])
        first = array("q", self._first_rows.setdefault(problem_id, hashes.tobytes()))
        if first != hashes:
            columns = zip_longest(self._names, first, hashes, fillvalue=_NO_VALUE)
            self._differing.update(str(name) for name, was, now in columns if was != now)

    def of_problem(self, problem: Problem) -> Problem:
        if self._differing.isdisjoint(problem.extra):
            return problem
        extra = {name: v for name, v in problem.extra.items() if name not in self._differing}
        return replace(problem, extra=extra)

    def of_candidates(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        own = self._differing | (self._itemised - self._whole)
        return [
            replace(one, extra={name: value for name, value in one.extra.items() if name in own})
            if one.extra
            else one
            for one in candidates
        ]
