"""`winnow correct`."""

import json

import click

from winnow.config.correcting import CorrectConfig
from winnow_serving.cli.options import config_option, flags, json_option
from winnow_serving.cli.places import folder_to_write


@click.command()
@click.argument("run")
@flags(CorrectConfig, "config")
@config_option
@json_option
def command(run: str, config: CorrectConfig, as_json: bool) -> None:
    """Override verdicts of RUN with your own, withdraw them, and drop problems from it.

    To mend a reference, edit it in the source and repeat the command that made the run.
    """
    from winnow.ingest.correct import correct_run

    done = correct_run(folder_to_write(run), config)
    if as_json:
        click.echo(json.dumps(vars(done)))
        return
    if config.labels or config.accept or config.reject:
        click.echo(f"{run}: {done.labels:,} verdicts are now yours; {done.changed:,} have changed")
    if config.withdraw:
        click.echo(f"{run}: withdrew {done.withdrawn:,} verdicts")
    if done.unchecked:
        click.echo(f"{run}: the next job checks {done.unchecked:,} of those candidates again")
    if config.drop or config.drop_from:
        click.echo(f"{run}: dropped {done.dropped:,} problems")
    if done.restored:
        click.echo(f"{run}: the next job samples {done.restored:,} dropped problems again")
