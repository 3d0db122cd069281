"""Leaving out the problems of test sets, in a job and in an export alike."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from winnow.config.data import DataConfig
from winnow.config.evaluation import BENCHMARKS
from winnow.config.overlap import ExcludeConfig
from winnow.data import hub, read_rows, write_rows
from winnow.data.benchmarks import TestSource, fingerprint, locate_tests, read_tests
from winnow.data.dataset import is_export
from winnow.errors import InputError
from winnow.phrases import opening
from winnow.records import Problem
from winnow.selection.overlap.copies import CopyFinder, without_instructions
from winnow.selection.overlap.instructions import SOURCE, Instructions, source_of, with_instructions
from winnow.selection.overlap.paraphrases import ParaphraseFinder
from winnow.selection.overlap.review import FILE, RULES, Kind, MatchRow, Review, text_key
from winnow.store import Run, RunWriter, is_run
from winnow.urls import Place, plain_name

log = logging.getLogger(__name__)

OVERLAPS = "of problems that overlap a test set"  # why their candidates are left out

_FOLDER = "test_sets"  # in a run's folder
_VAGUE = re.compile(
    r"(?i)\W*|(?:tests?|dev|val|validation|eval|data|main|problems)(?:[\W_][\w-]*)?"
)
_LISTED = 20  # matches named in a notice


@dataclass(frozen=True, slots=True)
class Match:
    """A problem that was left out. It holds no text, so a data card may show it."""

    problem_id: str
    test_set: str
    test_id: str
    overlap: float


@dataclass(frozen=True)
class TestSet:
    name: str
    title: str
    problems: list[Problem]
    threshold: float
    fingerprint: str

    def entry(self) -> dict[str, Any]:
        """For a manifest."""
        return vars(self) | {"problems": len(self.problems)}


@dataclass(frozen=True)
class PairVerifier:
    """A model that says whether two texts are the same problem."""

    name: str
    # It takes pairs of texts, and calls back with each one's place and ruling (None if unsure).
    ask: Callable[[Sequence[tuple[str, str]], Callable[[int, bool | None], None]], None]


class Exclusion:
    """Making one reads the test sets: those named, and all that `runs` were checked against.

    Call `search` with the problems before asking whether it `excludes` them.
    """

    def __init__(
        self,
        config: ExcludeConfig,
        encoding: str | None,
        runs: Sequence[Run] = (),
        reviews: Sequence[Place] = (),
    ) -> None:
        """`reviews` are earlier files of matches, beside those of the runs."""
        sets = [_read(_named(given), config, encoding) for given in config.exclude]
        for run in runs:
            known = {one.fingerprint for one in sets}
            sets += [
                _stored(run, e) for e in run.manifest.test_sets if e["fingerprint"] not in known
            ]
        if config.exclude_paraphrases and not sets:
            raise InputError("--exclude-paraphrases needs a test set: name one with --exclude")
        self._sets, self._config = sets, config
        self.test_sets = [one.entry() for one in sets]
        self.review = Review({*reviews, *(run.path / FILE for run in runs)}, config.matches)
        self.matches: list[Match] = []
        self._tests = [(one, test) for one in sets for test in one.problems]
        self._excluded: set[str] = set()  # text keys
        # By its id and its text key, each problem that is left out: the pair that decided it.
        self._left_out: dict[tuple[str, str], MatchRow] = {}
        self._paired: set[tuple[str, str, str]] = set()

    def excludes(self, problem: Problem) -> bool:
        return bool(self._excluded) and text_key(problem) in self._excluded

    def search(self, problems: Iterable[Problem]) -> None:
        """Problems of one run or one job. It may be called again with another's."""
        if not self._tests:
            return
        ruled = self._ruled_same()
        for batch in with_instructions(problems, whole_templates=True):
            for pair in self._pairs(batch, ruled):
                if (name := (pair.problem_id, pair.pair, pair.other_source)) not in self._paired:
                    self._paired.add(name)
                    self._apply(self.review.add(pair))

    def apply_listed(self, runs: Sequence[Run]) -> None:
        """A run made before version 0.3 lists its matches, and does not hold their test sets."""
        searched = {one.name for one in self._sets}
        listed = {
            match["problem_id"]: Match(**match)
            for run in runs
            for match in run.manifest.excluded
            if match["test_set"] not in searched
        }
        for problem in (one for run in runs for one in run.problems()) if listed else ():
            if problem.id in listed and not self.excludes(problem):
                self._excluded.add(text_key(problem))
                self.matches.append(listed[problem.id])
        if names := sorted({match.test_set for match in listed.values()}):
            log.warning(
                "no run holds a copy of %s, so only the problems that matched it earlier are "
                "left out. To search the texts again, name it with --exclude",
                ", ".join(names),
            )

    def _pairs(
        self, batch: Sequence[tuple[Problem, Instructions]], ruled: dict[str, list[int]]
    ) -> Iterator[MatchRow]:
        copies, paraphrases = self._finders
        paired, settled = set(), set()

        def pair(kind: Kind, place: int, test: int, overlap: float | None) -> MatchRow:
            paired.add((place, test))
            test_set, other = self._tests[test]
            return MatchRow.of(kind, batch[place][0], other, test_set.name, overlap)

        for place, test, likeness, overlap in copies.search(batch):
            yield pair(likeness, place, test, overlap)
            if likeness != "sibling":
                settled.add(place)
        if paraphrases:
            places = [place for place in range(len(batch)) if place not in settled]
            texts = [batch[place][1].removed_from(batch[place][0].text) for place in places]
            for at, test, similarity in paraphrases.search(texts):
                if (places[at], test) not in paired:
                    yield pair("similar", places[at], test, similarity)
        for place, (problem, _) in enumerate(batch if ruled else ()):
            for test in ruled.get(text_key(problem), ()):
                if (place, test) not in paired:
                    yield pair("similar", place, test, None)

    @cached_property
    def _finders(self) -> tuple[CopyFinder, ParaphraseFinder | None]:
        texts = [text for one in self._sets for text in without_instructions(one.problems)]
        copies = CopyFinder(texts, [one.threshold for one, _ in self._tests])
        if not self._config.exclude_paraphrases:
            return copies, None
        return copies, ParaphraseFinder(texts, self._config)

    def _ruled_same(self) -> dict[str, list[int]]:
        """By a problem's key, the test problems that a user or a verifier has said that it is."""
        pairs = [one for one in self.review.rulings.values() if one.same and not one.is_of_twins]
        tests = {text_key(test): at for at, (_, test) in enumerate(self._tests if pairs else ())}
        ruled: dict[str, list[int]] = {}
        for problem, test in (pair.keys for pair in pairs):
            if test in tests:
                ruled.setdefault(problem, []).append(tests[test])
        return ruled

    def _apply(self, pair: MatchRow) -> None:
        if pair.same and (name := (pair.problem_id, pair.keys[0])) not in self._left_out:
            self._left_out[name] = pair
            self._excluded.add(pair.keys[0])
            overlap = pair.overlap or 0.0
            self.matches.append(Match(pair.problem_id, pair.other_source, pair.other_id, overlap))

    def settle(self, verifier: PairVerifier) -> None:
        """Ask about each possible paraphrase that has no ruling, once for equal texts."""
        pairs, places = self.review.pairs, dict[str, list[int]]()
        for place, pair in enumerate(pairs):
            if pair.same is None and pair.decided_by == RULES:
                places.setdefault(pair.pair, []).append(place)
        questions = list(places.values())

        def record(question: int, same: bool | None) -> None:
            for place in questions[question]:
                pairs[place] = pairs[place].ruled(same, verifier.name)
                self._apply(pairs[place])

        if questions:
            log.info("asking %s about %d possible paraphrases", verifier.name, len(questions))
            first = (pairs[question[0]] for question in questions)
            verifier.ask([(pair.problem, pair.other_problem) for pair in first], record)

    def tell(self, where: str) -> None:
        """`where` says where all matches are, such as "in matches.csv"."""
        if self.matches:
            lines = "".join(f"\n  {line}" for line in self._listing())
            log.info(
                "problems left out, as they overlap a test set: %d%s", len(self.matches), lines
            )
        kept = [
            p for p in self.review.pairs if not p.is_of_twins and p.keys[0] not in self._excluded
        ]
        if siblings := {pair.keys[0] for pair in kept if pair.kind == "sibling"}:
            log.info(
                "problems kept, as they are test problems with other numbers: %d", len(siblings)
            )
        if unsure := {pair.keys[0] for pair in kept if pair.same is None}:
            log.warning(
                "problems kept, though they may be paraphrases of test problems: %d. Fill in the "
                "column `same` for them and repeat the command, or let a --verifier-model rule",
                len(unsure),
            )
        if self.review.pairs:
            log.info("every match is shown with both texts %s", where)

    def _listing(self) -> Iterator[str]:
        for pair in islice(self._left_out.values(), _LISTED):
            test = f"{pair.other_source} {pair.other_id}"
            yield f"{pair.problem_id} is {pair.overlap or 0:.0%} {test}: {opening(pair.problem)!r}"
        if len(self.matches) > _LISTED:
            yield f"and {len(self.matches) - _LISTED:,} more"

    def keep_in(self, writer: RunWriter) -> None:
        """So that every export of the run leaves these test sets out. Save the manifest next."""
        writer.manifest.test_sets = []
        _keep(writer, self._sets)


def copy_test_sets(run: Run, writer: RunWriter) -> None:
    """For a merge: the sets that the run was checked against, and the rulings on its matches."""
    _keep(writer, [_stored(run, entry) for entry in run.manifest.test_sets])
    Review([writer.path / FILE, run.path / FILE], None).save(writer.path / FILE)


def _keep(writer: RunWriter, sets: Sequence[TestSet]) -> None:
    entries = {entry["fingerprint"]: entry for entry in writer.manifest.test_sets}
    for one in sets:
        if not (path := _file(writer.path, one.fingerprint)).exists():
            rows = (
                {"id": p.id, "problem": p.text, "reference": p.reference, SOURCE: source_of(p)}
                for p in one.problems
            )
            write_rows(path, rows)
        entries[one.fingerprint] = one.entry()
    writer.manifest.test_sets = list(entries.values())


def _file(run: Path, fingerprint: str) -> Path:
    return run / _FOLDER / f"{fingerprint}.parquet"


def _stored(run: Run, entry: dict[str, Any]) -> TestSet:
    rows = (row.values for row in read_rows(_file(run.path, entry["fingerprint"])))
    problems = [Problem(row["id"], row["problem"], row["reference"], row) for row in rows]
    return replace(TestSet(**entry), problems=problems)


def _read(place: TestSource, config: ExcludeConfig, encoding: str | None) -> TestSet:
    # Only the texts are compared, so nothing about a reference or a picture may stop the reading.
    data = DataConfig(
        encoding=encoding,
        image_column="none",
        decimal_comma=False,
        option_reference="value",
        reference_list="parts",
    )
    # Without earlier turns, as a run stores them: a ruling is found again by the text alone.
    problems = [replace(one, history=()) for one in read_tests(place.source, data)]
    return TestSet(
        place.name, place.title, problems, config.exclude_threshold, fingerprint(problems)
    )


def _named(given: str) -> TestSource:
    """By a name that a reader of a data card would know: gsm8k-test, and not only test."""
    if given in BENCHMARKS and Path(given).is_dir() and not (is_run(given) or is_export(given)):
        log.info("--exclude %s is read as the folder of that name, not as the benchmark", given)
        return TestSource(given, given)
    place = locate_tests(given)
    if place.name in BENCHMARKS or given.startswith(f"{place.name}="):
        return place
    if hub.is_named(given):
        return replace(place, name=given.partition(":")[2].lstrip("/"))
    parts = Path(plain_name(given)).parts
    folders = (part for part in reversed(parts[:-1]) if not _VAGUE.fullmatch(part))
    if _VAGUE.fullmatch(place.name) and (folder := next(folders, None)):
        return replace(place, name=f"{folder}-{place.name}")
    return place
