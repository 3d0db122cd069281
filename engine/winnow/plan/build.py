"""The plan: all of a command's settings, resolved once. Building one loads no model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from winnow.answers import checker_name
from winnow.answers.checker import is_strict
from winnow.answers.settling import Referral
from winnow.config.base import flag, settings_of
from winnow.config.hosting import HostConfig
from winnow.config.job import Job
from winnow.config.judging import JudgeConfig
from winnow.config.models import CRITIC, JUDGE, SAMPLER, VERIFIER, Role
from winnow.config.remote import RemoteConfig
from winnow.config.verifying import VerifierConfig
from winnow.errors import InputError
from winnow.plan.graders import KINDS, Grader, describe_grader, selects, with_backends
from winnow.plan.models import resolve, samples_locally, with_sampling_defaults
from winnow.plan.resume import Command, keeps_own_verdicts, stored_plan
from winnow.plan.samplers import (
    SamplerPlan,
    plan_workers,
    sampling_identity,
    served_sampler,
    with_beams,
)
from winnow.plan.servers import has_local_model, place_of, with_servers
from winnow.plan.tools import with_tools
from winnow.remote.ledger import Account, SharedBudget, ledger_path, ledger_paths
from winnow.runtime.machines import Machines, open_machines
from winnow.runtime.placement import Memory
from winnow.store import Manifest, is_run
from winnow.store.manifest import StoredPlan

SAMPLING_LEDGER = "sampling"


@dataclass(frozen=True)
class Plan:
    command: Command
    job: Job  # with each server's settings and the sampler's decoding written out
    out: Path  # the run folder; for `check` and `serve`, only the ledger's
    source: str  # the name of the file that the command reads
    memory: Memory
    checker: str | None  # the name that its verdicts go by; None if it gives none
    referral: Referral  # which of the checker's verdicts go on to the verifier
    sampler: SamplerPlan | None
    graders: Mapping[Role, Grader]
    budget: SharedBudget

    @property
    def decider(self) -> Role | None:
        """The grader whose scores the stopping rules read."""
        roles = [role for role in (JUDGE, CRITIC) if self.scores_by(role)]
        return roles[0] if roles and self.sampler else None

    @property
    def selects(self) -> bool:
        """Whether its judge picks an answer, and gives no scores."""
        rubric = self.graders[JUDGE].rubric if JUDGE in self.graders else None
        return rubric is not None and rubric.selects

    def scores_by(self, role: Role) -> bool:
        return role in self.graders and not (role is JUDGE and self.selects)

    def account(self, role: Role) -> Account:
        return Account(ledger_path(self.out, self.graders[role].name), self.budget)

    def stored(self) -> StoredPlan:
        names = {role: grader.name for role, grader in self.graders.items()}
        return stored_plan(self.job, self.source, names)


@contextmanager
def open_plan(
    command: Command, job: Job, out: Path, hosting: HostConfig | None = None, **more: Any
) -> Iterator[tuple[Plan, Machines]]:
    """The machines that the job names, and a plan for their GPUs. `more` is for `build_plan`."""
    if command == "serve" and SAMPLER in job.roles and not samples_locally(job):
        raise InputError("winnow serve runs only local models")
    with open_machines(hosting or job.work, loads_model=has_local_model(job)) as machines:
        yield build_plan(command, job, out, machines.gpu_bytes, **more), machines


def build_plan(
    command: Command,
    job: Job,
    out: Path,
    gpu_bytes: int | None,
    *,
    source: str = "",
    sampler: SamplerPlan | None = None,
    other_runs: Sequence[Path] = (),
    scorers: int | None = None,
) -> Plan:
    """`gpu_bytes` is one GPU's memory, or None with no GPU.

    `sampler` stands in for the job's model, as when a benchmark replays stored samples. What
    `other_runs` have spent counts against the limits too. The critic gets so many `scorers`.
    """
    job = with_servers(job.without(["model"]) if sampler else job)
    check_settings(job)
    manifest = Manifest.load(out) if is_run(out) else Manifest()
    checker = None
    if command != "judge" and not (command == "score" and keeps_own_verdicts(job, manifest)):
        checker = _checker_name(job, manifest)

    graders = {}
    for role in job.roles:
        if role in KINDS:
            grader = describe_grader(job, role, gpu_bytes)
            name = manifest.register(KINDS[role], grader.name, grader.identity)
            graders[role] = replace(grader, name=name)

    names = {role: grader.name for role, grader in graders.items()}
    whole_runs = [out, *other_runs] if command == "run" else other_runs
    budget = _budget(job, out, {SAMPLER: SAMPLING_LEDGER, **names}, whole_runs)
    # Requests reach an endpoint for every model at any time, so there each GPU holds them all.
    memory = Memory(gpu_bytes, job.engine.gpu_memory_utilization, may_take_turns=command != "serve")
    referral = Referral(job.verifying.verifier_review, is_strict(checker or manifest.checker or ""))
    plan = Plan(command, job, out, source, memory, checker, referral, sampler, graders, budget)
    graders = {
        role: with_backends(grader, job, memory, plan.account(role), scorers)
        for role, grader in graders.items()
    }
    plan = replace(plan, graders=graders)
    if command == "run":
        plan = replace(plan, job=with_sampling_defaults(job))
        _check_token_budget(plan.job)
        plan = replace(plan, sampler=sampler or _plan_sampler(plan, manifest))
    return plan


def server_thinks(job: Job, out: Path, other_runs: Sequence[Path]) -> bool | None:
    """Whether the job's served model thinks, by one call on the run's bill. None if that fails."""
    from winnow.sampling.openai import replies_think

    job = with_servers(job)
    budget = _budget(job, out, {SAMPLER: SAMPLING_LEDGER}, [out, *other_runs])
    spec, account = job.spec(SAMPLER), Account(ledger_path(out, SAMPLING_LEDGER), budget)
    return replies_think(served_sampler(spec, account), spec.decoding)


def check_settings(job: Job) -> None:
    """Refuse settings that need each other, or exclude each other."""
    for role, asked in (JUDGE, JudgeConfig), (VERIFIER, VerifierConfig):
        given = [name for name in (*role.settings(), *settings_of(asked)) if name in job.given]
        if given and role not in job.roles:
            raise InputError(f"{flag(given[0])} needs {role.flag('model')}")
    work, stopping, beam = job.work, job.stopping, job.search.search == "beam"
    if work.drop_missing and job.data.limit is not None:
        raise InputError("--drop-missing needs the whole source: leave out --limit")
    if CRITIC not in job.roles:
        if work.scorer_gpus or beam:
            raise InputError(f"{'--search beam' if beam else '--scorer-gpus'} needs --critic")
        scored = [name for name in ("until_score", "min_score") if name in job.given]
        if (JUDGE not in job.roles or selects(job)) and (scored or work.score_only != "all"):
            name = scored[0] if scored else "score_only"
            why = ", with a rubric that grades: a pick is no score" if selects(job) else ""
            raise InputError(f"{flag(name)} needs --critic or --judge-model{why}")
    for name in ("top", "batch"):
        if job.given.get(name) and selects(job):
            raise InputError(f"{flag(name)} is for a judge that grades, not for one that compares")
    if beam and job.tools.tools:
        raise InputError("--search beam takes no --tools")
    if beam and stopping.adaptive:
        raise InputError(
            "--search beam grows all N together: it takes no stopping rule or token budget"
        )


def _checker_name(job: Job, manifest: Manifest) -> str:
    try:
        return checker_name(job.checking)
    except InputError as error:
        if not (manifest.checker or "").startswith(f"{job.checking.checker}@"):
            raise
        advice = "give that checker again, or use the rules with --reset checker"
        raise InputError(f"{error}. It made this run's verdicts: {advice}") from None


def _check_token_budget(job: Job) -> None:
    budget, longest = job.stopping.token_budget, job.decoding.max_tokens
    if budget and longest and budget < longest:
        raise InputError(f"--token-budget {budget} does not cover one sample of {longest} tokens")


def _budget(
    job: Job, out: Path, names: Mapping[Role, str], whole_runs: Sequence[Path]
) -> SharedBudget:
    """The ledger has a file for each paid model, and all the files of `whole_runs`."""
    files = {path: RemoteConfig() for run in whole_runs for path in ledger_paths(run)}
    for role in job.roles:
        if role in names and place_of(job, role) == "server":
            remote = job.spec(role).remote
            prices = RemoteConfig(input_price=remote.input_price, output_price=remote.output_price)
            files[ledger_path(out, names[role])] = prices
    limits = job.remote.max_cost, job.remote.max_total_tokens
    return SharedBudget(files, RemoteConfig(max_cost=limits[0], max_total_tokens=limits[1]))


def _plan_sampler(plan: Plan, manifest: Manifest) -> SamplerPlan:
    job, gpu_bytes = plan.job, plan.memory.gpu_bytes
    if SAMPLER not in job.roles:
        raise InputError("name the model to sample from, with --model")
    backends = (one["sampler"]["backend"] for one in manifest.sessions if one.get("sampler"))
    last_backend = [None, *backends][-1]
    model = resolve(job.spec(SAMPLER), place_of(job, SAMPLER), gpu_bytes, last_backend)
    account = Account(ledger_path(plan.out, SAMPLING_LEDGER), plan.budget, yields=True)
    sampler = replace(
        plan_workers(model, account), identity=sampling_identity(job, model, gpu_bytes)
    )
    if job.search.search == "beam":
        critic = plan.graders[CRITIC]
        sampler = with_beams(sampler, job, critic.identity, critic.backends[0].needs.weights)
    if job.tools.tools:
        sampler, tools = with_tools(sampler, job)
        sampler = replace(sampler, identity=sampler.identity | tools.identity)
    return sampler
