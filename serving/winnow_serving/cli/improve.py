"""winnow improve"""

import json
from collections.abc import Mapping
from typing import Any

import click

from winnow.config.commands import IMPROVE_SETTINGS
from winnow.config.job import Job
from winnow.config.training import CriticConfig, DpoConfig, ImproveConfig, LaunchConfig, TrainConfig
from winnow_serving.cli.options import config_option, flags, job_flags, json_option
from winnow_serving.cli.places import folder_to_write
from winnow_serving.cli.run import run_with_progress
from winnow_serving.cli.topics import TopicCommand

# Each stage has its own rate and epochs, and the job's seed and template serve training too.
_SET_ELSEWHERE = {"learning_rate", "epochs", "max_steps", "seed", "chat_template_kwargs"}
_NO_TOOLS = {"tool_format"}


@click.command("improve", cls=TopicCommand)
@click.argument("problems")
@click.option("--test", required=True, help="Held-out problems, to evaluate each stage on.")
@click.option("--out", required=True, help="The loop's folder.")
@flags(ImproveConfig, "config")
@job_flags(IMPROVE_SETTINGS)
@flags(TrainConfig, "train", skip=_SET_ELSEWHERE | _NO_TOOLS)
@flags(CriticConfig, "forms")
@flags(DpoConfig, "dpo")
@flags(LaunchConfig, "launch")
@config_option
@json_option
def command(
    problems: str,
    test: str,
    out: str,
    config: ImproveConfig,
    train: TrainConfig,
    forms: CriticConfig,
    dpo: DpoConfig,
    launch: LaunchConfig,
    as_json: bool,
    job: Job,
) -> None:
    """The self-critique loop on PROBLEMS: train a critic, sample, RFT, sample again, DPO.

    With --critic, that one is used and none is trained. The same command resumes.
    """
    from winnow.training.improve import improve
    from winnow.training.settings import Loop

    loop = Loop(problems, test, job, config, train, forms, dpo, launch)
    stages = improve(loop, folder_to_write(out), run_with_progress)
    if as_json:
        click.echo(json.dumps(stages, indent=1))
    else:
        _print(stages)


def _print(stages: Mapping[str, Mapping[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    headers: tuple[str, ...] = (
        "stage",
        "examples",
        "correct",
        "held-out accuracy",
        "gain on the start",
    )
    validated = "validated_on" in stages["start"]
    if validated:
        headers += ("validation: its own gain",)
    table = Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name, stage in stages.items():
        count, correct = stage.get("trained_on"), stage.get("chosen_correct")
        figure = _interval(stage.get("accuracy"), ".1%")
        if auroc := stage.get("quality", {}).get("auroc"):
            figure = f"AUROC {_interval(auroc, '.2f')}"
        trained = "" if count is None else f"{count:,}", "" if correct is None else f"{correct:.0%}"
        own_gain = _interval(stage.get("validation_gain"), "+.1%")
        own_gain += ", so not built upon" if stage.get("set_aside") else ""
        gains = [_interval(stage.get("gain"), "+.1%"), *[own_gain] * validated]
        table.add_row(name, *trained, figure, *gains)
    Console(width=150 if validated else 100, highlight=False).print(table)
    *_, last = (
        stage
        for name, stage in stages.items()
        if not (name.endswith("/critic") or stage.get("set_aside"))
    )
    click.echo(f"Intervals are 95%. The last model is {last['model']}")


def _interval(found: Mapping[str, float] | None, form: str) -> str:
    if found is None:
        return ""
    return f"{found['value']:{form}} ({found['low']:{form}} to {found['high']:{form}})"
