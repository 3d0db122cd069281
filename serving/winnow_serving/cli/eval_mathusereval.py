"""winnow eval mathusereval"""

import dataclasses
import json
from typing import TYPE_CHECKING, Any

import click

from winnow.config.job import Job, JobConfig, PromptConfig
from winnow.config.judging import JudgeConfig, JudgeJob, JudgeOverrides, MathUserEvalConfig
from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig
from winnow.config.tools import ToolConfig
from winnow_serving.cli.judge import config_option, estimate_text, summary_text
from winnow_serving.cli.options import INCOMPLETE, flags, json_option
from winnow_serving.cli.topics import TopicCommand

if TYPE_CHECKING:
    from winnow.evaluation.mathusereval import Result

_PRINTED = ("overall", "elementary", "advanced", "interdisciplinary")


@click.command("mathusereval", cls=TopicCommand)
@flags(MathUserEvalConfig, "config")
@flags(EngineConfig, "engine")
@click.option("--temperature", type=float, help="Of the model that answers. [default: 0]")
@flags(Decoding, skip=["temperature", "logprobs"])
@flags(PromptConfig, "prompt_config")
@flags(ToolConfig, "tool_config")
@flags(Precision, "precision")
@flags(
    JobConfig,
    "work",
    skip=["score_only", "score_reasoning", "retry_failed", "shard", "scorer_gpus", "drop_missing"],
)
@flags(RemoteConfig, "remote")
@flags(JudgeConfig, "judge", skip=["top", "scorer"])
@flags(JudgeOverrides, "own")
@config_option({})
@json_option
def command(
    config: MathUserEvalConfig,
    own: JudgeOverrides,
    remote: RemoteConfig,
    precision: Precision,
    as_json: bool,
    **values: Any,
) -> None:
    """MathUserEval: answers, judging and an Excel report. Resumes, and each step runs alone."""
    from winnow.evaluation.mathusereval import Evaluation
    from winnow_serving.cli.run import run_with_progress

    engine: EngineConfig = values["engine"]
    answering = Job(
        engine=engine,
        prompt=values["prompt_config"],
        decoding=Decoding.pick(values),
        tools=values["tool_config"],
        precision=precision,
        remote=remote,
        work=values["work"],
    )
    judging = JudgeJob(
        judge=values["judge"],
        remote=own.remote(remote),
        decoding=own.decoding(),
        engine=dataclasses.replace(
            engine, backend=own.judge_backend, chat_template_kwargs={}, engine_args={}
        ),
        precision=precision,
        hosting=values["work"],
        limit=config.limit,
        encoding=config.encoding,
    )
    result = Evaluation(config, answering, judging).run(run_with_progress)
    text = json.dumps(dataclasses.asdict(result), ensure_ascii=False) if as_json else _text(result)
    click.echo(text)
    if not result.complete:
        raise SystemExit(INCOMPLETE)


def _text(result: "Result") -> str:
    lines = []
    if result.answers_estimate:
        lines.append(
            f"answers, if each runs to its limit: {estimate_text(result.answers_estimate)}"
        )
    if result.estimate:
        lines.append(f"judge: {estimate_text(result.estimate)}")
    if result.answer_file:
        lacking = f" ({result.unanswered} questions have none)" if result.unanswered else ""
        lines.append(f"answers: {result.answer_file}{lacking}")
    if result.judging:
        lines += [summary_text(result.judging), f"judgments: {result.judgment_file}"]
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
    return "\n".join(lines) or "none of these steps calls an API"
