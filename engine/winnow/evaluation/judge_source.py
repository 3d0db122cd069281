"""Judging a run, a file of candidates, or a MathUserEval answer file."""

import shutil
import tempfile
from pathlib import Path

from winnow.config.job import Job
from winnow.config.models import JUDGE
from winnow.errors import InputError
from winnow.evaluation import mathusereval_files as mathusereval
from winnow.ingest.imports import open_source
from winnow.pipeline.estimate import Estimate, estimate_judging
from winnow.pipeline.execute import OnProgress
from winnow.pipeline.judge import JudgeSummary, judge_run
from winnow.pipeline.run import score_run
from winnow.plan.build import build_plan
from winnow.plan.graders import selects
from winnow.plan.resume import resumed, source_name
from winnow.runtime.gpus import gpu_bytes
from winnow.store import Run, is_run


def judge_source(
    source: str,
    out: Path | None,
    job: Job,
    on_progress: OnProgress | None = None,
    *,
    dry_run: bool = False,
) -> JudgeSummary | Estimate:
    if JUDGE not in job.roles:
        raise InputError("name the judge with --judge-model")
    if out is None and not (is_run(source) or dry_run):
        raise InputError("name a run folder for the judgments, with --out")
    name, home = source_name(source), out if out and is_run(out) else Path(source)
    job = resumed(job, "judge", home, name)
    answer_file = not job.candidates.response_column and mathusereval.is_answer_file(source)
    is_benchmark = is_run(source) and mathusereval.NOTE in Run(source).manifest.notes
    if answer_file or is_benchmark:
        job = job.updated(judge_rubric=job.judging.judge_rubric or "mathusereval")

    def imported(folder: Path | None) -> Path:
        if not (answer_file and folder):
            return open_source(source, folder, job.data, job.candidates)
        answers = mathusereval.read_answers(source, job.data.limit)
        mathusereval.import_answers(answers, source, folder)
        return folder

    def checked(run: Path) -> Path:
        """It is the checks that tell a judge which answers are distinct."""
        if selects(job) and Run(run).outcomes()["check_row"].null_count:
            score_run(run, Job({"in_process": job.work.in_process}), on_progress)
        return run

    if not dry_run:
        if not is_run(source):  # bad settings are refused before a long import
            build_plan("judge", job, home, gpu_bytes())
        return judge_run(checked(imported(out)), job, on_progress, name)
    if home == Path(source) and is_run(source):
        return estimate_judging(home, job)
    with tempfile.TemporaryDirectory() as scratch:  # a dry run changes no folder
        if is_run(home):
            shutil.copytree(home, scratch, dirs_exist_ok=True)
        return estimate_judging(checked(imported(Path(scratch))), job)
