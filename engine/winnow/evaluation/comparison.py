"""Models by benchmarks, from a folder that holds a run for each model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from winnow.errors import InputError
from winnow.evaluation import display
from winnow.evaluation.benchmark import NOTE, SEVERAL
from winnow.evaluation.results import BenchmarkResult, result_and_shares
from winnow.reports.statistics import Interval, bootstrap_mean
from winnow.store import Run, is_run
from winnow.store.identity import asked_hash, plain_number

Shares = dict[int, tuple[float, bytes]]  # by what a problem asks: its share, and its reference


@dataclass(frozen=True)
class Entry:
    """One model on one benchmark."""

    result: BenchmarkResult
    difference: Interval | None  # less the baseline's, over the problems that both have


@dataclass(frozen=True)
class ModelRow:
    model: str
    entries: dict[str, Entry]  # by benchmark
    # The means over the benchmarks. None unless there are several, and the model has them all.
    accuracy: Interval | None
    difference: Interval | None


@dataclass(frozen=True)
class Evaluation:
    out: str
    benchmarks: dict[str, str]  # their titles, by name
    baseline: str
    rows: list[ModelRow]
    warnings: list[str]  # what makes the rows unfit to compare
    notes: list[str]
    complete: bool = True


def runs_in(folder: Path) -> list[Run]:
    """In the order in which their models were first named."""
    runs = [Run(path) for path in sorted(folder.glob("*")) if is_run(path)]
    runs = [run for run in runs if run.manifest.notes.get(NOTE, {}).get("benchmark") == SEVERAL]
    return sorted(runs, key=lambda run: run.manifest.notes[NOTE]["order"])


def compare_runs(folder: Path, baseline: str | None) -> Evaluation:
    if not (found := runs_in(folder)):
        raise InputError(f"{folder} holds no results yet: give --model and --benchmark")
    notes = [run.manifest.notes[NOTE] for run in found]
    given = [note["name"] for note in notes]
    names = _short_names(given)
    titles = {name: title for note in notes for name, title in note["benchmarks"].items()}
    base = dict(zip([*given, *names], names * 2, strict=True)).get(baseline or names[0])
    if base is None:
        raise InputError(f"--baseline {baseline} is not in the table; it has {', '.join(names)}")

    entries: dict[str, dict[str, Entry]] = {name: {} for name in names}
    warnings, remarks = dict[str, list[str]](), list[str]()
    for benchmark, title in titles.items():
        results, shares = {}, {}
        for name, run, note in zip(names, found, notes, strict=True):
            if benchmark in note["benchmarks"]:
                results[name], shares[name] = _measure(run, benchmark)
        size = max(note.get("sizes", {}).get(benchmark, 0) for note in notes)
        if (fewest := min(result.problems for result in results.values())) < size:
            titles[benchmark] = f"{title} ({fewest:,} of {size:,} problems)"
        for name, result in results.items():
            paired = name != base and base in shares
            difference = _difference(shares[name], shares[base]) if paired else None
            entries[name][benchmark] = Entry(result, difference)
            remarks += (f"{title}: {note}" for note in display.notes(benchmark, [result]))
        for warning in _unlike(results, shares):
            warnings.setdefault(warning, []).append(title)
    rows = [_row(name, entries[name], len(titles)) for name in names]
    told = [f"{', '.join(where)}: {warning}" for warning, where in warnings.items()]
    return Evaluation(str(folder), titles, base, rows, told, remarks)


def _short_names(models: Sequence[str]) -> list[str]:
    short = [model.rstrip("/").rpartition("/")[2] for model in models]
    return [one if short.count(one) == 1 else m for one, m in zip(short, models, strict=True)]


def _measure(run: Run, benchmark: str) -> tuple[BenchmarkResult, Shares]:
    """Problems are paired by their text, as a row with no id may have been mended in between."""
    result, by_id = result_and_shares(run, benchmark)
    shares: Shares = {}
    for problem in (problem for problem in run.problems() if problem.id in by_id):
        key = asked_hash(problem)
        while key in shares:  # a benchmark may ask the same twice
            key += 1
        shares[key] = by_id[problem.id], plain_number(problem.reference)
    return result, shares


def _difference(shares: Shares, baseline: Shares) -> Interval | None:
    common = [key for key in baseline if key in shares]
    return bootstrap_mean([shares[key][0] - baseline[key][0] for key in common]) if common else None


def _unlike(results: Mapping[str, BenchmarkResult], shares: Mapping[str, Shares]) -> Iterator[str]:
    yield from display.unlike_settings(results)
    if len({result.setup for result in results.values()}) > 1:
        each = "; ".join(f"{name}: {result.setup}" for name, result in results.items())
        yield f"The models were prompted in different ways ({each})."
    first, *others = shares.values()
    if any(one.keys() != first.keys() for one in others):
        yield (
            "The models were not tested on the same problems. Each difference covers only the "
            "problems that both models have."
        )
    if any(one[key][1] != first[key][1] for one in others for key in one.keys() & first.keys()):
        yield "The references differ between models. Repeat the command with all of them."


def _row(model: str, entries: dict[str, Entry], benchmarks: int) -> ModelRow:
    if benchmarks < 2 or len(entries) < benchmarks:
        return ModelRow(model, entries, None, None)
    accuracy = mean_of([entry.result.accuracy for entry in entries.values()])
    return ModelRow(model, entries, accuracy, mean_of([e.difference for e in entries.values()]))


def mean_of(intervals: Sequence[Interval | None]) -> Interval | None:
    """Of independent figures. Their margins add in quadrature, each side apart."""
    known = [one for one in intervals if one]
    if len(known) < len(intervals):
        return None
    mean = fmean(one.value for one in known)
    below = math.hypot(*(one.value - one.low for one in known)) / len(known)
    above = math.hypot(*(one.high - one.value for one in known)) / len(known)
    return Interval(mean, mean - below, mean + above)
