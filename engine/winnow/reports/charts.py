"""The plots of a report."""

from collections.abc import Sequence

from winnow.reports.accuracy import PASS
from winnow.reports.figures import Comparison, Point, RunReport, ScorerQuality
from winnow.reports.plots import Chart, Line
from winnow.reports.tables import methods_of


def run_charts(report: RunReport) -> list[Chart]:
    by_n, by_tokens = _lines(report.accuracy), _lines(report.accuracy, by_tokens=True)
    gains = _lines([gain for finding in report.findings for gain in finding.gains])
    tokens = "tokens generated for each problem"
    charts = [
        Chart("Accuracy against N", "N", "correct", by_n, log_x=True, percent=True),
        Chart("Accuracy against tokens", tokens, "correct", by_tokens, log_x=True, percent=True),
        _differences("Gain over a plain vote", gains),
        *map(_calibration, report.scorers),
    ]
    return [chart for chart in charts if _has_a_curve(chart)]


def comparison_charts(comparison: Comparison) -> list[Chart]:
    title = f"{comparison.run} less {comparison.baseline}"
    chart = _differences(title, _lines(comparison.differences, ceiling=False))
    return [chart] if _has_a_curve(chart) else []


def _has_a_curve(chart: Chart) -> bool:
    return any(len(line.x) > 1 for line in chart.lines)


def _lines(points: Sequence[Point], by_tokens: bool = False, ceiling: bool = True) -> list[Line]:
    lines = []
    for method in methods_of(points):
        own = [p for p in points if p.method == method and p.n and (p.tokens or not by_tokens)]
        if own:
            x = [(p.tokens if by_tokens else p.n) or 0 for p in own]
            y, low, high = (
                [getattr(p.accuracy, end) for p in own] for end in ("value", "low", "high")
            )
            lines.append(Line(method.label, x, y, low, high, dashed=ceiling and method == PASS))
    return lines


def _differences(title: str, lines: list[Line]) -> Chart:
    sizes = sorted({x for line in lines for x in line.x})
    level = Line("no difference", sizes, [0.0] * len(sizes), dashed=True)
    return Chart(title, "N", "difference", [*lines, level], log_x=True, percent=True)


def _calibration(quality: ScorerQuality) -> Chart:
    bins = quality.calibration.bins
    line = Line(quality.scorer, [one.score for one in bins], [one.accuracy for one in bins])
    return Chart(f"Calibration of {quality.scorer}", "score", "correct", [line], percent=True)
