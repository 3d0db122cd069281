"""What a sandbox promises. Each is used from one event loop."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from winnow.errors import WinnowError

# How the model's own code went wrong.
CallError = Literal["exception", "timeout", "memory", "processes", "output", "exit", "bad_call"]

STATE_LOST = "The interpreter was restarted: all variables and imports are gone."


class SessionLost(WinnowError):
    """The sandbox failed a sample, through no fault of its code."""


@dataclass(frozen=True, slots=True)
class CellOutput:
    text: str
    error: CallError | None = None
    seconds: float = 0.0


class Session(Protocol):
    """One sample's interpreter. It starts with its first cell."""

    async def run(self, code: str) -> CellOutput:
        """Raises SessionLost, or EngineDied if no other session can go on either."""

    async def close(self) -> None: ...


class Sandbox(Protocol):
    concurrency: int  # cells that it should run at once
    most_sessions: int
    used: dict[str, Any]  # for the manifest

    async def start(self) -> None:
        """Raises WinnowError, which says what to do, if it cannot run code here."""

    def session(self, seed: int) -> Session: ...

    async def close(self) -> None: ...


def shortened(text: str, limit: int) -> str:
    """The start and the end, which is where a result or an error stands."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[... output truncated ...]\n{text[-(limit // 2) :]}"


def timed_out(seconds: float) -> str:
    return f"TimeoutError: the code was stopped after {seconds:g} seconds."
