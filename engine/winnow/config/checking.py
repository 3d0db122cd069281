"""Settings of the check stage."""

from dataclasses import dataclass
from typing import Literal

from winnow.config.base import Settings, setting
from winnow.config.data import DataConfig

Units = Literal["optional", "required", "ignored"]
Percent = Literal["either", "number", "fraction"]


@dataclass(frozen=True, kw_only=True)
class CheckConfig(Settings):
    checker: str | None = setting(
        None,
        "Your own check, as module:function or file.py:function, given (reference, response).",
        function=True,
    )
    strict: bool = setting(False, "Accept only a marked answer, such as a box.")
    check_timeout: float = setting(
        1.0, "Seconds for one check, after which it is undecided.", above=0, most=86_400
    )
    tolerance: float = setting(0.0, "Relative error allowed in a number.", least=0, most=1)
    units: Units = setting(
        "optional", "How units count. optional accepts a missing unit, but not a different one."
    )
    percent: Percent = setting(
        "either", "What 35% equals: the number 35, the fraction 0.35, or either."
    )
    ordered_lists: bool = setting(False, "Make order count in a list without brackets.")


@dataclass(frozen=True, kw_only=True)
class CheckFileConfig(DataConfig):
    """What `winnow check` needs beside the rules."""

    response_column: str | None = setting(None, "The column of responses: text, or a list.")
    workers: int | None = setting(None, "Processes that check. [default: all cores]", least=1)
