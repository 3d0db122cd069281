"""A report laid out for reading, the same in a terminal and on a page."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

from winnow.reports.accuracy import PASS
from winnow.reports.figures import Comparison, Method, Point, RunReport, Split
from winnow.reports.references import NEARLY_ALL
from winnow.reports.statistics import Interval


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    labels: int = 1  # how many columns on the left are words, not figures


_MOST_LISTED = 20  # problems in a table
_LONGEST_ANSWER = 60
# The formats of the columns that are no whole numbers.
_STYLES = {
    **dict.fromkeys(["auroc", "calibration", "Pearson", "Spearman", "Kendall"], ".3f"),
    "passing": ".1%",
    "accuracy": ".1%",
    "mean": ",.2f",
    "threshold": "g",
    "seconds": ",.1f",
}
_GAP = Cell("–")
_INTERVALS = "with a 95% bootstrap interval over problems"
_AS_RUN = " “As run” is the job's own outcome, from however many samples each problem drew."


def run_tables(report: RunReport) -> list[Table]:
    tables = [
        _against_n("Accuracy", report.accuracy, _percent, f"Percent correct, {_INTERVALS}."),
        *(
            _split(column, list(splits), report.accuracy)
            for column, splits in groupby(report.splits, lambda split: split.column)
        ),
        *_scorers(report),
        *_references(report),
        *_usage(report),
    ]
    return [table for table in tables if table.rows]


def comparison_tables(comparison: Comparison) -> list[Table]:
    caption = f"Points of {comparison.run} less {comparison.baseline}, paired, {_INTERVALS}."
    table = _against_n("Difference", comparison.differences, _signed, caption)
    return [table] if table.rows else []


def headline(report: RunReport) -> dict[str, Cell]:
    """The figures that a page opens with, by label."""
    at, labels = {(p.method, p.n): p for p in report.accuracy}, methods_of(report.accuracy)
    return {_at(labels[m], n): _percent(at[m, n]) for m, n in _main_settings(report.accuracy)}


def _main_settings(points: Sequence[Point]) -> list[tuple[Method, int | None]]:
    """pass@1, and each method's last point."""
    last = {point.method: point.n for point in points}
    settings = [(p.method, p.n) for p in points if (p.method, p.n) == (PASS, 1)]
    return settings + [(method, n) for method, n in last.items() if n != 1]


def methods_of(points: Sequence[Point]) -> dict[Method, str]:
    """Each method's label. A scorer goes by its last name, where that tells it from the others."""
    methods = dict.fromkeys(point.method for point in points)
    short = {m: replace(m, scorer=m.scorer and m.scorer.rpartition("/")[2]).label for m in methods}
    return short if len(set(short.values())) == len(short) else {m: m.label for m in methods}


def _against_n(
    title: str, points: Sequence[Point], show: Callable[[Point | None], Cell], caption: str
) -> Table:
    methods, at = methods_of(points), {(point.method, point.n): point for point in points}
    sizes = sorted({point.n for point in points}, key=lambda n: (n is None, n))
    tokens = any(point.tokens is not None for point in points)
    rows = []
    for n in sizes:
        widest = max((point for point in points if point.n == n), key=lambda point: point.problems)
        facts = [_number(widest.problems), *([_number(widest.tokens)] if tokens else [])]
        rows.append([Cell(str(n or "as run")), *facts, *(show(at.get((m, n))) for m in methods)])
    header = ["N", "problems", *(["tokens each"] if tokens else []), *methods.values()]
    return Table(title, header, rows, caption + (_AS_RUN if None in sizes else ""))


def _split(column: str, splits: list[Split], overall: list[Point]) -> Table:
    settings, rows = _main_settings(overall), []
    for split in splits:
        at = {(point.method, point.n): point for point in split.accuracy}
        name = Cell("(none)" if split.value is None else split.value)
        rows.append([name, _number(split.problems), *(_percent(at.get(key)) for key in settings)])
    labels = methods_of(overall)
    header = [column, "problems", *(_at(labels[method], n) for method, n in settings)]
    return Table(f"By {column}", header, rows)


def _at(label: str, n: int | None) -> str:
    if n is None:
        return f"{label} as run"
    return f"pass@{n}" if label == PASS.label else f"{label} at {n}"


def _table(title: str, records: Iterable[Any], caption: str = "", **headings: str) -> Table:
    """A row for each record or dict, and a column for each field, named so unless in `headings`."""
    rows = [one if isinstance(one, dict) else vars(one) for one in records]
    first = rows[0] if rows else {}
    header = [headings.get(name, name.replace("_", " ")) for name in first]
    cells = [[_cell(name, value) for name, value in row.items()] for row in rows]
    return Table(title, header, cells, caption, sum(isinstance(v, str) for v in first.values()))


def _cell(name: str, value: str | float | None) -> Cell:
    if isinstance(value, str):
        return Cell(value)
    return _number(value) if isinstance(value, int) else _number(value, _STYLES.get(name, ",.0f"))


def _references(report: RunReport) -> Iterator[Table]:
    if [one.decided_by for one in report.decided] != ["rules"]:
        yield _table("Verdicts by who gave them", report.decided)
    yield _listing(
        "References that may be wrong",
        report.suspect_references,
        f"At least {NEARLY_ALL:.0%} of each problem's samples give this answer. The reference may "
        "be wrong, or they may share a mistake.",
        "the samples' answer",
    )
    title, caption = "Majorities in place of references", "These problems have no reference."
    yield _listing(title, report.stand_ins, caption, "the majority's answer")


def _listing(title: str, problems: Sequence[Any], caption: str, answer: str) -> Table:
    rows = [
        {name: v if isinstance(v, int) else _short(v or "") for name, v in vars(one).items()}
        for one in problems[:_MOST_LISTED]
    ]
    if len(problems) > len(rows):
        caption += f" The first {len(rows)} of {len(problems):,}: JSON and Excel have them all."
    return _table(title, rows, caption, problem_id="problem", answer=answer)


def _short(text: str) -> str:
    """With its end, which is where a worked solution has its result."""
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_ANSWER else "…" + text[1 - _LONGEST_ANSWER :]


def _scorers(report: RunReport) -> Iterator[Table]:
    yield _table(
        "Scorers against the checker",
        (vars(one) | {"calibration": one.calibration.error} for one in report.scorers),
        "Accuracy is the share of candidates that the threshold puts on the same side as the "
        "checker. ECE, the expected calibration error, needs a bounded score.",
        candidates="scored",
        auroc="AUROC",
        calibration="ECE",
    )
    rows = (
        dict(zip(["scorer", "with"], one.scorers, strict=True))
        | {"both_scored": one.candidates}
        | {"Pearson": one.pearson, "Spearman": one.spearman, "Kendall": one.kendall}
        | {"accuracy": one.accuracy, "at": "{:g} / {:g}".format(*one.thresholds)}
        for one in report.agreement
    )
    caption = (
        "Accuracy is the share of candidates that both pass or both fail, each at its threshold."
    )
    yield replace(_table("Agreement of scorers", rows, caption), labels=2)


def _usage(report: RunReport) -> Iterator[Table]:
    rare = ["no_reference", "unchecked", "looped", "malformed", "failed_to_draw"]
    caption = ["No answer and undecided count as not correct."]
    if not report.decided:  # then "0 correct" would be no finding
        rare, caption = [*rare, "correct", "incorrect", "no_answer", "undecided"], []
    if report.counts.failed_to_draw:
        caption.append("Failed draws are left out.")
    if report.counts.cut_off is None:
        caption.append("The imported file does not say which were cut off.")
    counts = {k: v for k, v in asdict(report.counts).items() if v or k not in rare}
    yield _table("Candidates", [counts], " ".join(caption))
    lengths = (vars(one) | {"mean": round(one.mean)} for one in report.lengths)
    yield _table("Length in tokens", lengths, p95="95th percentile")
    errors = (report.tools[0].errors if report.tools else None) or {}
    kinds = ", ".join(f"{kind.replace('_', ' ')} {count:,}" for kind, count in errors.items())
    uses = (vars(one) | {"errors": one.all_errors} for one in report.tools)
    yield _table("Tool calls", uses, kinds and f"Errors by kind: {kinds}.", most_calls="most")
    failures = (
        {
            "stage": f"{f.stage} {f.maker}",
            "kind": f.kind,
            "for_example": f.example[:200],
            "count": f.count,
        }
        for f in report.failures
    )
    yield _table("Failures", failures)
    headings = {"maker": "model", "input_tokens": "tokens read", "output_tokens": "tokens written"}
    yield _table("Cost", report.cost.usage, _cost_caption(report), **headings)


def _cost_caption(report: RunReport) -> str:
    cost, parts = report.cost, []
    if cost.cancelled_tokens:
        parts.append(f"Cancelled samples took {cost.cancelled_tokens:,} tokens more.")
    if cost.seconds is not None:
        parts.append(f"Jobs ran for {cost.seconds:,.0f} s.")
    if cost.gpu_hours is not None:
        parts.append(f"GPU-hours: {cost.gpu_hours:.3g}.")
    for spend in cost.api:
        price = "an unknown price" if spend.cost is None else f"a cost of {spend.cost:,.4f}"
        lost = f", and {spend.unconfirmed_calls:,} that may have been billed"
        parts.append(
            f"API calls for {spend.maker}: {spend.calls:,} at {price}"
            f"{lost if spend.unconfirmed_calls else ''}."
        )
    return " ".join(parts)


def _number(value: float | None, style: str = ",.0f") -> Cell:
    return _GAP if value is None else Cell(format(value, style))


def percent_cell(figure: Interval | None, style: str = ".1f", between: str = "–") -> Cell:
    if figure is None:
        return _GAP
    value, low, high = (format(100 * x, style) for x in asdict(figure).values())
    return Cell(value, f"{low}{between}{high}")


def _percent(point: Point | None) -> Cell:
    return percent_cell(point.accuracy if point else None)


def _signed(point: Point | None) -> Cell:
    return percent_cell(point.accuracy if point else None, "+z.1f", "…")
