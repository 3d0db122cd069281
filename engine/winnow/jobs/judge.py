"""The judge job: grade a run's candidates with an API's model or a local one."""

import logging
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow.compute as pc
import uvloop

from winnow.config.job import Job, JobConfig
from winnow.config.judging import JudgeJob
from winnow.config.remote import RemoteConfig
from winnow.errors import BudgetSpent, InputError, WinnowError
from winnow.judging.judge import RubricJudge
from winnow.judging.local import LocalModel
from winnow.judging.rubric import Rubric
from winnow.pipeline.judge import Judging
from winnow.pipeline.judge_plan import Plan, chosen
from winnow.records import Message
from winnow.remote.batches import Batches
from winnow.remote.calls import Call, make_call
from winnow.remote.client import ApiClient, bounded
from winnow.remote.endpoint import Endpoint
from winnow.remote.ledger import Ledger, Spend, ledger_path
from winnow.remote.throttle import most_in_flight
from winnow.sampling.custom import can_find, is_custom, load_class
from winnow.store import Manifest, Run, RunWriter
from winnow.store.manifest import differences

_log = logging.getLogger(__name__)

_USUAL_REPLY_TOKENS = 500  # until the judge has written some


@dataclass(frozen=True, slots=True)
class JudgeSummary:
    """Of the candidates that the job was asked to judge, over all restarts."""

    run: str
    judge: str
    candidates: int
    judged: int
    failures: dict[str, int]  # by kind
    left: int  # not tried, since the budget ran out
    mean_score: float | None  # of the judged alone
    threshold: float
    share_passing: float | None
    spend: Spend | None  # None for a local judge
    stopped: str | None

    @property
    def complete(self) -> bool:
        return self.judged == self.candidates


@dataclass(frozen=True, slots=True)
class Estimate:
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None  # None where the prices are unknown


class JudgeSetup:
    """A job's settings, checked. Making one calls nothing and loads no model."""

    def __init__(self, job: JudgeJob, default_rubric: str = "critique") -> None:
        if not job.judge.judge_model:
            raise InputError("name the judge with --judge-model")
        self.job, self.model = job, job.judge.judge_model
        self.engine = replace(job.engine, model=self.model)
        self.rubric = Rubric.load(job.judge.rubric or default_rubric)
        self.about: dict[str, Any] = {"name": self.model}
        self.backend = "openai" if job.judge.dry_run else self._backend()
        if job.judge.batch and self.backend != "openai":
            raise InputError("--batch needs an API: give --base-url")

    def identity(self) -> dict[str, Any]:
        """All that changes a grade. A reply's token limit only decides whether there is one."""
        decoding = self.job.decoding
        return {
            "model": self.about,
            **self.rubric.identity(),
            "temperature": decoding.temperature,
            "reasoning_effort": decoding.reasoning_effort,
            "chat_template_kwargs": self.engine.chat_template_kwargs,
        }

    def call(self, prompt: str) -> Call:
        return make_call(
            self.model,
            [Message("user", prompt)],
            bounded(self.job.decoding, self.job.remote),
            chat_template_kwargs=self.engine.chat_template_kwargs or None,
        )

    def name_in(self, run: Run) -> str | None:
        """The name that this judge has in the run, if it has judged there."""
        identity = self.identity()
        for name, about in run.manifest.judges.items():
            if "fingerprint" not in self.about:  # a dry run does not look at a model's files
                about = about | {"model": {"name": about["model"]["name"]}}
            if not differences(about, identity):
                return name
        return None

    def _backend(self) -> str:
        job = self.job
        if is_served(self.model, self.engine.backend, job.remote):
            Endpoint(job.remote)
            return "openai"
        if is_custom(self.model):
            load_class(self.model)
            return "custom"
        from winnow.cluster.placement import local_card_bytes
        from winnow.sampling.choose import choose

        gpu_bytes = local_card_bytes()
        try:
            choice = choose(
                self.engine, job.decoding, job.precision, RemoteConfig(), gpu_bytes=gpu_bytes
            )
        except InputError as error:
            raise InputError(f"{error} (for an API's model, give --base-url)") from None
        self.about = choice.identity
        return choice.backend


def is_served(model: str, backend: str, remote: RemoteConfig) -> bool:
    """Whether the user has named a server for this model."""
    if backend != "auto":
        return backend == "openai"
    if is_custom(model) and can_find(model):  # `llama3:latest` only looks like a class
        return False
    if remote.base_url:
        return True
    looks_local = "/" in model or Path(model).exists()
    return bool(os.environ.get("OPENAI_BASE_URL")) and not looks_local


def judge_run(path: Path, setup: JudgeSetup) -> JudgeSummary:
    """Buy the judgments that the run lacks. A spent budget ends the job, and is no error."""
    _check_first(path, setup)
    with RunWriter(path) as writer:
        flags = chosen(writer.read(), setup.job, undecided_only=setup.rubric.settles)
        name = writer.register("judges", Path(setup.model).name, setup.identity())
        judging, stopped = Judging(writer, name, setup.rubric, flags), None
        judging.copy_grades()
        try:
            if setup.backend == "openai":
                uvloop.run(_with_api(judging, setup, path, name))
            elif judging.plan().calls:
                _with_local_model(judging, setup)
        except BudgetSpent as error:
            stopped = str(error)
        except WinnowError:
            _forget_if_unused(writer, name)
            raise
        return _summary(writer.read(), name, setup, flags, stopped)


def estimate(path: Path, setup: JudgeSetup) -> Estimate:
    """What is left to buy. Replies are taken to be as long as this judge's earlier ones."""
    _check_first(path, setup)
    run = Run(path)
    name = setup.name_in(run)
    plan = Plan(run, name, chosen(run, setup.job, undecided_only=setup.rubric.settles))
    prompts = (setup.rubric.prompt(item.problem, item.response) for item in plan.items())
    inputs = sum(setup.call(prompt).input_guess for prompt in prompts)
    stored = run.view("judgments").read(["judge", "completion_tokens"])
    stored = stored.filter(
        (pc.field("judge") == (name or "")) & (pc.field("completion_tokens") > 0)
    )
    usual = pc.mean(stored["completion_tokens"]).as_py() or _USUAL_REPLY_TOKENS
    outputs = round(plan.calls * min(usual, setup.job.decoding.max_tokens or usual))
    return Estimate(plan.calls, inputs, outputs, setup.job.remote.cost(inputs, outputs))


def _forget_if_unused(writer: RunWriter, name: str) -> None:
    """A mistyped judge must not stay the run's latest, which other commands take by default."""
    run, ledger = writer.read(), ledger_path(writer.path, name)
    spend = Ledger(ledger, RemoteConfig()).spend
    graded = (run.index.label_rows("judgments", name) >= 0).any()
    failed = name in run.table("failures", ["maker"])["maker"].to_pylist()
    if not (graded or failed or spend.calls or spend.unconfirmed_calls):
        del writer.manifest.judges[name]
        writer.save_manifest()
        ledger.unlink(missing_ok=True)


def _check_first(path: Path, setup: JudgeSetup) -> None:
    """Only the checker can say which answers are undecided."""
    if Manifest.load(path).checker is None and setup.rubric.settles:
        from winnow.jobs.score import score_run

        score_run(path, Job(work=JobConfig(in_process=True)))


async def _with_api(judging: Judging, setup: JudgeSetup, path: Path, name: str) -> None:
    pool = ApiClient(setup.job.remote, ledger_path(path, name))
    try:
        batches = Batches(pool, path / "batches" / quote(name, safe=""))
        await judging.finish_batches(batches)  # they are paid for, with or without --batch now
        if setup.job.judge.batch:
            await judging.in_batches(batches, setup.call)
        else:
            judge = RubricJudge(setup.rubric, lambda prompt: pool.ask(setup.call(prompt)))
            await judging.call_by_call(judge, most_in_flight(pool.config, learnt=True))
    finally:
        await pool.close()


def _with_local_model(judging: Judging, setup: JudgeSetup) -> None:
    from winnow.sampling.choose import make_sampler

    job = setup.job
    decoding = replace(job.decoding, temperature=job.decoding.temperature or 0.0)
    _log.info("judging with %s on the %s backend", setup.model, setup.backend)
    memory = setup.engine.gpu_memory_utilization
    sampler = make_sampler(setup.backend, setup.engine, job.precision, memory=memory)
    try:
        repeats_itself = setup.backend != "custom" and not decoding.temperature
        model = LocalModel(sampler, decoding)
        judge = RubricJudge(setup.rubric, model.ask, ask_twice=not repeats_itself)
        uvloop.run(judging.call_by_call(judge, 2 * sampler.info.slots))
    finally:
        sampler.close()


def _summary(
    run: Run, name: str, setup: JudgeSetup, flags: np.ndarray, stopped: str | None
) -> JudgeSummary:
    rows = run.index.label_rows("judgments", name)[flags]
    scores = np.asarray(run.view("judgments").read(["score"])["score"])[rows[rows >= 0]]
    failures = run.table("failures", ["problem_id", "index", "stage", "maker", "kind"])
    failures = failures.filter((pc.field("stage") == "judge") & (pc.field("maker") == name))
    failures = failures.filter(np.isin(run.index.slots_of(failures), run.index.slots[flags]))
    threshold = setup.identity()["threshold"]
    ledger = Ledger(ledger_path(run.path, name), setup.job.remote)
    return JudgeSummary(
        run=str(run.path),
        judge=name,
        candidates=len(rows),
        judged=len(scores),
        failures=dict(Counter(failures["kind"].to_pylist())),
        left=len(rows) - len(scores) - len(failures),
        mean_score=float(scores.mean()) if len(scores) else None,
        threshold=threshold,
        share_passing=float((scores >= threshold).mean()) if len(scores) else None,
        spend=ledger.spend if setup.backend == "openai" else None,
        stopped=stopped,
    )
