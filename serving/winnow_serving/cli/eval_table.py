"""winnow eval table"""

import dataclasses
import json
import logging

import click

from winnow.config.commands import TABLE_SETTINGS
from winnow.config.evaluation import NOT_FOR_TABLES, EvalConfig, TableConfig
from winnow.config.job import Job
from winnow_serving.cli.options import INCOMPLETE, config_option, flags, job_flags, json_option
from winnow_serving.cli.places import folder_to_write
from winnow_serving.cli.run import run_with_progress
from winnow_serving.cli.topics import TopicCommand

log = logging.getLogger("winnow.evaluation")


@click.command("table", cls=TopicCommand)
@click.option(
    "--out",
    required=True,
    help="The folder for the tables, and for each model's run.",
)
@flags(TableConfig, "table")
@flags(EvalConfig, "config", skip=NOT_FOR_TABLES)
@job_flags(TABLE_SETTINGS)
@config_option
@json_option
def command(out: str, table: TableConfig, config: EvalConfig, as_json: bool, job: Job) -> None:
    """Models by benchmarks, with intervals and paired differences. Resumes.

    Each model loads once. The table shows all that --out holds, so a later command can add a
    benchmark, or a model with flags of its own.
    """
    from winnow.evaluation import paper
    from winnow.evaluation.suite import evaluate_all
    from winnow.reports.terminal import print_section

    done = evaluate_all(folder_to_write(out), table, config, job, run_with_progress)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(done)))
    else:
        print_section(out, [], done.notes, list(paper.tables(done)))
    for warning in done.warnings:
        log.warning("%s", warning)
    log.info("wrote %s in %s", ", ".join(paper.FILES), out)
    if not done.complete:
        click.get_current_context().exit(INCOMPLETE)
