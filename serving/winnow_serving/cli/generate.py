"""winnow generate"""

import json

import click

from winnow.config.generate import GenerateConfig
from winnow_serving.cli.options import config_option, flags, json_option


@click.command("generate")
@click.option("--out", help="A .jsonl, .csv, .xlsx or .parquet file.")
@click.option("--list-kinds", is_flag=True, help="Print each subject's kinds, and stop.")
@config_option
@json_option
@flags(GenerateConfig, "config")
def command(out: str | None, list_kinds: bool, as_json: bool, config: GenerateConfig) -> None:
    """Make fresh problems, each with a worked solution and its answer."""
    from winnow.data import write_rows
    from winnow.data.generate import SUBJECTS, generate

    if list_kinds:
        kinds = {subject: list(makers) for subject, makers in SUBJECTS.items()}
        lines = (f"{subject}: {', '.join(names)}" for subject, names in kinds.items())
        click.echo(json.dumps(kinds) if as_json else "\n".join(lines))
        return
    if out is None:
        raise click.UsageError("Missing option '--out'.")
    count = write_rows(out, generate(config))
    result = {"out": out, "count": count, "split": config.split}
    click.echo(json.dumps(result) if as_json else f"{count:,} {config.split} problems in {out}")
