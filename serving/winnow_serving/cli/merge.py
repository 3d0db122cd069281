"""`winnow merge`."""

import click

from winnow_serving.cli.options import config_option, json_option
from winnow_serving.cli.places import folder_to_write
from winnow_serving.cli.summary import finish


@click.command()
@click.argument("runs", nargs=-1, required=True)
@click.option("--out", required=True, help="The run folder to join them in.")
@config_option
@json_option
def command(runs: tuple[str, ...], out: str, as_json: bool) -> None:
    """Join RUNS that were made with the same settings, such as those of --shard.

    The sources are only read. Merging again adds what they have gained since. No sample is
    lost. Where two runs correct the same thing, the later correction wins.
    """
    from winnow.ingest.merge import merge
    from winnow.store.mirror import readable

    finish(merge(list(map(readable, runs)), folder_to_write(out)), as_json)
