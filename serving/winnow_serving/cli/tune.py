"""`winnow tune`."""

import dataclasses
import json

import click

from winnow.config.commands import TUNE_SETTINGS
from winnow.config.job import Job
from winnow_serving.cli.options import config_option, job_flags, json_option
from winnow_serving.cli.topics import TopicCommand


@click.command("tune", cls=TopicCommand)
@click.argument("source", required=False)
@job_flags(TUNE_SETTINGS)
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    default=20.0,
    show_default=True,
    help="How long to sample with each configuration.",
)
@config_option
@json_option
def command(source: str | None, seconds: float, as_json: bool, job: Job) -> None:
    """Time the backends and their settings on this GPU. Later jobs use the fastest.

    Give the job's own --model and --max-tokens. SOURCE is a file of problems or, better, an earlier
    run with realistic samples. Without SOURCE, generated problems are used.
    """
    from winnow.tuning.race import tune

    laps = tune(source, job, seconds)
    if as_json:
        click.echo(json.dumps([dataclasses.asdict(lap) for lap in laps], indent=2))
        return
    width = max(len(str(lap.contender)) for lap in laps)
    for lap in laps:
        result = (
            f"failed: {lap.failure}" if lap.failure else f"{lap.tokens_per_second:,.0f} tokens/s"
        )
        click.echo(f"{lap.contender!s:{width}}  {result}" + "  <- later jobs use this" * lap.won)
