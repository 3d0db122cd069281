"""`winnow check`: a verdict for each response in a file."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from winnow.config.base import settings_of
from winnow.config.checking import CheckConfig, CheckFileConfig
from winnow.config.commands import CHECK_SETTINGS
from winnow.config.data import CandidatesConfig
from winnow.config.hosting import HostConfig
from winnow.config.job import Job
from winnow.config.models import VERIFIER
from winnow.errors import InputError
from winnow.records import Check, Failure, Group, Problem
from winnow_serving.cli.options import INCOMPLETE, config_option, flags, job_flags, json_option
from winnow_serving.cli.topics import TopicCommand

if TYPE_CHECKING:
    from winnow.data import Row
    from winnow.data.columns import Column
    from winnow.data.layout import ProblemColumns
    from winnow.data.responses import ResponseColumns
    from winnow.data.stream import RowStream
    from winnow.pipeline.asking import Asker
    from winnow.plan.build import Plan
    from winnow.remote.ledger import Spend

    _Layout = tuple[ProblemColumns, ResponseColumns]

log = logging.getLogger(__name__)

_VERDICTS = ("correct", "incorrect", "no_answer", "undecided")
_ADDED = ("extracted_answer", "verdict", "reason")


@click.command(cls=TopicCommand)
@click.argument("file")
@click.option("--out", type=click.Path(path_type=Path), help="Write the rows with their verdicts.")
@flags(CheckFileConfig, "source", skip=("id_column", "system_column", "image_column", "limit"))
@job_flags(CHECK_SETTINGS)
@config_option
@json_option
def command(file: str, out: Path | None, source: CheckFileConfig, job: Job, as_json: bool) -> int:
    """Check a file's responses against its references, and print how many got each verdict.

    --out adds the columns extracted_answer, verdict and reason, and decided_by with a verifier.
    Where a row holds a list of responses, each of these is a list.
    """
    from winnow.answers.parallel import check_stream
    from winnow.data import write_rows
    from winnow.data.batching import twice
    from winnow.selection.outputs import check_output

    if out:
        check_output(out, [file])
    added = (*_ADDED, "decided_by") if VERIFIER in job.roles else _ADDED
    counts: Counter[str] = Counter()
    first: dict[str, Failure] = {}  # the first failure of the checker, and of the verifier

    def checked(plan: "Plan | None", asker: "Asker | None") -> Iterator[dict[str, Any]]:
        ahead, behind = twice(_groups(file, source, job.checking))
        groups: Iterator[Group] = (group for _, group, _ in ahead)
        results: Iterator[tuple[list[Check | Failure], list[Failure]]]
        if plan and asker:
            from winnow.pipeline.verifier import settle_stream

            groups, again = twice(groups)
            by_rules = check_stream(groups, job.checking, source.workers)
            results = settle_stream(plan.referral, asker, zip(again, by_rules, strict=True))
        else:
            results = (
                (checks, []) for checks in check_stream(groups, job.checking, source.workers)
            )
        for (checks, unsettled), (row, _, is_list) in zip(results, behind, strict=True):
            cells = [_cells(check) for check in checks]
            counts.update(cell["verdict"] or "" for cell in cells)
            counts["model"] += sum(cell["decided_by"] == "model" for cell in cells)
            failed = [check for check in checks if isinstance(check, Failure)]
            for who, failures in ("checker", failed), ("verifier", unsettled):
                if failures:
                    counts.update({who: len(failures), "failures": len(failures)})
                    first.setdefault(who, failures[0])
            yield row.values | {
                name: [cell[name] for cell in cells] if is_list else cells[0][name]
                for name in added
            }

    with _verifier(job) as (plan, asker):
        rows = checked(plan, asker)
        count = write_rows(out, rows) if out else sum(1 for _ in rows)
        spend = plan.budget.spend() if plan else None
    for who, failure in first.items():
        left = "are undecided" if who == "checker" else "keep the rules' verdicts"
        log.warning(
            "the %s failed on %d responses, which %s: %s", who, counts[who], left, failure.message
        )
    _show(count, counts, asker.asked if asker else None, spend, as_json)
    return INCOMPLETE if counts["failures"] else 0


@contextmanager
def _verifier(job: Job) -> Iterator[tuple["Plan | None", "Asker | None"]]:
    """The rules alone need no plan, which is slow to import."""
    if not job.given.keys() - settings_of(CheckConfig, HostConfig):
        from winnow.answers import checker_name

        checker_name(job.checking)  # refuses a checker that cannot be loaded
        yield None, None
        return
    from winnow.pipeline.asking import Asker
    from winnow.plan.build import build_plan
    from winnow.runtime.machines import open_machines

    with open_machines(job.work) as machines, TemporaryDirectory(prefix="winnow-") as ledger:
        plan = build_plan("check", job, Path(ledger), machines.gpu_bytes)
        if VERIFIER not in plan.graders:
            yield None, None
            return
        with closing(Asker(plan.graders[VERIFIER].backends, machines, plan.memory)) as asker:
            yield plan, asker


def _show(
    rows: int, counts: Counter[str], asked: int | None, spend: "Spend | None", as_json: bool
) -> None:
    """`asked` is how many questions a verifier was given, if there is one."""
    total = sum(counts[verdict] for verdict in _VERDICTS)
    if as_json:
        summary: dict[str, Any] = {name: counts[name] for name in (*_VERDICTS, "failures")}
        if asked is not None:
            deciders = {"rules": total - counts["model"], "model": counts["model"]}
            summary |= {"decided_by": deciders, "verifier_questions": asked}
            summary["spend"] = spend and asdict(spend)
        click.echo(json.dumps({"rows": rows, "responses": total, **summary}))
        return
    click.echo(f"{total:,} responses in {rows:,} rows")
    for verdict in _VERDICTS:
        click.echo(f"{verdict:<10} {counts[verdict]:>9,} {counts[verdict] / (total or 1):>7.1%}")
    if asked is not None:
        click.echo(f"The verifier gave {counts['model']:,} of these, from {asked:,} questions.")
    if spend:
        click.echo(f"spent: {spend}")


def _cells(check: Check | Failure) -> dict[str, str | None]:
    if isinstance(check, Failure):
        check = Check(None, reason=check.message)
    values = check.answer, check.verdict or "undecided", check.reason
    return dict(zip(_ADDED, values, strict=True), decided_by=check.decided_by)


def _groups(
    file: str, source: CheckFileConfig, config: CheckConfig
) -> Iterator[tuple["Row", Group, bool]]:
    """Each row, its responses, and whether it holds a list of them."""
    from winnow.data.row import BadRow
    from winnow.data.sources import scan_rows
    from winnow.data.stream import RowStream

    layouts: dict[tuple[str, ...], _Layout] = {}
    with RowStream(scan_rows(file, source.encoding), source.skip_bad_rows) as stream:
        for row in stream:
            try:
                if (keys := tuple(row.values)) not in layouts:
                    first = next(iter(layouts.values()), None)
                    layouts[keys] = _layout(row, stream, source, config, first)
                    if first is None:
                        _tell(file, row, layouts[keys])
                group, is_list = _group(row, layouts[keys], source, config)
            except BadRow as error:
                stream.skip(error)
            else:
                yield row, group, is_list
    if not layouts:
        raise InputError(f"{file}: no rows")


def _layout(
    row: "Row",
    stream: "RowStream",
    source: CheckFileConfig,
    config: CheckConfig,
    first: "_Layout | None",
) -> "_Layout":
    from winnow.data import columns
    from winnow.data.layout import find_layout
    from winnow.data.responses import ResponseColumns

    wanted = CandidatesConfig(response_column=source.response_column)
    responses = ResponseColumns.of(row, source, wanted, first[1] if first else None)
    problem = find_layout(row, source, stream, responses.taken, ids=(), needs_problem=False)
    if not (problem.reference or source.reference_column or config.checker):
        raise row.error(
            "no column of references (reference, ground_truth, answer and the like); "
            f"{columns.listing(row)}. Name one with --reference-column"
        )
    return problem, responses


def _tell(file: str, row: "Row", layout: "_Layout") -> None:
    log.info("%s: taking %s, %s", file, layout[0].contents(), layout[1])
    if replaced := [name for name in _ADDED if name in row.values]:
        log.info("%s: --out replaces the columns %s", file, ", ".join(replaced))


def _group(
    row: "Row", layout: "_Layout", source: CheckFileConfig, config: CheckConfig
) -> tuple[Group, bool]:
    from winnow.data.columns import cell
    from winnow.data.posing import posed
    from winnow.data.problems import reference_to_check
    from winnow.data.references import read_reference

    columns, responses = layout
    parts = responses.split(row)
    question = _problem(row, columns.problem)
    written = read_reference(row, columns, source, question)
    text, reference = posed(row, columns, question, written)
    reference = reference_to_check(row, columns, text, written, reference)
    # Only the user's own function can want the rest of the row.
    problem = Problem(row.where, text, reference, row.values if config.checker else {})
    cut_off = [
        part.values.get("finish_reason") in ("length", "max_tokens", "loop") for part in parts
    ]
    group = Group(problem, [part.values["text"] or "" for part in parts], cut_off)
    held = cell(row, responses.columns[0])
    listed = isinstance(held, list) and responses.form == "text" and _is_list(held)
    return group, len(parts) != 1 or listed


def _problem(row: "Row", column: "Column | None") -> str:
    """The problem's text, if the row has one: a check can do without."""
    from winnow.data.cells import as_text
    from winnow.data.columns import cell
    from winnow.data.messages import read_messages

    value = cell(row, column)
    asked = [turn.content for turn in read_messages(row, value) or () if turn.role == "user"]
    return asked[-1] if asked else as_text(value) or ""


def _is_list(held: list[Any]) -> bool:
    """A list of responses, as against the messages of one."""
    return not any(isinstance(item, dict) and "role" in item for item in held)
