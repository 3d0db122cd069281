"""What the supervisor asks of whatever hosts its workers."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from winnow.runtime.placement import Block, Node, Slot
from winnow.runtime.worker import Backend, Call, In, Notice, Out, Reply

# Loading a model, or finishing one long sample, may take this many times as long as one call.
SLOW_FACTOR = 6


class Process(Protocol[In, Out]):
    """The driver's handle on one worker. Its start and each call get one reply each, in order."""

    def send(self, call: Call[In]) -> None: ...

    def ping(self) -> None:
        """Make sure that an idle worker is alive. Its only reply is a fault."""
        return

    def receive(self) -> tuple[Reply[Out], Sequence[Notice]] | None:
        """The next reply, if it has come, with what the worker logged meanwhile."""

    def silence(self) -> float:
        """For how many seconds it has owed a reply."""
        return 0.0

    def stop(self) -> None: ...


class Host(ABC):
    one_worker_a_pool = False
    shared = False  # others can use, or stop paying for, what a job does not hold

    def __init__(self) -> None:
        self._news = threading.Event()

    @abstractmethod
    def nodes(self) -> list[Node]:
        """Those that are alive, in the order that they joined.

        One that is being drained has no CPUs and no GPUs.
        """

    def ask_for_gpus(self, sets: Sequence[int]) -> None:
        """Ask for more nodes, in place of the last request. Each set of GPUs must be on one."""
        return

    @abstractmethod
    def reserve(self, blocks: Collection[Block]) -> Mapping[Block, Sequence[str]]:
        """Hold these GPUs and no others. Gives the names of those that are ours by now."""

    @abstractmethod
    def start(
        self, backend: Backend[In, Out], slot: Slot, gpus: Sequence[str]
    ) -> Process[In, Out]: ...

    def wait(self, timeout: float) -> None:
        """Return when a reply may have come, or after `wake`."""
        self._news.wait(timeout)
        self._news.clear()

    def wake(self) -> None:
        """May be called from any thread."""
        self._news.set()
