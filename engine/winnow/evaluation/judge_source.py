"""Judging a run, a file of candidates, or a MathUserEval answer file."""

import tempfile
from pathlib import Path

from winnow.config.data import CandidatesConfig, DataConfig
from winnow.config.judging import JudgeJob
from winnow.errors import InputError
from winnow.evaluation import mathusereval_files as mathusereval
from winnow.ingest.imports import open_source
from winnow.pipeline.judge import Estimate, JudgeSummary, estimate, judge_run
from winnow.plan.judge_setup import JudgeSetup
from winnow.store import Run, is_run


def judge_source(
    source: str, out: Path | None, job: JudgeJob, data: DataConfig, candidates: CandidatesConfig
) -> JudgeSummary | Estimate:
    """A dry run gives the estimate."""
    if out is None and not (is_run(source) or job.judge.dry_run):
        raise InputError("name a run folder for the judgments, with --out")
    answer_file = not candidates.response_column and mathusereval.is_answer_file(source)
    known = answer_file or (is_run(source) and mathusereval.NOTE in Run(source).manifest.notes)
    setup = JudgeSetup(job, "mathusereval" if known else "critique")
    with tempfile.TemporaryDirectory() as scratch:
        if job.judge.dry_run and not (out and is_run(out)):  # it makes no folder
            out = None if is_run(source) else Path(scratch)
        if answer_file and out:
            mathusereval.import_answers(mathusereval.read_answers(source, data.limit), source, out)
        else:
            out = open_source(source, out, data, candidates)
        return estimate(out, setup) if job.judge.dry_run else judge_run(out, setup)
