"""A report laid out for reading, the same in a terminal and on a page."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from itertools import groupby
from typing import Any

from winnow.reports.accuracy import PASS
from winnow.reports.figures import Comparison, Method, Point, RunReport, Split, ToolUse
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


def _references(report: RunReport) -> Iterator[Table]:
    if [one.decided_by for one in report.decided] != ["rules"]:
        yield Table(
            "Verdicts by who gave them",
            ["decided by", "correct", "incorrect", "no answer", "undecided"],
            [[Cell(one.decided_by), *map(_number, astuple(one)[1:])] for one in report.decided],
        )
    yield _listing(
        "References that may be wrong",
        ["problem", "reference", "the samples' answer", "verdict", "votes", "samples"],
        [astuple(one) for one in report.suspect_references],
        f"At least {NEARLY_ALL:.0%} of each problem's samples give this answer. The reference may "
        "be wrong, or they may share a mistake.",
    )
    yield _listing(
        "Majorities in place of references",
        ["problem", "the majority's answer", "accepted", "samples"],
        [astuple(one) for one in report.stand_ins],
        "These problems have no reference.",
    )


def _listing(
    title: str, header: list[str], problems: Sequence[tuple[Any, ...]], caption: str
) -> Table:
    """Each problem's row is words, and then two counts."""
    rows = [
        [*(Cell(_short(text or "")) for text in row[:-2]), *map(_number, row[-2:])]
        for row in problems[:_MOST_LISTED]
    ]
    if len(problems) > len(rows):
        caption += f" The first {len(rows)} of {len(problems):,}: JSON and Excel have them all."
    return Table(title, header, rows, caption, labels=len(header) - 2)


def _short(text: str) -> str:
    """With its end, which is where a worked solution has its result."""
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_ANSWER else "…" + text[1 - _LONGEST_ANSWER :]


def _scorers(report: RunReport) -> Iterator[Table]:
    yield Table(
        "Scorers against the checker",
        ["scorer", "scored", "mean", "threshold", "passing", "accuracy", "AUROC", "ECE"],
        [
            [
                *(Cell(one.scorer), _number(one.candidates), _number(one.mean, ".2f")),
                *(_number(one.threshold, "g"), _number(one.passing, ".1%")),
                *(_number(one.accuracy, ".1%"), _number(one.auroc, ".3f")),
                _number(one.calibration.error, ".3f"),
            ]
            for one in report.scorers
        ],
        "Accuracy is at the threshold. ECE, the expected calibration error, needs a bounded score.",
    )
    yield Table(
        "Agreement of scorers",
        ["scorer", "with", "both scored", "Pearson", "Spearman", "Kendall", "accuracy", "at"],
        [
            [
                *map(Cell, one.scorers),
                _number(one.candidates),
                *(_number(value, ".3f") for value in (one.pearson, one.spearman, one.kendall)),
                _number(one.accuracy, ".1%"),
                Cell("{:g} / {:g}".format(*one.thresholds)),
            ]
            for one in report.agreement
        ],
        "Accuracy is the share of candidates that both pass or both fail, each at its threshold.",
        labels=2,
    )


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
    yield Table(
        "Candidates",
        [name.replace("_", " ") for name in counts],
        [[_number(count) for count in counts.values()]],
        " ".join(caption),
        labels=0,
    )
    yield Table(
        "Length in tokens",
        ["candidates", "count", "mean", "median", "95th percentile", "longest"],
        [
            [Cell(one.candidates), *map(_number, list(asdict(one).values())[1:])]
            for one in report.lengths
        ],
    )
    yield _tools(report.tools)
    yield Table(
        "Failures",
        ["stage", "kind", "for example", "count"],
        [
            [Cell(f"{f.stage} {f.maker}"), Cell(f.kind), Cell(f.example[:200]), _number(f.count)]
            for f in report.failures
        ],
        labels=3,
    )
    yield Table(
        "Cost",
        ["stage", "model", "results", "tokens read", "tokens written"],
        [
            [
                *(Cell(one.stage), Cell(one.maker)),
                *map(_number, (one.results, one.input_tokens, one.output_tokens)),
            ]
            for one in report.cost.usage
        ],
        _cost_caption(report),
        labels=2,
    )


def _tools(uses: Sequence[ToolUse]) -> Table:
    header = ["candidates", "count", "with calls", "at limit", "calls", "most", "errors", "seconds"]
    rows = [
        [
            Cell(one.candidates),
            *map(_number, (one.count, one.with_calls, one.at_limit, one.calls, one.most_calls)),
            _number(None if one.errors is None else sum(one.errors.values())),
            _number(one.seconds, ",.1f"),
        ]
        for one in uses
    ]
    errors = (uses[0].errors if uses else None) or {}
    kinds = ", ".join(f"{kind.replace('_', ' ')} {count:,}" for kind, count in errors.items())
    return Table("Tool calls", header, rows, kinds and f"Errors by kind: {kinds}.")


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
