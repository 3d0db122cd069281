import json

import numpy as np
import pytest
from scipy import stats

from report_runs import RIGHT, noisy_scores, random_pools, subject, write_run
from winnow.config.data import CandidatesConfig, DataConfig
from winnow.config.reports import ReportConfig
from winnow.data.candidates import read_candidates
from winnow.errors import InputError
from winnow.records import Candidate, Check, Failure, Judgment, Problem
from winnow.reports.build import build_report
from winnow.store import Run, RunWriter, Status

LOST = Failure("crashed", "the worker died")


def report(path, **settings):
    return build_report([path], ReportConfig(**settings)).runs[0]


def curve(points, rule, scorer=None):
    return {
        p.n: p.accuracy.value for p in points if (p.method.rule, p.method.scorer) == (rule, scorer)
    }


def test_no_answer_and_undecided_are_not_correct_and_a_failed_draw_is_left_out(tmp_path):
    found = report(write_run(tmp_path, [[RIGHT, None, "?", "a"], [RIGHT, LOST, RIGHT, RIGHT]]))
    assert curve(found.accuracy, "pass") == pytest.approx({1: 0.625, 2: 0.75, 4: 1})
    assert [(p.problems, p.tokens) for p in found.accuracy if p.n == 4] == [(1, 406)] * 2
    counts = found.counts
    assert (counts.correct, counts.no_answer, counts.undecided, counts.failed_to_draw) == (
        4,
        1,
        1,
        1,
    )
    assert [(one.stage, one.kind, one.count) for one in found.failures] == [
        ("sample", "crashed", 1)
    ]
    assert "1 of 2 at N=4" in found.notes[0]
    assert found.cost.usage[0].output_tokens == 406 + 305
    assert found.lengths[1].mean == (100 + 305) / 4


def test_each_method_makes_its_own_choice(tmp_path):
    pools = [[RIGHT, "a", "a", "b"], [RIGHT, RIGHT, "a", "b"], [RIGHT, RIGHT, "a", "b"]]
    scores = [[0.9, 0.1, 0.1, 0.1], [0.5, 0.5, 0.8, 0.1], [0.5, 0.5, 0.8, LOST]]
    found = report(write_run(tmp_path, pools, scorers={"rm": scores}))
    assert curve(found.accuracy, "vote")[4] == pytest.approx(2 / 3)
    assert curve(found.accuracy, "best_of_n", "rm")[4] == pytest.approx(1 / 3)
    assert curve(found.accuracy, "weighted_vote", "rm")[4] == 1
    assert found.scorers[0].candidates == 11
    assert "3 problems cannot show" in found.findings[0].sentence


def test_very_negative_scores_still_weigh_a_vote(tmp_path):
    run = write_run(tmp_path, [[RIGHT, "a", "a"]], scorers={"lp": [[-2000, -2010, -2010]]})
    assert curve(report(run).accuracy, "weighted_vote", "lp")[3] == 1


def test_the_sentence_says_whether_a_critic_beats_the_vote(tmp_path):
    pools, easy = random_pools(200, 8), random_pools(200, 8, chance=0.7)
    scorers = {"good": noisy_scores(pools, 3), "bad": noisy_scores(pools, -3)}
    good, bad = report(write_run(tmp_path / "a", pools, scorers=scorers)).findings
    assert good.beats_vote_from == 2
    assert good.sentence.startswith("good beats a plain vote from N=2")
    assert bad.beats_vote_from is None
    assert bad.sentence.startswith("bad does worse than a plain vote")
    flat = write_run(tmp_path / "b", easy, scorers={"flat": [[1.0] * 8] * 200})
    assert "does not clearly beat" in report(flat).findings[0].sentence


def test_agreement_of_a_scorer_and_a_judge(tmp_path):
    pools = random_pools(30, 4)
    rewards = np.array(noisy_scores(pools, 2))
    grades = np.clip(np.round(5 + 2 * np.array(noisy_scores(pools, 2, seed=1))), 1, 10)
    write_run(tmp_path, pools, scorers={"rm": rewards.tolist()})
    with RunWriter(tmp_path) as writer:
        writer.register("judges", "paid", {"rubric": "critique", "threshold": 7, "scale": [1, 10]})
        judged = zip(Run(tmp_path).candidates(range(120)), grades.ravel(), strict=True)
        labels = [(subject(one), Judgment(grade, "")) for one, grade in judged]
        writer.add_labels("judge", "paid", [(labels[0][0], Failure("refused", "")), *labels[1:]])
    x, y = rewards.ravel()[1:], grades.ravel()[1:]
    found = report(tmp_path, threshold=["rm=1"])
    [pair] = found.agreement
    assert (pair.scorers, pair.thresholds, pair.candidates) == (("rm", "paid"), (1, 7), 119)
    assert pair.pearson == pytest.approx(stats.pearsonr(x, y)[0])
    assert pair.spearman == pytest.approx(stats.spearmanr(x, y)[0])
    assert pair.kendall == pytest.approx(stats.kendalltau(x, y)[0])
    assert pair.accuracy == pytest.approx(np.mean((x >= 1) == (y >= 7)))
    unfair = found.findings[1]
    assert "shown the reference" in unfair.sentence and "beats" not in unfair.sentence
    assert unfair.beats_vote_from is None
    for wrong, cause in ("high", "must be a number"), ("other=1", "there are rm, paid"):
        with pytest.raises(InputError, match=cause):
            report(tmp_path, threshold=[wrong])


def test_splits(tmp_path):
    run = write_run(tmp_path, [[RIGHT, RIGHT], ["a", "a"], [RIGHT, "a"]])
    splits = report(run, by=["level"]).splits
    found = [(one.value, one.problems, curve(one.accuracy, "pass")[1]) for one in splits]
    assert found == [("0", 2, pytest.approx(0.75)), ("1", 1, 0)]
    with pytest.raises(InputError, match=r"no column 'topic'.*level"):
        report(run, by=["topic"])


def test_two_runs_are_paired_by_the_problems_text(tmp_path):
    pools, texts = random_pools(60, 4), [f"Question {p}" for p in range(60)]
    better = [[RIGHT, *pool[1:]] for pool in pools]
    first = write_run(tmp_path / "old", pools, texts=texts)
    second = write_run(tmp_path / "new", better[:9:-1], texts=texts[:9:-1])
    unrelated = write_run(tmp_path / "other", pools)
    paired, apart = build_report([first, second, unrelated], ReportConfig()).comparisons
    gains = [(pool[0] != RIGHT) / 4 for pool in pools[10:]]
    lead = paired.differences[0]
    assert (lead.problems, lead.accuracy.value) == (50, pytest.approx(np.mean(gains)))
    assert lead.accuracy.high - lead.accuracy.low < 4.5 * stats.sem(gains)
    assert paired.sentence.startswith("new is better than old")
    assert "no problem in common" in apart.sentence


def test_every_two_runs_that_share_problems_are_paired(tmp_path):
    texts = {"a": ["x"], "b": ["y", "z"], "c": ["x"], "d": ["z", "y"]}
    runs = [write_run(tmp_path / n, [[RIGHT]] * len(own), texts=own) for n, own in texts.items()]
    found = build_report(runs, ReportConfig()).comparisons
    pairs = [(one.baseline + one.run, one.shared) for one in found]
    assert pairs == [("ab", 0), ("ac", 1), ("ad", 0), ("bd", 2)]


@pytest.mark.parametrize(
    ("columns", "cut_off"),
    [
        ({}, None),
        ({"finish_reason": "stop"}, 0),
        ({"finish_reasons": ["stop", "stop"]}, 0),
        ({"finish_reasons": ["stop", "length"]}, 1),
    ],
)
def test_an_import_is_not_said_to_be_whole_unless_its_file_says_so(tmp_path, columns, cut_off):
    row = {"problem": "1 + 1?", "answer": "2", "responses": ["2", "3"], **columns}
    (source := tmp_path / "in.jsonl").write_text(json.dumps(row))
    with RunWriter(tmp_path / "run") as writer:
        for one in read_candidates(str(source), DataConfig(), CandidatesConfig()):
            writer.add_problems([one.problem])
            writer.add_candidates(one.candidates)
    assert report(tmp_path / "run").counts.cut_off == cut_off


def test_an_adaptive_run_gives_the_figures_of_the_full_run_or_none(tmp_path):
    pools = random_pools(300, 8, chance=0.25)
    # Each stops at its second correct sample, and overshoots by one.
    ends = [next((i for i in range(8) if pool[:i].count(RIGHT) == 2), 8) for pool in pools]
    stopped = [pool[: end + 1] for pool, end in zip(pools, ends, strict=True)]
    scorers = {"rm": noisy_scores(pools, 1)}
    found = report(write_run(tmp_path, stopped, scorers=scorers, job={"n": 8, "until_correct": 2}))
    passes = curve(found.accuracy, "pass")
    assert passes[1] == pytest.approx(np.mean([pool[:2].count(RIGHT) / 2 for pool in pools]))
    for n in 2, 4, 8:
        assert passes[n] == pytest.approx(np.mean([RIGHT in pool[:n] for pool in pools]))
    assert (
        set(curve(found.accuracy, "vote"))
        == set(curve(found.accuracy, "best_of_n", "rm"))
        == {1, 2}
    )
    assert found.scorers[0].candidates == found.lengths[0].count == 600
    spent = next(point.tokens for point in found.accuracy if point.n is None)
    assert spent == pytest.approx(np.mean([sum(range(100, 100 + end)) for end in ends]))
    assert "--until-correct" in found.notes[0]
    assert "above N=2 are left out" in found.notes[0]


@pytest.mark.parametrize(
    ("job", "passes", "votes", "cause"),
    [
        ({"token_budget": 500}, {1, None}, {1}, "--token-budget"),
        ({"until_score": 0.0}, {1, 2, 4, None}, {1}, "--until-score"),
        ({"until_pair": True}, {1, 2, 4, None}, {1, 2}, "--until-pair"),
        ({"until_agree": 0.9}, {1, 2, 3, None}, {1, 2, 3, None}, "--until-agree"),
        ({"search": "beam"}, {None}, {None}, "--search beam"),
    ],
)
def test_what_each_way_of_drawing_leaves(tmp_path, job, passes, votes, cause):
    found = report(write_run(tmp_path, random_pools(20, 4), job={"n": 4, **job}))
    assert set(curve(found.accuracy, "pass")) == passes
    assert set(curve(found.accuracy, "vote")) == votes
    assert cause in found.notes[0]


def test_what_an_earlier_adaptive_job_left_is_not_counted(tmp_path):
    pools = [[RIGHT, RIGHT], ["a", "a", "a", RIGHT], ["a", "a", RIGHT]]
    found = report(write_run(tmp_path, pools, job={"n": 2}))
    assert curve(found.accuracy, "pass") == pytest.approx({1: 1 / 3, 2: 1 / 3})


@pytest.mark.parametrize("job", [{"score_only": "correct"}, {}])
def test_a_scorer_of_only_correct_candidates_gets_no_figures(tmp_path, job):
    pools = [[RIGHT, RIGHT]] * 5 + [[RIGHT, "a"]]
    scores = [[1.0 if answer == RIGHT else None for answer in pool] for pool in pools]
    found = report(write_run(tmp_path, pools, scorers={"rm": scores}, job=job))
    assert {point.method.rule for point in found.accuracy} == {"pass", "vote"}
    assert found.findings == found.scorers == []
    assert "--score-only correct" in found.notes[0]


def test_a_live_run_does_not_favour_the_samples_that_came_first(tmp_path):
    write_run(tmp_path, [["a", RIGHT], ["a"]], scorers={"rm": [[0.1, 0.9], [None]]})
    with RunWriter(tmp_path) as writer:
        early = Candidate("p1", 2, "short", tokens=1)
        writer.add_candidates([early])
        writer.add_labels(
            "check", "checker", [(subject(early), Check("correct", RIGHT, "", RIGHT))]
        )
        writer.save_status(Status())
        found = report(tmp_path)
    assert curve(found.accuracy, "pass")[1] == pytest.approx(0.25)
    assert curve(found.accuracy, "best_of_n", "rm") == pytest.approx({1: 0.5, 2: 1})
    assert "not finished" in found.notes[0]


def test_problems_without_a_reference_have_no_accuracy(tmp_path):
    with RunWriter(tmp_path) as writer:
        writer.manifest.checker = "checker"
        writer.save_manifest()
        assert report(tmp_path).counts.problems == 0
        writer.add_problems([Problem("p", "Prove it.")])
        drawn = [Candidate("p", 0, "QED"), Candidate("p", 1, "4")]
        writer.add_candidates(drawn)
        checks = [Check("no_answer"), Check(None, "4", "", "4")]
        writer.add_labels("check", "checker", zip(map(subject, drawn), checks, strict=True))
    found = report(tmp_path)
    assert (found.accuracy, found.counts.no_reference) == ([], 2)
    assert found.cost.usage[0].output_tokens is None


def test_problems_whose_samples_agree_against_the_reference_are_listed(tmp_path):
    pools = [
        ["a"] * 4 + [RIGHT],
        [RIGHT] * 5,
        ["a", "a", "a", "b", RIGHT],
        ["?"] * 5,
        [None] * 5,
        ["a", "a", LOST, LOST, LOST],
    ]
    listed = report(write_run(tmp_path, pools)).suspect_references
    assert [(one.problem_id, one.answer, one.verdict, one.votes) for one in listed] == [
        ("p3", "?", "undecided", 5),
        ("p0", "a", "incorrect", 4),
    ]
