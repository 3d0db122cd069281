"""A worker, and all that crosses the boundary to it: one typed call in, one typed reply out."""

import logging
import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from winnow.errors import EngineDied, WinnowError
from winnow.records import Failure
from winnow.runtime.placement import Needs

In = TypeVar("In")
Out = TypeVar("Out")
Made = TypeVar("Made")

# Makes something that may use this share of its GPUs' memory. It is pickled to reach its worker.
Recipe: TypeAlias = Callable[[float], Made]
Notice = tuple[int, str]  # a log record's level and message


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    # The tasks that it works on at once, over many calls. None if it answers each call whole.
    slots: int | None = None
    used: Mapping[str, Any] = field(default_factory=dict)  # its settings and kernel paths, as JSON
    cheap_slots: int | None = None  # see `SamplerInfo`


@dataclass(slots=True)
class Call(Generic[In]):
    """Each task has a ticket. A parcel holds tasks of one group, whose tickets count up from the
    one that comes with it."""

    parcels: list[tuple[int, In]] = field(default_factory=list)
    cancelled: list[int] = field(default_factory=list)  # they must still come back
    save: list[int] = field(default_factory=list)  # wanted as far as they have got; they run on


@dataclass(slots=True)
class Results(Generic[Out]):
    finished: list[tuple[int, Out | Failure]]  # by ticket
    partial: list[tuple[int, Out]] = field(default_factory=list)  # streams, as far as they are
    unfinished: list[tuple[int, Any]] = field(default_factory=list)  # see `Call.save`
    seconds: float = 0.0
    info: WorkerInfo | None = None  # if its slots have changed
    tokens_in_flight: int = 0  # see `SamplerInfo`
    tokens_and_reads: tuple[int, int] = (0, 0)  # the same


class Worker(Protocol[In, Out]):
    """Each task comes back from `step` exactly once."""

    @property
    def info(self) -> WorkerInfo: ...

    def step(self, call: Call[In]) -> Results[Out]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Backend(Generic[In, Out]):
    """One way to make a pool's workers."""

    name: str
    recipe: Recipe[Worker[In, Out]]
    needs: Needs


@dataclass(frozen=True, slots=True)
class Fault:
    """Errors travel as data, so that the user gets one line and not Ray's traceback."""

    why: str
    error: WinnowError | None = None  # set where a fresh worker would meet the same
    survived: bool = False  # the worker holds nothing of the failed call, and can go on


Reply: TypeAlias = WorkerInfo | Results[Out] | Fault


class Runner(Generic[In, Out]):
    """The worker's side of the boundary, on either host."""

    def __init__(self) -> None:
        self._worker: Worker[In, Out] | None = None

    def start(self, recipe: Recipe[Worker[In, Out]], memory: float) -> WorkerInfo | Fault:
        try:
            self._worker = recipe(memory)
            return self._worker.info
        except Exception as error:
            return _fault(error, holds_tasks=True)

    def step(self, call: Call[In]) -> Results[Out] | Fault:
        assert self._worker is not None
        began = time.monotonic()
        try:
            results = self._worker.step(call)
        except Exception as error:
            return _fault(error, holds_tasks=self._worker.info.slots is not None)
        results.seconds = time.monotonic() - began
        return results

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()


def debugging() -> bool:
    return bool(os.environ.get("WINNOW_DEBUG"))


def _fault(error: Exception, *, holds_tasks: bool) -> Fault:
    if debugging():
        traceback.print_exception(error)
    if isinstance(error, EngineDied):
        return Fault(str(error))
    # After a CUDA error, a process can never use its GPU again.
    survived = not holds_tasks and "CUDA" not in str(error)
    if isinstance(error, WinnowError):
        # A copy, since the traceback would keep a half-loaded model alive.
        return Fault(str(error), type(error)(*error.args), survived)
    return Fault(" ".join(f"{type(error).__name__}: {error}".split())[:500], None, survived)


class _Collector(logging.Handler):
    def __init__(self, notices: list[Notice]) -> None:
        super().__init__()
        self._notices = notices

    def emit(self, record: logging.LogRecord) -> None:
        self._notices.append((record.levelno, record.getMessage()))


@contextmanager
def collecting_notices() -> Iterator[list[Notice]]:
    """Holds back what winnow logs meanwhile, so that the driver can show each notice once."""
    log, notices = logging.getLogger("winnow"), list[Notice]()
    handlers, propagate, level = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [_Collector(notices)], False
    log.setLevel(logging.INFO)
    try:
        yield notices
    finally:
        log.handlers, log.propagate = handlers, propagate
        log.setLevel(level)
