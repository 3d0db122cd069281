"""Bringing problems into a run: new ones are added, and changed ones corrected."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

import numpy as np

from winnow.config.job import Job
from winnow.data.scratch import Spool
from winnow.errors import InputError
from winnow.ingest.held import HeldProblem, HeldProblems
from winnow.ingest.reading import SHARDS_BY_TEXT, JobProblems
from winnow.phrases import listed
from winnow.records import Problem
from winnow.selection.exclusion import PairVerifier
from winnow.selection.overlap.review import FILE
from winnow.selection.overlap.twins import DISPUTED_REFERENCES
from winnow.store import RunWriter
from winnow.store.identity import asked_hash, plain_number, text_hash
from winnow.store.index import Ints
from winnow.store.manifest import Identity
from winnow.store.rows import columns_json

log = logging.getLogger(__name__)


def note_source(writer: RunWriter, source: Identity) -> None:
    if source not in writer.manifest.sources:
        writer.manifest.sources.append(source)


def take_in(
    writer: RunWriter,
    job: Job,
    source: JobProblems,
    spool: Spool[Problem],
    scope: tuple[str, ...],
    verifier: PairVerifier | None = None,
) -> tuple[Ints, bool]:
    """The positions of a job's problems in the run, and whether they are all that it holds."""
    intake, manifest, exclusion = ProblemIntake(writer), writer.manifest, source.exclusion
    try:
        source.choose(spool, intake.held, verifier)
    finally:  # a verifier's rulings were paid for
        exclusion.review.save(writer.path / FILE)
    source.tell(f"in {writer.path / FILE}")
    # Before the first problem is stored, since a job that is killed must not lose these.
    exclusion.keep_in(writer)
    if source.shard.by_text:
        manifest.notes[SHARDS_BY_TEXT] = True
    writer.save_manifest()

    intake.columns.update(source.columns.names)
    if job.data.limit is None:  # only the whole of the sources can end a dispute
        intake.columns.add(DISPUTED_REFERENCES)
    added = [intake.add(batch) for batch in source.chosen(spool, intake.held)]
    positions = np.unique(np.concatenate([np.zeros(0, np.int64), *added]))
    intake.correct()
    missing = intake.missing(scope) if job.data.limit is None else []
    dropped = intake.settle_missing(missing, str(source), drop=job.work.drop_missing)

    for file in source.files:
        note_source(writer, file.entry())
    manifest.excluded = list(map(asdict, exclusion.matches))
    if stored := [m.problem_id for m in exclusion.matches if m.problem_id in intake.held.by_id]:
        log.warning("the run holds test problems, which exports leave out: %s", listed(stored))
    # One file's types would not hold the columns of another.
    alone = len(missing) == len(dropped) or manifest.columns == asdict(source.columns)
    manifest.columns = asdict(source.columns if alone else replace(source.columns, schema=None))
    everything = len(positions) + len(dropped) == len(intake)
    return positions - np.searchsorted(dropped, positions), everything


class ProblemIntake:
    """Give it a source's problems with `add`, and then call `correct`."""

    def __init__(self, writer: RunWriter) -> None:
        self.held = HeldProblems(writer.read())
        self.columns: set[str] = set()  # the source's. One that it has lost stays in the run.
        self._writer = writer
        self._seen: set[str] = set()
        self._passed_over: set[str] = set()  # as they were dropped
        self._changed: list[Problem] = []
        self._new_references: list[str] = []  # ids

    def __len__(self) -> int:
        return len(self.held.by_id)

    def add(self, problems: Iterable[tuple[Problem, bool]]) -> Ints:
        """Each problem comes under the run's id, with whether it is wanted.

        Returns the positions of the wanted ones. Any other is corrected, but never added.
        """
        by_id, new, positions = self.held.by_id, [], []
        for problem, wanted in problems:
            if problem.id in self.held.dropped:
                self._passed_over.add(problem.id)
                continue
            self.columns.update(problem.extra)
            if held := by_id.get(problem.id):
                self._compare(problem, held)
            if wanted:
                if held is None:
                    held = HeldProblem(len(by_id), asked_hash(problem), 0, problem.reference)
                    by_id[problem.id] = held
                    new.append(problem)
                positions.append(held.position)
            self._seen.add(problem.id)
        self._writer.add_problems(new)
        return np.array(positions, dtype=np.int64)

    def _compare(self, problem: Problem, held: HeldProblem) -> None:
        if held.asked != asked_hash(problem):
            raise InputError(
                f"{self._writer.path} already holds a problem {problem.id!r} with another text, "
                "and its samples answer that text. Give the new one an id of its own, or use a "
                "new --out."
            )
        same = held.reference == problem.reference or (
            plain_number(held.reference) == plain_number(problem.reference)
        )
        if problem.id in self._seen:
            if not same:
                raise InputError(
                    f"problem {problem.id!r} comes with two references: "
                    f"{held.reference!r} and {problem.reference!r}"
                )
        elif not same:
            self.held.by_id[problem.id] = held._replace(reference=problem.reference)
            self._new_references.append(problem.id)
            self._changed.append(problem)
        elif held.columns != text_hash(columns_json(problem.extra)):
            self._changed.append(replace(problem, reference=held.reference))

    def correct(self) -> bool:
        """Store the changes found so far, and say if there were any. Labels lapse with them."""
        writer, references, changed = self._writer, self._new_references, bool(self._changed)
        if self.held.aliases != writer.manifest.aliases:
            writer.manifest.aliases = dict(self.held.aliases)
            writer.save_manifest()
        if changed:
            done = writer.correct_problems(self._changed, self.columns)
            if references:
                log.info("problems with a corrected reference: %s", listed(references))
            if done.columns:
                names = ", ".join(sorted(done.columns))
                log.info("corrected the problems' other columns: %s", names)
            if lapsed := {
                t: count for t, count in done.lapsed.items() if count and t != "failures"
            }:
                counts = ", ".join(f"{count:,} {table}" for table, count in lapsed.items())
                log.info("labels that used the old values and will be redone: %s", counts)
        if self._passed_over:
            passed = listed(sorted(self._passed_over))
            log.info("problems left out, as they were dropped from the run: %s", passed)
        self._changed, self._new_references, self._passed_over = [], [], set()
        return changed

    def missing(self, scope: tuple[str, ...] = ("",)) -> list[str]:
        """The ids, of those that start with one of `scope`, that `add` was never given."""
        return [n for n in self.held.by_id if n not in self._seen and n.startswith(scope)]

    def settle_missing(self, missing: Sequence[str], source: str, *, drop: bool) -> Ints:
        """Warn of these, or drop them. Returns the positions of those dropped, in order."""
        if missing and drop:
            self._writer.drop_problems(missing)
            log.info("problems dropped, as %s no longer has them: %s", source, listed(missing))
        elif missing:
            log.warning(
                "%s holds problems that %s does not have: %s. Exports and reports include them, "
                "unless you add --drop-missing",
                *(self._writer.path, source, listed(missing)),
            )
        return np.array([self.held.by_id[name].position for name in missing if drop], np.int64)
