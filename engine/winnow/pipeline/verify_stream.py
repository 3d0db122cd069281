"""The verifier for `winnow check`, which has no run: checks go in and come out in order."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from winnow.answers.settling import Dispute, Referral, dispute_over, settled
from winnow.errors import BudgetSpent
from winnow.plan.verifier_setup import VerifierSetup
from winnow.records import Check, Failure, Group, Judgment, Problem, digest
from winnow.runtime.machines import Machines
from winnow.runtime.placement import Memory
from winnow.runtime.pool import Client, WorkerPool
from winnow.runtime.supervisor import Supervisor
from winnow.runtime.tasks import Task

Checks = list[Check | Failure]

# Reading stops while so many questions are open, or so many characters wait behind one.
_MOST_OPEN, _MOST_WAITING = 4096, 64 << 20
_ROW_SIZE = 600  # what a row takes beside its text
_ROWS_A_POLL = 256
_STEP_SECONDS = 0.2


@dataclass(slots=True, eq=False)
class _Question(Task):
    problem: Problem
    answer: str
    key: Hashable


@dataclass(slots=True)
class _Row:
    checks: Checks
    disputes: dict[int, tuple[Hashable, Dispute]]  # by the response's place
    size: int


class VerifyStream(Client[_Question, Group, Judgment]):
    """A problem's equal answers cost one call, wherever in the file they stand.

    A check that the verifier failed on keeps the rules' verdict, and is counted in `failures`.
    """

    def __init__(self, setup: VerifierSetup, referral: Referral, machines: Machines) -> None:
        self.asked = self.failures = 0
        self.first_failure: Failure | None = None
        self._setup, self._referral, self._machines = setup, referral, machines
        self._pool: WorkerPool[_Question, Group, Judgment] | None = None
        self._supervisor: Supervisor | None = None
        self._rulings: dict[Hashable, Judgment | Failure | None] = {}  # None until it is back
        self._stopped: Failure | None = None

    def settle(self, checked: Iterable[tuple[Group, Checks]]) -> Iterator[Checks]:
        waiting, size = deque[_Row](), 0
        with ExitStack() as stack:
            for number, (group, checks) in enumerate(checked):
                waiting.append(self._row(group, checks, stack))
                size += waiting[-1].size
                if number % _ROWS_A_POLL == 0:
                    self._step(0)
                while waiting and (
                    self._is_ready(waiting[0]) or size > _MOST_WAITING or self._open > _MOST_OPEN
                ):
                    size -= waiting[0].size
                    yield self._finished(waiting.popleft())
            yield from map(self._finished, waiting)

    def pack(self, tasks: list[_Question]) -> Group:
        return Group(tasks[0].problem, [task.answer for task in tasks])

    def finished(self, results: list[tuple[_Question, Judgment | Failure]]) -> None:
        self._rulings.update((task.key, result) for task, result in results)
        self.asked += len(results)

    @property
    def _open(self) -> int:
        return self._pool.pending if self._pool and not self._stopped else 0

    def _row(self, group: Group, checks: Checks, stack: ExitStack) -> _Row:
        problem, responses = group.problem, group.responses
        row = _Row(checks, {}, _ROW_SIZE + sum(map(len, responses)))
        for at, check in enumerate(checks):
            cut_off = bool(group.cut_off and group.cut_off[at])
            if (
                isinstance(check, Check)
                and self._referral.covers(check.verdict, cut_off)
                and (dispute := dispute_over(check, problem, responses[at], cut_off))
            ):
                asked = digest(problem.text, str(problem.reference))
                row.disputes[at] = (key := (asked, dispute.key[1:])), dispute
                if key not in self._rulings and not self._stopped:
                    self._rulings[key] = None
                    bare, answer = replace(problem, extra={}), dispute.answer
                    self._started(stack).put([_Question(asked, len(answer), bare, answer, key)])
        return row

    def _started(self, stack: ExitStack) -> WorkerPool[_Question, Group, Judgment]:
        """A file that needs no verifier loads none."""
        if self._pool is None:
            machines, setup = self._machines, self._setup
            backends = setup.backends(machines.gpu_bytes, None)
            self._pool = pool = WorkerPool("verify", backends, self, work=_MOST_OPEN)
            host = machines.host(isolated=pool.needs.loads_model)
            memory = Memory(machines.gpu_bytes, setup.job.engine.gpu_memory_utilization)
            supervisor = Supervisor([pool], host, memory, machines.config.stall_timeout)
            self._supervisor = stack.enter_context(closing(supervisor))
            if machines.config.ray_address is None:  # a cluster may yet grow
                supervisor.check_fit()
        return self._pool

    def _step(self, timeout: float) -> None:
        """A spent budget fails the rest, so that the rulings that were paid for are written."""
        if self._supervisor and not self._stopped:
            try:
                self._supervisor.step(timeout)
            except BudgetSpent as error:
                self._stopped = Failure("budget", str(error))

    def _is_ready(self, row: _Row) -> bool:
        return all(self._rulings.get(key) or self._stopped for key, _ in row.disputes.values())

    def _finished(self, row: _Row) -> Checks:
        while not self._is_ready(row):
            self._step(_STEP_SECONDS)
        for at, (key, dispute) in row.disputes.items():
            check, ruling = row.checks[at], self._rulings.get(key) or self._stopped
            if isinstance(ruling, Judgment) and isinstance(check, Check):
                row.checks[at] = settled(check, dispute, ruling)
            elif isinstance(ruling, Failure):
                self.failures += 1
                self.first_failure = self.first_failure or ruling
        return row.checks
