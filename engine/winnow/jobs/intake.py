"""Bringing problems into a run. All of the input is read, and so checked, before any is written."""

import itertools
import json
import logging
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from winnow.config.data import DataConfig
from winnow.config.job import Job
from winnow.data import Row, read_problems
from winnow.data.batching import batched
from winnow.data.problems import problems_in, system_of, without_system_column
from winnow.errors import InputError
from winnow.records import Problem, digest
from winnow.store import RunWriter
from winnow.store.index import Ints
from winnow.store.manifest import Identity

log = logging.getLogger(__name__)

T = TypeVar("T")
Source = str | os.PathLike[str] | Iterable[Problem] | Iterable[Mapping[str, Any] | str]

_BATCH_ROWS = 2048
_BATCH_CHARACTERS = 4 << 20


def problem_size(problem: Problem) -> int:
    """Roughly, in characters."""
    texts = (value for value in problem.extra.values() if isinstance(value, str))
    return len(problem.text) + sum(map(len, texts))


@contextmanager
def spooled(
    values: Iterable[T], size: Callable[[Any], int] = problem_size
) -> Iterator[Iterator[list[T]]]:
    """Reads `values` to their end, into a file with no name, and yields them back in batches."""
    with tempfile.TemporaryFile() as file:
        batches = 0
        for batch in batched(values, size, _BATCH_CHARACTERS, _BATCH_ROWS):
            pickle.dump(batch, file)
            batches += 1
        file.seek(0)
        yield (pickle.load(file) for _ in range(batches))


def chosen_problems(source: Source, job: Job) -> Iterator[Problem]:
    """A shard is by a hash of the id, so that a problem keeps its shard when the file grows."""
    number, count = map(int, (job.work.shard or "0/1").split("/"))
    for problem in _read(source, job.data):
        if count == 1 or int(digest("shard", problem.id), 16) % count == number:
            yield problem


def _read(source: Source, config: DataConfig) -> Iterator[Problem]:
    if isinstance(source, str | os.PathLike):
        return read_problems(os.fspath(source), config)
    items: Iterator[Any] = iter(source)
    first = list(itertools.islice(items, 1))
    items = itertools.chain(first, items)
    if first and isinstance(first[0], Problem):
        return itertools.islice(items, config.limit)
    return problems_in(itertools.starmap(_row, enumerate(items, 1)), "the problems", config)


def _row(number: int, item: object) -> Row:
    where = f"problem {number}"
    if not isinstance(item, str | Mapping):
        raise InputError(f"{where} must be text or a dict of columns, not {type(item).__name__}")
    return Row({"problem": item} if isinstance(item, str) else dict(item), where)


def note_source(writer: RunWriter, source: Identity) -> None:
    if source not in writer.manifest.sources:
        writer.manifest.sources.append(source)


class ProblemIntake:
    """Adds the problems that a run lacks, and refuses one that has changed under its id."""

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._held: dict[str, tuple[int, int]] = {}  # by id: the position, and a hash
        self._ignored_system: set[str] = set()  # ids
        self._told = False
        # Not `Run.problems`, which would first index every candidate.
        for batch in writer.read().view("problems").batches():
            columns = batch.to_pydict().values()
            for name, text, reference, history, extra in zip(*columns, strict=True):
                turns = [(turn["role"], turn["content"]) for turn in history]
                prefix = json.loads(extra).get("reply_prefix") if "reply_prefix" in extra else None
                content = _content(text, reference, turns, prefix)
                self._held.setdefault(name, (len(self._held), content))
                if (
                    "system" in extra.lower()
                    and "system" not in dict(turns)
                    and system_of(json.loads(extra))
                ):
                    self._ignored_system.add(name)

    def __len__(self) -> int:
        return len(self._held)

    def add(self, problems: Iterable[Problem]) -> Ints:
        """Their positions in the run."""
        new, positions = [], []
        for problem in problems:
            problem = self._as_held(problem)
            content = _content_of(problem)
            if problem.id not in self._held:
                self._held[problem.id] = len(self._held), content
                new.append(problem)
            position, held = self._held[problem.id]
            if held != content:
                raise InputError(
                    f"{self._writer.path} already holds a problem {problem.id!r} with another "
                    "text or reference. Give the new one an id of its own, or use a new --out."
                )
            positions.append(position)
        self._writer.add_problems(new)
        return np.array(positions, dtype=np.int64)

    def _as_held(self, problem: Problem) -> Problem:
        """A problem that was sampled without its system column goes on without it."""
        bare = without_system_column(problem)
        if bare is None or bare.id not in self._ignored_system:
            return problem
        if not self._told:
            self._told = True
            log.warning("this run's problems were stored without their system column, and stay so")
        return bare


def _content_of(problem: Problem) -> int:
    turns = [(turn.role, turn.content) for turn in problem.history]
    return _content(problem.text, problem.reference, turns, problem.extra.get("reply_prefix"))


def _content(text: str, reference: str | None, turns: list[tuple[str, str]], prefix: object) -> int:
    """Only ever compared within this process."""
    text = text.replace("\r\n", "\n").strip()
    parts = text, _plain_number(reference or ""), str(prefix or ""), *itertools.chain(*turns)
    return hash("\x1f".join(parts).encode(errors="replace"))  # as half a surrogate pair is stored


def _plain_number(reference: str) -> str:
    """So that a file saved again as a spreadsheet, with 25.0 for 025, is the same file."""
    whole, _, fraction = reference.partition(".")
    return whole.lstrip("0") + "." if whole.isdigit() and not fraction.strip("0") else reference
