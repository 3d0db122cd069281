"""Scoring the candidates that a run already holds."""

from pathlib import Path

import numpy as np

from winnow.answers import checker_name
from winnow.config.checking import CheckConfig
from winnow.config.job import Job
from winnow.jobs.recipes import plan_scorer
from winnow.jobs.work import OnProgress, Stages, collecting_seldom, do_work, machines
from winnow.pipeline.backlog import Wants
from winnow.selection.summary import Summary
from winnow.store import Manifest, RunWriter


@collecting_seldom()
def score_run(path: str | Path, job: Job, on_progress: OnProgress | None = None) -> Summary:
    """Add the missing scores by the job's critic, if it has one, and the missing checks."""
    Manifest.load(Path(path))  # a mistyped path must not become a new run
    checker: str | None = checker_name(job.checking)
    with machines(job) as card_bytes:
        scorer = plan_scorer(job, card_bytes)
        with RunWriter(path) as writer:
            manifest = writer.manifest
            if manifest.checker not in (None, checker) and job.checking == CheckConfig():
                checker = None  # the run's own verdicts stand, unless others are asked for
            manifest.checker = checker or manifest.checker
            name = writer.register("scorers", scorer.name, scorer.identity) if scorer else None
            if name and name == manifest.job.get("scorer", name) and job.work.score_only == "all":
                manifest.job.pop("score_only", None)
            elif job.work.score_only == "correct":
                manifest.job["score_only"] = "correct"
            writer.save_manifest()
            only_correct = job.work.score_only == "correct"
            wants = Wants(None, checker, name, only_correct, job.work.retry_failed)
            positions = np.arange(len(writer.read().index.problem_ids))[: job.data.limit]
            stages = Stages(None, scorer, card_bytes)
            return do_work(writer, job, stages, wants, positions, on_progress)
