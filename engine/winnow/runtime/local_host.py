"""Workers in this process."""

import gc
import os
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from winnow.runtime.gpus import local_gpus
from winnow.runtime.host import Host, Process
from winnow.runtime.placement import Block, Node, Slot
from winnow.runtime.worker import Backend, Call, In, Notice, Out, Reply, Runner, collecting_notices

_CLOSING_SECONDS = 10.0  # for a thread to end its call, and close its connections


class LocalHost(Host):
    """Each worker gets a thread. With `in_turn`, a pool has one worker, whose calls run inside
    `wait`; only those that mostly wait, for an API or for other processes, still get one."""

    def __init__(self, *, in_turn: bool) -> None:
        super().__init__()
        self.one_worker_a_pool = in_turn
        self._gpus = [gpu.name for gpu in local_gpus()]
        self._turns: deque[Callable[[], None]] = deque()

    def nodes(self) -> list[Node]:
        return [Node("local", os.cpu_count() or 1, len(self._gpus), has_driver=True)]

    def reserve(self, blocks: Collection[Block]) -> Mapping[Block, Sequence[str]]:
        return {block: self._gpus[block.first :][: block.size] for block in blocks}

    def start(self, backend: Backend[In, Out], slot: Slot, gpus: Sequence[str]) -> Process[In, Out]:
        if self.one_worker_a_pool and backend.needs.kind not in ("api", "node"):
            return _InTurn(backend, slot.memory, self._turns.append)
        return _Threaded(backend, slot.memory, self.wake)

    def wait(self, timeout: float) -> None:
        if self._turns:
            self._turns.popleft()()
        else:
            super().wait(timeout)


class _InTurn(Process[In, Out]):
    def __init__(
        self, backend: Backend[In, Out], memory: float, later: Callable[[Callable[[], None]], None]
    ) -> None:
        self._runner, self._later = Runner[In, Out](), later
        self._replies: deque[tuple[Reply[Out], Sequence[Notice]]] = deque()
        self._stopped = False
        later(partial(self._start, backend, memory))

    def send(self, call: Call[In]) -> None:
        self._later(partial(self._step, call))

    def receive(self) -> tuple[Reply[Out], Sequence[Notice]] | None:
        return self._replies.popleft() if self._replies else None

    def stop(self) -> None:
        self._stopped = True
        self._runner.close()
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            gc.collect()  # the next worker needs this one's memory
            torch.cuda.empty_cache()

    def _start(self, backend: Backend[In, Out], memory: float) -> None:
        if not self._stopped:
            with collecting_notices() as notices:
                self._replies.append((self._runner.start(backend.recipe, memory), notices))

    def _step(self, call: Call[In]) -> None:
        if not self._stopped:
            self._replies.append((self._runner.step(call), ()))


class _Threaded(Process[In, Out]):
    def __init__(self, backend: Backend[In, Out], memory: float, wake: Callable[[], None]) -> None:
        self._runner, self._wake = Runner[In, Out](), wake
        self._calls = queue.SimpleQueue[Callable[[], Reply[Out]] | None]()
        self._replies: deque[Reply[Out]] = deque()
        self._busy_since: float | None = None
        self._stopped = False
        self._calls.put(partial(self._runner.start, backend.recipe, memory))
        # A daemon, since a thread that hangs can only be abandoned.
        self._thread = threading.Thread(target=self._serve, name="winnow-worker", daemon=True)
        self._thread.start()

    def send(self, call: Call[In]) -> None:
        self._calls.put(partial(self._runner.step, call))

    def receive(self) -> tuple[Reply[Out], Sequence[Notice]] | None:
        return (self._replies.popleft(), ()) if self._replies else None

    def silence(self) -> float:
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def stop(self) -> None:
        self._stopped = True
        self._calls.put(None)
        self._thread.join(max(0.0, _CLOSING_SECONDS - self.silence()))

    def _serve(self) -> None:
        while (call := self._calls.get()) and not self._stopped:
            self._busy_since = time.monotonic()
            self._replies.append(call())
            self._busy_since = None
            self._wake()
        self._runner.close()
