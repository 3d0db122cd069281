"""winnow judge"""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

import click

from winnow.config.commands import JUDGE_SETTINGS
from winnow.config.files import read_settings_file
from winnow.config.job import Job
from winnow.config.judging import from_original_config
from winnow_serving.cli.options import (
    INCOMPLETE,
    Command,
    apply_config,
    dry_run_option,
    job_flags,
    json_option,
)
from winnow_serving.cli.places import mirror_option, source_and_folder
from winnow_serving.cli.progress import showing_progress
from winnow_serving.cli.summary import show
from winnow_serving.cli.topics import TopicCommand

if TYPE_CHECKING:
    from winnow.pipeline.judge import JudgeSummary


def config_option(unused: Collection[str] = ()) -> Callable[[Command], Command]:
    """--config, which also takes the original MathUserEval tool's file, less its `unused` paths."""

    def load(ctx: click.Context, _param: click.Parameter, path: Path | None) -> None:
        if path is not None:
            values = read_settings_file(path)
            ours = from_original_config(values, path)
            wanted = {key: v for key, v in ours.items() if key in values or key not in unused}
            apply_config(ctx, wanted, path)

    return click.option(
        "--config",
        "--config-path",
        type=click.Path(path_type=Path),
        is_eager=True,
        expose_value=False,
        callback=load,
        help="A TOML, YAML or JSON file of flags, or the original MathUserEval tool's config. "
        "The command line wins.",
    )


@click.command("judge", cls=TopicCommand)
@click.argument("source")
@click.option("--out", help="The run folder for a file's candidates.")
@mirror_option
@job_flags(JUDGE_SETTINGS)
@dry_run_option
@config_option(unused=["answer_dir", "judgment_dir"])
@json_option
def command(
    source: str, out: str | None, mirror: str | None, job: Job, dry_run: bool, as_json: bool
) -> None:
    """Grade the candidates of SOURCE with an API's model or a local one. Resumes.

    SOURCE is a run, a file of candidates, or a MathUserEval answer file.
    """
    from winnow.evaluation.judge_source import judge_source
    from winnow.pipeline.judge import JudgeSummary

    source, folder = source_and_folder(source, out, mirror, dry_run=dry_run)
    with showing_progress() as on_progress:
        done = judge_source(source, folder, job, on_progress, dry_run=dry_run)
    if not isinstance(done, JudgeSummary):
        show(done, as_json)
        return
    show(done, as_json, summary_text(done))
    if not done.complete:
        raise SystemExit(INCOMPLETE)


def summary_text(summary: "JudgeSummary") -> str:
    lines = [
        f"{summary.judge} has judged {summary.judged:,} of {summary.candidates:,} in {summary.run}"
    ]
    if summary.mean_score is not None:
        passing = f"{summary.share_passing:.1%} score {summary.threshold:g} or more"
        lines.append(f"mean score {summary.mean_score:.2f}; {passing}")
    if summary.picks:
        lines.append(f"picks: {summary.picks:,}; `winnow report` sets them beside the vote")
    if summary.failures:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(summary.failures.items()))
        lines.append(f"failures, which no figure counts and the next job retries: {kinds}")
    if summary.spend:
        lines.append(f"spent: {summary.spend}")
    if summary.stopped:
        lines.append(summary.stopped)
    return "\n".join(lines)
