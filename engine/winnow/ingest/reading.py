"""Reading a job's input. All of it is read, and so checked, before any is written."""

import itertools
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from winnow.config.job import Job
from winnow.data import Row, read_problems
from winnow.data.problems import has_hash_id, problems_in
from winnow.data.scratch import Spool
from winnow.data.source_columns import SourceColumns
from winnow.data.sources import parquet_schema
from winnow.errors import InputError
from winnow.ingest.held import HeldProblems
from winnow.ingest.sources import paths_in, problem_files, read_several
from winnow.ingest.twins import Twins
from winnow.records import Problem, digest
from winnow.selection.exclusion import Exclusion, PairVerifier
from winnow.selection.overlap.review import FILE
from winnow.store import Run, is_run
from winnow.store.migration import ignores_system_column

# One source, several sources, or the problems themselves.
Source = (
    str
    | os.PathLike[str]
    | Iterable[Problem]
    | Iterable[Mapping[str, Any] | str | os.PathLike[str]]
)

SHARDS_BY_TEXT = "shards_by_text"  # a key in the manifest's notes


class JobProblems:
    """The problems of a job's sources, and which of them are the job's to sample.

    Spool it, call `choose` with the spool, and then read the spool with `chosen`.
    """

    def __init__(self, source: Source, job: Job, out: str | os.PathLike[str]) -> None:
        self.columns = SourceColumns()  # whole once the source has been read
        self._source, self._config = source, job.data
        run = Run(Path(out)) if is_run(Path(out)) else None
        goes_on = not {"exclude", "--exclude"} & set(job.work.reset)
        earlier = [run] if run and goes_on else []  # whose test sets still hold
        self.exclusion = Exclusion(job.excluding, job.data.encoding, earlier, [Path(out) / FILE])
        paths = paths_in(source)
        self.files = problem_files(paths, run.manifest.sources if run else []) if paths else []
        if run and job.data.system_column is None and ignores_system_column(run):
            self._config = replace(job.data, system_column="none")
        self.shard = _Shard(job.work.shard or "0/1", run, [file.prefix for file in self.files])
        self._are_rows = True  # as against `Problem`s, such as a benchmark's, which all count
        self._twins = Twins()

    def __str__(self) -> str:
        return ", ".join(file.path for file in self.files) or "the job"

    def __iter__(self) -> Iterator[Problem]:
        if len(self.files) > 1:
            yield from read_several(self.files, self._config)
            return
        if self.files:
            [file] = self.files
            yield from map(file.labelled, read_problems(file.path, self._config, self.columns))
            self.columns.types = parquet_schema(file.path)
            return
        items: Iterator[Any] = iter(self._source)  # type: ignore[arg-type]
        first = list(itertools.islice(items, 1))
        items = itertools.chain(first, items)
        if first and isinstance(first[0], Problem):
            self._are_rows = False
            yield from itertools.islice(items, self._config.limit)
        else:
            rows = itertools.starmap(_row, enumerate(items, 1))
            yield from problems_in(rows, "the problems", self._config, self.columns)

    def choose(
        self, spool: Spool[Problem], held: HeldProblems, verifier: PairVerifier | None = None
    ) -> None:
        """Find the problems that the run holds under other ids, the twins and the test problems."""
        held.match(spool.values(), renamed=self._are_rows)
        if self._are_rows:
            self._twins.find(lambda: map(held.as_held, spool.values()), held, self.exclusion.review)
        batches = self._batches(spool, held)
        self.exclusion.search(one for batch in batches for one, is_own in batch if is_own)
        if verifier:
            self.exclusion.settle(verifier)

    def chosen(
        self, spool: Spool[Problem], held: HeldProblems
    ) -> Iterator[list[tuple[Problem, bool]]]:
        """Batches of all the problems, under the run's ids, each with whether to sample it."""
        excludes = self.exclusion.excludes
        for batch in self._batches(spool, held):
            yield [(problem, is_own and not excludes(problem)) for problem, is_own in batch]

    def _batches(
        self, spool: Spool[Problem], held: HeldProblems
    ) -> Iterator[list[tuple[Problem, bool]]]:
        twins, places = self._twins, itertools.count()
        for batch in spool:
            yield [
                (
                    twins.with_disputes(place, held.as_held(problem)),
                    place not in twins.skipped and self.shard.has(problem, held),
                )
                for problem, place in zip(batch, places, strict=False)
            ]

    def tell(self, where: str) -> None:
        self._twins.tell()
        self.exclusion.tell(where)


class _Shard:
    """A problem stays in its shard when its file grows, gains company or has a reference mended."""

    def __init__(self, share: str, run: Run | None, prefixes: Sequence[str]) -> None:
        self._number, self._count = map(int, share.split("/"))
        self._prefixes = tuple(filter(None, prefixes))
        # A row with no id goes by its text. Runs that began by going by its hash must go on so.
        begun = run is not None and len(run.view("problems")) > 0
        self.by_text = not begun or bool(run and run.manifest.notes.get(SHARDS_BY_TEXT))

    def has(self, problem: Problem, held: HeldProblems) -> bool:
        if self._count == 1:
            return True
        if not has_hash_id(key := problem.id):
            key = key.partition("/")[2] if key.startswith(self._prefixes) else key
        elif self.by_text:
            key = "".join(unicodedata.normalize("NFC", problem.text).split())
        else:
            key = held.as_held(problem).id
        return int(digest("shard", key), 16) % self._count == self._number


def _row(number: int, item: object) -> Row:
    where = f"problem {number}"
    if not isinstance(item, str | Mapping):
        raise InputError(f"{where} must be text or a dict of columns, not {type(item).__name__}")
    return Row({"problem": item} if isinstance(item, str) else dict(item), where)
