"""The job loop in one process: the real scheduler, checker, scorer and store."""

import dataclasses
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
import scripted
from scripted import all_keys, job, keys
from winnow.config.export import ExportConfig
from winnow.config.job import Job
from winnow.errors import EngineDied, InputError, WinnowError
from winnow.pipeline import loop
from winnow.pipeline.run import run_job, score_run
from winnow.pipeline.stages.sample import sample_seed
from winnow.records import Failure, Problem
from winnow.runtime import placement
from winnow.runtime.supervisor import Supervisor
from winnow.selection.export import export
from winnow.selection.outcomes import counted
from winnow.store import Run


def exported(run, **config):
    export(run, out := run.parent / "out.jsonl", ExportConfig(**config))
    return [json.loads(line) for line in out.read_text().splitlines()]


def test_a_fixed_job_draws_and_checks_each_sample_once(tmp_path):
    summary, _ = job(tmp_path, 10, n=40)
    assert keys(tmp_path) == keys(tmp_path, "checks") == all_keys(10, 40)
    right = [
        c for c in map(scripted.sample, all_keys(10, 40)) if f"{{{c.problem_id[1:]}}}" in c.text
    ]
    distinct = Counter(problem_id for problem_id, _ in {(c.problem_id, c.text) for c in right})
    assert summary.pass_at_1 == pytest.approx(len(right) / 400)
    assert summary.kept == sum(min(4, count) for count in distinct.values())
    assert (summary.pass_at_n, summary.complete) == (0.8, True)
    assert Run(tmp_path).status().state == "complete"


def test_a_larger_n_and_more_problems_draw_only_what_is_new(tmp_path):
    job(tmp_path, 4, n=3)
    asked = set()
    job(tmp_path, 6, lambda key: asked.add(key) or scripted.sample(key), n=5)
    assert asked == set(all_keys(6, 5)) - set(all_keys(4, 3))
    assert keys(tmp_path) == all_keys(6, 5)
    assert job(tmp_path, 6, n=5)[1].step == 0


def test_seeds_differ_by_run_problem_and_index_and_never_change():
    seeds = {sample_seed(s, p, i) for s in (0, 1) for p in ("1", "11") for i in (0, 1, 11)}
    assert len(seeds) == 12
    assert sample_seed(0, "a", 0) == 8514896379017575513


def test_a_problem_changed_under_its_id_is_refused(tmp_path):
    job(tmp_path, 2)
    with pytest.raises(InputError, match="'p1' with another text"):
        job(tmp_path, [Problem("p1", "What is 1 + 1?", "1")])


def test_failures_are_rows_and_are_redone_only_on_request(tmp_path):
    def flaky(key):
        return Failure("error", "no luck", *key) if key == ("p1", 1) else scripted.sample(key)

    summary, _ = job(tmp_path, 3, flaky, n=3)
    assert (summary.complete, summary.failures) == (False, {"sample: error": 1})
    assert not job(tmp_path, 3, n=3)[0].complete
    assert job(tmp_path, 3, n=3, retry_failed=True)[0].complete
    assert keys(tmp_path) == all_keys(3, 3) and keys(tmp_path, "failures") == []


def with_engines(out, source, **settings):
    recipe = replay.plan(lambda _: replay.SlotSampler(source, 16))
    config = Job.from_values({"in_process": True} | settings)
    return run_job(scripted.problems(6), out, config, sampler=recipe)


def test_the_one_sample_that_kills_its_engine_fails_alone(tmp_path):
    def source(key):
        if key == ("p2", 5):
            raise EngineDied("it is gone")
        return scripted.sample(key)

    summary = with_engines(tmp_path, source, n=8)
    assert keys(tmp_path) == [key for key in all_keys(6, 8) if key != ("p2", 5)]
    assert keys(tmp_path, "failures") == [("p2", 5)]
    assert summary.failures == {"sample: crashed": 1} and "it is gone" in summary.first_failure


def test_an_engine_that_always_dies_stops_the_job(tmp_path):
    def source(key):
        raise RuntimeError("no such kernel")

    with pytest.raises(WinnowError, match=r"keep dying.*no such kernel"):
        with_engines(tmp_path, source, n=8)
    assert Run(tmp_path).status().state == "interrupted"


@settings(max_examples=12)
@given(st.integers(1, 40), st.integers(1, 3), st.integers(3, 12))
def test_until_correct_exports_what_a_fixed_n_would(tmp_path_factory, slots, k, n):
    folder = tmp_path_factory.mktemp("runs")
    _, fixed = job(folder / "fixed", slots=slots, n=n)
    _, adaptive = job(folder / "adaptive", slots=slots, n=n, until_correct=k)
    assert exported(folder / "adaptive", keep=n) == exported(folder / "fixed", keep=k)
    assert sum(adaptive.busy) <= sum(fixed.busy)


@pytest.mark.parametrize(
    "rule", [{"until_correct": 2}, {"until_pair": True}, {"until_agree": 0.9}], ids=str
)
def test_where_a_problem_stops_does_not_depend_on_timing_or_restarts(tmp_path, rule):
    def points(out):
        return counted(Run(out)).select(["problem_id", "index"]).to_pylist()

    job(tmp_path / "narrow", slots=1, n=24, **rule)
    job(tmp_path / "wide", slots=500, n=24, **rule)
    job(tmp_path / "grown", n=3)
    job(tmp_path / "grown", n=24, **rule)
    assert points(tmp_path / "narrow") == points(tmp_path / "wide") == points(tmp_path / "grown")
    assert 20 < len(points(tmp_path / "wide")) < 220
    assert job(tmp_path / "wide", n=24, **rule)[1].step == 0


def test_work_past_the_stopping_point_is_cancelled(tmp_path):
    def source(key):  # 8 wrong, so that it draws ahead; then a right one; then endless ones
        text = f"\\boxed{{{int(key[1] != 8)}}}"
        tokens = 5000 if key[1] > 8 else 5
        return dataclasses.replace(scripted.sample(key), text=text, tokens=tokens)

    _, sampler = job(tmp_path, 1, source, n=64, until_correct=1)
    assert keys(tmp_path) == all_keys(1, 9) and sampler.step < 1000
    cancelled = Run(tmp_path).manifest.sessions[0]["cancelled_tokens"]
    assert 0 < cancelled == sum(sampler.busy) - 9 * 5


def test_until_pair_leaves_a_pair_wherever_there_is_one(tmp_path):
    job(tmp_path / "fixed", n=16)
    job(tmp_path / "pairs", n=16, until_pair=True)
    found = [
        [r["problem_id"] for r in exported(tmp_path / n, format="dpo")] for n in ("fixed", "pairs")
    ]
    assert found[0] == found[1] != []


def test_a_token_budget_is_never_passed_and_holds_over_restarts(tmp_path):
    summary, first = job(tmp_path / "budget", 20, n=32, token_budget=4000)
    assert 4000 - 90 < sum(first.busy) <= 4000
    assert job(tmp_path / "budget", 20, n=32, token_budget=4000)[1].step == 0
    fixed, sampler = job(tmp_path / "fixed", 20, n=5)
    assert sum(sampler.busy) >= sum(first.busy) * 0.8 and summary.covered > fixed.covered
    _, second = job(tmp_path / "budget", 20, n=32, token_budget=9000)
    assert 9000 - 90 < sum(first.busy) + sum(second.busy) <= 9000


def test_a_budget_larger_than_the_job_draws_all_of_it(tmp_path):
    job(tmp_path, n=6, token_budget=10**6)
    assert keys(tmp_path) == all_keys(10, 6)


def test_a_rule_cannot_change_for_only_some_of_a_run(tmp_path):
    job(tmp_path, 5, n=4, until_correct=1)
    with pytest.raises(InputError, match="stopping rule must stay"):
        job(tmp_path, 3, n=4)
    summary, _ = job(tmp_path, 5, n=4)
    assert summary.vote is not None and keys(tmp_path) == all_keys(5, 4)


@pytest.fixture
def critic(tiny_model):
    return {"critic": tiny_model(), "rubric": "{problem}\n{reference}\n{response}"}


def test_a_critic_added_later_scores_what_is_there(tmp_path, critic):
    job(tmp_path, 3, n=4)
    summary, sampler = job(tmp_path, 3, n=4, **critic)
    assert sampler.step == 0 and keys(tmp_path, "scores") == all_keys(3, 4)
    assert summary.best_of_n is not None and summary.min_score == 7
    score_run(tmp_path, Job.from_values(critic | {"hide_reference": True, "in_process": True}))
    assert len(Run(tmp_path).manifest.scorers) == 2 and len(keys(tmp_path, "scores")) == 24


def test_score_only_correct_scores_no_wrong_candidate(tmp_path, critic):
    summary, _ = job(tmp_path, 5, n=6, score_only="correct", **critic)
    rows = Run(tmp_path).outcomes().to_pylist()
    assert all((row["score"] is not None) == (row["verdict"] == "correct") for row in rows)
    assert summary.best_of_n is None and "wrong candidates" in summary.why_missing


def test_until_score_stops_at_the_first_good_score(tmp_path, critic):
    job(tmp_path / "fixed", 5, n=12, **critic)
    rows = Run(tmp_path / "fixed").outcomes().to_pylist()
    scores = sorted({round(row["score"], 3) for row in rows if row["verdict"] == "correct"})
    bar = (scores[len(scores) // 2] + scores[len(scores) // 2 + 1]) / 2
    job(tmp_path / "until", 5, n=12, until_score=bar, **critic)
    ends = {f"p{number}": 11 for number in range(5)}
    for row in reversed(rows):
        if row["verdict"] == "correct" and row["score"] >= bar:
            ends[row["problem_id"]] = row["index"]
    drawn = counted(Run(tmp_path / "until")).to_pylist()
    assert {row["problem_id"]: row["index"] for row in drawn} == ends != dict.fromkeys(ends, 11)


@pytest.mark.parametrize("rule", [{}, {"until_correct": 2, "min_score": 1}], ids=str)
def test_models_that_do_not_fit_together_take_long_turns(tmp_path, critic, monkeypatch, rule):
    turns = []

    def step(self, timeout, step=Supervisor.step):
        step(self, timeout)
        loaded = {slot.pool for slot in self._workers} - {"check"}
        assert len(loaded) <= 1
        if loaded and [loaded] != turns[-1:]:
            turns.append(loaded)

    monkeypatch.setattr(Supervisor, "step", step)
    monkeypatch.setattr(placement, "taking_turns", lambda *_: ["sample", "score"])
    monkeypatch.setattr(loop, "_TURN_BYTES", 50_000)
    summary, _ = job(tmp_path, 30, n=8, **critic, **rule)
    assert summary.complete and counted(Run(tmp_path))["score"].null_count == 0
    assert 3 < len(turns) < 20
