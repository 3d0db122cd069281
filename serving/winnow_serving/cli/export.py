"""`winnow export`."""

import json

import click

from winnow.config.export import ExportConfig
from winnow.config.training import CriticDataConfig
from winnow_serving.cli.options import config_option, flags, json_option


@click.command()
@click.argument("run")
@click.option(
    "--out", required=True, help="The file: .jsonl (also .gz or .zst), .parquet, .csv or .xlsx."
)
@flags(ExportConfig, "config")
@flags(CriticDataConfig, "critic_data")
@config_option
@json_option
def command(
    run: str, out: str, config: ExportConfig, critic_data: CriticDataConfig, as_json: bool
) -> None:
    """Write the best of RUN as training data, in the formats that TRL loads.

    Where a problem has a reference, a wrong or cut-off solution is never kept, whatever its score.
    """
    from winnow.selection.export import export

    done = export(run, out, config, critic_data)
    if as_json:
        click.echo(json.dumps({"out": out, **vars(done)}))
        return
    click.echo(f"{out}: {done.rows:,} rows from {done.problems:,} problems")
    if done.left_out and config.format != "pass-rates":
        flaws = ", ".join(f"{count:,} {flaw}" for flaw, count in done.left_out.most_common())
        click.echo(f"  not kept: {flaws}")
    if done.excluded:
        click.echo(f"  left out: {done.excluded:,} problems that overlap a test set")
    if not done.rows:
        too_low = done.left_out["scored too low"]
        hint = f"; try a --min-score below {done.min_score:g}" if too_low else ""
        click.echo(f"warning: the export is empty{hint}", err=True)
