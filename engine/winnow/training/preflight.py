"""Checking a loop's inputs before its first stage, as a later one may be hours away."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from winnow.answers import checker_name
from winnow.config.scoring import ScoringConfig
from winnow.data import read_problems, read_rows, source_identity
from winnow.errors import InputError
from winnow.model import checkpoint
from winnow.plan.models import samples_locally
from winnow.records import Problem, digest
from winnow.scoring import describe
from winnow.selection.overlap.copies import copies_among
from winnow.training import launch
from winnow.training.settings import Loop
from winnow.training.train import check_trainable

log = logging.getLogger(__name__)

# They act only on stages still to come, and are the way out of one that found nothing to keep.
_MAY_CHANGE = ("rounds", "n", "min_score", "min_gap", "no_guard")
_OF_STAGE = {
    "critic": ("critic_lr", "critic_epochs"),
    "rft": ("rft_lr", "rft_epochs"),
    "dpo": ("dpo_lr", "dpo_epochs", "beta", "sft_weight"),
}


def unused(ended: Iterable[str]) -> list[str]:
    """Settings that no ended stage has used. A stage that diverged needs its own changed."""
    kinds = {stage.rpartition("/")[2] for stage in ended}
    return [name for kind, names in _OF_STAGE.items() if kind not in kinds for name in names]


def wording(problem: Problem) -> str:
    """The same for two problems that differ only in white space."""
    return digest("".join(problem.text.split()))


def has_test_split(data: Path) -> bool:
    return any(row.values["split"] == "test" for row in read_rows(data))


def check(loop: Loop) -> tuple[dict[str, Any], set[str]]:
    """All that decides the loop's results, and the `wording` of each test problem and copy."""
    job, config = loop.job, loop.config
    if job.engine.model is None:
        raise InputError("no model: name one with --model")
    if not samples_locally(job):
        raise InputError("the loop samples from the models that it trains: use a local --backend")
    launch.check_setup()
    launch.split_batch(loop.train.batch_size, launch.count_processes(loop.launch), loop.launch)
    held_out = _check_problems(loop)
    check_trainable(checkpoint.locate(job.engine.model))
    sources = {"problems": loop.problems, "test": loop.test}
    optional = {"critic_problems": config.critic_problems, "validation": config.validation}
    sources |= {name: source for name, source in optional.items() if source}
    settings = {
        "model": checkpoint.identity(job.engine.model),
        "checker": checker_name(job.checking),
        **_scoring(loop),
    }
    for group in (job.data, job.prompt, job.decoding, config, loop.train, loop.critic, loop.dpo):
        settings |= group.stored()
    settings["chat_template_kwargs"] = job.engine.chat_template_kwargs
    settings["seed"] = job.prompt.seed
    settings |= {name: source_identity(s)["fingerprint"] or s for name, s in sources.items()}
    return {name: value for name, value in settings.items() if name not in _MAY_CHANGE}, held_out


def _check_problems(loop: Loop) -> set[str]:
    data, config = loop.job.data, loop.config
    tests = list(read_problems(loop.test, replace(data, limit=None)))
    if all(problem.reference is None for problem in tests):
        raise InputError(f"{loop.test}: held-out problems need references")
    held_out = set(map(wording, tests))
    labelled = config.critic_problems or loop.problems
    for source in dict.fromkeys([loop.problems, labelled]):
        held_out.update(map(wording, copies_among(read_problems(source, data), tests)))
        shared = usable = referenced = 0
        for problem in read_problems(source, data):
            leaks = wording(problem) in held_out
            shared, usable = shared + leaks, usable + (not leaks)
            referenced += not leaks and problem.reference is not None
        if not usable:
            raise InputError(f"{source}: every problem is also in {loop.test}")
        if shared:
            log.warning("%s: left out %d problems that are also in %s", source, shared, loop.test)
        if source == labelled and not referenced:
            if config.select == "checker":
                raise InputError(f"{source}: --select checker needs references")
            if loop.trains_critic:
                raise InputError(
                    f"{source} has no references to train a critic on: name problems that have "
                    "them with --critic-problems, or a ready critic with --critic"
                )
    return held_out


def _scoring(loop: Loop) -> dict[str, Any]:
    job, scoring, forms = loop.job, loop.job.scoring, loop.critic
    if not loop.config.by_critic:
        if scoring != ScoringConfig():
            raise InputError(f"--select {loop.config.select} takes no critic, nor a critic's flags")
        return {}
    if scoring.critic and loop.config.critic_problems:
        raise InputError("--critic-problems is for training a critic, and --critic names one")
    about = describe(replace(scoring, critic=scoring.critic or job.engine.model), job.precision)
    if loop.trains_critic:
        if about["readout"] != "critic":
            raise InputError(f"the loop trains a critic, which --readout {about['readout']} is not")
        if forms.critic_forms not in ("both", scoring.critique):
            raise InputError(f"--critique {scoring.critique} needs other --critic-forms")
        if forms.critic_references not in ("both", "hidden" if scoring.hide_reference else "shown"):
            raise InputError("--critic-references and --hide-reference disagree")
    model = about.pop("model")
    return {"critic": scoring.critic and model["fingerprint"], **about}
