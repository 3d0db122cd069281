"""winnow eval mathusereval"""

import dataclasses
import json
from typing import TYPE_CHECKING

import click

from winnow.config.commands import MATHUSEREVAL_SETTINGS
from winnow.config.job import Job
from winnow.config.judging import MathUserEvalConfig
from winnow_serving.cli.judge import config_option, summary_text
from winnow_serving.cli.options import INCOMPLETE, dry_run_option, flags, job_flags, json_option
from winnow_serving.cli.places import folder_to_write
from winnow_serving.cli.run import run_with_progress
from winnow_serving.cli.summary import show
from winnow_serving.cli.topics import TopicCommand

if TYPE_CHECKING:
    from winnow.evaluation.mathusereval import MathUserEvalResult

_PRINTED = ("overall", "elementary", "advanced", "interdisciplinary")


@click.command("mathusereval", cls=TopicCommand)
@flags(MathUserEvalConfig, "config")
@job_flags(MATHUSEREVAL_SETTINGS)
@dry_run_option
@config_option()
@json_option
def command(config: MathUserEvalConfig, job: Job, dry_run: bool, as_json: bool) -> None:
    """Answer MathUserEval's questions, judge the answers, and write an Excel report. Resumes.

    Answers are drawn at temperature 0, unless --temperature says otherwise.
    """
    from winnow.evaluation.mathusereval import MathUserEval

    folder = folder_to_write(config.out, dry_run=dry_run)
    evaluation = MathUserEval(dataclasses.replace(config, out=str(folder)), job)
    if dry_run:
        show(evaluation.estimate(), as_json)
        return
    result = evaluation.run(run_with_progress)
    text = json.dumps(dataclasses.asdict(result), ensure_ascii=False) if as_json else _text(result)
    click.echo(text)
    if not result.complete:
        raise SystemExit(INCOMPLETE)


def _text(result: "MathUserEvalResult") -> str:
    lines = []
    if result.answer_file:
        lacking = f" ({result.unanswered} questions have none)" if result.unanswered else ""
        lines.append(f"answers: {result.answer_file}{lacking}")
    if result.judging:
        lines += [summary_text(result.judging), f"judgments: {result.judgment_file}"]
    elif result.spend:
        lines.append(f"spent: {result.spend}")
    if result.workbook:
        table = [["mean by question", *_PRINTED, "judged", "failures"]]
        for row in result.sheets["Mean score"]:
            means = [row[f"{name}, by question"] for name in _PRINTED]
            shown = ["-" if mean is None else f"{mean:.2f}" for mean in means]
            table.append([row["model"], *shown, str(row["judged"]), str(row["failures"])])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines.append("")
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        lines.append(f"workbook: {result.workbook}")
    return "\n".join(lines)
