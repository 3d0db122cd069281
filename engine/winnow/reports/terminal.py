"""A report in the terminal."""

import re
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from winnow.reports.figures import Report
from winnow.reports.tables import Cell, Table, comparison_tables, run_tables

_PIPE_WIDTH = 250  # so that a row stays on its line
_WIDEST = 28  # a column, where there is too little room
_GAP = 2


def print_report(report: Report) -> None:
    for run in report.runs:
        title = run.run + (f" ({run.model})" if run.model else "")
        sentences = [finding.sentence for finding in run.findings]
        print_section(title, sentences, run.notes, run_tables(run))
    for one in report.comparisons:
        title = f"{one.run} against {one.baseline}"
        print_section(title, [one.sentence], [], comparison_tables(one))


def print_section(
    title: str, sentences: Sequence[str], notes: Sequence[str], tables: list[Table]
) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    lines = [_text(title, "bold underline"), *(_text(one, "bold") for one in sentences)]
    for line in [*lines, *(_text(f"Note: {note}", "yellow") for note in notes)]:
        console.print(line, end="\n\n", soft_wrap=not console.is_terminal)
    for table in tables:
        console.print(_text(table.title, "bold"))
        console.print(*_grids(table, console.width))
        console.print(_text(table.caption, "dim"), end="\n\n" if table.caption else "\n")


def _grids(table: Table, width: int) -> Iterator[Grid]:
    """A table too wide for the terminal goes on below, with its first column again."""
    columns = list(zip(table.header, *table.rows, strict=True))
    roomy = sum(_least_width(*column, stacked=False) + _GAP for column in columns) <= width
    least = [_least_width(*column, stacked=not roomy) for column in columns]
    lead, parts = [0] if table.labels else [], list[list[int]]()
    for place in range(len(lead), len(columns)):
        if not parts or sum(least[p] + _GAP for p in [*parts[-1], place]) - _GAP > width:
            parts.append([*lead])
        parts[-1].append(place)
    for part in parts:
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for place in part:
            grid.add_column(
                _text(table.header[place]),
                justify="left" if place < table.labels else "right",
                overflow="fold",
                width=least[place],
            )
        for row in table.rows:
            grid.add_row(*(_cell(row[place], stacked=not roomy) for place in part))
        yield grid


def _least_width(name: str, *cells: Cell, stacked: bool) -> int:
    heading = [_text(part) for part in (name.split() if stacked else [name])]
    lines = [line for cell in cells for line in _cell(cell, stacked).split()]
    return min(
        max(text.cell_len for text in [*heading, *lines]), _WIDEST if stacked else _PIPE_WIDTH
    )


def _cell(cell: Cell, stacked: bool) -> Text:
    interval = f"\n{cell.interval}" if stacked else f" ({cell.interval})"
    return _text(cell.text).append(interval if cell.interval else "", "dim")


def _text(text: str, style: str = "") -> Text:
    """Names and messages are users' text: neither rich's markup nor the terminal's applies."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), style)
