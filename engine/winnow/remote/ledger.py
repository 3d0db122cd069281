"""What a run has spent on an API, in a file that survives a kill.

A call's worst case is held before the call is sent, and settled when its usage is known. A hold
that is never settled (the reply was lost, or the process killed) may have been billed, so it goes
on counting against the limits.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import orjson

from winnow.config.remote import RemoteConfig
from winnow.errors import BudgetSpent

_FOLDER = "spend"


@dataclass(slots=True)
class Spend:
    """Settled calls, and apart from them the worst case of those whose bill is unknown."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0  # None where some calls had no price
    unconfirmed_calls: int = 0
    unconfirmed_tokens: int = 0
    unconfirmed_cost: float | None = 0.0


@dataclass(frozen=True, slots=True)
class _Entry:
    calls: int
    input: int
    output: int
    cost: float | None


def ledger_path(run: Path, name: str) -> Path:
    return run / _FOLDER / f"{quote(name, safe='')}.jsonl"


def read_spend(run: Path) -> dict[str, Spend]:
    """Each ledger of a run folder, by name: "sampling", or a judge's."""
    paths = sorted((run / _FOLDER).glob("*.jsonl"))
    return {unquote(path.stem): Ledger(path, RemoteConfig()).spend for path in paths}


class Ledger:
    def __init__(self, path: Path | None, config: RemoteConfig) -> None:
        self._path, self._config = path, config
        self._file: int | None = None
        self._settled = Spend()
        self._holds: dict[str, _Entry] = {}
        self.tokens, self.cost = 0, 0.0  # settled and held: what the limits count
        for line in _lines(path):
            self._apply(line)

    @property
    def spend(self) -> Spend:
        settled, holds = self._settled, self._holds.values()
        costs = [hold.cost for hold in holds if hold.cost is not None]
        return Spend(
            settled.calls,
            settled.input_tokens,
            settled.output_tokens,
            settled.cost,
            sum(hold.calls for hold in holds),
            sum(hold.input + hold.output for hold in holds),
            sum(costs, 0.0) if len(costs) == len(holds) else None,
        )

    def refusal(
        self, input_tokens: int, output_tokens: int, beside: tuple[int, int] = (0, 0)
    ) -> BudgetSpent | None:
        """Why a call of this size cannot be held, beside so many tokens about to be held."""
        config = self._config
        tokens, more_tokens = self.tokens + sum(beside), input_tokens + output_tokens
        cost = self.cost + (config.cost(*beside) or 0.0)
        more_cost = config.cost(input_tokens, output_tokens) or 0.0
        if config.max_total_tokens is not None and tokens + more_tokens > config.max_total_tokens:
            limit, used, more = (
                f"--max-total-tokens {config.max_total_tokens}",
                f"{tokens}",
                f"{more_tokens}",
            )
        elif config.max_cost is not None and cost + more_cost > config.max_cost:
            limit, used, more = f"--max-cost {config.max_cost:g}", f"{cost:.4g}", f"{more_cost:.4g}"
        else:
            return None
        state = f"{used} spent, and the next call may take {more}"
        return BudgetSpent(f"stopped at {limit} ({state}); raise it to go on")

    def hold(self, input_tokens: int, output_tokens: int, calls: int = 1) -> str:
        name = os.urandom(6).hex()
        self._record("hold", name, calls, input_tokens, output_tokens)
        return name

    def settle(self, hold: str, input_tokens: int, output_tokens: int, calls: int = 1) -> None:
        """Replace a hold with what was billed. Settling it again changes nothing."""
        if hold in self._holds:
            self._record("settle", hold, calls, input_tokens, output_tokens)

    def release(self, hold: str) -> None:
        self.settle(hold, 0, 0, calls=0)

    def close(self) -> None:
        if self._file is not None:
            os.fsync(self._file)
            os.close(self._file)
            self._file = None

    def _record(self, verb: str, name: str, calls: int, input: int, output: int) -> None:
        cost = self._config.cost(input, output) if calls else 0.0
        line = {verb: name, "calls": calls, "input": input, "output": output, "cost": cost}
        if self._path is not None:
            if self._file is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
            # The newline comes first, so that a line torn by a crash spoils no other.
            os.write(self._file, b"\n" + orjson.dumps(line))
        self._apply(line)

    def _apply(self, line: dict[str, Any]) -> None:
        cost = line["cost"]
        if cost is None:  # bought before any price was given
            cost = self._config.cost(line["input"], line["output"])
        entry = _Entry(line["calls"], line["input"], line["output"], cost)
        self._count(entry, +1)
        if "hold" in line:
            self._holds[line["hold"]] = entry
            return
        if held := self._holds.pop(line["settle"], None):
            self._count(held, -1)
        settled = self._settled
        settled.calls += entry.calls
        settled.input_tokens += entry.input
        settled.output_tokens += entry.output
        settled.cost = None if cost is None or settled.cost is None else settled.cost + cost

    def _count(self, entry: _Entry, sign: int) -> None:
        self.tokens += sign * (entry.input + entry.output)
        self.cost += sign * (entry.cost or 0.0)


def _lines(path: Path | None) -> Iterator[dict[str, Any]]:
    if path is None or not path.exists():
        return
    with path.open("rb") as lines:
        for line in lines:
            try:
                yield orjson.loads(line)
            except orjson.JSONDecodeError:
                continue
