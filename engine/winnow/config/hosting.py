"""Settings of where workers run. A job, a judge and the endpoint share them."""

from dataclasses import dataclass

from winnow.config.base import Settings, setting
from winnow.errors import InputError


@dataclass(frozen=True, kw_only=True)
class HostConfig(Settings):
    ray_address: str | None = setting(None, "An existing Ray cluster: host:port, or auto.")
    stall_timeout: float = setting(
        600.0, "Seconds of silence after which a worker is replaced.", above=0
    )
    in_process: bool = setting(False, "Run the stages in turn in this process, without Ray.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.in_process and self.ray_address:
            raise InputError("--ray-address needs Ray: leave out --in-process")
