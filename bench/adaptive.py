"""Tokens that the stopping rules and the token budget save, on real samples."""

import argparse
import random
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from scipy.special import betainc

import replay
from harness import publish
from winnow.config.job import Job
from winnow.pipeline.run import run_job
from winnow.records import Candidate, Key, Problem
from winnow.reports.plots import Chart, Line, save_chart
from winnow.selection.keeping import Bar, Outcome
from winnow.selection.outcomes import by_problem, counted
from winnow.selection.voting import by_votes, share_correct
from winnow.store import Run

N, KEEP, SLOTS, SURE = 32, 4, 128, 0.95
PLOT = Path(__file__).parent / "images" / "budget.png"


def vote_accuracy(outcomes: list[Outcome]) -> float:
    """The chance that the vote picks a correct candidate, with a tie split evenly."""
    answers = by_votes(outcomes)
    winners = [voters for voters in answers if len(voters) == len(answers[0])]
    return fmean(map(share_correct, winners)) if winners else 0.0


@dataclass
class Played:
    outcomes: list[list[Outcome]]  # up to each problem's stopping point
    tokens: int  # all that were drawn, cancelled and overshot ones too
    busy: float | None = None  # until the last problem is opened
    steps: int | None = None

    def kept(self) -> list[list[int]]:
        return [[one.index for one in Bar().best(drawn)[:KEEP]] for drawn in self.outcomes]

    def covered(self) -> int:
        return sum(map(bool, self.kept()))

    def vote(self) -> float:
        return fmean(map(vote_accuracy, self.outcomes))


@cache
def play(shuffle: int, **settings: Any) -> Played:
    problems = replay.stored()
    for problem in problems:
        random.Random(f"{shuffle} {problem.id}").shuffle(problem.samples)
    samples = {problem.id: problem.samples for problem in problems}

    def source(key: Key) -> Candidate:
        return replay.as_candidate(key, *samples[key[0]][key[1]])

    sampler = replay.SlotSampler(source, SLOTS)
    job = Job.from_values({"n": N, "max_tokens": replay.LONGEST, "in_process": True} | settings)
    with tempfile.TemporaryDirectory() as out:
        asked = [Problem(problem.id, problem.problem, problem.answer) for problem in problems]
        run_job(asked, out, job, sampler=replay.plan(lambda _: sampler))
        run = Run(out)
        outcomes = [drawn for _, drawn in by_problem(counted(run))]
    busy = fmean(sampler.busy[: max(sampler.begun.values()) + 1]) / SLOTS
    return Played(outcomes, sum(sampler.busy), busy, sampler.step)


def cut(full: Played, ends: list[int]) -> Played:
    """A peer that wastes nothing: it draws each problem's first so many samples."""
    outcomes = [drawn[:end] for drawn, end in zip(full.outcomes, ends, strict=True)]
    return Played(outcomes, sum(one.tokens or 0 for drawn in outcomes for one in drawn))


def one_at_a_time(full: Played) -> Played:
    return cut(full, [kept[-1] + 1 if len(kept) == KEEP else N for kept in full.kept()])


def beta_in_fours(full: Played) -> Played:
    def settled(drawn: list[Outcome]) -> bool:
        keys = [one.answer_key for one in drawn if one.answer_key is not None]
        second, first = sorted([0, 0, *map(keys.count, set(keys))])[-2:]
        return bool(betainc(second + 1, first + 1, 0.5) >= SURE)

    rounds = range(4, N, 4)
    return cut(full, [next((n for n in rounds if settled(o[:n])), N) for o in full.outcomes])


def rules_table(shuffles: range) -> list[dict[str, Any]]:
    ways = {
        f"fixed N={N}": play,
        f"--until-correct {KEEP}": lambda s: play(s, until_correct=KEEP),
        "peer: the same, one sample at a time": lambda s: one_at_a_time(play(s)),
        f"--until-agree {SURE}": lambda s: play(s, until_agree=SURE),
        f"peer: Beta rule at {SURE}, in rounds of four": lambda s: beta_in_fours(play(s)),
    }
    rows = []
    for name, way in ways.items():
        pairs = [(way(shuffle), play(shuffle)) for shuffle in shuffles]
        shares = [100 * one.tokens / full.tokens for one, full in pairs]
        by_vote, real = "agree" in name or "Beta" in name, pairs[0][0].steps is not None
        same = sum(one.kept() == full.kept() for one, full in pairs)
        rows.append(
            {
                "rule": name,
                "tokens, % of fixed N": f"{fmean(shares):.1f} ± {stdev(shares):.1f}",
                "same kept set": None if by_vote else f"{same} of {len(pairs)}",
                "vote, % right": None
                if "correct" in name or "at a time" in name
                else f"{100 * fmean(one.vote() for one, _ in pairs):.2f}",
                "slots busy until the queue empties": f"{min(o.busy for o, _ in pairs):.1%}"
                if real
                else None,
                "with the tail": f"{fmean(o.tokens / o.steps for o, _ in pairs) / SLOTS:.0%}"
                if real
                else None,
                "decode steps": round(fmean(o.steps for o, _ in pairs)) if real else None,
            }
        )
    return rows


def budget_table(shuffles: range) -> list[dict[str, Any]]:
    rows = []
    for n in (1, 2, 4, 8, 16):
        fixed = [cut(play(s), [n] * len(play(s).outcomes)) for s in shuffles]
        ruled = [play(s, token_budget=one.tokens) for s, one in zip(shuffles, fixed, strict=True)]
        rows.append(
            {
                "fixed N": n,
                "its tokens": round(fmean(one.tokens for one in fixed)),
                "problems covered": fmean(one.covered() for one in fixed),
                "covered by --token-budget of as many": fmean(one.covered() for one in ruled),
            }
        )
    _, tokens, plain, ruled = zip(*(row.values() for row in rows), strict=True)
    lines = [Line("--token-budget", tokens, ruled), Line("fixed N", tokens, plain, dashed=True)]
    title = "Problems with a kept solution, of 100"
    save_chart(Chart(title, "sampled tokens", "problems covered", lines, log_x=True), PLOT)
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shuffles", type=int, default=10)
    shuffles = range(parser.parse_args().shuffles)
    publish(
        "adaptive",
        "Stopping rules and the token budget",
        f"""The real job loop, checker and store, on 32 Llama-3.1-8B samples for each of 100
        MATH-500 problems, in {len(shuffles)} shuffles (mean ± standard deviation). A simulated
        engine with {SLOTS} slots replays them a token a step, and is polled every 16 steps. Tokens
        include cancelled and overshot samples. The queue is empty once the last problem has begun,
        and the share of busy slots until then is the worst shuffle's. The peers are computed from
        the fixed run, with no waste and no slots to fill.""",
        rules_table(shuffles),
        budget_table(shuffles),
        note="![Problems covered against sampled tokens](images/budget.png)",
    )
