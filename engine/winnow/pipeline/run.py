"""`winnow run` and `winnow score`: read the input, build the plan, and execute it."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc

from winnow.collecting import collecting_seldom
from winnow.config.job import Job, StoppingConfig
from winnow.data.scratch import spooled
from winnow.errors import InputError
from winnow.ingest.imports import open_source
from winnow.ingest.intake import take_in
from winnow.ingest.reading import JobProblems, Source
from winnow.pipeline.execute import OnProgress, execute
from winnow.pipeline.paraphrases import pair_verifier
from winnow.pipeline.stages.sample import FIRST_SAMPLING
from winnow.plan.build import Plan, build_plan, open_plan
from winnow.plan.resume import resumed, source_name
from winnow.plan.samplers import SamplerPlan
from winnow.reports.summary import Summary
from winnow.runtime.gpus import gpu_bytes
from winnow.selection.verdicts import has_reference
from winnow.store import Manifest, Run, RunWriter, Status, is_run
from winnow.store.manifest import Identity, differences

log = logging.getLogger(__name__)


@collecting_seldom()
def run_job(
    problems: Source,
    out: str | os.PathLike[str],
    job: Job,
    on_progress: OnProgress | None = None,
    sampler: SamplerPlan | None = None,
    scope: tuple[str, ...] = ("",),
    other_runs: Sequence[Path] = (),
    *,
    check: bool = True,
) -> Summary:
    """`problems` should have all of the run's problems whose ids start with one of `scope`.

    `sampler` and `other_runs` are as for `build_plan`. Without `check`, no answer is looked for.
    """
    out, name = Path(out), source_name(problems)
    job = resumed(job, "run", out, name)
    source = JobProblems(problems, job, out)
    planning = open_plan("run", job, out, source=name, sampler=sampler, other_runs=other_runs)
    with spooled(source) as batches, planning as (plan, machines):
        plan = plan if check else replace(plan, checker=None)
        assert plan.sampler
        with RunWriter(out) as writer:
            _check_same_sampling(writer, plan.sampler.identity)
            verifier = pair_verifier(plan, machines)
            positions, everything = take_in(writer, job, source, batches, scope, verifier)
            _check_stopping(writer, plan, everything=everything)
            log.info("sampling on %s: %s", plan.sampler.backend, plan.sampler.why)
            if everything:  # the job draws whatever a merge left out
                writer.save_status(Status())
                writer.save_unfinished([])
            return execute(plan, writer, machines, on_progress, positions)


def score_source(
    source: str, out: str | Path | None, job: Job, on_progress: OnProgress | None = None
) -> Summary:
    """`source` is a run, or a file of candidates to import into `out`."""
    name, path = source_name(source), Path(out or source)
    if not is_run(source):
        job = resumed(job, "score", path, name)
        build_plan("score", job, path, gpu_bytes())  # bad settings are refused before a long import
    path = open_source(source, out, job.data, job.candidates, drop_missing=job.work.drop_missing)
    return score_run(path, job, on_progress, name)


@collecting_seldom()
def score_run(
    path: str | Path, job: Job, on_progress: OnProgress | None = None, source: str = ""
) -> Summary:
    """Add the missing checks, and the missing labels by the job's critic and verifier."""
    manifest = Manifest.load(path := Path(path))  # a mistyped path must not become a new run
    asks_for_majority, job = job.given.get("majority_reference"), resumed(job, "score", path)
    with open_plan("score", job, path, source=source) as (plan, machines):
        if asks_for_majority and plan.checker is None and not manifest.job.get("majority_share"):
            raise InputError(
                f"--majority-reference checks samples again: repeat the flags that {path} was "
                f"checked with ({manifest.checker})"
            )
        if plan.checker and manifest.checker not in (None, plan.checker):
            log.info("%s was checked by other rules, so it is checked again", path)
        with RunWriter(path) as writer:
            return execute(plan, writer, machines, on_progress)


def _check_same_sampling(writer: RunWriter, identity: Identity) -> None:
    manifest, has_samples = writer.manifest, len(writer.read().view("candidates")) > 0
    if has_samples and manifest.sampling is None:
        raise InputError(f"{writer.path} holds imported candidates: sample into a new --out")
    if manifest.sampling in (None, identity):
        return
    if not (changed := differences(_with_raised_limits(writer.read(), identity), identity)):
        manifest.notes.setdefault(FIRST_SAMPLING, manifest.sampling)
    elif has_samples:
        raise InputError(
            f"{writer.path} was sampled with other settings; repeat those, or use a new --out:\n  "
            + "\n  ".join(changed)
        )
    else:
        manifest.notes.pop(FIRST_SAMPLING, None)
    if not has_samples:
        writer.forget_failures()  # they were those of other settings


def _check_stopping(writer: RunWriter, plan: Plan, *, everything: bool) -> None:
    """A run has one rule, by which exports and reports read all of its problems."""
    job = plan.job
    stopping, before = job.stopping, StoppingConfig.pick(writer.manifest.job)
    changed = differences(before.stored() | {"n": 0}, stopping.stored() | {"n": 0})
    if (
        writer.manifest.job
        and changed
        and (before.adaptive or stopping.adaptive)
        and not everything
    ):
        raise InputError(
            f"{writer.path} holds problems that this job does not cover, so its stopping rule "
            "must stay the same: " + "; ".join(changed)
        )
    by_verdict = stopping.until_correct or stopping.until_pair
    graded = plan.decider or job.checking.checker
    if by_verdict and not graded and not has_reference(writer.read()).any():
        needs = (
            "--until-correct and --until-pair need references, --critic, --judge-model or --checker"
        )
        hint = "; for a majority, stop with --until-agree" if job.majority.share else ""
        raise InputError(needs + hint)


def _with_raised_limits(run: Run, wanted: Identity) -> Identity:
    """The run's sampling settings, with those of the `wanted` limits that are higher."""
    stored = dict(run.manifest.sampling or {})
    limit, before = wanted.get("max_tokens"), stored.get("max_tokens")
    if limit is None or limit == before:
        return stored
    if before is None:  # the server's own limit, which was at least the longest sample
        before = pc.max(run.table("candidates", ["tokens"])["tokens"]).as_py() or 0
    if limit >= before:
        stored["max_tokens"] = limit
        context, earlier = wanted.get("max_model_len"), stored.get("max_model_len")
        if earlier and (context is None or context > earlier):
            stored["max_model_len"] = context
    return stored
