"""What the work that is left would cost, projected from what the run holds. It calls nothing."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.answers.settling import Referral
from winnow.config.job import Job
from winnow.config.models import CRITIC, JUDGE, SAMPLER, VERIFIER, Role
from winnow.data.scratch import spooled
from winnow.errors import InputError
from winnow.ingest.held import HeldProblems
from winnow.ingest.reading import JobProblems, Source
from winnow.judging.compare import calls_for
from winnow.judging.rubric import Rubric
from winnow.pipeline.cut_off import CutOff
from winnow.pipeline.projection import Asks, PilotProblem, Projection
from winnow.pipeline.stages.select import unpicked
from winnow.pipeline.unjudged import Unjudged, chosen
from winnow.plan.build import SAMPLING_LEDGER, check_settings
from winnow.plan.graders import rubric_of, selects, stored_name
from winnow.plan.models import with_sampling_defaults
from winnow.plan.resume import resumed, source_name
from winnow.plan.servers import place_of, with_servers
from winnow.records import Problem
from winnow.remote.calls import guess_tokens
from winnow.remote.ledger import Spend, money, read_spend
from winnow.selection.keeping import Outcome, flaw_before_scoring
from winnow.selection.outcomes import as_rules_see, by_problem, failed_indices, stopping_of
from winnow.selection.overlap.review import FILE
from winnow.selection.picks import answer_of, contenders
from winnow.selection.prompts import prompt_for
from winnow.store import Run, is_run

_NO_PILOT = (
    "winnow cannot know the cost before a pilot has shown how long the {}'s replies are. Run the "
    "same command with --limit 20 and without --dry-run, then ask again. The job keeps that work."
)
_PLAYS = 400  # at least, over all of the pilot's problems
_LENGTH_SPREAD = 0.6  # the assumed standard deviation of a call's length, as a share of its mean
# Played on from k samples a problem, recorded runs were missed by about this share over root k.
_RULE_ERROR = 0.16
_STAGES = {VERIFIER: "verify", CRITIC: "score", JUDGE: "judge"}


@dataclass(frozen=True)
class RoleEstimate:
    """A paid model's work. With no pilot, the calls are the most there can be."""

    calls: int
    input_tokens: int | None
    output_tokens: int | None
    expected_cost: float | None


@dataclass(frozen=True)
class Estimate:
    """Costs are None where a price or a pilot is missing."""

    expected_cost: float | None
    cost_range: tuple[float, float] | None  # two standard errors either way
    samples: int
    roles: dict[str, RoleEstimate]
    notes: list[str]

    @property
    def calls(self) -> int:
        return sum(role.calls for role in self.roles.values())

    def __add__(self, other: "Estimate") -> "Estimate":
        roles = dict(self.roles)
        for name, one in other.roles.items():
            before = vars(roles.get(name, RoleEstimate(0, 0, 0, 0.0))).values()
            sums = (_sum(pair) for pair in zip(before, vars(one).values(), strict=True))
            roles[name] = RoleEstimate(*sums)  # type: ignore[arg-type]
        cost = _sum([self.expected_cost, other.expected_cost])
        a, b = self.cost_range, other.cost_range
        spread = (a[0] + b[0], a[1] + b[1]) if a and b else None
        notes = list(dict.fromkeys([*self.notes, *other.notes]))
        return Estimate(cost, spread, self.samples + other.samples, roles, notes)

    def __str__(self) -> str:
        lines = [f"samples to draw: {self.samples:,}"] if self.samples else []
        for name, one in self.roles.items():
            if one.output_tokens is None:
                lines.append(f"{name}: up to {one.calls:,} calls")
            elif one.calls:
                tokens = f"{one.input_tokens:,} prompt and {one.output_tokens:,} reply tokens"
                lines.append(f"{name}: about {one.calls:,} calls, {tokens}")
        if self.cost_range:
            low, high = map(money, self.cost_range)
            lines.append(f"expected cost: {money(self.expected_cost)} (likely {low} to {high})")
        elif all(one.output_tokens is not None for one in self.roles.values()):
            lines.append(f"expected cost: {money(None)}")
        else:
            lines.append("expected cost: unknown")
        return "\n".join([*lines, *self.notes])


def estimate(problems: Source, out: str | Path, job: Job) -> Estimate:
    """For `winnow run`."""
    out = Path(out)
    job = with_servers(resumed(job, "run", out, source_name(problems)))
    check_settings(job)
    job = with_sampling_defaults(job)
    paid = [role for role in job.roles if place_of(job, role) == "server"]
    prompts = {
        one.id: _prompt_tokens(one, job) for one in _wanted(JobProblems(problems, job, out), out)
    }
    if is_run(out) and len((run := Run(out)).index.rows):
        if SAMPLER in paid and run.manifest.model != job.engine.model:
            raise InputError(f"{out} was not sampled from {job.engine.model}: use a new --out")
        return _projected(job, run, paid, prompts)
    samples = job.stopping.n * len(prompts)
    prompt_tokens = {SAMPLER: job.stopping.n * sum(prompts.values())}
    roles = {role: RoleEstimate(samples, prompt_tokens.get(role), None, None) for role in paid}
    if JUDGE in roles and selects(job):
        roles[JUDGE] = RoleEstimate(calls_for(job.stopping.n) * len(prompts), None, None, None)
    return _total(samples, roles if samples else {}, 0.0)


def estimate_judging(path: Path, job: Job) -> Estimate:
    """For `winnow judge`. It needs no server."""
    run, rubric = Run(path), rubric_of(job := with_servers(job), JUDGE)
    name = stored_name(job, JUDGE, run.manifest)
    if rubric.selects:
        flags = chosen(run, job) & unpicked(run, name, retry_failed=True)
        sizes = list(_comparison_sizes(run, rubric, flags))
    else:
        texts = Unjudged(run, name, chosen(run, job)).questions()
        sizes = [guess_tokens(rubric.prompt(t.problem, t.response)) for t in texts if t.response]
    spend = read_spend(path).get(name or "", Spend())
    if sizes and not spend.calls:
        return _total(0, {JUDGE: RoleEstimate(len(sizes), sum(sizes), None, None)}, 0.0)
    judge = _priced(job, JUDGE, len(sizes) * _per_call(spend))
    return _total(0, {JUDGE: judge}, _length_variance(judge, spend.calls))


def _comparison_sizes(run: Run, rubric: Rubric, flags: np.ndarray) -> Iterator[int]:
    """About the prompt tokens of each call, for the problems of the flagged candidates."""
    for position, outcomes in by_problem(as_rules_see(run, None).filter(flags)):
        if calls := calls_for(len(shown := contenders(outcomes))):
            texts = [one.solution for one in run.candidates([one.row for one in shown])]
            frame = guess_tokens(rubric.prompt(next(run.problems([position])), ""))
            yield from [frame + sum(map(guess_tokens, texts)) // calls] * calls


class _PlayedPilot:
    """The pilot, played to its end several times. In each array, role 0 is the sampler."""

    def __init__(self, job: Job, run: Run, graders: list[Role]) -> None:
        table, spends = as_rules_see(run, run.manifest.job.get("scorer")), read_spend(run.path)
        names = {role: stored_name(job, role, run.manifest) for role in graders}
        pilot = _pilot(job, run, table, names)
        stopping = stopping_of(replace(run.manifest, job=run.manifest.job | job.stopping.stored()))
        asks = {role: _asks(job, role) for role in graders}
        projection = Projection(list(pilot.values()), stopping, asks, selects(job))

        self.roles = [SAMPLER, *graders]
        self.ids: list[str] = run.index.problem_ids.take(list(pilot)).to_pylist()
        self.samples, self.tokens = len(table), pc.sum(table["tokens"]).as_py() or 0
        # [round, problem, role]: a problem's samples or calls in all, and those still to come.
        shape = max(2, math.ceil(_PLAYS / len(pilot))), len(pilot), len(self.roles)
        self.total, self.left = np.zeros(shape), np.zeros(shape)
        for round_number in range(shape[0]):
            for row, problem in enumerate(pilot.values()):
                total, left = projection.play(problem)
                self.total[round_number, row] = [total[role] for role in self.roles]
                self.left[round_number, row] = [left[role] for role in self.roles]

        # [problem, role, 3]: the calls, prompt tokens and reply tokens of one sample or call.
        self.usage = np.zeros((len(pilot), len(self.roles), 3))
        self.usage[:, 0] = _per_sample(job, table, pilot, spends.get(SAMPLING_LEDGER, Spend()))
        self.measured = {SAMPLER: len(table) - table["tokens"].null_count}  # calls of known length
        for place, role in enumerate(graders, 1):
            spend = spends.get(names[role] or "", Spend())
            self.usage[:, place], self.measured[role] = _per_call(spend), spend.calls


def _projected(job: Job, run: Run, paid: list[Role], prompts: Mapping[str, int]) -> Estimate:
    """`prompts` has the prompt tokens of each problem that the job wants, by id."""
    pilot = _PlayedPilot(job, run, [role for role in paid if role is not SAMPLER])
    is_wanted = np.array([name in prompts for name in pilot.ids])
    begun = {*pilot.ids, *_given_up(job, run)}
    new = [size for name, size in prompts.items() if name not in begun]
    total, left = pilot.total.mean(axis=0), pilot.left.mean(axis=0)[is_wanted]

    # [role, 3]: what a new problem takes, and then all of the work.
    typical = (total[:, :, None] * pilot.usage).mean(axis=0)
    if new and is_wanted.any() and not job.tools.tools:  # the new prompts may be longer or shorter
        typical[0, 1] *= np.mean(new) / np.mean([prompts[n] for n in pilot.ids if n in prompts])
    work = (left[:, :, None] * pilot.usage[is_wanted]).sum(axis=0) + len(new) * typical
    samples = left[:, 0].sum() + len(new) * total[:, 0].mean()
    affordable = 1.0
    if job.stopping.token_budget and work[0, 2]:
        # The job draws only while the rest of the budget covers a sample at its longest.
        usable = job.stopping.token_budget - pilot.tokens - (job.decoding.max_tokens or 1) + 1
        affordable = min(1.0, max(0, usable) / work[0, 2])

    roles = {}
    variance = _problem_variance(job, pilot, paid, is_wanted, len(new)) * affordable**2
    for role in paid:
        one = _priced(job, role, affordable * work[pilot.roles.index(role)])
        if one.calls and not pilot.measured[role]:
            one = RoleEstimate(one.calls, None, None, None)
        roles[role] = one
        variance += _length_variance(one, pilot.measured[role])
    return _total(round(affordable * samples), roles, variance)


def _problem_variance(
    job: Job, pilot: _PlayedPilot, paid: list[Role], is_wanted: np.ndarray, new: int
) -> float:
    """Of the cost, from how problems differ and from how many samples each will need."""
    prices = np.array([_prices(job, role) if role in paid else (0, 0, 0) for role in pilot.roles])
    unit_costs, problems = (pilot.usage * prices).sum(axis=2), len(pilot.ids)
    costs = (pilot.total * unit_costs).sum(axis=2)  # [round, problem]
    costs_left = (pilot.left * unit_costs).sum(axis=2)[:, is_wanted]
    # One problem says nothing of how problems differ, so they are taken to differ by their mean.
    between = costs.var(ddof=1) if problems > 1 else costs.mean() ** 2
    variance = between * new * (1 + new / problems) + costs_left.var(axis=0, ddof=1).sum()
    if job.stopping.has_rule:
        variance += (_RULE_ERROR * costs_left.sum(axis=1).mean()) ** 2 * problems / pilot.samples
    return float(variance)


def _pilot(
    job: Job, run: Run, table: pa.Table, names: Mapping[Role, str | None]
) -> dict[int, PilotProblem]:
    """The problems that have samples, by position."""
    retry = job.work.retry_failed

    def indices(flags: np.ndarray | None) -> dict[int, set[int]]:
        found: dict[int, set[int]] = {}
        for slot in [] if flags is None else run.index.slots[flags].tolist():
            found.setdefault(slot >> 32, set()).add(slot & 0xFFFFFFFF)
        return found

    labelled = {}
    for role, name in names.items():
        if role is VERIFIER:
            ruled = run.view("checks").read(["verifier"])[0].take(table["check_row"])
            done = np.asarray(pc.equal(ruled, name or "").fill_null(False), np.bool_)
        else:
            done = run.index.label_rows("judgments" if role is JUDGE else "scores", name) >= 0
        labelled[role] = indices(done)
        for at, lost in ({} if retry else failed_indices(run, _STAGES[role], name or "")).items():
            labelled[role].setdefault(at, set()).update(lost)
    again = retry or job.work.redraw_cut_off
    redrawn = indices(CutOff(run, job.decoding.max_tokens, retry_failed=again).flags)
    failed = {} if retry else failed_indices(run, "sample")
    return {
        at: PilotProblem(
            outcomes,
            redrawn.get(at, ()),
            failed.get(at, ()),
            {role: by_position.get(at, ()) for role, by_position in labelled.items()},
        )
        for at, outcomes in by_problem(table)
    }


def _given_up(job: Job, run: Run) -> list[str]:
    """The ids of the problems whose every sample has failed, and is not tried again."""
    failed = {} if job.work.retry_failed else failed_indices(run, "sample")
    whole = [at for at, indices in failed.items() if indices.issuperset(range(job.stopping.n))]
    return [run.index.problem_ids[at].as_py() for at in whole]


def _asks(job: Job, role: Role) -> Asks:
    referral = Referral(job.verifying.verifier_review, job.checking.strict)

    def about_answer(outcome: Outcome) -> str | None:
        referred = referral.covers(outcome.check, outcome.finish_reason != "stop")
        is_open = outcome.verdict is not None and outcome.decided_by != "user"
        is_asked = is_open and (referred or outcome.decided_by == "model")
        return (outcome.answer_key or outcome.solution_hash) if is_asked else None

    def about_text(outcome: Outcome) -> str | None:
        is_spared = job.work.score_only == "correct" and flaw_before_scoring(outcome)
        return None if is_spared else outcome.solution_hash

    if role is JUDGE and selects(job):
        return answer_of
    return about_answer if role is VERIFIER else about_text


def _per_sample(
    job: Job, table: pa.Table, pilot: Mapping[int, PilotProblem], spend: Spend
) -> np.ndarray:
    """For each problem, one sample's calls, prompt tokens and reply tokens."""
    owners = np.searchsorted(list(pilot), np.asarray(table["problem"]))
    read, wrote = (np.asarray(table[n].fill_null(0), float) for n in ("prompt_tokens", "tokens"))
    calls, limit = np.ones(len(table)), job.decoding.max_tokens
    if job.tools.tools and spend.calls:
        # Each turn is a call that reads the sample again. The ledger has the totals, which are
        # shared out by length.
        calls *= spend.calls / len(table)
        read = (read + wrote) * spend.input_tokens / max(1, (read + wrote).sum())
    if limit and any(problem.redrawn for problem in pilot.values()):
        was_cut = np.asarray(pc.equal(table["finish_reason"], "length"), np.bool_)
        wrote = np.where(was_cut, np.minimum(2 * wrote, limit), wrote)  # a guess: twice as long
    sums = [np.bincount(owners, column) for column in (calls, read, wrote)]
    return np.asarray(np.stack(sums, axis=1) / np.bincount(owners)[:, None])


def _per_call(spend: Spend) -> np.ndarray:
    calls = max(1, spend.calls)
    return np.array([1, spend.input_tokens / calls, spend.output_tokens / calls])


def _prices(job: Job, role: Role) -> tuple[float, float, float]:
    """Of a call, a prompt token and a reply token."""
    cost = job.spec(role).remote.cost
    return 0, cost(1, 0) or 0, cost(0, 1) or 0


def _priced(job: Job, role: Role, work: np.ndarray) -> RoleEstimate:
    calls, read, wrote = (round(float(amount)) for amount in work)
    cost = job.spec(role).remote.cost(read, wrote) if work[0] else 0.0
    return RoleEstimate(calls, read, wrote, cost)


def _length_variance(role: RoleEstimate, calls_seen: int) -> float:
    """Of the cost, from the lengths of the calls that were seen and of those to come."""
    if not (role.calls and role.expected_cost):
        return 0.0
    return (_LENGTH_SPREAD * role.expected_cost) ** 2 * (1 / calls_seen + 1 / role.calls)


def _total(samples: int, roles: Mapping[Role, RoleEstimate], variance: float) -> Estimate:
    cost, margin = _sum(one.expected_cost for one in roles.values()), 2 * math.sqrt(variance)
    spread = None if cost is None else (max(0.0, cost - margin), cost + margin)
    unseen = [role.name for role, one in roles.items() if one.output_tokens is None]
    notes = [_NO_PILOT.format(unseen[0])] if unseen else []
    return Estimate(cost, spread, samples, {role.name: one for role, one in roles.items()}, notes)


def _sum(values: Iterable[float | None]) -> float | None:
    total: float = 0
    for value in values:
        if value is None:
            return None
        total += value
    return total


def _prompt_tokens(problem: Problem, job: Job) -> int:
    prompt = prompt_for(problem, job.prompt)
    texts = [prompt] if isinstance(prompt, str) else [turn.content for turn in prompt]
    return sum(map(guess_tokens, texts))


def _wanted(source: JobProblems, out: str | Path) -> Iterator[Problem]:
    """Under the ids that the run knows them by."""
    held = HeldProblems(Run(out) if is_run(out) else None)
    with spooled(source) as spool:
        source.choose(spool, held)
        for batch in source.chosen(spool, held):
            yield from (one for one, wanted in batch if wanted and one.id not in held.dropped)
    source.tell(f"in {Path(out) / FILE}, once the job has run")
