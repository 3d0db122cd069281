"""Reading a job's input. All of it is read, and so checked, before any is written."""

import itertools
import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from winnow.config.job import Job
from winnow.data import Row, read_problems
from winnow.data.batching import batched
from winnow.data.problems import problems_in
from winnow.data.scratch import scratch_file, spill
from winnow.data.shape import Shape
from winnow.data.sources import parquet_schema
from winnow.errors import InputError
from winnow.records import Problem, digest
from winnow.selection.exclusion import Exclusion
from winnow.store import Run, is_run
from winnow.store.migration import ignores_system_column

log = logging.getLogger(__name__)

T = TypeVar("T")
Source = str | os.PathLike[str] | Iterable[Problem] | Iterable[Mapping[str, Any] | str]

_BATCH_ROWS = 2048
_BATCH_CHARACTERS = 4 << 20


def problem_size(problem: Problem) -> int:
    """Roughly, in characters."""
    texts = (value for value in problem.extra.values() if isinstance(value, str))
    return len(problem.text) + sum(map(len, texts))


class Spool(Generic[T]):
    """Batches in a file. It can be read many times, one reading after another."""

    def __init__(self, file: IO[bytes], count: int) -> None:
        self._file, self._count = file, count

    def __iter__(self) -> Iterator[list[T]]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def values(self) -> Iterator[T]:
        return itertools.chain.from_iterable(self)


@contextmanager
def spooled(values: Iterable[T], size: Callable[[Any], int] = problem_size) -> Iterator[Spool[T]]:
    """Reads `values` to their end, into a file with no name."""
    with scratch_file() as file:
        batches = 0
        for batch in batched(values, size, _BATCH_CHARACTERS, _BATCH_ROWS):
            spill(file, [pickle.dumps(batch)])
            batches += 1
        yield Spool(file, batches)


class JobProblems:
    """The problems of a job's source, and which of them are the job's to sample."""

    def __init__(self, source: Source, job: Job, out: str | os.PathLike[str]) -> None:
        self.shape = Shape()  # whole once the source has been read
        self.exclusion = Exclusion(job.excluding, job.data.encoding)
        self.path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self._source, self._config = source, job.data
        if (
            job.data.system_column is None
            and is_run(Path(out))
            and ignores_system_column(Run(Path(out)))
        ):
            self._config = replace(job.data, system_column="none")
        self._shard, self._shards = map(int, (job.work.shard or "0/1").split("/"))

    def __iter__(self) -> Iterator[Problem]:
        if self.path is not None:
            yield from read_problems(self.path, self._config, self.shape)
            self.shape.types = parquet_schema(self.path)
            return
        items: Iterator[Any] = iter(self._source)  # type: ignore[arg-type]
        first = list(itertools.islice(items, 1))
        items = itertools.chain(first, items)
        if first and isinstance(first[0], Problem):
            yield from itertools.islice(items, self._config.limit)
        else:
            rows = itertools.starmap(_row, enumerate(items, 1))
            yield from problems_in(rows, "the problems", self._config, self.shape)

    def wants(self, problem: Problem) -> bool:
        """A shard is by a hash of the id, so that a problem keeps its shard when the file grows."""
        if self._shards > 1 and int(digest("shard", problem.id), 16) % self._shards != self._shard:
            return False
        return not self.exclusion.excludes(problem)

    def tell_matches(self, rest: str) -> None:
        if count := len(self.exclusion.matches):
            lines = "".join(f"\n  {line}" for line in self.exclusion.listing(rest))
            log.info("problems left out, as they overlap a test set: %d%s", count, lines)


def _row(number: int, item: object) -> Row:
    where = f"problem {number}"
    if not isinstance(item, str | Mapping):
        raise InputError(f"{where} must be text or a dict of columns, not {type(item).__name__}")
    return Row({"problem": item} if isinstance(item, str) else dict(item), where)
