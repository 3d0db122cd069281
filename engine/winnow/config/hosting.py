"""Settings of where workers run. A job, a judge and the endpoint share them."""

import os
from dataclasses import dataclass

from winnow.config.base import Settings, setting
from winnow.errors import InputError


@dataclass(frozen=True, kw_only=True)
class HostConfig(Settings):
    ray_address: str | None = setting(
        None, "A Ray cluster to join: host:port or auto. local joins none. [default: $RAY_ADDRESS]"
    )
    stall_timeout: float = setting(
        600.0, "Seconds of silence after which a worker is replaced.", above=0
    )
    in_process: bool = setting(False, "Run the stages in turn in this process, without Ray.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.in_process and self.ray_address:
            raise InputError("--ray-address needs Ray: leave out --in-process")

    @property
    def cluster(self) -> str | None:
        """The address of the cluster to join, if there is one."""
        usual = os.environ.get("RAY_ADDRESS", "")
        if self.in_process or usual.startswith(("http://", "https://")):  # that is for `ray job`
            usual = ""
        address = self.ray_address or usual
        return None if address in ("", "local") else address
