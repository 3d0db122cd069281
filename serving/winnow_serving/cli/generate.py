"""winnow generate"""

import json

import click
from click.core import ParameterSource

from winnow.config.base import flag, settings_of
from winnow.config.generate import WRITER_SETTINGS, GenerateConfig
from winnow.config.job import Job
from winnow_serving.cli.options import (
    INCOMPLETE,
    config_option,
    dry_run_option,
    flags,
    job_flags,
    json_option,
)
from winnow_serving.cli.progress import showing_progress
from winnow_serving.cli.summary import show
from winnow_serving.cli.topics import TopicCommand


@click.command("generate", cls=TopicCommand)
@click.option("--out", help="A .jsonl, .csv, .xlsx or .parquet file.")
@click.option("--from", "seeds", help="Problems, from each of which --model writes -n new ones.")
@click.option("--list-kinds", is_flag=True, help="Print each subject's kinds, and stop.")
@config_option
@json_option
@flags(GenerateConfig, "config")
@job_flags(WRITER_SETTINGS)
@dry_run_option
def command(
    out: str | None,
    seeds: str | None,
    list_kinds: bool,
    as_json: bool,
    dry_run: bool,
    config: GenerateConfig,
    job: Job,
) -> None:
    """Make fresh problems, each with a worked solution and its answer.

    With --from, a model writes them, and they have no answers: give the file to `winnow run
    --majority-reference`. Its replies are kept in the folder OUT.run, so the same command resumes.
    """
    from winnow.data import write_rows
    from winnow.data.generate import SUBJECTS, generate

    if list_kinds:
        kinds = {subject: list(makers) for subject, makers in SUBJECTS.items()}
        lines = (f"{subject}: {', '.join(names)}" for subject, names in kinds.items())
        click.echo(json.dumps(kinds) if as_json else "\n".join(lines))
        return
    if out is None:
        raise click.UsageError("Missing option '--out'.")
    if seeds is not None:
        _from_seeds(seeds, out, config, job, dry_run, as_json)
        return
    source = click.get_current_context().get_parameter_source
    for name in *job.given, "dry_run":  # a config file may hold settings for other jobs too
        if name == "model" or source(name) == ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{flag(name)} needs --from")
    count = write_rows(out, generate(config))
    result = {"out": out, "count": count, "split": config.split}
    click.echo(json.dumps(result) if as_json else f"{count:,} {config.split} problems in {out}")


def _from_seeds(
    seeds: str, out: str, config: GenerateConfig, job: Job, dry_run: bool, as_json: bool
) -> None:
    from winnow.pipeline.generate import estimate_generating, generate_from

    source = click.get_current_context().get_parameter_source
    for name in settings_of(GenerateConfig):
        if source(name) != ParameterSource.DEFAULT:
            if name != "seed":
                raise click.UsageError(f"{flag(name)} is for the built-in kinds, not for --from")
            job = job.updated(seed=config.seed)
    if dry_run:
        show(estimate_generating(seeds, out, job), as_json)
        return
    with showing_progress() as on_progress:
        done = generate_from(seeds, out, job, on_progress)
    show(done, as_json)
    if not done.complete:
        raise SystemExit(INCOMPLETE)
