"""A report as a workbook: one figure a row, ready for a pivot table."""

from collections.abc import Iterator
from dataclasses import astuple, fields
from typing import Any

from winnow.data.xlsx import Sheet, write_workbook
from winnow.reports import figures
from winnow.reports.figures import Point, Report, RunReport
from winnow.urls import Place

_POINT = ["method", "scorer", "n", "problems", "tokens", "value", "low", "high"]
_FORMATS = {
    **dict.fromkeys(["value", "low", "high", "accuracy", "passing"], "0.0%"),
    **dict.fromkeys(["score", "calibration_error", "brier"], "0.000"),
    "tokens": "#,##0",
}


def _names(record: type) -> list[str]:
    return [field.name for field in fields(record)]


_HEADERS = {
    "Summary": ["finding"],
    "Accuracy": _POINT,
    "Gain over vote": _POINT,
    "Comparison": ["baseline", *_POINT],
    "Splits": ["column", "group", *_POINT],
    "Scorers": [*_names(figures.ScorerQuality)[:-1], "calibration_error", "brier"],
    "Calibration": ["scorer", "score", "accuracy", "candidates"],
    "Agreement": ["scorer", "with", "threshold", "its_threshold", *_names(figures.Agreement)[2:]],
    "Counts": _names(figures.Counts),
    "Decided by": _names(figures.Decided),
    "Suspect references": _names(figures.SuspectReference),
    "Majority references": _names(figures.StandIn),
    "Lengths": _names(figures.Lengths),
    "Tools": _names(figures.ToolUse),
    "Failures": _names(figures.Failures),
    "Tokens": _names(figures.Usage),
    "Jobs": ["seconds", "gpu_hours", "cancelled_tokens"],
    "API": _names(figures.ApiSpend),
}


def write_excel(report: Report, path: Place) -> None:
    rows: dict[str, list[list[Any]]] = {name: [] for name in _HEADERS}
    for run in report.runs:
        for sheet, row in _rows(run):
            rows[sheet].append([run.run, *row])
    for one in report.comparisons:
        rows["Summary"].append([one.run, one.sentence])
        rows["Comparison"] += ([one.run, one.baseline, *_point(p)] for p in one.differences)
    sheets = [Sheet(name, ["run", *_HEADERS[name]], rows[name], _FORMATS) for name in rows]
    write_workbook(path, [sheet for sheet in sheets if sheet.rows])


def _rows(run: RunReport) -> Iterator[tuple[str, tuple[Any, ...]]]:
    for sentence in [*(finding.sentence for finding in run.findings), *run.notes]:
        yield "Summary", (sentence,)
    yield from (("Accuracy", _point(point)) for point in run.accuracy)
    yield from (("Gain over vote", _point(gain)) for one in run.findings for gain in one.gains)
    for split in run.splits:
        yield from (("Splits", (split.column, split.value, *_point(p))) for p in split.accuracy)
    for one in run.scorers:
        yield "Scorers", (*astuple(one)[:-1], one.calibration.error, one.calibration.brier)
        yield from (("Calibration", (one.scorer, *astuple(bin))) for bin in one.calibration.bins)
    for pair in run.agreement:
        yield "Agreement", (*pair.scorers, *pair.thresholds, *astuple(pair)[2:])
    yield "Counts", astuple(run.counts)
    yield from (("Decided by", astuple(one)) for one in run.decided)
    yield from (("Suspect references", astuple(one)) for one in run.suspect_references)
    yield from (("Majority references", astuple(one)) for one in run.stand_ins)
    yield from (("Lengths", astuple(one)) for one in run.lengths)
    yield from (("Tools", (*astuple(use)[:-2], use.all_errors, use.seconds)) for use in run.tools)
    yield from (("Failures", astuple(one)) for one in run.failures)
    yield from (("Tokens", astuple(one)) for one in run.cost.usage)
    yield from (("API", astuple(one)) for one in run.cost.api)
    if run.cost.seconds is not None:
        yield "Jobs", (run.cost.seconds, run.cost.gpu_hours, run.cost.cancelled_tokens)


def _point(point: Point) -> tuple[Any, ...]:
    where = point.n or "as run", point.problems, point.tokens
    return *astuple(point.method), *where, *astuple(point.accuracy)
