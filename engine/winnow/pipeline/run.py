"""The main job: sample, check, score and judge."""

import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from winnow.answers import checker_name
from winnow.collecting import collecting_seldom
from winnow.config.job import Job, StoppingConfig
from winnow.config.sampling import DEFAULT_MAX_TOKENS
from winnow.errors import InputError, WinnowError
from winnow.ingest.intake import take_in
from winnow.ingest.reading import JobProblems, Source, spooled
from winnow.pipeline.backlog import Goal
from winnow.pipeline.cut_off import CutOff
from winnow.pipeline.settling import Settling
from winnow.pipeline.stages.base import Stage
from winnow.pipeline.stages.sample import SampleStage
from winnow.pipeline.stages.score import ScoreStage
from winnow.pipeline.work import OnProgress, work_and_summarise
from winnow.plan.limits import with_raised_limits, with_token_limit
from winnow.plan.recipes import ScorerPlan, check_stage, plan_sampler, plan_scorer
from winnow.plan.samplers import SamplerPlan
from winnow.reports.summary import Summary
from winnow.runtime.adapters import sample_worker
from winnow.runtime.machines import open_machines
from winnow.selection.outcomes import stopping_of
from winnow.selection.verdicts import has_reference
from winnow.store import RunWriter, Status, is_run
from winnow.store.index import Ints
from winnow.store.manifest import Identity, differences

if TYPE_CHECKING:
    from winnow.plan.judge_setup import JudgeSetup

log = logging.getLogger(__name__)

_LARGE_FILE_BYTES = 4 << 20  # takes about a second to read


@collecting_seldom()
def run_job(
    problems: Source,
    out: str | os.PathLike[str],
    job: Job,
    on_progress: OnProgress | None = None,
    sampler: SamplerPlan | None = None,
    scope: tuple[str, ...] = ("",),
) -> Summary:
    """`sampler` stands in for the job's model, as when a benchmark replays stored samples.

    `problems` should have all of the run's problems whose ids start with one of `scope`.
    """
    checker, out = checker_name(job.checking), Path(out)
    judge, settling = _judge_of(job), Settling(job)
    with ExitStack() as stack:
        # Bad input should be heard of first, but a large run resumes sooner if Ray starts first.
        reading = spooled(source := JobProblems(problems, job, out))
        ray_first = judge is None and _resumes_large_file(problems, out)
        batches = None if ray_first else stack.enter_context(reading)
        machines = stack.enter_context(open_machines(job.work))
        job = job if sampler else with_token_limit(job, out)
        _check_budget(job)
        sampler = sampler or plan_sampler(job, out, machines.gpu_bytes)
        scorer = plan_scorer(job, machines.gpu_bytes)
        if batches is None:
            if sampler.needs.loads_model or scorer:
                machines.start_ray_early()
            batches = stack.enter_context(reading)
        writer = stack.enter_context(RunWriter(out))
        _check_same_sampling(writer, sampler.identity)
        positions, everything = take_in(writer, job, source, batches, scope)
        _check_stopping(writer, job, everything=everything)
        writer.manifest.sampling, writer.manifest.checker = sampler.identity, checker
        log.info("sampling on %s: %s", sampler.backend, sampler.why)
        goal = _goal(writer, job, positions, sampler, scorer, judge, settling, machines.gpu_bytes)
        afterwards = settling.afterwards(writer, machines.gpu_bytes)
        if everything:  # the job draws whatever a merge left out
            writer.save_status(Status())
            writer.save_unfinished([])
        try:
            return work_and_summarise(writer, goal, job, machines, on_progress, afterwards)
        except WinnowError:
            if judge:
                judge.forget_if_unused(writer)
            raise


def _goal(
    writer: RunWriter,
    job: Job,
    positions: Ints,
    sampler: SamplerPlan,
    scorer: ScorerPlan | None,
    judge: "JudgeSetup | None",
    settling: Settling,
    gpu_bytes: int | None,
) -> Goal:
    """Enter the job in the manifest, and list its stages."""
    critic = scorer and writer.register("scorers", scorer.name, scorer.identity)
    judge_name = judge and judge.register(writer)
    if (earlier := writer.manifest.job.get("verifier")) and not job.verifying.verifier_model:
        log.info("the verdicts of %s stand, but without --verifier-model it gives no more", earlier)
    writer.manifest.job = job.stopping.stored() | {
        "scorer": judge_name or critic,  # whose scores the stopping rules read
        "judge": judge_name,
        "score_only": job.work.score_only,
        "search": job.search.search,
        **settling.enter(writer),
    }
    writer.save_manifest()

    retry = job.work.retry_failed
    cut_off = CutOff(
        writer.read(), job.decoding.max_tokens, retry_failed=retry or job.work.redraw_cut_off
    )
    stages: list[Stage[Any, Any]] = [
        SampleStage(sampler.backends(sample_worker), job, cut_off),
        check_stage(job, str(writer.manifest.checker)),
        *settling.stages(writer, gpu_bytes),
    ]
    if scorer:
        stages.append(ScoreStage(scorer.backends, str(critic), job.work, decider=not judge))
    if judge:
        stages.append(judge.stage(writer.read(), str(judge_name), gpu_bytes, job.work))
    stopping = stopping_of(writer.manifest)
    return Goal(stages, positions, stopping, retry_failed=retry, unfinished=cut_off.flags)


def _resumes_large_file(problems: Source, out: Path) -> bool:
    if not (isinstance(problems, str | os.PathLike) and Path(problems).is_file() and is_run(out)):
        return False
    return Path(problems).stat().st_size >= _LARGE_FILE_BYTES


def _judge_of(job: Job) -> "JudgeSetup | None":
    if job.judging.judge_model is None:
        return None
    from winnow.plan.judge_setup import JudgeSetup  # it imports the API's client, which is slow

    beside = job.judging.job_beside(job.engine, job.remote, job.precision)
    judge = JudgeSetup(
        replace(beside, encoding=job.data.encoding), job.judging.judge_rubric or "critique"
    )
    if judge.rubric.settles:
        raise InputError("an equivalence rubric gives no grades: use --verifier-model in a job")
    if judge.served and job.remote.limited and not job.judging.has_limit:
        log.info("the spending limit holds for the judge and for the sampler apart")
    return judge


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
    if changed := differences(with_raised_limits(writer.read(), identity), identity):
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
    graders = job.scoring.critic, job.judging.judge_model, job.checking.checker
    if by_verdict and not any(graders) and not has_reference(writer.read()).any():
        raise InputError(
            "--until-correct and --until-pair need references, --critic, --judge-model or --checker"
            + "; for a majority, stop with --until-agree" * job.majority.majority_reference
        )
