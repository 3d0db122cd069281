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
from winnow.ingest.held import HeldProblems
from winnow.ingest.reading import JobProblems, Source, spooled
from winnow.pipeline.cut_off import CutOff
from winnow.pipeline.projection import Asks, PilotProblem, Projection
from winnow.pipeline.unjudged import Unjudged, chosen
from winnow.plan.build import SAMPLING_LEDGER, check_settings
from winnow.plan.graders import rubric_of, stored_name
from winnow.plan.models import with_sampling_defaults
from winnow.plan.resume import resumed, source_name
from winnow.plan.servers import place_of, with_servers
from winnow.records import Problem
from winnow.remote.calls import guess_tokens
from winnow.remote.ledger import Spend, money, read_spend
from winnow.selection.keeping import Outcome, flaw_before_scoring
from winnow.selection.outcomes import as_rules_see, by_problem, failed_indices, stopping_of
from winnow.selection.overlap.review import FILE
from winnow.selection.prompts import prompt_for
from winnow.store import Run, is_run

_NO_PILOT = (
    "It cannot know the cost before a pilot has shown how long the {}'s replies are. Run the same "
    "command with --limit 20 and without --dry-run, and then ask again: the job keeps that work."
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

    def __add__(self, other: "Estimate") -> "Estimate":
        roles = dict(self.roles)
        for name, one in other.roles.items():
            before = vars(roles.get(name, RoleEstimate(0, 0, 0, 0.0))).values()
            sums = (_sum(pair) for pair in zip(before, vars(one).values(), strict=True))
            roles[name] = RoleEstimate(*sums)  # type: ignore[arg-type]
        a, b, cost = (
            self.cost_range,
            other.cost_range,
            _sum([self.expected_cost, other.expected_cost]),
        )
        spread = (a[0] + b[0], a[1] + b[1]) if a and b else None
        notes = list(dict.fromkeys([*self.notes, *other.notes]))
        return Estimate(cost, spread, self.samples + other.samples, roles, notes)

    def __str__(self) -> str:
        lines = [f"samples to draw: {self.samples:,}"] if self.samples else []
        for name, one in self.roles.items():
            counts = {
                "calls": one.calls,
                "prompt tokens": one.input_tokens,
                "reply tokens": one.output_tokens,
            }
            known = (f"{count:,} {unit}" for unit, count in counts.items() if count is not None)
            lines.append(f"{name}: about {', '.join(known)}")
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
        return _projected(job, run, paid, prompts)
    samples = job.stopping.n * len(prompts)
    prompt_tokens = {SAMPLER: job.stopping.n * sum(prompts.values())}
    roles = {role: RoleEstimate(samples, prompt_tokens.get(role), None, None) for role in paid}
    return _total(samples, roles if samples else {}, 0.0)


def estimate_judging(path: Path, job: Job) -> Estimate:
    """For `winnow judge`. It needs no server."""
    run, rubric = Run(path), rubric_of(job := with_servers(job), JUDGE)
    name = stored_name(job, JUDGE, run.manifest)
    texts = Unjudged(run, name, chosen(run, job)).questions()
    sizes = [guess_tokens(rubric.prompt(t.problem, t.response)) for t in texts if t.response]
    spend = read_spend(path).get(name or "", Spend())
    if sizes and not spend.calls:
        return _total(0, {JUDGE: RoleEstimate(len(sizes), sum(sizes), None, None)}, 0.0)
    judge = _priced(job, JUDGE, len(sizes) * _per_call(spend))
    return _total(0, {JUDGE: judge}, _length_variance(judge, spend.calls))


def _projected(job: Job, run: Run, paid: list[Role], prompts: Mapping[str, int]) -> Estimate:
    table, spends = as_rules_see(run, run.manifest.job.get("scorer")), read_spend(run.path)
    names = {role: stored_name(job, role, run.manifest) for role in paid if role is not SAMPLER}
    pilot = _pilot(job, run, table, names)
    stopping = stopping_of(replace(run.manifest, job=run.manifest.job | job.stopping.stored()))
    projection = Projection(list(pilot.values()), stopping, {r: _asks(job, r) for r in names})
    roles, ids = [SAMPLER, *names], run.index.problem_ids.to_pylist()

    # By play, problem and role: the samples or calls in all, and those that are still to come.
    rounds = max(2, math.ceil(_PLAYS / len(pilot)))
    played = (projection.play(problem) for _ in range(rounds) for problem in pilot.values())
    plays = np.array([[[one[role] for role in roles] for one in pair] for pair in played])
    plays = plays.reshape(rounds, len(pilot), 2, len(roles)).transpose(2, 0, 1, 3)
    counts = plays.mean(axis=1)
    # By problem and role: the calls, prompt tokens and reply tokens of one sample or call.
    seen = {role: spends.get(name or "", Spend()) for role, name in names.items()}
    rates = np.zeros((len(pilot), len(roles), 3))
    rates[:, 0] = _per_sample(job, table, pilot, spends.get(SAMPLING_LEDGER, Spend()))
    rates[:, 1:] = [_per_call(spend) for spend in seen.values()] or 0

    is_wanted = np.array([ids[position] in prompts for position in pilot])
    sampled = {ids[position] for position in pilot}
    given_up = set() if job.work.retry_failed else _failed_whole(run, job, ids)
    new = [size for name, size in prompts.items() if name not in sampled and name not in given_up]
    typical = (counts[0, :, :, None] * rates).mean(axis=0)
    if new and is_wanted.any() and not job.tools.tools:  # the new problems may be longer or shorter
        typical[0, 1] *= np.mean(new) / np.mean([prompts[n] for n in sampled if n in prompts])
    work = (counts[1, is_wanted, :, None] * rates[is_wanted]).sum(axis=0) + len(new) * typical
    samples = counts[1, is_wanted, 0].sum() + len(new) * counts[0, :, 0].mean()
    if job.stopping.token_budget and work[0, 2]:
        left = job.stopping.token_budget - (pc.sum(table["tokens"]).as_py() or 0)
        share = min(1.0, max(0, left) / work[0, 2])
        work, samples = work * share, samples * share

    found = {role: _priced(job, role, work[roles.index(role)]) for role in paid}
    calls_seen = {SAMPLER: len(table) - table["tokens"].null_count} | {
        r: s.calls for r, s in seen.items()
    }
    for role, one in found.items():
        if one.calls and not calls_seen[role]:
            found[role] = RoleEstimate(one.calls, None, None, None)
    prices = np.array([_prices(job, role) if role in paid else (0, 0, 0) for role in roles])
    costs, costs_left = (plays * (rates * prices).sum(axis=2)).sum(axis=3)
    # One problem says nothing of how problems differ, so they are taken to differ by their mean.
    between = costs.var(ddof=1) if len(pilot) > 1 else costs.mean() ** 2
    variance = between * len(new) * (1 + len(new) / len(pilot))
    variance += costs_left[:, is_wanted].var(axis=0, ddof=1).sum()
    if stopping.config.has_rule:
        played_on = costs_left[:, is_wanted].sum(axis=1).mean()
        variance += (_RULE_ERROR * played_on) ** 2 * len(pilot) / len(table)
    variance += sum(_length_variance(found[role], calls_seen[role]) for role in paid)
    return _total(round(samples), found, float(variance))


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
        labelled[role] = (
            indices(done),
            {} if retry else failed_indices(run, _STAGES[role], name or ""),
        )
    redrawn = indices(
        CutOff(run, job.decoding.max_tokens, retry_failed=retry or job.work.redraw_cut_off).flags
    )
    failed = {} if retry else failed_indices(run, "sample")
    return {
        at: PilotProblem(
            outcomes,
            redrawn.get(at, ()),
            failed.get(at, ()),
            {r: done.get(at, set()) | lost.get(at, set()) for r, (done, lost) in labelled.items()},
        )
        for at, outcomes in by_problem(table)
    }


def _failed_whole(run: Run, job: Job, ids: list[str]) -> set[str]:
    failed = failed_indices(run, "sample").items()
    return {ids[at] for at, indices in failed if indices.issuperset(range(job.stopping.n))}


def _asks(job: Job, role: Role) -> Asks:
    referral = Referral(job.verifying.verifier_review, job.checking.strict)

    def about_answer(outcome: Outcome) -> str | None:
        referred = referral.covers(outcome.check, outcome.finish_reason != "stop")
        is_asked = outcome.verdict is not None and (referred or outcome.decided_by == "model")
        return (outcome.answer_key or outcome.solution_hash) if is_asked else None

    def about_text(outcome: Outcome) -> str | None:
        is_spared = job.work.score_only == "correct" and flaw_before_scoring(outcome)
        return None if is_spared else outcome.solution_hash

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
    source.tell(f"by the job, in {Path(out) / FILE}")
