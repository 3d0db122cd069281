"""What a command has spent on APIs, in files that survive a kill.

A call's worst case is held before the call is sent, and settled when its usage is known. A hold
that is never settled (the reply was lost, or the process killed) may have been billed, so it goes
on counting against the limits.

Each model writes its own file. The models of a command may run in separate processes, so under a
shared limit each also reads the others' files, and takes a lock to check and hold in one step.
"""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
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

    def __add__(self, other: "Spend") -> "Spend":
        pairs = ((getattr(self, name), getattr(other, name)) for name in self.__slots__)
        sums: list[Any] = [None if None in pair else sum(pair) for pair in pairs]
        return Spend(*sums)

    def __str__(self) -> str:
        tokens = f"{self.input_tokens:,} prompt and {self.output_tokens:,} reply tokens"
        text = f"{self.calls:,} calls, {tokens}; cost: {money(self.cost)}"
        if self.unconfirmed_calls:
            text += f"; {self.unconfirmed_calls:,} more calls reported no usage, and may be billed"
        return text


def money(cost: float | None) -> str:
    return "unknown (give each model's prices)" if cost is None else f"{cost:,.4f}"


@dataclass(frozen=True)
class SharedBudget:
    """The files of a command's ledger, and the limits that hold for all of them together."""

    # With the prices for calls that were made before any price was given.
    files: Mapping[Path, RemoteConfig] = field(default_factory=dict)
    limits: RemoteConfig = field(default_factory=RemoteConfig)

    def spend(self) -> Spend | None:
        """None if the command has no paid model."""
        spends = [LedgerFile(path, prices).spend for path, prices in self.files.items()]
        return sum(spends, Spend()) if spends else None


@dataclass(frozen=True)
class Account:
    """One model's part of a budget."""

    path: Path | None = None
    budget: SharedBudget = field(default_factory=SharedBudget)
    # A sampler lets waiting graders go first, so that the last money labels the samples it has.
    yields: bool = False


class _Entry(NamedTuple):
    calls: int
    input: int
    output: int
    cost: float | None


def ledger_path(run: Path, name: str) -> Path:
    return run.absolute() / _FOLDER / f"{quote(name, safe='')}.jsonl"


def ledger_paths(run: Path) -> list[Path]:
    return sorted((run.absolute() / _FOLDER).glob("*.jsonl"))


def read_spend(run: Path) -> dict[str, Spend]:
    """What each model of a run folder has spent, by name: "sampling", or a grader's."""
    return {unquote(p.stem): LedgerFile(p, RemoteConfig()).spend for p in ledger_paths(run)}


class LedgerFile:
    """Reads one model's file."""

    def __init__(self, path: Path | None, prices: RemoteConfig) -> None:
        self._path, self._config, self._offset = path, prices, 0
        self._settled = Spend()
        self._holds: dict[str, _Entry] = {}
        self.tokens, self.cost = 0, 0.0  # settled and held: what the limits count
        self.catch_up()

    @property
    def spend(self) -> Spend:
        total = self._settled
        for calls, input, output, cost in self._holds.values():
            total += Spend(0, 0, 0, 0.0, calls, input + output, cost)
        return total

    def catch_up(self) -> None:
        if self._path is None or not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                try:
                    self._apply(orjson.loads(line))
                except orjson.JSONDecodeError:
                    if not line.endswith(b"\n"):  # it may still be being written
                        return
                self._offset += len(line)

    def _apply(self, line: dict[str, Any]) -> None:
        cost = line["cost"]
        if cost is None:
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


class Ledger(LedgerFile):
    """Writes one model's file, and keeps to that model's limits and to the budget's."""

    def __init__(self, account: Account | None, config: RemoteConfig) -> None:
        self._account = account = account or Account()
        super().__init__(account.path, config)
        self._file: int | None = None
        self._in_flight = 0
        files = account.budget.files if account.budget.limits.limited else {}
        self._others = [LedgerFile(path, files[path]) for path in files if path != account.path]
        folder = account.path.parent if account.path and self._others else None
        self._turn, self._busy, self._waiting = (
            _Lock(folder and folder / name) for name in (".turn", ".busy", ".waiting")
        )

    def start_call(self, input_tokens: int, output_tokens: int) -> str | BudgetSpent | None:
        """A hold, to be followed by `end_call`; or the refusal; or None to try again shortly,
        since the calls in flight will settle for less than they hold."""
        with self._turn.held():
            if self._account.yields and self._waiting.is_taken():
                return None
            if refusal := self.refusal(input_tokens, output_tokens):
                if not self._account.yields:
                    self._waiting.share()
                return None if self._in_flight or self._busy.is_taken() else refusal
            self._waiting.release()
            self._in_flight += 1
            self._busy.share()
            return self.hold(input_tokens, output_tokens)

    def end_call(self) -> None:
        with self._turn.held():  # so that no one sees an idle ledger beside a hold that has settled
            self._in_flight -= 1
            if not self._in_flight:
                self._busy.release()

    def refusal(
        self, input_tokens: int, output_tokens: int, beside: tuple[int, int] = (0, 0)
    ) -> BudgetSpent | None:
        """Why a call of this size cannot be held, beside the tokens that are about to be held."""
        for other in self._others:
            other.catch_up()
        wanted, shared = (input_tokens, output_tokens), self._account.budget.limits
        return self._over(shared, [self, *self._others], wanted, beside) or self._over(
            self._config, [self], wanted, beside
        )

    def _over(
        self,
        limits: RemoteConfig,
        files: list[LedgerFile],
        wanted: tuple[int, int],
        beside: tuple[int, int],
    ) -> BudgetSpent | None:
        price = self._config.cost
        tokens = sum(file.tokens for file in files) + sum(beside)
        cost = sum(file.cost for file in files) + (price(*beside) or 0.0)
        for name, limit, used, more in (
            ("max_total_tokens", limits.max_total_tokens, tokens, sum(wanted)),
            ("max_cost", limits.max_cost, cost, price(*wanted) or 0.0),
        ):
            if limit is not None and used + more > limit:
                state = f"{round(used, 4):,} spent, and the next call may take {round(more, 4):,}"
                stopped = f"stopped at {limits.flag(name)} {limit:.12g}"
                return BudgetSpent(f"{stopped} ({state}); raise it to go on")
        return None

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
        for lock in (self._turn, self._busy, self._waiting):
            lock.close()
        if self._file is not None:
            os.fsync(self._file)
            os.close(self._file)
            self._file = None

    def _record(self, verb: str, name: str, calls: int, input: int, output: int) -> None:
        cost = self._config.cost(input, output) if calls else 0.0
        line = {verb: name, "calls": calls, "input": input, "output": output, "cost": cost}
        if self._path is not None:
            self._file = self._file or _open(self._path)
            # The newline comes first, so that a line torn by a crash spoils no other.
            os.write(self._file, b"\n" + orjson.dumps(line))
        self._apply(line)


class _Lock:
    """A lock on a file, which ends with its process. With no path, it does nothing."""

    def __init__(self, path: Path | None) -> None:
        self._file = _open(path) if path else None

    @contextmanager
    def held(self) -> Iterator[None]:
        self._set(fcntl.LOCK_EX)
        try:
            yield
        finally:
            self.release()

    def share(self) -> None:
        self._set(fcntl.LOCK_SH)

    def release(self) -> None:
        self._set(fcntl.LOCK_UN)

    def is_taken(self) -> bool:
        """Whether another ledger shares it. Ask only while this one does not."""
        try:
            self._set(fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        self.release()
        return False

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _set(self, operation: int) -> None:
        if self._file is not None:
            fcntl.flock(self._file, operation)


def _open(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o644)
