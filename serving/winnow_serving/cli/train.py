"""winnow train critic|sft|dpo"""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from winnow.config.base import settings_of
from winnow.config.data import DataConfig, FileConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.training import CriticConfig, DpoConfig, LaunchConfig, SftConfig, TrainConfig
from winnow.errors import InputError
from winnow_serving.cli.options import Command, config_option, flags, json_option
from winnow_serving.cli.places import folder_to_write
from winnow_serving.cli.topics import TopicCommand

if TYPE_CHECKING:
    from winnow.training.train import Trained, Training


@click.group("train")
def command() -> None:
    """Fine-tune a critic, or a model by SFT or DPO. The same command resumes."""


def _training(*skip: str) -> Callable[[Callable[..., "Trained"]], Command]:
    """The shared flags, as one `Training`; and the printing of the result."""

    def decorate(train: Callable[..., "Trained"]) -> Command:
        @click.argument("data", nargs=-1, required=True)
        @click.option("--model", required=True, help="A Hugging Face name or folder to start from.")
        @click.option("--out", required=True, help="The new model's folder.")
        @flags(TrainConfig, "config", skip=skip)
        @flags(LaunchConfig, "launch")
        @config_option
        @json_option
        @functools.wraps(train)
        def run(
            model: str,
            out: str,
            config: TrainConfig,
            launch: LaunchConfig,
            as_json: bool,
            **own: Any,
        ) -> None:
            from winnow.training.train import Training

            trained = train(training=Training(model, folder_to_write(out), config, launch), **own)
            if as_json:
                click.echo(json.dumps({"model": out, **dataclasses.asdict(trained)}))
            else:
                first, last = trained.losses[0][1], trained.losses[-1][1]
                work = f"examples {trained.examples:,}, steps {trained.steps:,}"
                click.echo(f"{out}: {work}, loss {first:.3f} to {last:.3f}")

        return run

    return decorate


@command.command(cls=TopicCommand)
@_training("chat_template_kwargs")
@flags(CriticConfig, "critic")
@flags(ScoringConfig, "scoring", skip=settings_of(ScoringConfig, but=["rubric"]))
@flags(FileConfig, "files")
def critic(
    training: "Training",
    data: tuple[str, ...],
    critic: CriticConfig,
    scoring: ScoringConfig,
    files: FileConfig,
) -> "Trained":
    """Train a model to grade solutions. DATA is from `winnow export --format critic`."""
    from winnow.training.train import train_critic

    return train_critic(training, data, critic, scoring.rubric, files.encoding)


@command.command(cls=TopicCommand)
@_training()
@flags(SftConfig, "sft")
@click.option(
    "--weight",
    "weights",
    multiple=True,
    type=float,
    help="How often a DATA's rows occur in an epoch, such as 5 or 0.5. One for each DATA.",
)
@flags(DataConfig, "columns", skip={"id_column"})
def sft(
    training: "Training",
    data: tuple[str, ...],
    sft: SftConfig,
    weights: tuple[float, ...],
    columns: DataConfig,
) -> "Trained":
    """Fine-tune on solutions. DATA is an SFT export, or problems with worked solutions."""
    if weights and len(weights) != len(data):
        raise InputError(f"give one --weight for each of the {len(data)} sources, or none")

    from winnow.training.train import train_sft

    sources = list(zip(data, weights or [1.0] * len(data), strict=True))
    return train_sft(training, sources, sft, columns)


@command.command(cls=TopicCommand)
@_training()
@flags(DpoConfig, "dpo")
@flags(FileConfig, "files")
def dpo(
    training: "Training", data: tuple[str, ...], dpo: DpoConfig, files: FileConfig
) -> "Trained":
    """Train on pairs by DPO. DATA is from `winnow export --format dpo`."""
    from winnow.training.train import train_dpo

    return train_dpo(training, data, dpo, files.encoding)
