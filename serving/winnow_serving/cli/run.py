"""`winnow run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from winnow.config.commands import RUN_SETTINGS
from winnow.config.job import Job
from winnow_serving.cli.options import config_option, dry_run_option, job_flags, json_option
from winnow_serving.cli.places import folder_to_write, mirror_option
from winnow_serving.cli.progress import showing_progress
from winnow_serving.cli.summary import finish, show
from winnow_serving.cli.topics import TopicCommand

if TYPE_CHECKING:
    from winnow.ingest.reading import Source
    from winnow.reports.summary import Summary


def run_with_progress(problems: "Source", out: str | Path, job: Job, **more: Any) -> "Summary":
    from winnow.pipeline.run import run_job

    with showing_progress() as on_progress:
        return run_job(problems, out, job, on_progress, **more)


@click.command(cls=TopicCommand)
@click.argument("sources", metavar="PROBLEMS...", nargs=-1, required=True)
@click.option("--out", required=True, help="The run folder to create or resume.")
@mirror_option
@job_flags(RUN_SETTINGS)
@dry_run_option
@config_option
@json_option
def command(
    sources: tuple[str, ...], out: str, mirror: str | None, job: Job, dry_run: bool, as_json: bool
) -> None:
    """Sample N solutions to each of PROBLEMS, and check, score and judge them.

    PROBLEMS are one or more files or folders, here or at s3:// or gs:// URLs, or hf:// data sets.
    A problem that they repeat is sampled once.

    The job does what is missing from the run folder, so the same command resumes, and a larger -n,
    more problems or another critic add only the new work. A resumed run keeps the settings that
    decide its samples and labels, unless you give others.
    """
    problems = list(map(Path, sources)) if sources[1:] else sources[0]
    folder = folder_to_write(out, mirror, dry_run=dry_run)
    if dry_run:
        from winnow.pipeline.estimate import estimate

        show(estimate(problems, folder, job), as_json)
    else:
        finish(run_with_progress(problems, folder, job), as_json)
