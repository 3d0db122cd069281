"""Settings of the check stage."""

from dataclasses import dataclass

from winnow.config.base import Settings, setting


@dataclass(frozen=True, kw_only=True)
class CheckConfig(Settings):
    checker: str | None = setting(None, "Your own check, as module:function.")
    strict: bool = setting(False, "Accept only a marked answer, such as a box.")
