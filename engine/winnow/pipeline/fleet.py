"""What the job loop asks of whatever runs its workers, and the simplest thing that does."""

import itertools
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from winnow.pipeline.station import Recipe, Stage, Station, is_fatal
from winnow.stages import SamplerInfo


@dataclass(frozen=True, slots=True)
class Started:
    stage: Stage
    worker: int
    info: SamplerInfo | None


@dataclass(frozen=True, slots=True)
class Returned:
    """A worker's calls return in the order made."""

    stage: Stage
    worker: int
    results: list[Any]
    seconds: float


@dataclass(frozen=True, slots=True)
class Lost:
    """The worker is gone, with its calls. The fleet replaces it."""

    stage: Stage
    worker: int
    why: str | None  # None if the fleet retired it


Event = Started | Returned | Lost


class Fleet(Protocol):
    @property
    def takes_turns(self) -> bool:
        """Whether samplers and scorers cannot be staffed at the same time."""

    @property
    def gpus(self) -> int:
        """The most cards that it has held at once."""

    def staff(self, stages: Collection[Stage]) -> None:
        """Have workers for these stages, and for no other."""

    def size(self, stage: Stage) -> int:
        """How many workers the stage has once they have all started."""

    def call(self, worker: int, *arguments: Any) -> None:
        """Pass these to the worker's `Station.work`."""

    def wait(self, timeout: float) -> list[Event]: ...


class InlineFleet:
    """One worker a stage, in this process. Calls run in turn, inside `wait`."""

    def __init__(
        self,
        recipes: Mapping[Stage, Recipe],
        memory: Mapping[Stage, float],
        patience: float,
        takes_turns: bool = False,
        gpus: int = 0,
    ) -> None:
        self.takes_turns, self.gpus = takes_turns, gpus
        self._recipes, self._memory, self._patience = recipes, memory, patience
        self._stages: Collection[Stage] = ()
        self._stations: dict[int, Station] = {}
        self._calls: deque[tuple[int, tuple[Any, ...]]] = deque()
        self._numbers = itertools.count()

    def staff(self, stages: Collection[Stage]) -> None:
        self._stages = stages

    def size(self, stage: Stage) -> int:
        return 1

    def call(self, worker: int, *arguments: Any) -> None:
        self._calls.append((worker, arguments))

    def wait(self, timeout: float) -> list[Event]:
        for worker, station in self._stations.items():
            if station.stage not in self._stages:
                return [self._drop(worker, None)]
        for stage in sorted({*self._stages} - {s.stage for s in self._stations.values()}):
            memory, worker = self._memory.get(stage, 0.0), next(self._numbers)
            self._stations[worker] = Station(stage, self._recipes[stage], memory, self._patience)
            return [Started(stage, worker, self._stations[worker].info)]
        if not self._calls:
            return []
        worker, arguments = self._calls.popleft()
        station = self._stations[worker]
        try:
            return [Returned(station.stage, worker, *station.work(*arguments))]
        except Exception as error:
            if is_fatal(error):
                raise
            return [self._drop(worker, f"{type(error).__name__}: {error}")]

    def close(self) -> None:
        for worker in list(self._stations):
            self._drop(worker, None)

    def _drop(self, worker: int, why: str | None) -> Lost:
        station = self._stations.pop(worker)
        station.close()
        self._calls = deque(call for call in self._calls if call[0] != worker)
        return Lost(station.stage, worker, why)
