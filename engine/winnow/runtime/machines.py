"""The machines that a command may use, and the host for its workers."""

import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from winnow.config.hosting import HostConfig
from winnow.runtime.gpus import gpu_bytes
from winnow.runtime.host import SLOW_FACTOR, Host
from winnow.runtime.local_host import LocalHost
from winnow.runtime.ray_start import ray_session

if TYPE_CHECKING:
    from winnow.runtime.ray_host import RayHost

_SWITCH_SECONDS = 0.0002


class Machines:
    """A cluster that the user names is joined at once. A private Ray starts only on request."""

    def __init__(self, config: HostConfig, stack: ExitStack, loads_model: bool = False) -> None:
        self.config, self._stack = config, stack
        self._starting: Future[RayHost] | None = None
        self._ray: RayHost | None = None
        if config.cluster is None:
            self.gpu_bytes = gpu_bytes()
        else:
            self._ray = _ray_host(stack, config.cluster)
            patience = SLOW_FACTOR * config.stall_timeout
            self._ray.wait_for_node(patience, loads_model=loads_model)
            self.gpu_bytes = self._ray.gpu_bytes(patience)

    def start_ray_early(self) -> None:
        """Start it while the caller reads. Until `host` returns, HOME is not the user's."""
        if not (self._ray or self._starting or self.config.in_process):
            # The thread lasts as long as Ray does, whose processes end with the one that made them.
            thread = self._stack.enter_context(ThreadPoolExecutor(1, "winnow-ray"))
            session = self._stack.enter_context(ExitStack())
            self._starting = thread.submit(_ray_host_beside_work, session)
            self._stack.callback(wait, [self._starting])

    def host(self, *, isolated: bool) -> Host:
        """Ray if the workers should be `isolated`, as a model's should, and else this process."""
        if self._starting:
            self._ray = self._starting.result()
        elif self._ray is None and isolated and not self.config.in_process:
            self._ray = _ray_host(self._stack, None)
        return self._ray or LocalHost(in_turn=self.config.in_process)


def _ray_host(stack: ExitStack, address: str | None) -> "RayHost":
    stack.enter_context(ray_session(address))
    from winnow.runtime.ray_host import RayHost

    host = RayHost()
    stack.callback(host.reserve, ())
    stack.callback(host.ask_for_gpus, ())
    return host


def _ray_host_beside_work(stack: ExitStack) -> "RayHost":
    """Ray's start makes thousands of system calls, and would wait 5 ms for the GIL after each."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        return _ray_host(stack, None)
    finally:
        sys.setswitchinterval(usual)


@contextmanager
def open_machines(config: HostConfig, *, loads_model: bool = False) -> Iterator[Machines]:
    with ExitStack() as stack:
        yield Machines(config, stack, loads_model)
