"""A report in the terminal."""

import re
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from winnow.reports.figures import Report
from winnow.reports.tables import Table, comparison_tables, run_tables

_PIPE_WIDTH = 250  # so that a row stays on its line


def print_report(report: Report) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    for run in report.runs:
        title = run.run + (f" ({run.model})" if run.model else "")
        sentences = [finding.sentence for finding in run.findings]
        _section(console, title, sentences, run.notes, run_tables(run))
    for one in report.comparisons:
        title = f"{one.run} against {one.baseline}"
        _section(console, title, [one.sentence], [], comparison_tables(one))


def _section(
    console: Console,
    title: str,
    sentences: Sequence[str],
    notes: Sequence[str],
    tables: list[Table],
) -> None:
    lines = [_text(title, "bold underline"), *(_text(one, "bold") for one in sentences)]
    for line in [*lines, *(_text(f"Note: {note}", "yellow") for note in notes)]:
        console.print(line, end="\n\n", soft_wrap=not console.is_terminal)
    for table in tables:
        console.print(_text(table.title, "bold"))
        console.print(_grid(table))
        console.print(_text(table.caption, "dim"), end="\n\n" if table.caption else "\n")


def _grid(table: Table) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(table.header):
        grid.add_column(
            _text(name), justify="left" if place < table.labels else "right", overflow="fold"
        )
    for row in table.rows:
        grid.add_row(
            *(
                _text(cell.text) + _text(cell.interval and f" ({cell.interval})", "dim")
                for cell in row
            )
        )
    return grid


def _text(text: str, style: str = "") -> Text:
    """Names and messages are users' text: neither rich's markup nor the terminal's applies."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), style)
