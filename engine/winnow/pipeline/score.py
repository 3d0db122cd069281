"""Scoring the candidates that a run already holds."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from winnow.answers import checker_name, is_outdated
from winnow.collecting import collecting_seldom
from winnow.config.checking import CheckConfig
from winnow.config.data import CandidatesConfig
from winnow.config.job import Job
from winnow.errors import InputError
from winnow.ingest.imports import open_source
from winnow.pipeline.backlog import Goal
from winnow.pipeline.settling import Settling, verifier_of
from winnow.pipeline.stages.base import Stage
from winnow.pipeline.stages.score import ScoreStage
from winnow.pipeline.work import OnProgress, work_and_summarise
from winnow.plan.recipes import check_stage, plan_scorer
from winnow.reports.summary import Summary
from winnow.runtime.machines import open_machines
from winnow.scoring import describe
from winnow.store import Manifest, RunWriter

log = logging.getLogger(__name__)


def score_source(
    source: str,
    out: str | Path | None,
    job: Job,
    candidates: CandidatesConfig,
    on_progress: OnProgress | None = None,
) -> Summary:
    """`source` is a run, or a file of candidates to import into `out`."""
    checker_name(job.checking)  # bad settings are refused before a long import
    verifier_of(job)
    if job.scoring.critic is not None:
        describe(job.scoring, job.precision)
    path = open_source(source, out, job.data, candidates, drop_missing=job.work.drop_missing)
    return score_run(path, job, on_progress)


@collecting_seldom()
def score_run(path: str | Path, job: Job, on_progress: OnProgress | None = None) -> Summary:
    """Add the missing scores by the job's critic, if it has one, and the missing checks."""
    Manifest.load(Path(path))  # a mistyped path must not become a new run
    checker: str | None = checker_name(job.checking)
    settling = Settling(job)
    with open_machines(job.work) as machines:
        scorer = plan_scorer(job, machines.gpu_bytes)
        with RunWriter(path) as writer:
            manifest = writer.manifest
            if manifest.checker and is_outdated(manifest.checker):
                log.info("%s was checked by older rules, so it is checked again", path)
            elif manifest.checker not in (None, checker) and job.checking == CheckConfig():
                checker = None  # the run's own verdicts stand, unless others are asked for
            if job.majority.majority_reference and not checker:
                raise InputError(
                    f"--majority-reference checks samples again: repeat the flags that {path} was "
                    f"checked with ({manifest.checker})"
                )
            manifest.job |= settling.enter(writer)
            manifest.checker = checker or manifest.checker
            name = writer.register("scorers", scorer.name, scorer.identity) if scorer else None
            if name and name == manifest.job.get("scorer", name) and job.work.score_only == "all":
                manifest.job.pop("score_only", None)
            elif job.work.score_only == "correct":
                manifest.job["score_only"] = "correct"
            writer.save_manifest()
            stages: list[Stage[Any, Any]] = []
            if checker:
                stages.append(check_stage(job, checker))
            stages += settling.stages(writer, machines.gpu_bytes)
            if scorer and name:
                stages.append(ScoreStage(scorer.backends, name, job.work, decider=False))
            positions = np.arange(len(writer.read().index.problem_ids))[: job.data.limit]
            goal = Goal(stages, positions, retry_failed=job.work.retry_failed)
            afterwards = settling.afterwards(writer, machines.gpu_bytes) if checker else ()
            return work_and_summarise(writer, goal, job, machines, on_progress, afterwards)
