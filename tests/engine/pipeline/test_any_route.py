"""However a job is split, stopped and resumed, it keeps what an unbroken one does."""

import random
import re
from contextlib import suppress

import pytest

import replay
import winnow
from api_server import ApiServer, prompt_of
from winnow.config.job import Job
from winnow.errors import BudgetSpent
from winnow.ingest.merge import merge
from winnow.pipeline.loop import JobLoop
from winnow.pipeline.run import run_job
from winnow.records import Candidate

RULES = [
    {},
    {"until_correct": 2},
    {"until_pair": True},
    {"until_agree": 0.9},
    {"token_budget": 10**6},
]
VERIFIERS = [{}, {"verifier_model": "v"}, {"verifier_model": "v", "verifier_review": True}]
JUDGES = [
    {},
    {"judge_model": "j"},
    {"judge_model": "j", "score_only": "correct"},
    {"judge_model": "j", "until_score": 9},
    {"judge_model": "s", "judge_rubric": "select"},
]
DETOURS = ["limit", "spending limit", "fewer", "interrupt", "wrong references", "merge"]


def problems(wrong=False):
    """The last has no reference."""
    rows = [{"id": str(n), "problem": f"How many eggs in {n} boxes?"} for n in range(2, 9)]
    return [row | {"answer": int(row["id"]) + wrong} for row in rows[:-1]] + rows[-1:]


def sample(key):
    rng, right = random.Random(str(key)), int(key[0])
    texts = [f"Way {rng.randrange(4)}. So \\boxed{{{right}}}."] * 4
    texts += [f"So \\boxed{{{right + 1}}}.", f"It cannot be \\boxed{{{right}}}.", "I give up"]
    ending = "length" if rng.random() < 0.1 else "stop"
    return Candidate(
        *key, rng.choice(texts), ending, 20 if ending == "length" else rng.randint(1, 19)
    )


def grade(body):
    prompt = prompt_of(body)
    if body["model"] == "s":
        shown = re.findall(r"<solution (\w+)>\n(.*)", prompt)
        return f"Best: [[{min(shown, key=lambda one: one[1])[0]}]]"
    if body["model"] == "v":
        return "[[no]]"
    return f"Grade: [[{random.Random(prompt).choice([3, 8, 9, 10])}]]"


def run(out, flags, rows=None, **more):
    sampler = replay.plan(lambda _: replay.SlotSampler(sample, 8, steps_a_call=4))
    return run_job(rows or problems(), out, Job(flags | more), sampler=sampler)


def take(detour, out, flags, rng, monkeypatch):
    if detour == "limit":
        run(out, flags, limit=3)
    elif detour == "fewer":
        run(out, flags, n=2)
    elif detour == "wrong references":
        run(out, flags, problems(wrong=True))
    elif detour == "spending limit":
        with suppress(BudgetSpent):
            run(out, flags, max_total_tokens=rng.randint(3000, 9000))
    elif detour == "merge":
        run(shard := out.with_name("shard"), flags, shard="1/2")
        merge([shard], out)
    else:
        left, store = iter(range(rng.randint(1, 12))), JobLoop._store

        def interrupted(*arguments):
            if next(left, None) is None:
                raise KeyboardInterrupt
            store(*arguments)

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(JobLoop, "_store", interrupted)
            run(out, flags)


def result(summary):
    rows = winnow.candidates(summary.run).read_all().to_pylist()
    kept = sorted((row["problem_id"], row["index"]) for row in rows if row["kept"])
    shares = summary.pass_at_1, summary.vote, summary.pick
    return summary.complete, [share and round(share, 9) for share in shares], kept


@pytest.mark.parametrize("seed", range(12))
def test_a_job_ends_the_same_by_any_route(tmp_path, monkeypatch, seed):
    rng, out = random.Random(seed), tmp_path / "run"
    with ApiServer(grade) as server:
        flags = {"n": 6, "max_tokens": 20, "in_process": True, "base_url": server.url}
        flags |= rng.choice(RULES) | rng.choice(VERIFIERS) | rng.choice(JUDGES)
        flags["majority_reference"] = rng.random() < 0.5
        route = sorted(rng.sample(DETOURS, 3), key=lambda one: one != "merge")  # it needs one -n
        for detour in route:
            take(detour, out, flags, rng, monkeypatch)
        found = result(run(out, flags))
        assert found == result(run(tmp_path / "unbroken", flags)), (flags, route)
        calls = len(server.arrivals)
        assert result(run(out, flags)) == found and len(server.arrivals) == calls
