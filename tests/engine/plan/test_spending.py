"""One ledger for a command, and what a dry run expects it to cost."""

import json
import random
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import winnow
from api_server import ApiServer, prompt_of
from spending import spend_all
from winnow.config.job import Job
from winnow.config.remote import RemoteConfig
from winnow.errors import BudgetSpent
from winnow.pipeline.estimate import estimate
from winnow.pipeline.run import run_job
from winnow.remote.ledger import Account, SharedBudget, ledger_path, read_spend

PRICES = {"input_price": 1000, "output_price": 1000}  # a thousandth for each token


def rows(count):
    return [{"id": f"p{n}", "problem": f"Problem {n}?", "answer": "7.14"} for n in range(count)]


def models():
    """Problem K is solved K times in 4, modulo 4, and a hard one's samples are longer."""
    asked = Counter()

    def reply(body):
        if body["model"] == "j":
            return {"content": "Grade: [[9]]", "usage": {"completion_tokens": 60}}
        if body["model"] == "v":
            return {"content": "[[no]]", "usage": {"completion_tokens": 30}}
        asked[prompt_of(body)] += 1  # so that the order of the calls changes no sample
        rng = random.Random(f"{prompt_of(body)} {asked[prompt_of(body)]}")
        chance = (1 + int(re.search(r"Problem (\d+)", prompt_of(body))[1]) % 4) / 5
        answer = "7.14" if rng.random() < chance else rng.choice(["3", "50/7", "7.141"])
        usage = {"completion_tokens": round(rng.uniform(50, 150) / chance)}
        return {"content": f"Way {rng.random()}: \\boxed{{{answer}}}", "usage": usage}

    return ApiServer(reply)


def job(server, **values):
    names = {"model": "m", "judge_model": "j", "verifier_model": "v", "base_url": server.url}
    return Job(names | PRICES | {"rpm": 1e6} | values)


def test_one_limit_holds_for_all_roles_and_over_restarts(tmp_path):
    with models() as server:
        limited = job(server, n=4, max_cost=20, max_tokens=800, judge_max_tokens=99)
        limited = limited.updated(verifier_max_tokens=99)
        assert run_job(rows(2), tmp_path, limited).complete
        for _ in range(2):
            with pytest.raises(BudgetSpent, match="--max-cost 20 "):
                run_job(rows(20), tmp_path, limited)
            assert 16_000 < server.billed <= 20_000
        assert {one.body["model"] for one in server.arrivals} == {"m", "j", "v"}
        summary = run_job(rows(20), tmp_path, Job())  # the limit belonged to those commands
    assert summary.complete and summary.candidates == 80
    assert summary.spend.cost == pytest.approx(server.billed / 1000, rel=0.02)


def test_a_roles_own_limit_holds_beside_the_commands(tmp_path):
    with models() as server, pytest.raises(BudgetSpent, match="--judge-max-cost 5 "):
        run_job(
            rows(20), tmp_path, job(server, max_cost=900, judge_max_cost=5, judge_max_tokens=99)
        )
    assert 0 < read_spend(tmp_path)["j"].cost <= 5


def test_another_judge_does_not_begin_a_new_budget(tmp_path):
    with models() as server:
        run_job(rows(8), tmp_path, job(server))
        spent = server.billed
        with pytest.raises(BudgetSpent):
            run_job(rows(8), tmp_path, job(server, judge_temperature=0, max_total_tokens=spent))
    assert server.billed == spent


def test_processes_that_share_a_budget_never_pass_it(tmp_path):
    paths = [ledger_path(tmp_path, name) for name in "ab"]
    budget = SharedBudget(
        dict.fromkeys(paths, RemoteConfig()), RemoteConfig(max_total_tokens=20_000)
    )
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        list(pool.map(spend_all, [Account(path, budget) for path in paths]))
    spend = budget.spend()
    assert 20_000 - 20 < spend.input_tokens + spend.output_tokens <= 20_000


def test_a_limit_over_two_servers_needs_the_prices_of_both(tmp_path):
    with models() as server, pytest.raises(winnow.WinnowError, match="needs --judge-input-price"):
        run_job(rows(1), tmp_path, job(server, max_cost=1, judge_base_url="http://127.0.0.1:9/v1"))


@pytest.mark.parametrize(
    ("pilot", "whole"),
    [
        ({"n": 4, "limit": 16}, {"n": 4}),
        ({"n": 16, "until_correct": 2, "limit": 20}, {"n": 16, "until_correct": 2}),
        ({"n": 2}, {"n": 16, "until_correct": 3, "score_only": "correct"}),
    ],
)
def test_a_dry_run_projects_from_the_pilot_for_every_role(tmp_path, pilot, whole):
    with models() as server:
        unknown = estimate(rows(60), tmp_path, job(server, **whole))
        assert (unknown.expected_cost, unknown.cost_range) == (None, None)
        assert "--limit" in unknown.notes[0]
        run_job(rows(60), tmp_path, job(server, **pilot))
        before, guess = server.billed, estimate(rows(60), tmp_path, job(server, **whole))
        run_job(rows(60), tmp_path, job(server, **whole))
        finished = estimate(rows(60), tmp_path, job(server, **whole))
    cost, (low, high) = (server.billed - before) / 1000, guess.cost_range
    assert low < cost < high < 2 * cost and guess.expected_cost == pytest.approx(cost, rel=0.3)
    assert set(guess.roles) == {"sampler", "verifier", "judge"}
    assert (finished.expected_cost, finished.cost_range, finished.samples) == (0, (0, 0), 0)


def test_a_dry_run_counts_the_turns_of_samples_that_call_tools(tmp_path):
    def reply(body):
        if len(body["messages"]) > 6:
            return "\\boxed{7.14}"
        call = {"name": "python", "arguments": json.dumps({"code": "print('x' * 900)"})}
        return {"content": "", "tool_calls": [{"id": "c", "type": "function", "function": call}]}

    with ApiServer(reply) as server:
        flags = {"model": "m", "base_url": server.url, "tools": "python", "unsafe_no_sandbox": True}
        run_job(rows(6), tmp_path, Job(flags | PRICES | {"limit": 2}))
        before, guess = server.billed, estimate(rows(6), tmp_path, Job(flags))
        run_job(rows(6), tmp_path, Job(flags))
    assert guess.roles["sampler"].calls == 4 * 4
    assert guess.expected_cost == pytest.approx((server.billed - before) / 1000, rel=0.05)


def test_the_command_shows_what_it_spent_and_what_is_left(cli, tmp_path):
    (source := tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows(6))))
    with models() as server:
        config = f'[sampler]\nmodel = "m"\nbase-url = "{server.url}"\n[judge]\nmodel = "j"\n'
        (tmp_path / "c.toml").write_text(config)
        command = ["run", source, "--out", tmp_path / "run", "--config", tmp_path / "c.toml"]
        done = cli(*command, "--input-price", 1000, "--output-price", 1000, "--limit", 3)
    assert re.search(rf"spent +6 calls.*cost: {server.billed / 1000:.4f}", done.stdout)
    guess = json.loads(cli(*command, "--dry-run", "--json").stdout)
    assert guess["cost_range"][0] < guess["expected_cost"] < guess["cost_range"][1]


def test_paid_samples_with_no_out_outlast_python(tmp_path):

    with models() as server:
        flags = {"model": "m", "base_url": server.url}
        code = f"import winnow; print(winnow.run({rows(2)}, **{flags}).path)"
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
        )
    path = Path(done.stdout.strip())
    assert winnow.Run(path).table("candidates").num_rows == 2 and str(path) in done.stderr


def test_a_resumed_token_budget_goes_on_once_every_problem_is_solved(tmp_path):
    with ApiServer(lambda _: {"content": "\\boxed{7.14}", "usage": {"completion_tokens": 10}}) as s:
        flags = {"model": "m", "base_url": s.url, "n": 8, "max_tokens": 10} | PRICES
        assert run_job(rows(3), tmp_path, Job(flags | {"token_budget": 35})).candidates == 3
        assert estimate(rows(3), tmp_path, Job()).expected_cost == 0
        assert run_job(rows(3), tmp_path, Job(flags | {"token_budget": 95})).candidates == 9


def test_a_dry_run_expects_no_call_about_an_answer_that_the_user_decided(tmp_path):
    with ApiServer(lambda body: "[[no]]" if body["model"] == "v" else "\\boxed{3}") as server:
        flags = {"model": "m", "base_url": server.url} | PRICES
        run_job(rows(1), tmp_path, Job(flags))
        winnow.correct(tmp_path, labels=[{"problem_id": "p0", "index": 0, "verdict": "incorrect"}])
        reviewed = Job(flags | {"verifier_model": "v", "verifier_review": True})
        assert estimate(rows(1), tmp_path, reviewed).calls == 0
        run_job(rows(1), tmp_path, reviewed)
    assert len(server.arrivals) == 1
