"""Leaving out problems that overlap a test set, in a job and in an export alike."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten

from winnow.config.data import DataConfig
from winnow.config.evaluation import BENCHMARKS
from winnow.config.export import ExcludeConfig
from winnow.data.benchmarks import TestSource, locate_tests, read_tests
from winnow.data.dataset import is_export
from winnow.records import Problem
from winnow.selection.similarity import TestSet
from winnow.store import is_run

log = logging.getLogger(__name__)

OVERLAPS = "of problems that overlap a test set"  # why their candidates are left out

_LISTED = 20  # matches named in a notice
_SHOWN = 60  # characters of each


@dataclass(frozen=True, slots=True)
class Match:
    problem_id: str
    test_set: str
    test_id: str
    overlap: float


class Exclusion:
    """Making one reads the test sets."""

    def __init__(self, config: ExcludeConfig, encoding: str | None) -> None:
        self.matches: list[Match] = []
        self._threshold = config.exclude_threshold
        self._starts: list[str] = []  # of the first matches' texts
        # A test problem that needs a picture can leak all the same.
        whole = DataConfig(encoding=encoding, image_column="none")
        sets = map(_located, config.exclude)
        tests = [(one.name, test) for one in sets for test in read_tests(one.source, whole)]
        self._names = [(name, test.id) for name, test in tests]
        self._tests = TestSet(test.text for _, test in tests)

    def excludes(self, problem: Problem) -> bool:
        """Ask once for each problem: a match is recorded."""
        if not self._names:
            return False
        number, overlap = self._tests.nearest(problem.text)
        if overlap <= self._threshold and overlap < 1:
            return False
        self.matches.append(Match(problem.id, *self._names[number], round(overlap, 3)))
        if len(self._starts) < _LISTED:
            self._starts.append(shorten(problem.text[: 4 * _SHOWN], _SHOWN, placeholder="..."))
        return True

    def listing(self, rest: str) -> Iterator[str]:
        """A line for each of the first matches. `rest` says where the others are."""
        for one, start in zip(self.matches, self._starts, strict=False):
            yield f"{one.problem_id} is {one.overlap:.0%} {one.test_set} {one.test_id}: {start!r}"
        if len(self.matches) > _LISTED:
            yield f"and {len(self.matches) - _LISTED:,} more, {rest}"


def _located(given: str) -> TestSource:
    """A folder of problems goes before a benchmark of its name. A run or an export does not."""
    if given in BENCHMARKS and Path(given).is_dir() and not (is_run(given) or is_export(given)):
        log.info("--exclude %s is read as the folder of that name, not as the benchmark", given)
        return TestSource(given, given)
    return locate_tests(given)
