"""`winnow check`: a verdict for each response in a file, with no run folder."""

import logging
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from winnow.answers import checker_name
from winnow.answers.parallel import check_stream
from winnow.config.base import settings_of
from winnow.config.checking import CheckConfig, CheckFileConfig
from winnow.config.hosting import HostConfig
from winnow.config.job import Job
from winnow.config.models import VERIFIER
from winnow.data import write_rows
from winnow.data.batching import twice
from winnow.data.to_check import ADDED, ToCheck, read_to_check
from winnow.records import Check, Failure, Group
from winnow.selection.outputs import check_output

if TYPE_CHECKING:
    from winnow.remote.ledger import Spend

log = logging.getLogger(__name__)


@dataclass
class FileChecks:
    rows: int = 0
    verdicts: Counter[str | None] = field(default_factory=Counter)
    by_model: int = 0  # of those verdicts, the verifier's
    failures: Counter[str] = field(default_factory=Counter)  # the checker's, and the verifier's
    questions: int | None = None  # that the verifier was asked, if there is one
    spend: "Spend | None" = None


def check_file(file: str, out: str | None, source: CheckFileConfig, job: Job) -> FileChecks:
    """`out` gets the file's rows with their verdicts."""
    if out:
        check_output(out, [file])
    checker_name(job.checking)  # refuses a checker that cannot be loaded
    ahead, behind = twice(read_to_check(file, source, own_checker=bool(job.checking.checker)))
    groups: Iterator[Group] = (one.group for one in ahead)
    done = FileChecks()
    with ExitStack() as stack:
        plan = None
        if job.given.keys() - settings_of(CheckConfig, HostConfig):  # the rules alone need no plan
            from winnow.pipeline.asking import Asker, plan_without_run  # slow to import
            from winnow.pipeline.verifier import settle_stream

            plan, machines = stack.enter_context(plan_without_run("check", job))
        if plan and VERIFIER in plan.graders:
            asker = Asker(plan.graders[VERIFIER].backends, machines, plan.memory)
            stack.enter_context(closing(asker))
            groups, again = twice(groups)
            checked = zip(again, check_stream(groups, job.checking, source.workers), strict=True)
            results, added = settle_stream(plan.referral, asker, checked), (*ADDED, "decided_by")
            _write(out, _rows(behind, results, added, done))
            done.questions, done.spend = asker.asked, plan.budget.spend()
        else:
            by_rules = check_stream(groups, job.checking, source.workers)
            _write(out, _rows(behind, ((checks, []) for checks in by_rules), ADDED, done))
    return done


def _write(out: str | None, rows: Iterator[dict[str, Any]]) -> None:
    if out:
        write_rows(out, rows)
    else:
        deque(rows, maxlen=0)  # the rows are checked and counted as they are read


def _rows(
    read: Iterator[ToCheck],
    results: Iterator[tuple[list[Check | Failure], list[Failure]]],
    added: tuple[str, ...],
    done: FileChecks,
) -> Iterator[dict[str, Any]]:
    """A result is a row's checks, and the verifier's failures on them. `done` counts both."""
    first: dict[str, Failure] = {}
    for (checks, unsettled), (row, _, is_list) in zip(results, read, strict=True):
        cells = list(map(_cells, checks))
        done.rows += 1
        done.verdicts.update(cell["verdict"] for cell in cells)
        done.by_model += sum(cell["decided_by"] == "model" for cell in cells)
        failed = [check for check in checks if isinstance(check, Failure)]
        for who, failures in ("checker", failed), ("verifier", unsettled):
            if failures:
                done.failures[who] += len(failures)
                first.setdefault(who, failures[0])
        yield row.values | {
            name: [cell[name] for cell in cells] if is_list else cells[0][name] for name in added
        }
    for who, failure in first.items():
        left = "are undecided" if who == "checker" else "keep the rules' verdicts"
        log.warning(
            "the %s failed on %d responses, which %s: %s",
            *(who, done.failures[who], left, failure.message),
        )


def _cells(check: Check | Failure) -> dict[str, str | None]:
    if isinstance(check, Failure):
        check = Check(None, reason=check.message)
    values = check.answer, check.verdict or "undecided", check.reason
    return dict(zip(ADDED, values, strict=True), decided_by=check.decided_by)
