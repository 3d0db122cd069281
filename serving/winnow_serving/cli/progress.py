"""A job's progress on stderr: live bars on a terminal, else a plain line now and then."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from winnow.store import Status

_LINE_SECONDS = 10.0
_DONE = {
    "sample": "sampled",
    "check": "checked",
    "verify": "verified",
    "score": "scored",
    "judge": "judged",
}


def describe(status: "Status") -> str:
    stages = (
        f"{count:,} {_DONE.get(stage, stage)}"
        + (f" ({_rate(status, stage)})" if stage in status.rates else "")
        for stage, count in status.done.items()
    )
    failed = f", {status.failures:,} failed" if status.failures else ""
    return f"{status.problems_done:,}/{status.problems:,} problems: {', '.join(stages)}{failed}"


def _rate(status: "Status", stage: str) -> str:
    rate = status.rates[stage]
    text = f"{rate:,.0f}/s" if rate >= 100 else f"{rate:.1f}/s"
    if stage == "sample" and status.tokens_per_second:
        text += f", {status.tokens_per_second:,.0f} tokens/s"
    if stage == "sample" and status.tokens_in_flight and status.state == "running":
        text += f", {status.tokens_in_flight:,} tokens in flight"
    return text


@contextmanager
def showing_progress() -> Iterator[Callable[["Status"], None]]:
    with _bars() if sys.stderr.isatty() else _lines() as show:
        yield show


@contextmanager
def _lines() -> Iterator[Callable[["Status"], None]]:
    shown = 0.0

    def show(status: "Status") -> None:
        nonlocal shown
        if status.seconds - shown >= _LINE_SECONDS or status.state != "running":
            shown = status.seconds
            print(f"[{status.seconds:.0f} s] {describe(status)}", file=sys.stderr, flush=True)

    yield show


@contextmanager
def _bars() -> Iterator[Callable[["Status"], None]]:
    from rich import progress as rich
    from rich.console import Console

    bars = rich.Progress(
        rich.TextColumn("{task.description}"),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TextColumn("{task.fields[note]}"),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    tasks: dict[str, rich.TaskID] = {}

    def update(name: str, done: int, total: int, note: str) -> None:
        if name not in tasks:
            bars.start()
            tasks[name] = bars.add_task(name, note=note)
        bars.update(tasks[name], completed=done, total=total, note=note)

    def show(status: "Status") -> None:
        failed = f", {status.failures:,} failed" if status.failures else ""
        update("problems", status.problems_done, status.problems, f"{status.seconds:.0f} s{failed}")
        for stage, done in status.done.items():
            note = _rate(status, stage) if stage in status.rates else ""
            update(stage, done, status.planned if status.state == "running" else done, note)

    try:
        yield show
    finally:
        if tasks:
            bars.stop()
