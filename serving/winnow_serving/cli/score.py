"""`winnow score`."""

import click

from winnow.config.commands import SCORE_SETTINGS
from winnow.config.job import Job
from winnow_serving.cli.options import config_option, job_flags, json_option
from winnow_serving.cli.places import mirror_option, source_and_folder
from winnow_serving.cli.progress import showing_progress
from winnow_serving.cli.summary import finish
from winnow_serving.cli.topics import TopicCommand


@click.command(cls=TopicCommand)
@click.argument("source")
@click.option("--out", help="The run folder for a file's candidates. A run needs none.")
@mirror_option
@job_flags(SCORE_SETTINGS)
@config_option
@json_option
def command(source: str, out: str | None, mirror: str | None, job: Job, as_json: bool) -> None:
    """Check and score the candidates of SOURCE: a run, or a file of solutions.

    With no --critic, a file is imported and checked, with any scores that it holds.
    """
    from winnow.pipeline.run import score_source

    source, folder = source_and_folder(source, out, mirror)
    with showing_progress() as show:
        summary = score_source(source, folder, job, show)
    finish(summary, as_json)
