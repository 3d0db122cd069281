"""The plots of a report."""

from collections.abc import Sequence
from dataclasses import astuple, replace

from winnow.reports.accuracy import PASS
from winnow.reports.figures import Comparison, Method, Point, RunReport, ScorerQuality
from winnow.reports.plots import Chart, Line
from winnow.reports.tables import methods_of


def run_charts(report: RunReport) -> list[Chart]:
    methods = methods_of(report.accuracy)
    by_n, by_tokens = (_lines(report.accuracy, methods, tokens) for tokens in (False, True))
    gains = _lines([gain for finding in report.findings for gain in finding.gains], methods)
    tokens = "tokens generated for each problem"
    charts = [
        Chart("Accuracy against N", "N", "correct", by_n, log_x=True, percent=True),
        Chart("Accuracy against tokens", tokens, "correct", by_tokens, log_x=True, percent=True),
        _differences("Gain over a plain vote", gains),
        *map(_calibration, report.scorers),
    ]
    return [chart for chart in charts if _has_a_curve(chart)]


def comparison_charts(comparison: Comparison) -> list[Chart]:
    lines = _lines(comparison.differences, methods_of(comparison.differences))
    solid = [replace(line, dashed=False, colour=None) for line in lines]
    chart = _differences(f"{comparison.run} less {comparison.baseline}", solid)
    return [chart] if _has_a_curve(chart) else []


def _has_a_curve(chart: Chart) -> bool:
    return any(len(line.x) > 1 for line in chart.lines)


def _lines(points: Sequence[Point], methods: dict[Method, str], tokens: bool = False) -> list[Line]:
    lines = []
    for place, (method, label) in enumerate(methods.items()):
        own = [p for p in points if p.method == method and p.n and (p.tokens or not tokens)]
        if own:
            x = [(p.tokens if tokens else p.n) or 0 for p in own]
            y, low, high = zip(*(astuple(p.accuracy) for p in own), strict=True)
            lines.append(Line(label, x, y, low, high, dashed=method == PASS, colour=place - 1))
    return lines


def _differences(title: str, lines: list[Line]) -> Chart:
    sizes = sorted({x for line in lines for x in line.x})
    level = Line("no difference", sizes, [0.0] * len(sizes), dashed=True)
    return Chart(title, "N", "difference", [*lines, level], log_x=True, percent=True)


def _calibration(quality: ScorerQuality) -> Chart:
    bins = quality.calibration.bins
    lines = [Line("observed", [one.score for one in bins], [one.accuracy for one in bins])]
    if quality.calibration.scale and len(bins) > 1:
        lines.append(Line("calibrated", quality.calibration.scale, [0, 1], dashed=True))
    return Chart(f"Calibration of {quality.scorer}", "score", "correct", lines, percent=True)
