"""Tells a backend that keeps failing from a task that would kill any worker."""

import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

_CAUSES = 3  # unrelated faults, after which the tasks are not to blame
_FAULTS_A_WORKER = 3  # so that losing all workers at once, to a full machine say, is not enough
_REMEMBERED_SECONDS = 3600.0
_MOST_IN_A_ROW = 24  # enough to halve any batch down to the one task that kills


@dataclass(slots=True)
class _Cause:
    groups: set[Hashable]  # any one of these would explain all of its faults
    faults: int
    last: float


class FaultLog:
    """One backend's faults. Those that one group of tasks could explain count as one cause."""

    def __init__(self) -> None:
        self.in_a_row = 0  # since the last result
        self.has_worked = False
        self._causes: list[_Cause] = []
        self._convicted: set[Hashable] = set()

    def add(self, groups: Iterable[Hashable]) -> None:
        """A worker failed while it worked on tasks of these groups."""
        held, now = set(groups), time.monotonic()
        self.in_a_row += 1
        self._causes = [one for one in self._causes if now - one.last < _REMEMBERED_SECONDS]
        if cause := next((one for one in self._causes if one.groups & held), None):
            cause.groups &= held
            cause.faults, cause.last = cause.faults + 1, now
        else:
            self._causes.append(_Cause(held, 1, now))

    def convict(self, group: Hashable) -> None:
        """A task of this group is fatal. Its faults are forgiven once other tasks succeed."""
        self._convicted.add(group)

    def succeeded(self) -> None:
        self.in_a_row, self.has_worked = 0, True
        if self._convicted:
            self._causes = [one for one in self._causes if not one.groups & self._convicted]
            self._convicted.clear()

    def unreliable(self, workers: int) -> bool:
        """Whether another backend, if there is one, should take over."""
        faults = sum(cause.faults for cause in self._causes)
        return len(self._causes) >= _CAUSES and faults >= _FAULTS_A_WORKER * workers

    def hopeless(self, workers: int) -> bool:
        """Whether to give up. One problem whose every sample is fatal is no reason to."""
        many = self.in_a_row >= max(_MOST_IN_A_ROW, _FAULTS_A_WORKER * workers)
        return many and (len(self._causes) > 1 or not self.has_worked)
