"""`winnow check`."""

import json
from dataclasses import asdict
from typing import Any, get_args

import click

from winnow.config.checking import CheckFileConfig
from winnow.config.commands import CHECK_SETTINGS
from winnow.config.job import Job
from winnow.records import Verdict
from winnow_serving.cli.options import INCOMPLETE, config_option, flags, job_flags, json_option
from winnow_serving.cli.topics import TopicCommand


@click.command(cls=TopicCommand)
@click.argument("file")
@click.option("--out", help="Write the rows with their verdicts.")
@flags(CheckFileConfig, "source", skip=("id_column", "system_column", "image_column", "limit"))
@job_flags(CHECK_SETTINGS)
@config_option
@json_option
def command(file: str, out: str | None, source: CheckFileConfig, job: Job, as_json: bool) -> int:
    """Check a file's responses against its references, and print how many got each verdict.

    --out adds the columns extracted_answer, verdict and reason, and decided_by with a verifier.
    Where a row holds a list of responses, each of these is a list.
    """
    from winnow.pipeline.check_file import check_file

    done = check_file(file, out, source, job)
    counts, total = {name: done.verdicts[name] for name in get_args(Verdict)}, done.verdicts.total()
    summary: dict[str, Any] = {"rows": done.rows, "responses": total, **counts}
    summary["failures"] = done.failures.total()
    lines = [f"{total:,} responses in {done.rows:,} rows"]
    lines += [f"{name:<10} {n:>9,} {n / (total or 1):>7.1%}" for name, n in counts.items()]
    if (asked := done.questions) is not None:
        summary["decided_by"] = {"rules": total - done.by_model, "model": done.by_model}
        summary |= {"verifier_questions": asked, "spend": done.spend and asdict(done.spend)}
        lines.append(f"The verifier gave {done.by_model:,} of these, from {asked:,} questions.")
    if done.spend:
        lines.append(f"spent: {done.spend}")
    click.echo(json.dumps(summary) if as_json else "\n".join(lines))
    return INCOMPLETE if done.failures else 0
