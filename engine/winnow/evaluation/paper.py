"""An evaluation as a paper's tables: for the terminal, and as Markdown, LaTeX and CSV."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from winnow.atomic import replace_text
from winnow.data import write_rows
from winnow.data.markup import latex_text, markdown_table, markdown_text
from winnow.data.owned import OwnedFiles
from winnow.evaluation.comparison import Entry, Evaluation, ModelRow
from winnow.evaluation.display import SETTINGS, settings_of
from winnow.reports.statistics import Interval
from winnow.reports.tables import Cell, Table, percent_cell

log = logging.getLogger(__name__)

FILES = ("table.md", "table.tex", "table.csv")

_MEAN = "mean"


def tables(evaluation: Evaluation) -> Iterator[Table]:
    names, rows = list(evaluation.benchmarks), evaluation.rows
    titles = [*evaluation.benchmarks.values(), *[_MEAN] * (len(names) > 1)]

    def cells(
        row: ModelRow, figure: Callable[[Entry], Interval | None], mean: Interval | None, form: str
    ) -> list[Cell]:
        found = [figure(row.entries[name]) if name in row.entries else None for name in names]
        return [percent_cell(one, form, ", ") for one in [*found, mean][: len(titles)]]

    body = [
        [
            *map(Cell, [row.model, *_settings(row, names)]),
            *cells(row, lambda entry: entry.result.accuracy, row.accuracy, ".1f"),
        ]
        for row in rows
    ]
    caption = "Percent correct, as the mean of N samples a problem, with a 95% interval."
    yield Table("Accuracy", ["model", *SETTINGS, *titles], body, caption)
    body = [
        [Cell(row.model), *cells(row, lambda entry: entry.difference, row.difference, "+.1f")]
        for row in rows
        if row.model != evaluation.baseline
    ]
    if body:
        caption = f"Points more than {evaluation.baseline}, paired by problem, with a 95% interval."
        yield Table("Difference", ["model", *titles], body, caption)


def _settings(row: ModelRow, benchmarks: Sequence[str]) -> Iterator[str]:
    """One that differs between the benchmarks is given for each, in their order."""
    each = [settings_of(row.entries[name].result) for name in benchmarks if name in row.entries]
    for setting in SETTINGS:
        values = [one[setting] for one in each]
        yield values[0] if len(set(values)) == 1 else " / ".join(values)


def save_tables(evaluation: Evaluation) -> None:
    """A table that the user has edited stays, and the new one goes beside it."""
    out = Path(evaluation.out)
    owned = OwnedFiles(out)
    names = {name: name for name in FILES}
    for name in owned.foreign(FILES):
        names[name] = name.replace(".", ".new.")
        log.warning(
            "%s may have been edited, so it is kept and the new table is written to %s",
            out / name,
            names[name],
        )
    with tempfile.TemporaryDirectory(prefix=".winnow-", dir=out) as drafts:
        markdown, latex, csv = (Path(drafts) / name for name in FILES)
        for path, lines in (markdown, _markdown(evaluation)), (latex, _latex(evaluation)):
            replace_text(path, "\n".join(lines))
        write_rows(csv, (_csv_row(row, evaluation) for row in evaluation.rows))
        owned.replace_all({names[name]: Path(drafts) / name for name in FILES})


def _markdown(evaluation: Evaluation) -> Iterator[str]:
    for table in tables(evaluation):
        rows = [[_flat(cell) for cell in row] for row in table.rows]
        yield from (markdown_table(table.header, rows), "", markdown_text(table.caption), "")
    for warning in evaluation.warnings:
        yield from (f"**Warning.** {markdown_text(warning)}", "")
    for note in evaluation.notes:
        yield from (f"Note: {markdown_text(note)}", "")


def _flat(cell: Cell) -> str:
    return f"{cell.text} ({cell.interval})" if cell.interval else cell.text


def _latex(evaluation: Evaluation) -> Iterator[str]:
    def cell(one: Cell) -> str:
        if not one.interval:
            return latex_text(one.text)
        return rf"${one.text}$ {{\scriptsize $({one.interval})$}}"

    yield r"% Needs \usepackage{booktabs}."
    yield from (f"% Note: {latex_text(note)}" for note in evaluation.notes)
    for table in tables(evaluation):
        yield from (r"\begin{table}[t]", r"\centering", r"\small")
        yield rf"\caption{{{latex_text(' '.join([table.caption, *evaluation.warnings]))}}}"
        yield rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}"
        yield from (r"\toprule", " & ".join(map(latex_text, table.header)) + r" \\", r"\midrule")
        yield from (" & ".join(map(cell, row)) + r" \\" for row in table.rows)
        yield from (r"\bottomrule", r"\end{tabular}", r"\end{table}", "")


def _csv_row(row: ModelRow, evaluation: Evaluation) -> dict[str, Any]:
    """With each number in a cell of its own."""
    first = next(iter(row.entries.values())).result
    cells = {"model": row.model, "temperature": first.temperature, "max_tokens": first.max_tokens}
    for name in evaluation.benchmarks:
        entry = row.entries.get(name)
        cells |= _numbers(name, entry.result.accuracy if entry else None)
        cells |= _numbers(f"{name}_difference", entry.difference if entry else None)
        cells[f"{name}_n"] = entry.result.n if entry else None
        cells[f"{name}_problems"] = entry.result.problems if entry else None
    if len(evaluation.benchmarks) > 1:
        cells |= _numbers(_MEAN, row.accuracy) | _numbers(f"{_MEAN}_difference", row.difference)
    return cells


def _numbers(name: str, figure: Interval | None) -> dict[str, float | None]:
    names = name, f"{name}_low", f"{name}_high"
    if figure is None:
        return dict.fromkeys(names)
    values = figure.value, figure.low, figure.high
    return {name: round(100 * value, 2) for name, value in zip(names, values, strict=True)}
