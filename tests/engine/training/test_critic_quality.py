import json
import math

import numpy as np
import pytest

import winnow
from winnow.config.job import Job
from winnow.data import write_rows
from winnow.errors import InputError
from winnow.training.critic_quality import measure_critic
from winnow.training.first_error import first_error_figures

RUBRIC = "{problem}\n{response}"
RESPONSES = {  # with the reference 4
    "a": ["\\boxed{4}", "So \\boxed{5}", "Then \\boxed{5}"],
    "b": ["\\boxed{4}", "So \\boxed{4}", "\\boxed{7}"],
    "c": ["\\boxed{1}", "\\boxed{2}", "\\boxed{3}"],
}


@pytest.fixture
def job(tiny_model):
    settings = {"critic": tiny_model(), "rubric": RUBRIC, "in_process": True}
    return lambda **more: Job.from_values(settings | more)


def test_the_figures_are_those_worked_out_from_the_scorers_own_scores(job, tiny_model, tmp_path):
    with winnow.Scorer(tiny_model(), rubric=RUBRIC) as scorer:
        scored = {name: scorer.score(name, texts) for name, texts in RESPONSES.items()}
    scores = np.array([[score.value for score in group] for group in scored.values()])
    beliefs = np.array([[sum(s.distribution[5:]) for s in group] for group in scored.values()])
    right = np.array([["{4}" in text for text in texts] for texts in RESPONSES.values()])
    threshold = float(np.sort(scores, axis=None)[3:5].mean())

    rows = [
        {"problem": name, "reference": "4", "response": text}
        for name, texts in RESPONSES.items()
        for text in texts
    ]
    write_rows(tmp_path / "plain.jsonl", rows)
    labelled = [row | {"correct": "{4}" in row["response"], "split": "test"} for row in rows]
    write_rows(
        tmp_path / "export.jsonl", [labelled[0] | {"problem": "d", "split": "train"}, *labelled]
    )
    sources = {"export.jsonl": "one", "plain.jsonl": "two", "two": "unused"}  # the last is a run
    for source, folder in sources.items():
        found = measure_critic(str(tmp_path / source), tmp_path / folder, job(), threshold)
        assert (found.problems, found.candidates, found.unscored) == (3, 9, 0)
        assert found.accuracy.value == pytest.approx(((scores >= threshold) == right).mean())
        assert found.auroc.value == pytest.approx((scores[right][:, None] > scores[~right]).mean())
        assert found.calibration.brier == pytest.approx(((beliefs - right) ** 2).mean(), abs=1e-4)
        best = right[range(3), scores.argmax(axis=1)].mean()
        choice = found.choice
        assert (choice.vote, choice.best_of_n, choice.oracle) == pytest.approx((1 / 3, best, 2 / 3))
        assert choice.gain_over_vote.value == pytest.approx(best - 1 / 3)


def test_a_candidate_with_no_score_is_counted_apart(job, tmp_path):
    rows = [
        {"problem": "a", "response": text, "correct": text == "4"} for text in ("4", "5", "6" * 99)
    ]
    write_rows(tmp_path / "rows.jsonl", rows)
    found = measure_critic(str(tmp_path / "rows.jsonl"), tmp_path / "run", job(critic_max_len=60))
    assert (found.candidates, found.unscored, found.right) == (2, 1, 0.5)


def test_first_wrong_step_f1_is_the_harmonic_mean_of_both_accuracies():
    end = math.inf
    cases = [
        ([0.9, 0.2, 0.1], 1),
        ([0.4, 0.2, end], 1),  # named too early
        ([0.9, 0.8, end], 0),  # missed
        ([0.1, 0.9, 0.9], 0),
        ([0.9, 0.9, 0.9], -1),
        ([0.9, 0.3, end], -1),  # a false alarm
        ([0.8, end, end], -1),
        ([0.9, math.nan, 0.1], 2),  # left out
    ]
    scores, labels = map(np.array, zip(*cases, strict=True))
    found = first_error_figures(scores, labels, 0.5)
    assert (found.solutions, found.unscored) == (7, 1)
    assert (found.found, found.cleared, found.f1.value) == pytest.approx((1 / 2, 2 / 3, 4 / 7))
    assert found.best_f1 == pytest.approx(6 / 7) and 0.2 < found.best_threshold <= 0.3


@pytest.mark.parametrize("readout", ["critic", "steps"])
def test_each_step_of_a_processbench_row_is_scored_with_those_before(job, tmp_path, readout):
    rows = [
        {"problem": "a", "steps": ["one\n\nmore", "two"], "label": 0},
        {"problem": "a", "steps": ["three"], "label": -1},
    ]
    write_rows(tmp_path / "steps.jsonl", rows)
    given = job(rubric=None, readout=readout)
    found = measure_critic(str(tmp_path / "steps.jsonl"), tmp_path / "run", given, threshold=11)
    assert (found.solutions, found.found, found.cleared) == (2, 1, 0)
    texts = winnow.Run(tmp_path / "run").table("candidates")["text"].to_pylist()
    assert texts == ["one\n\nmore", "one\n\nmore\n\ntwo", "three"]

    write_rows(tmp_path / "steps.jsonl", [rows[0] | {"label": 2}])
    with pytest.raises(InputError, match="line 1: label must be a step from 0 to 1"):
        measure_critic(str(tmp_path / "steps.jsonl"), tmp_path / "run", given)


def test_the_command_reads_real_processbench_rows(command, shared_data, tiny_model, tmp_path):
    lines = (shared_data / "steps" / "processbench_gsm8k.jsonl").read_text().splitlines()
    (tmp_path / "some.jsonl").write_text("\n".join(lines[:2] + lines[-2:]))
    arguments = "eval", "critic", tmp_path / "some.jsonl", "--critic", tiny_model(), "--in-process"
    found = json.loads(command(*arguments, "--json", "--out", tmp_path / "run"))
    assert (found["solutions"], found["unscored"], found["threshold"]) == (4, 0, 5.5)
    assert "F1 at 5.5" in command(*arguments, "--out", tmp_path / "run")
