"""The closing summary of a job."""

import dataclasses
import json
from typing import TYPE_CHECKING, Any

import click

from winnow.phrases import plural
from winnow.records import MALFORMED
from winnow_serving.cli.options import INCOMPLETE

if TYPE_CHECKING:
    from winnow.reports.summary import Summary


def show(result: Any, as_json: bool, text: str | None = None) -> None:
    """Print a dataclass as JSON, or else as `text` or its own string."""
    click.echo(json.dumps(dataclasses.asdict(result)) if as_json else text or str(result))


def finish(summary: "Summary", as_json: bool) -> None:
    """Print the summary, and end with the exit code that tells complete from incomplete."""
    show(summary, as_json, _text(summary))
    if not summary.complete:
        advice = "--retry-failed tries the failures again" if summary.failures else "work is left"
        click.echo(f"incomplete: {advice}", err=True)
        click.get_current_context().exit(INCOMPLETE)


def _text(summary: "Summary") -> str:
    shares = [
        ("pass@1", summary.pass_at_1),
        ("vote", summary.vote),
        (f"best-of-{summary.n}", summary.best_of_n if summary.n > 1 else None),
        ("judge pick", summary.pick),
        (f"pass@{summary.n}", summary.pass_at_n if summary.n > 1 else None),
    ]
    rows = [(name, f"{share:.1%}") for name, share in shares if share is not None]
    if summary.why_missing:
        rows.append(("left out", summary.why_missing))
    if summary.scorer_doubt:
        rows.append(("the scorer", summary.scorer_doubt))
    bar = "" if summary.min_score is None else f", with a score of {summary.min_score:g} or more"
    kept, covered = plural(summary.kept, "solution"), plural(summary.covered, "problem")
    rows.append(("kept", f"{kept} to {covered}{bar}"))
    if summary.cut_off:
        rows.append(("cut off", f"{summary.cut_off:,} candidates"))
    for reason, (what, cause) in MALFORMED.items():
        if count := summary.malformed.get(reason):
            rows.append(("malformed", f"{count:,} candidates with {what}, never kept: {cause}"))
    if summary.undecided:
        rows.append(("undecided", f"{summary.undecided:,} candidates, which count as not correct"))
    if set(summary.decided_by) - {"rules"}:
        counts = (f"{count:,} by the {who}" for who, count in summary.decided_by.items())
        rows.append(("verdicts", ", ".join(counts)))
    if summary.by_majority:
        stands_in = "replaces the missing reference of {:,} problems, which accuracy leaves out"
        rows.append(("majority", stands_in.format(summary.by_majority)))
    failures = ", ".join(f"{count:,} ({what})" for what, count in summary.failures.items())
    rows.append(("failures", failures or "none"))
    if summary.first_failure:
        rows.append(("first cause", summary.first_failure))
    if summary.spend:
        rows.append(("spent", str(summary.spend)))
    if summary.seconds:
        rows.append(("time", ", ".join(f"{name} {s:.1f} s" for name, s in summary.seconds.items())))
    head = f"{summary.run}: {summary.problems:,} problems, {summary.candidates:,} candidates"
    return "\n".join([head, *(f"  {name:<12}{value}" for name, value in rows)])
