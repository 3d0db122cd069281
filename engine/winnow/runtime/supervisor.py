"""Keeps one worker running in each slot that a pool needs, and replaces the dead and the silent."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from winnow.errors import BackendFailed, WinnowError
from winnow.runtime import placement
from winnow.runtime.host import SLOW_FACTOR, Host, Process
from winnow.runtime.placement import Block, Memory, Needs, Slot
from winnow.runtime.pool import WorkerPool
from winnow.runtime.tasks import Load
from winnow.runtime.worker import Fault, Reply, WorkerInfo

log = logging.getLogger(__name__)

AnyPool = WorkerPool[Any, Any, Any]

_POLL_SECONDS = 2.0  # between polls of the cluster's nodes and of silent workers
_START_TRIES = 3
_MOST_ASKED_FOR = 32  # sets of GPUs at a time; more are asked for as those arrive
_RESERVING_SECONDS = 10.0  # GPUs that are not ours by then are probably another job's
_FREEING_SECONDS = 3.0  # a killed worker's process holds its GPU's memory for a moment


@dataclass(eq=False)
class _Worker:
    pool: AnyPool
    slot: Slot
    process: Process[Any, Any]
    load: Load[Any, Any] | None = None  # None until it is ready
    fruitless: float = 0.0  # seconds of work since its last result

    @property
    def busy(self) -> bool:
        return bool(self.load and self.load.tasks)


@dataclass
class _Starts:
    """How starting a backend's workers has gone."""

    failures: Counter[Slot] = field(default_factory=Counter)  # since each last started
    attempts: int = 0  # that failed in a row, with no worker running
    worked: set[Slot] = field(default_factory=set)
    untold: list[Fault] = field(default_factory=list)  # of the slots given up


class Supervisor:
    """Use it from one thread, but for `post`. Pools are in the order that work flows."""

    def __init__(
        self, pools: Sequence[AnyPool], host: Host, memory: Memory, patience: float
    ) -> None:
        self.gpus = 0  # the most in use at once
        self._pools, self._host, self._memory, self._patience = pools, host, memory, patience
        self._workers: dict[Slot, _Worker] = {}
        self._starts = {pool: _Starts() for pool in pools}
        self._active: list[AnyPool] = []  # those that should have workers now
        self._served: dict[AnyPool, float] = {}  # when each last had a worker, or waited its turn
        self._freed: dict[Block | None, float] = {}
        self._posted: deque[Callable[[], None]] = deque()
        self._told: dict[str, _Worker | None] = {}  # each notice shown, with who gave it
        self._next_poll = self._next_placing = 0.0
        self._reserved: Collection[Block] = ()
        self._had_all = time.monotonic()  # when it last had all the GPUs that it had chosen
        self._taking_turns = self._find_turns()

    @property
    def takes_turns(self) -> bool:
        return bool(self._taking_turns)

    def check_fit(self) -> None:
        placement.check_fit(self._host.nodes(), self._needs(), self._memory)

    def post(self, action: Callable[[], None]) -> None:
        """Have the next `step` do this. May be called from any thread."""
        self._posted.append(action)
        self._host.wake()

    def step(self, timeout: float) -> None:
        """Send the workers what waits, and hand the clients what comes back within `timeout`."""
        while self._posted:
            self._posted.popleft()()
        for pool in self._pools:
            if pool.dispatch():
                timeout = 0
            if pool.broken:
                self._abandon_backend(pool, BackendFailed(pool.broken))
        if self._choose_active() or time.monotonic() >= self._next_placing:
            self._place()
        self._receive(timeout)
        if time.monotonic() >= self._next_poll:
            self._poll()

    def save(self, pool: AnyPool) -> None:
        """Hand the pool's client all of its tasks as far as they have got. It starts no worker."""
        for load in pool.loads:
            load.save()
        while any(
            one.load and one.load.saving for one in self._workers.values() if one.pool is pool
        ):
            pool.dispatch()
            self._receive(_POLL_SECONDS)

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].process.stop()

    def _receive(self, timeout: float) -> None:
        self._host.wait(timeout)
        for worker in list(self._workers.values()):
            while self._workers.get(worker.slot) is worker and (got := worker.process.receive()):
                for level, message in got[1]:
                    self._tell(level, message, worker)
                self._handle(worker, got[0])

    def _needs(self) -> dict[str, Needs]:
        needs = {pool.name: pool.needs for pool in self._pools}
        if self._host.one_worker_a_pool:
            return {name: replace(one, workers=1) for name, one in needs.items()}
        return needs

    def _find_turns(self) -> list[AnyPool]:
        names = placement.taking_turns(self._needs(), self._memory)
        if names:
            why = "do not fit well in one GPU's memory together, so they take turns"
            self._tell(logging.INFO, f"the {' and '.join(names)} workers {why}")
        return [pool for pool in self._pools if pool.name in names]

    def _choose_active(self) -> bool:
        """A pool gets workers once it has work or expects some, and keeps them. True on change."""
        turn = self._whose_turn()
        active = [
            pool
            for pool in self._pools
            if (
                pool is turn
                if pool in self._taking_turns
                else pool.pending or pool.expected or pool in self._active
            )
        ]
        if active == self._active:
            return False
        self._served = {pool: self._served.get(pool, time.monotonic()) for pool in active}
        self._active = active
        return True

    def _whose_turn(self) -> AnyPool | None:
        """A turn lasts until its pool runs dry, and the next begins when its work is all there."""
        turns = self._taking_turns
        holder = next((pool for pool in turns if pool in self._active), None)
        if holder and holder.pending:
            return holder
        at = turns.index(holder) if holder else 0
        for pool in (pool for pool in turns[at:] + turns[:at] if pool.pending):
            earlier = self._pools[: self._pools.index(pool)]
            return holder if any(one.pending for one in earlier if one not in turns) else pool
        return holder

    def _place(self) -> None:
        """Bring the workers into line with the plan for the nodes that are alive."""
        nodes = self._host.nodes()
        slots = placement.plan(nodes, self._needs(), self._memory)
        chosen: dict[AnyPool, list[Slot]] = {}
        for pool in self._pools:
            taken = [slot for some in chosen.values() for slot in some]
            chosen[pool] = self._choose_slots(pool, slots, taken)
        for worker in list(self._workers.values()):
            if worker.slot.node not in {node.id for node in nodes}:
                self._remove(worker, "its node is gone")
            elif worker.pool not in self._active or worker.slot not in chosen[worker.pool]:
                self._dismiss(worker)
        held = [*self._workers, *(slot for some in chosen.values() for slot in some)]
        blocks = {slot.block for slot in held if slot.block}
        if self._memory.gpu_bytes or any(node.gpus for node in nodes):
            self._host.ask_for_gpus(self._lacking(chosen))
        short = {slot.pool for slot in held if slot.block and slot.block not in self._reserved}
        if not short:
            self._had_all = time.monotonic()
        elif time.monotonic() - self._had_all > _RESERVING_SECONDS:  # any free ones will do
            blocks |= {slot.block for slot in slots if slot.block and slot.pool in short}
        self._reserved = names = self._host.reserve(blocks)
        # Scorers first: one sizes its batches by the memory that is free, and loads quickly.
        for pool in sorted(self._active, key=lambda pool: pool.needs.sequence_bytes > 0):
            for slot in chosen[pool]:
                if slot.block is None or slot.block in names:
                    self._served[pool] = time.monotonic()
                    if slot not in self._workers and self._may_start(slot):
                        gpus = [names[slot.block][at] for at in slot.gpus] if slot.block else []
                        process = self._host.start(pool.backend, slot, gpus)
                        self._workers[slot] = _Worker(pool, slot, process)
            self._check_started(pool)
        in_use = {(slot.block, gpu) for slot in self._workers for gpu in slot.gpus}
        self.gpus = max(self.gpus, len(in_use))
        waiting = len(names) < len(blocks)
        self._next_placing = time.monotonic() + (0.1 if waiting else 1) * _POLL_SECONDS

    def _choose_slots(
        self, pool: AnyPool, slots: list[Slot], taken: Collection[Slot] = ()
    ) -> list[Slot]:
        """Beside the slots that other pools have `taken`, so that whole nodes can be given back."""
        failures = self._starts[pool].failures
        near = {slot.block for slot in taken} | {slot.node for slot in taken}
        busy = {slot for slot, worker in self._workers.items() if worker.busy}
        usable = [s for s in slots if s.pool == pool.name and failures[s] < _START_TRIES]
        usable.sort(key=lambda slot: (slot.block not in near, slot.node not in near))
        usable.sort(key=lambda slot: slot.block not in self._reserved)
        usable.sort(key=lambda slot: (slot not in busy, slot not in self._workers, failures[slot]))
        chosen = usable[: self._needs()[pool.name].most_workers]
        if self._host.shared and pool.workers_wanted is not None:
            chosen = chosen[: max(pool.workers_wanted, len(busy.intersection(chosen)))]
        pool.planned = len(chosen)
        return chosen

    def _lacking(self, chosen: dict[AnyPool, list[Slot]]) -> list[int]:
        """The sets of GPUs that the work could use and the cluster lacks.

        The first model sets the job's pace. The others share its GPUs, so one set does for each.
        """
        sets: list[int] = []
        for place, pool in enumerate(one for one in self._pools if one.needs.kind != "cpus"):
            needs, wanted = pool.needs, pool.workers_wanted or 0
            if needs.kind == "model":
                most = min(wanted, 1) if place or needs.own_gpus else wanted
                workers = most - len(chosen[pool])
                sets += [needs.gpus] * min(-(-workers // needs.replicas_per_gpu), _MOST_ASKED_FOR)
        return sets

    def _dismiss(self, worker: _Worker) -> None:
        """Its slot is going. A busy worker first says how far it has got, or ends its requests."""
        if worker.load is None or not worker.busy:
            self._remove(worker, None)
        elif not worker.load.leaving:
            log.info("a %s worker must leave its node, and hands its work over", worker.pool.name)
            worker.load.leaving = True
            worker.load.save()

    def _may_start(self, slot: Slot) -> bool:
        """One model's replicas load together. Different models load onto a GPU one by one."""
        if slot.block is None:
            return True
        return time.monotonic() >= self._freed.get(slot.block, 0.0) and not any(
            worker.load.leaving if worker.load else other.pool != slot.pool
            for other, worker in self._workers.items()
            if other.block == slot.block
        )

    def _check_started(self, pool: AnyPool) -> None:
        starts = self._starts[pool]
        if starts.untold and pool.ready:
            for fault in starts.untold:
                self._tell(logging.WARNING, f"{_cannot_start(pool, fault)}; going on without it")
            starts.untold.clear()
        if pool.workers_wanted == 0:
            self._served[pool] = time.monotonic()
        waited = time.monotonic() - self._served[pool]
        if waited > SLOW_FACTOR * self._patience and not pool.serves:
            raise WinnowError(f"the cluster had no room for a {pool.name} worker in {waited:.0f} s")

    def _poll(self) -> None:
        self._next_poll = time.monotonic() + _POLL_SECONDS
        for worker in list(self._workers.values()):
            patience = self._patience * (1 if worker.load else SLOW_FACTOR)
            if self._workers.get(worker.slot) is not worker:
                continue
            if worker.process.silence() > patience:
                self._failed(worker, Fault(f"silent for {patience:.0f} s; see --stall-timeout"))
            elif worker.load:
                worker.process.ping()

    def _handle(self, worker: _Worker, reply: Reply[Any]) -> None:
        if isinstance(reply, Fault):
            self._failed(worker, reply)
        elif isinstance(reply, WorkerInfo):
            starts = self._starts[worker.pool]
            starts.failures[worker.slot] = starts.attempts = 0
            starts.worked.add(worker.slot)
            worker.load = worker.pool.join(reply, worker.process.send)
            self._next_placing = 0.0
        else:
            assert worker.load
            drawing = reply.tokens_in_flight > worker.load.tokens_in_flight
            fruit = reply.finished or reply.partial or drawing
            worker.fruitless = 0.0 if fruit else worker.fruitless + reply.seconds
            worker.pool.returned(worker.load, reply)
            if worker.fruitless > SLOW_FACTOR * self._patience:
                why = f"it finished nothing in {worker.fruitless:.0f} s; see --stall-timeout"
                self._remove(worker, why)
            elif worker.load.leaving and not (worker.load.saving or worker.pool.serves):
                self._remove(worker, None)

    def _failed(self, worker: _Worker, fault: Fault) -> None:
        pool = worker.pool
        if worker.load is None:
            self._remove(worker, None)
            self._failed_to_start(pool, worker.slot, fault)
        elif isinstance(fault.error, BackendFailed) and pool.has_fallback:
            self._abandon_backend(pool, fault.error)
        elif fault.error and not pool.serves:
            raise fault.error
        elif fault.survived:
            log.warning("a %s batch failed (%s); it will be redone", pool.name, fault.why)
            pool.call_failed(worker.load, fault.why)
        else:
            self._remove(worker, fault.why)

    def _failed_to_start(self, pool: AnyPool, slot: Slot, fault: Fault) -> None:
        """One bad GPU or machine does not stop a pool that runs elsewhere."""
        starts = self._starts[pool]
        starts.attempts += not pool.ready
        # A refusal would only come again, unless it was for memory that a dead worker still held.
        final = fault.error is not None and slot not in starts.worked
        starts.failures[slot] += _START_TRIES if final else 1
        if not final:
            self._freed[slot.block] += _FREEING_SECONDS * starts.failures[slot]
        if starts.failures[slot] >= _START_TRIES:
            starts.untold.append(fault)
        if any(worker.pool is pool for worker in self._workers.values()):
            return
        slots = placement.plan(self._host.nodes(), self._needs(), self._memory)
        left = self._choose_slots(pool, slots)
        if starts.attempts >= _START_TRIES or (starts.untold and not left):
            self._abandon_backend(pool, fault.error or BackendFailed(_cannot_start(pool, fault)))

    def _abandon_backend(self, pool: AnyPool, error: WinnowError) -> None:
        if not (isinstance(error, BackendFailed) and pool.has_fallback):
            raise error
        for worker in list(self._workers.values()):
            if worker.pool is pool:
                self._remove(worker, None)
        failed = pool.backend.name
        pool.fall_back()
        log.warning("%s failed, so %s takes over: %s", failed, pool.backend.name, error)
        self._starts[pool], self._taking_turns = _Starts(), self._find_turns()
        self._next_placing = 0.0

    def _remove(self, worker: _Worker, why: str | None) -> None:
        pool, slot = worker.pool, worker.slot
        del self._workers[slot]
        worker.process.stop()
        self._freed[slot.block] = time.monotonic() + _FREEING_SECONDS
        self._next_placing = 0.0
        if worker.load:
            if why:
                log.warning("a %s worker was lost (%s); its work will be redone", pool.name, why)
            pool.leave(worker.load, why)

    def _tell(self, level: int, message: str, teller: _Worker | None = None) -> None:
        """Replicas all say the same, so only the first to say something is heard."""
        if message not in self._told or (teller and self._told[message] is teller):
            self._told[message] = teller
            log.log(level, "%s", message)


def _cannot_start(pool: AnyPool, fault: Fault) -> str:
    hint = "" if fault.error else " (WINNOW_DEBUG=1 shows its output)"
    return f"a {pool.name} worker cannot start: {fault.why}{hint}"
