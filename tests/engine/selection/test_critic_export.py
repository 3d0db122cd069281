import random
from collections import Counter

import pytest

from winnow.config.export import ExportConfig
from winnow.config.training import CriticDataConfig
from winnow.data import write_rows
from winnow.errors import InputError
from winnow.records import Candidate, Check, Judgment, Problem
from winnow.selection.export import Exporter
from winnow.selection.filters import DISPUTED
from winnow.store import Run, RunWriter


def make_run(path, problems, grades=None):
    """`problems` gives each one's candidates: (text, verdict) or (text, verdict, finish reason)."""
    with RunWriter(path) as writer:
        writer.manifest.checker = "exact"
        writer.save_manifest()
        for name, drawn in problems.items():
            candidates = [Candidate(name, i, d[0], *d[2:]) for i, d in enumerate(drawn)]
            writer.add_problems([Problem(name, f"Problem {name}", "4")])
            writer.add_candidates(candidates)
            checks = [
                (c.subject, Check(d[1], c.text)) for c, d in zip(candidates, drawn, strict=True)
            ]
            writer.add_labels("check", "exact", checks)
            if grades:
                judge = writer.register("judges", "judge", {"rubric": "critique"})
                given = zip(candidates, grades, strict=True)
                judged = [(c.subject, Judgment(g, f"Because. [[{g}]]")) for c, g in given if g]
                writer.add_labels("judge", judge, judged)
    return Run(path)


def export(run, **settings):
    data = CriticDataConfig(**{"test_share": 0} | settings)
    return list(Exporter(run, ExportConfig(format="critic"), data).rows())


@pytest.mark.parametrize("seed", range(3))
def test_training_rows_are_balanced_and_test_problems_are_whole(tmp_path, seed):
    draw = random.Random(seed)
    problems = {}
    for name in map(str, range(60)):
        texts = draw.choices(["4", "four", "5", "6", "7"], [draw.random() for _ in range(5)], k=6)
        problems[name] = [(t, "correct" if t in ("4", "four") else "incorrect") for t in texts]
    rows = export(make_run(tmp_path, problems), test_share=0.3)
    train, test = ([row for row in rows if row["split"] == split] for split in ("train", "test"))

    assert Counter(row["grade"] for row in train) == {9: len(train) / 2, 2: len(train) / 2}
    assert len({(row["problem_id"], row["response"]) for row in train}) == len(train)
    held_out = Counter(row["problem_id"] for row in test)
    assert set(held_out.values()) == {6} and 8 < len(held_out) < 30
    assert not held_out.keys() & {row["problem_id"] for row in train}
    for name in problems.keys() - held_out.keys():
        if len({verdict for _, verdict in problems[name]}) == 2:
            assert {row["correct"] for row in train if row["problem_id"] == name} == {True, False}
    for row in rows:
        verdict = "correct" if row["correct"] else "incorrect"
        assert problems[row["problem_id"]][row["index"]] == (row["response"], verdict)


def test_what_is_cut_off_or_undecided_gets_no_label(tmp_path):
    drawn = [("4", "correct"), ("four", "correct"), ("IV", "correct"), ("hm", "no_answer")]
    drawn += [("x", "undecided"), ("so", "no_answer", "length")]
    rows = export(make_run(tmp_path, {"p": drawn}))
    assert [row["response"] for row in rows if not row["correct"]] == ["hm"]


def test_a_judges_grades_and_words_come_first_unless_a_verdict_contradicts_them(tmp_path):
    drawn = [("4", "correct"), ("5", "incorrect"), ("6", "incorrect"), ("IV", "correct")]
    run = make_run(tmp_path, {"p": drawn}, grades=[7, 4, 10, None])
    found = [(row["response"], row["grade"], row["critique"]) for row in export(run)]
    assert found == [("4", 7, "Because. [[7]]"), ("5", 4, "Because. [[4]]")]
    assert [row["grade"] for row in export(run, labels="verdicts")] == [9, 2, 2, 9]


def test_the_users_labels_overrule_the_run(tmp_path):
    run = make_run(
        tmp_path / "run", {"p": [("4", "correct"), ("5", "incorrect"), ("6", "correct")]}
    )
    labels = tmp_path / "labels.csv"
    labels.write_text("problem_id,index,grade,correct,critique\np,0,3,,Lucky.\np,1,,TRUE,\n")
    found = [
        (row["index"], row["grade"], row["critique"]) for row in export(run, labels=str(labels))
    ]
    assert found == [(0, 3, "Lucky."), (1, 9, None)]


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ({"index": 7}, "no candidate 7"),
        ({"index": None}, "needs the problem_id and index"),
        ({"text_hash": "0123"}, "another text"),
        ({"grade": 2}, "another label already"),
        ({"grade": 7.5}, "whole number"),
    ],
)
def test_a_bad_label_is_named(tmp_path, label, cause):
    run = make_run(tmp_path / "run", {"p": [("4", "correct")]})
    good = {"problem_id": "p", "index": 0, "grade": 9}
    write_rows(tmp_path / "labels.jsonl", [good, good | label])
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        export(run, labels=str(tmp_path / "labels.jsonl"))


def test_a_run_that_cannot_teach_a_critic_is_refused(tmp_path):
    run = make_run(tmp_path, {"p": [("4", "correct")]})
    with pytest.raises(InputError, match="1 labelled right and 0 wrong"):
        export(run)
    with pytest.raises(InputError, match="has no grades"):
        export(run, labels="grades")


def test_the_count_gives_the_true_reason_for_what_is_left_out(tmp_path):
    drawn = [("4", "correct"), ("5", "incorrect"), ("6", "incorrect", "only_thinking")]
    make_run(tmp_path, {"p": drawn, "q": drawn})
    with RunWriter(tmp_path) as writer:
        writer.add_problems([Problem("twin", "Problem q", "5")])
    exporter = Exporter(tmp_path, ExportConfig(format="critic"), CriticDataConfig(test_share=0))
    assert {row["problem_id"] for row in exporter.rows()} == {"p"}
    assert exporter.result.left_out == {DISPUTED: 3, "malformed": 1}
