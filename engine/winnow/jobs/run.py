"""The main job: sample, check and score."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from winnow.answers import checker_name
from winnow.config.job import Job, StoppingConfig
from winnow.config.sampling import DEFAULT_MAX_TOKENS
from winnow.data import source_identity
from winnow.errors import InputError
from winnow.jobs.intake import ProblemIntake, Source, chosen_problems, note_source, spooled
from winnow.jobs.recipes import SamplerPlan, plan_sampler, plan_scorer
from winnow.jobs.work import OnProgress, Stages, collecting_seldom, do_work, machines
from winnow.pipeline.backlog import Wants
from winnow.selection.outcomes import has_reference, stopping_of
from winnow.selection.summary import Summary
from winnow.store import Run, RunWriter
from winnow.store.manifest import Identity, differences

log = logging.getLogger(__name__)


def run(problems: Source, *, out: str | os.PathLike[str], **settings: Any) -> Run:
    """Do what `winnow run` does, and return the run.

    `problems` is a file, or rows such as `{"problem": "What is 2 + 2?", "answer": "4"}`. `settings`
    are the command's flags with underscores: `model`, `critic`, `n`, `max_tokens` and so on.
    """
    summary = run_job(problems, out, Job.from_values(settings, read_files=True))
    if summary.failures:
        log.warning("%s has failures: %s", out, summary.failures)
    return Run(Path(out))


@collecting_seldom()
def run_job(
    problems: Source,
    out: str | os.PathLike[str],
    job: Job,
    on_progress: OnProgress | None = None,
    sampler: SamplerPlan | None = None,
) -> Summary:
    """`sampler` stands in for the job's model, as when a benchmark replays stored samples."""
    checker, out = checker_name(job.checking), Path(out)
    _check_budget(job)
    with spooled(chosen_problems(problems, job)) as batches, machines(job) as card_bytes:
        sampler = sampler or plan_sampler(job, out, card_bytes)
        scorer = plan_scorer(job, card_bytes)
        with RunWriter(out) as writer:
            manifest = writer.manifest
            _check_same_sampling(writer, sampler.identity)
            intake = ProblemIntake(writer)
            positions = np.unique(
                np.concatenate([np.zeros(0, np.int64), *map(intake.add, batches)])
            )
            _check_stopping(writer, job, everything=len(positions) == len(intake))
            del intake

            name = writer.register("scorers", scorer.name, scorer.identity) if scorer else None
            if isinstance(problems, str | os.PathLike):
                note_source(writer, source_identity(problems))
            manifest.sampling, manifest.checker = sampler.identity, checker
            manifest.job = job.stopping.stored() | {
                "scorer": name,
                "score_only": job.work.score_only,
                "search": job.search.search,
            }
            writer.save_manifest()

            log.info("sampling on %s: %s", sampler.backend, sampler.why)
            only_correct, retry = job.work.score_only == "correct", job.work.retry_failed
            wants = Wants(stopping_of(manifest), checker, name, only_correct, retry)
            stages = Stages(sampler, scorer, card_bytes)
            return do_work(writer, job, stages, wants, positions, on_progress)


def _check_budget(job: Job) -> None:
    budget, longest = job.stopping.token_budget, job.decoding.max_tokens or DEFAULT_MAX_TOKENS
    if budget is not None and budget < longest:
        raise InputError(f"--token-budget {budget} does not cover one sample of {longest} tokens")


def _check_same_sampling(writer: RunWriter, identity: Identity) -> None:
    if not len(writer.read().view("candidates")):
        if writer.manifest.sampling not in (None, identity):
            writer.forget_failures()  # they were those of other settings
        return
    if writer.manifest.sampling is None:
        raise InputError(f"{writer.path} holds imported candidates: sample into a new --out")
    if changed := differences(writer.manifest.sampling, identity):
        raise InputError(
            f"{writer.path} was sampled with other settings; repeat those, or use a new --out:\n  "
            + "\n  ".join(changed)
        )


def _check_stopping(writer: RunWriter, job: Job, *, everything: bool) -> None:
    """A run has one rule, by which exports and reports read all of its problems."""
    stopping, before = job.stopping, StoppingConfig.pick(writer.manifest.job)
    changed = differences(before.stored() | {"n": 0}, stopping.stored() | {"n": 0})
    if (
        writer.manifest.job
        and changed
        and (before.adaptive or stopping.adaptive)
        and not everything
    ):
        raise InputError(
            f"{writer.path} holds more problems than this job, so its stopping rule must stay: "
            + "; ".join(changed)
        )
    by_verdict = stopping.until_correct or stopping.until_pair
    if by_verdict and job.scoring.critic is None and not has_reference(writer.read()).any():
        raise InputError("--until-correct and --until-pair need references or a --critic")
