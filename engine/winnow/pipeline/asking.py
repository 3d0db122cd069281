"""Putting questions to a grader: each distinct one once, and with no run folder if need be."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, Literal, TypeVar

from winnow.config.hosting import HostConfig
from winnow.config.job import Job
from winnow.errors import BudgetSpent
from winnow.plan.build import Plan, open_plan
from winnow.records import Failure, Group, Judgment, Problem
from winnow.runtime.machines import Machines
from winnow.runtime.placement import Memory
from winnow.runtime.pool import Client, WorkerPool
from winnow.runtime.supervisor import AnyPool, Supervisor
from winnow.runtime.tasks import Task
from winnow.runtime.worker import Backend

Answer = TypeVar("Answer")
Waiter = TypeVar("Waiter")

MOST_OPEN = 4096  # questions that are worth having under way at once
STEP_SECONDS = 0.2


class AskOnce(Generic[Answer, Waiter]):
    """One call serves all who ask the same. After a failure, the next to ask calls again.

    Of more than `most` answers, the one that was least recently used is forgotten.
    """

    def __init__(self, most: int | None = None) -> None:
        self._most = most
        self._answers = OrderedDict[Hashable, Answer]()
        self._waiting: dict[Hashable, list[Waiter]] = {}

    def answer(self, key: Hashable) -> Answer | None:
        if key in self._answers:
            self._answers.move_to_end(key)
        return self._answers.get(key)

    def is_first(self, key: Hashable, waiter: Waiter) -> bool:
        """If not, it waits here for the first one's result."""
        if key in self._waiting:
            self._waiting[key].append(waiter)
            return False
        self._waiting[key] = []
        return True

    def answered(self, key: Hashable, result: Answer | Failure) -> list[Waiter]:
        """Those that waited for this result."""
        if not isinstance(result, Failure):
            self._answers[key] = result
            if self._most and len(self._answers) > self._most:
                self._answers.popitem(last=False)
        return self._waiting.pop(key)


@contextmanager
def plan_without_run(
    command: Literal["check", "serve"],
    job: Job,
    hosting: HostConfig | None = None,
    scorers: int | None = None,
) -> Iterator[tuple[Plan, Machines]]:
    """For a command that has no run folder, and so keeps its ledger only while it runs."""
    with (
        TemporaryDirectory("-winnow") as ledger,
        open_plan(command, job, Path(ledger), hosting, scorers=scorers) as opened,
    ):
        yield opened


def supervise(pools: Sequence[AnyPool], machines: Machines, memory: Memory) -> Supervisor:
    """A pool that loads a model runs in a process of its own, unless --in-process says not."""
    host = machines.host(isolated=any(pool.needs.loads_model for pool in pools))
    supervisor = Supervisor(pools, host, memory, machines.config.stall_timeout)
    if machines.config.cluster is None:  # a cluster may yet grow
        supervisor.check_fit()
    return supervisor


@dataclass(slots=True, eq=False)
class _Asked(Task):
    problem: Problem
    response: str
    deliver: Callable[[Judgment | Failure], Any]


class Asker(Client[_Asked, Group, Judgment]):
    """A grader's workers, which start at the first question. `close` stops them.

    A spent budget fails the questions that are left, so that what was paid for can be written.
    """

    def __init__(
        self, backends: Sequence[Backend[Group, Judgment]], machines: Machines, memory: Memory
    ) -> None:
        self.asked = 0
        self._pool = WorkerPool("verify", backends, self, work=MOST_OPEN)
        self._machines, self._memory, self._stack = machines, memory, ExitStack()
        self._supervisor: Supervisor | None = None
        self._open: dict[_Asked, None] = {}
        self._stopped: Failure | None = None

    @property
    def pending(self) -> int:
        return len(self._open)

    def ask(
        self, problem: Problem, response: str, deliver: Callable[[Judgment | Failure], Any]
    ) -> None:
        if self._stopped:
            deliver(self._stopped)
            return
        if self._supervisor is None:
            supervisor = supervise([self._pool], self._machines, self._memory)
            self._supervisor = self._stack.enter_context(closing(supervisor))
        group = problem.text, problem.reference, problem.history
        task = _Asked(group, len(response), replace(problem, extra={}), response, deliver)
        self._open[task] = None
        self._pool.put([task])

    def step(self, timeout: float) -> None:
        if self._supervisor and not self._stopped:
            try:
                self._supervisor.step(timeout)
            except BudgetSpent as error:
                self._stopped = Failure("budget", str(error))
                while self._open:
                    self._open.popitem()[0].deliver(self._stopped)

    def close(self) -> None:
        self._stack.close()

    def pack(self, tasks: list[_Asked]) -> Group:
        return Group(tasks[0].problem, [task.response for task in tasks])

    def finished(self, results: list[tuple[_Asked, Judgment | Failure]]) -> None:
        self.asked += len(results)
        for task, result in results:
            del self._open[task]
            task.deliver(result)
