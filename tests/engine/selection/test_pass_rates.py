"""Pass rates of runs that stopped early."""

import gzip
import itertools
import json
import random
from statistics import fmean

import pytest

import scripted
import winnow
from winnow.config.job import StoppingConfig
from winnow.data import read_rows
from winnow.selection.keeping import Bar, Outcome
from winnow.selection.pass_rates import estimate
from winnow.selection.rules import Stopping, StoppingPoint

RULES = [
    {"until_correct": 2},
    {"until_correct": 3},
    {"until_pair": True},
    {"until_score": 8},
    {"until_agree": 0.9},
    {"until_agree": 1},
    {"until_correct": 2, "until_pair": True},
]


def stopped(stopping, samples):
    """The estimate, and the plain share, of samples (answer, text, score). Answer 0 is right."""
    point, lanes = StoppingPoint(stopping), ([], [])
    for index, (answer, text, score) in enumerate(samples):
        verdict = "incorrect" if answer else "correct"
        outcome = Outcome(index, "stop", 1, str(text or index), verdict, str(answer), score)
        lanes[bool(answer)].append(outcome)
        point.add(index, outcome)
        if point.reached:
            break
    return estimate(stopping, *lanes), len(lanes[0]) / point.counted


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_the_mean_over_every_possible_run_is_the_true_rate(rule):
    # Correct, a repeat of one correct text that scores low, and two wrong answers.
    kinds = {(0, None, 9): 0.25, (0, "same", 3): 0.15, (1, None, 2): 0.4, (2, None, 2): 0.2}
    stopping, means = Stopping(StoppingConfig(n=5, **rule), Bar()), [0, 0]
    for samples in itertools.product(kinds, repeat=5):
        chance = 1
        for one in samples:
            chance *= kinds[one]
        pairs = zip(means, stopped(stopping, samples), strict=True)
        means = [mean + chance * value for mean, value in pairs]
    assert means[0] == pytest.approx(0.4) != means[1]


@pytest.mark.parametrize(
    "rule", [{"until_correct": 4}, {"until_pair": True}, {"until_agree": 0.95}]
)
def test_on_recorded_runs_it_is_as_high_as_the_rate_of_all_samples(shared_data, rule):
    stopping, draw, errors = Stopping(StoppingConfig(n=16, **rule), Bar()), random.Random(0), []
    with gzip.open(shared_data / "long/qwen3_4b_outcomes.jsonl.gz") as lines:
        for row in map(json.loads, lines):
            answers = [0 if one == row["answer"] else f"x{one}" for one in row["final_answers"]]
            for _ in range(30):
                drawn = [(answer, None, None) for answer in draw.sample(answers, 16)]
                errors.append(stopped(stopping, drawn)[0] - answers.count(0) / len(answers))
    assert abs(fmean(errors)) < 0.01


def rates(run, out, **settings):
    winnow.export(run, out, **{"format": "pass-rates"} | settings)
    return [row.values for row in read_rows(out)]


def test_exports_filter_and_carry_by_the_estimate(tmp_path):
    def distinct(key):
        one = scripted.sample(key)
        return type(one)(*key, f"{key} {one.text}", tokens=one.tokens)

    scripted.job(run := tmp_path / "run", 10, distinct, n=12, until_correct=3)
    rows = rates(run, out := tmp_path / "out.jsonl")
    assert any(row["samples"] > row["correct"] == 3 for row in rows)
    for row in rows:
        right, drawn = row["correct"], row["samples"]
        assert row["pass_rate"] == (2 / (drawn - 1) if right == 3 else right / drawn)
    hard = {row["problem_id"]: row["pass_rate"] for row in rows if 0 < row["pass_rate"] <= 0.5}
    kept = rates(run, out, format="sft", max_pass_rate=0.5, carry="pass_rate")
    assert {row["problem_id"]: row["pass_rate"] for row in kept} == hard != {}


@pytest.mark.parametrize("rule", [{"until_correct": 1}, {"token_budget": 1500}])
def test_a_rate_that_could_only_be_0_or_1_is_refused(tmp_path, rule):
    scripted.job(run := tmp_path / "run", n=8, **rule)
    with pytest.raises(winnow.WinnowError, match="could only be 0 or 1"):
        rates(run, tmp_path / "out.jsonl")
    assert "pass_rate" not in rates(run, tmp_path / "out.jsonl", format="prompts")[0]
