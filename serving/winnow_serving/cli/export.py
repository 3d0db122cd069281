"""`winnow export`."""

import json

import click

from winnow.config.commands import EXPORT_SETTINGS
from winnow.config.export import PROBLEM_FORMATS, ExportConfig
from winnow.config.job import Job
from winnow.config.training import CriticDataConfig
from winnow_serving.cli.options import config_option, flags, job_flags, json_option
from winnow_serving.cli.topics import TopicCommand


@click.command(cls=TopicCommand)
@click.argument("runs", nargs=-1, required=True)
@click.option(
    "--out",
    required=True,
    help="A .jsonl (also .gz or .zst), .parquet, .csv or .xlsx file; or a folder, for Parquet "
    "shards and a data card.",
)
@flags(ExportConfig, "config")
@flags(CriticDataConfig, "critic_data")
@job_flags(EXPORT_SETTINGS)
@config_option
@json_option
def command(
    runs: tuple[str, ...],
    out: str,
    config: ExportConfig,
    critic_data: CriticDataConfig,
    job: Job,
    as_json: bool,
) -> None:
    """Write the best of RUNS as training data, for TRL, verl or OpenRLHF.

    Several runs form one pool. Where a problem has a reference, a wrong or cut-off solution is
    never kept, whatever its score. Here, --verifier-model rules only on --exclude-paraphrases.
    """
    from winnow.pipeline.paraphrases import verifier_for_export
    from winnow.selection.export import export

    with verifier_for_export(job) as verifier:
        done = export(runs, out, config, critic_data, verifier)
    if as_json:
        click.echo(json.dumps(done.as_json()))
        return
    kept = "of the problems written" if config.format in PROBLEM_FORMATS else "kept"
    click.echo(f"{out}: {done.rows:,} rows from {done.problems:,} problems")
    total, width = ("candidates in all", done.candidates), len(f"{done.candidates:,}")
    for what, count in [(kept, done.kept), *done.left_out.most_common(), total]:
        click.echo(f"  {count:>{width},} {what}")
    if len(done.models) > 1:
        click.echo("  kept by model: " + ", ".join(f"{n:,} {m}" for m, n in done.models.items()))
    if done.max_length:
        click.echo(done.about_student())
    if done.url:
        click.echo(f"uploaded to {done.url}")
    if not done.rows:
        click.echo(f"warning: the export is empty. {done.why_empty()}", err=True)
