"""Training a critic, by SFT or by DPO: read, tokenise, fit, and write the model. Resumes."""

import gc
import json
import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from winnow.config.data import DataConfig
from winnow.config.training import CriticConfig, DpoConfig, LaunchConfig, SftConfig, TrainConfig
from winnow.data import source_identity
from winnow.errors import InputError
from winnow.model import checkpoint
from winnow.scoring.rubric import NO_THINKING, check_rubric
from winnow.training import launch
from winnow.training.critic_examples import critic_examples
from winnow.training.examples import dpo_examples, sft_examples
from winnow.training.folder import claimed
from winnow.training.plan import EXAMPLES, LOSSES, TRAINED, FitJob, last_checkpoint
from winnow.training.tokens import Example, ExampleEncoder

log = logging.getLogger(__name__)

_WORK = ".work"


@dataclass(frozen=True)
class Training:
    """What is trained, how, and where it goes."""

    model: str
    out: Path
    config: TrainConfig = field(default_factory=TrainConfig)
    launch: LaunchConfig = field(default_factory=LaunchConfig)
    in_process: bool = True  # where one device is enough


@dataclass(frozen=True)
class Trained:
    examples: int
    too_long: int  # examples left out
    steps: int
    losses: list[list[float]]  # a step, and the mean loss since the entry before
    longest: int = 0  # the tokens of the longest example


def train_sft(
    training: Training,
    sources: Sequence[tuple[str, float]],
    config: SftConfig,
    data: DataConfig | None = None,
) -> Trained:
    """Each source comes with its weight: how often each of its rows occurs in an epoch."""
    data = data or DataConfig()
    examples = sft_examples(sources, config, data, training.config.seed)
    settings = {"kind": "sft", "weights": [weight for _, weight in sources]}
    settings_of_rows = config.stored() | data.stored()
    return _train(training, [name for name, _ in sources], examples, settings | settings_of_rows)


def train_dpo(
    training: Training, sources: Sequence[str], config: DpoConfig, encoding: str | None = None
) -> Trained:
    settings = {"kind": "dpo", **config.stored()}
    return _train(training, sources, dpo_examples(sources, encoding), settings, config)


def train_critic(
    training: Training,
    sources: Sequence[str],
    config: CriticConfig,
    rubric: str | None = None,
    encoding: str | None = None,
) -> Trained:
    if rubric is not None:
        check_rubric(rubric)
    as_scored = replace(training.config, chat_template_kwargs=NO_THINKING)
    settings = {"kind": "critic", "rubric": rubric, **config.stored()}
    examples = critic_examples(sources, config, rubric, encoding)
    return _train(replace(training, config=as_scored), sources, examples, settings)


def _train(
    training: Training,
    sources: Sequence[str],
    examples: Iterable[Example],
    settings: dict[str, Any],
    dpo: DpoConfig | None = None,
) -> Trained:
    launch.check_setup()
    config, out = training.config, training.out.expanduser().absolute()
    data = [(identity := source_identity(s))["fingerprint"] or identity["name"] for s in sources]
    base, work = checkpoint.locate(training.model), out / _WORK
    check_trainable(base)
    settings = {**settings, "model": checkpoint.identity(training.model), "data": data}
    processes = launch.count_processes(training.launch)
    split = partial(launch.split_batch, config.batch_size, processes, training.launch)
    split()  # so that a batch size that cannot be split is refused at once

    with claimed(out / "training.json") as record:
        started = "losses" in record.results or last_checkpoint(work) is not None
        record.begin(settings | config.stored(), started=started)
        if "losses" in record.results:
            log.info("%s is trained already", training.out)
            return Trained(**record.results)
        if not started:
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            encoder = ExampleEncoder(base, config, as_scored=settings["kind"] == "critic")
            record.results = encoder.write(examples, work / EXAMPLES, replies=2 if dpo else 1)
            record.save()
        if not (work / LOSSES).exists():
            batch = split(record.results.get("longest", 0))
            plan = FitJob(base, work, config, dpo, training.launch, *batch)
            launch.launch(plan, in_process=training.in_process)
            _free_memory()

        from winnow.training.finish import write_model

        write_model(base, work / TRAINED, out)
        losses = json.loads((work / LOSSES).read_text())
        trained = Trained(**record.results, steps=losses[-1][0], losses=losses)
        record.results = asdict(trained)
        record.save()
        shutil.rmtree(work)
    return trained


def has_begun(out: Path) -> bool:
    """Whether `out` holds a checkpoint or a model, and so is bound to its data."""
    return last_checkpoint(out / _WORK) is not None or (out / "config.json").exists()


def check_trainable(base: Path) -> None:
    config = checkpoint.read_config(base)
    if "quantization_config" in config:
        raise InputError(f"{base} is quantised: train the model's 16-bit checkpoint")
    classes = config.get("architectures") or ["CausalLM"]
    if not any(name.endswith(("CausalLM", "LMHeadModel", "Generation")) for name in classes):
        raise InputError(f"{base} is a {classes[0]}, not a language model that writes text")


def _free_memory() -> None:
    import torch

    gc.collect()  # a trainer is full of cycles
    torch.cuda.empty_cache()
