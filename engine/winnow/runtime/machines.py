"""The machines that a command may use, and the host for its workers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from winnow.config.hosting import HostConfig
from winnow.runtime.gpus import gpu_bytes
from winnow.runtime.host import SLOW_FACTOR, Host
from winnow.runtime.local_host import LocalHost
from winnow.runtime.ray_start import ray_session


class Machines:
    """A cluster that the user names is joined at once. A private Ray starts only on request."""

    def __init__(self, config: HostConfig, stack: ExitStack) -> None:
        self.config, self._stack = config, stack
        self._ray: Host | None = None
        if config.ray_address is None:
            self.gpu_bytes = gpu_bytes()
        else:
            stack.enter_context(ray_session(config.ray_address))
            from winnow.runtime.ray_host import RayHost

            self._ray = cluster = RayHost()
            stack.callback(cluster.reserve, ())
            self.gpu_bytes = cluster.gpu_bytes(SLOW_FACTOR * config.stall_timeout)

    def host(self, *, isolated: bool) -> Host:
        """Ray if the workers should be `isolated`, as a model's should, and else this process."""
        if self._ray is None and isolated and not self.config.in_process:
            self._stack.enter_context(ray_session())
            from winnow.runtime.ray_host import RayHost

            self._ray = RayHost()
            self._stack.callback(self._ray.reserve, ())
        return self._ray or LocalHost(in_turn=self.config.in_process)


@contextmanager
def open_machines(config: HostConfig) -> Iterator[Machines]:
    with ExitStack() as stack:
        yield Machines(config, stack)
