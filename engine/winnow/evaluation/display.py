"""Benchmark results as tables for the terminal, and as a plot against model size."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from winnow.config.evaluation import BENCHMARKS
from winnow.errors import InputError
from winnow.evaluation import quoted
from winnow.evaluation.results import BenchmarkResult, Share
from winnow.reports.plots import Chart, Line
from winnow.reports.tables import Cell, Table, percent_cell

log = logging.getLogger(__name__)

SETTINGS = ("N", "temperature", "token limit")


def tables(results: Sequence[BenchmarkResult], figures: Sequence[quoted.Quoted]) -> Iterator[Table]:
    rows = [
        [
            *map(Cell, (r.run, r.model, r.setup, *settings_of(r).values(), f"{r.problems:,}")),
            percent_cell(r.accuracy),
        ]
        for r in results
    ]
    header = ["run", "model", "setup", *SETTINGS, "problems", "accuracy"]
    yield Table("Accuracy", header, rows, "Percent correct, with a 95% interval.", labels=3)
    yield from _split("subject", results, [r.by_subject for r in results])
    yield from _split("level", results, [r.by_level for r in results])
    rows = [
        [
            Cell(r.run),
            percent_cell(c.auroc),
            Cell(f"{c.mean:.1%}"),
            Cell(f"{c.answers:,}"),
            Cell(c.tokens_of),
        ]
        for r in results
        if (c := r.confidence)
    ]
    if rows:
        caption = "AUROC is the chance that a right answer is more confident than a wrong one."
        yield Table("Confidence", ["run", "AUROC", "mean", "answers", "tokens of"], rows, caption)
    if figures:
        rows = [list(map(Cell, (q.who, q.setup, q.measure, f"{q.percent:g}"))) for q in figures]
        title = f"Quoted from {quoted.SOURCE}, not measured here"
        yield Table(title, ["who", "setup", "measure", "percent"], rows, quoted.CAVEAT, labels=3)


def settings_of(result: BenchmarkResult) -> dict[str, str]:
    temperature = "default" if result.temperature is None else f"{result.temperature:g}"
    limit = "default" if result.max_tokens is None else f"{result.max_tokens:,}"
    return dict(zip(SETTINGS, (str(result.n), temperature, limit), strict=True))


def unlike_settings(results: Mapping[str, BenchmarkResult]) -> Iterator[str]:
    """A warning for each setting in which these results, by their names, differ."""
    for setting in SETTINGS:
        values = {name: settings_of(result)[setting] for name, result in results.items()}
        if len(set(values.values())) > 1:
            each = "; ".join(f"{name}: {value}" for name, value in values.items())
            yield f"The {setting} differs, so the figures are not like for like ({each})."


def notes(benchmark: str, results: Sequence[BenchmarkResult]) -> Iterator[str]:
    about = BENCHMARKS.get(benchmark)
    yield from unlike_settings({r.run: r for r in results})
    for r in results:
        if about and r.problems != about.size:
            yield f"{r.run} covers {r.problems:,} problems; {about.title} has {about.size:,}."
        if r.no_answer or r.undecided or r.cut_off:
            yield (
                f"Of {r.samples:,} samples in {r.run}, {r.no_answer:,} have no answer and "
                f"{r.undecided:,} are undecided, which count as not correct; "
                f"{r.cut_off:,} were cut off or malformed."
            )
        if by_model := r.decided_by.get("model"):
            yield (
                f"A model gave {by_model:,} of the verdicts in {r.run}, and accepted "
                f"{r.accepted_by_model:,} of those."
            )
        if r.failures:
            yield f"{r.run} has {r.failures:,} failed samples, which are left out."


def size_chart(benchmark: str, results: Sequence[BenchmarkResult], *, with_quoted: bool) -> Chart:
    """One line for each setup, with x in millions of parameters."""
    points = defaultdict(list)
    for r in results:
        if r.parameters and r.accuracy:
            points[r.setup].append(
                (r.parameters / 1e6, r.accuracy.value, r.accuracy.low, r.accuracy.high)
            )
        else:
            log.warning("%s is not plotted: it needs an accuracy and a size (--model-size)", r.run)
    if not points:
        raise InputError("--plot: no run has both an accuracy and a model size")
    lines = []
    for setup, found in points.items():
        x, y, low, high = zip(*sorted(found), strict=True)
        lines.append(Line(setup, x, y, low, high))
    if with_quoted:
        x, y = zip(
            *(((q.parameters or 0) / 1e6, q.percent / 100) for q in quoted.GPT2), strict=True
        )
        lines.append(Line("GPT-2, answer only (quoted)", x, y, dashed=True))
    title = f"{BENCHMARKS[benchmark].title}: accuracy against model size"
    return Chart(title, "millions of parameters", "accuracy", lines, log_x=True, percent=True)


def _split(
    by: str, results: Sequence[BenchmarkResult], splits: list[dict[str, Share]]
) -> Iterator[Table]:
    def cells(share: Share | None) -> list[Cell]:
        share = share or Share(0, None)
        return [Cell(f"{share.problems:,}"), percent_cell(share.accuracy)]

    names = dict.fromkeys(name for split in splits for name in split)
    rows = [
        [Cell(name), *(c for split in splits for c in cells(split.get(name)))] for name in names
    ]
    titles = [r.run for r in results] if len(results) > 1 else ["accuracy"]
    if rows:
        yield Table(f"By {by}", [by, *(h for title in titles for h in ("problems", title))], rows)
