"""`winnow run`."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from winnow.config.job import Job
from winnow_serving.cli.options import Command, config_option, flags, json_option
from winnow_serving.cli.progress import showing_progress
from winnow_serving.cli.summary import finish
from winnow_serving.cli.topics import TopicCommand

if TYPE_CHECKING:
    from winnow.ingest.reading import Source
    from winnow.reports.summary import Summary


def job_flags_but(skip: Collection[str]) -> Callable[[Command], Command]:
    """A job's flags, but for those named. The command gets each as a keyword."""

    def decorate(command: Command) -> Command:
        for group in reversed(Job.groups().values()):
            command = flags(group, skip=skip)(command)
        return command

    return decorate


job_flags = job_flags_but(())


def run_with_progress(problems: "Source", out: str | Path, job: Job) -> "Summary":
    from winnow.pipeline.run import run_job

    with showing_progress() as show:
        return run_job(problems, out, job, show)


@click.command(cls=TopicCommand)
@click.argument("sources", metavar="PROBLEMS...", nargs=-1, required=True)
@click.option("--out", required=True, help="The run folder: new, or one to go on with.")
@job_flags
@click.option("--dry-run", is_flag=True, help="Only count the samples, tokens and cost to come.")
@config_option
@json_option
def command(
    sources: tuple[str, ...], out: str, dry_run: bool, as_json: bool, **values: Any
) -> None:
    """Sample N solutions to each of PROBLEMS, and check, score and judge them.

    PROBLEMS are one or more files, folders or hf:// data sets. A problem that they repeat is
    sampled once.

    The job does what is missing from the run folder, so the same command resumes, and a larger -n,
    more problems or another critic add only the new work.
    """
    job = Job.from_values(values)
    problems = list(map(Path, sources)) if sources[1:] else sources[0]
    if dry_run:
        _estimate(problems, out, job, as_json)
    else:
        finish(run_with_progress(problems, out, job), as_json)


def _estimate(problems: "Source", out: str, job: Job, as_json: bool) -> None:
    import dataclasses
    import json

    from winnow.plan.estimate import estimate

    found = estimate(problems, out, job)
    cost = "unknown (give --input-price and --output-price)"
    click.echo(
        json.dumps(dataclasses.asdict(found))
        if as_json
        else f"At most {found.samples:,} samples: about {found.input_tokens:,} prompt tokens, and "
        f"{found.output_tokens:,} sampled tokens if each runs to its limit. "
        f"Cost: {cost if found.cost is None else f'{found.cost:,.2f}'}."
    )
    if job.judging.judge_model:
        click.echo("The judge's calls, at most one a sample, are not counted here.", err=True)
    if job.verifying.verifier_model:
        click.echo("The verifier's calls, at most one an answer, are not counted here.", err=True)
