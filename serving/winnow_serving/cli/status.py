"""`winnow status`."""

import dataclasses
import json
from collections import Counter

import click

from winnow_serving.cli.options import INCOMPLETE, json_option
from winnow_serving.cli.progress import describe


@click.command()
@click.argument("run")
@json_option
def command(run: str, as_json: bool) -> None:
    """Show how far RUN is, also while a job writes it. Exits with 3 unless it is complete."""
    from winnow.store import Run
    from winnow.store.schemas import SCHEMAS
    from winnow.store.status import unfinished_note

    opened = Run(run)
    status = opened.status()
    rows = {name: len(opened.index.counted_rows(name)) for name in SCHEMAS}
    failed = opened.table("failures", ["stage", "kind"]).to_pylist()
    failures = Counter(f"{row['stage']}: {row['kind']}" for row in failed)
    state = status.state if status else "no job has run here"
    if as_json:
        job = dataclasses.asdict(status) if status else None
        click.echo(json.dumps({"state": state, "job": job, "rows": rows, "failures": failures}))
    else:
        click.echo(f"{run}: {state}")
        if note := unfinished_note(opened.path):
            click.echo(f"  unfinished  {note}")
        if status and status.planned + status.problems:
            click.echo(f"  latest job  {describe(status)}, in {status.seconds:,.0f} s")
        click.echo("  rows        " + ", ".join(f"{n:,} {name}" for name, n in rows.items()))
        for what, count in failures.most_common():
            click.echo(f"  failures    {count:,} ({what})")
    if status and status.state != "complete":
        click.get_current_context().exit(INCOMPLETE)
