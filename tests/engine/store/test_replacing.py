"""Replacing and dropping rows, and the labels that lapse with them."""

import random
import shutil
from dataclasses import replace

import pandas as pd
import pytest

from run_files import assert_reads_without_winnow, label, tables, watch_for_kills
from winnow.errors import InputError
from winnow.ingest.merge import merge
from winnow.records import Candidate, Check, Failure, Judgment, Problem, Score
from winnow.store import Run, RunWriter, journal
from winnow.store.schemas import USER

A = Problem("a", "2 + 2?", "5", {"unit": "m", "level": 1})
B = Problem("b", "1 + 1?", "2")
CUT_OFF, WHOLE = Candidate("a", 0, "4", "length"), Candidate("a", 1, "So 4")
OTHER = Candidate("b", 0, "2")
SCORERS = {
    "critic": {"readout": "critic"},
    "blind": {"readout": "critic", "hide_reference": True},
    "reward": {"readout": "outcome"},
}


@pytest.fixture
def out(tmp_path):
    """A writer of a run in which every candidate has every label."""
    with RunWriter(tmp_path / "run") as writer:
        writer.manifest.checker = "v1"
        writer.add_problems([A, B])
        writer.add_candidates([CUT_OFF, WHOLE, OTHER])
        subjects = [one.subject for one in (CUT_OFF, WHOLE, OTHER)]
        writer.add_labels("check", "v1", [(s, Check("incorrect", columns=())) for s in subjects])
        for name, about in SCORERS.items():
            writer.register("scorers", name, about)
            writer.add_labels("score", name, [(s, Score(1)) for s in subjects])
        writer.register("judges", "judge", {"rubric": "critique"})
        writer.add_labels("judge", "judge", [(s, Judgment(1, "")) for s in subjects])
        yield writer


def found(path, table, *columns):
    return [tuple(row.values()) for row in Run(path).table(table, columns).to_pylist()]


def makers(path, candidate):
    """Of the labels that this candidate has."""
    columns = {"checks": "checker", "scores": "scorer", "judgments": "judge"}
    rows = (r for t, c in columns.items() for r in found(path, t, "problem_id", "index", c))
    return {row[2] for row in rows if row[:2] == candidate.subject[:2]}


EVERYONE = {"v1", "judge", *SCORERS}


@pytest.mark.parametrize("text", ["4, and so on", CUT_OFF.text])
def test_a_continued_sample_loses_its_labels_even_if_only_its_ending_is_new(out, text):
    out.add_continuation_failures([(CUT_OFF.subject, Failure("error", "the server was down"))])
    assert found(out.path, "failures", "stage") == [("continue",)]
    out.replace_candidates([new := Candidate("a", 0, text, origin="continued")])
    assert (makers(out.path, new), makers(out.path, WHOLE)) == (set(), EVERYONE)
    out.add_labels("check", "v1", [(new.subject, Check("correct"))])
    live = tables(out.path)
    out.close()
    assert tables(out.path) == live and not live["failures"]
    assert found(out.path, "candidates", "text", "finish_reason")[0] == (text, "stop")
    assert found(out.path, "checks", "verdict")[0] == ("correct",)
    assert_reads_without_winnow(out.path)
    assert pd.read_parquet(out.path / "retired/candidates").finish_reason.tolist() == ["length"]


def test_a_corrected_reference_ends_the_labels_that_saw_it(out):
    label(out, WHOLE.subject, "correct")
    failed = [(WHOLE.subject, Failure("too_long", "")), (OTHER.subject, Failure("too_long", ""))]
    for name in "critic", "reward":
        out.add_labels("score", out.register("scorers", name, SCORERS[name] | {"v": 2}), failed)
    lapsed = out.correct_problems([replace(A, reference="4"), B]).lapsed
    assert lapsed == {"checks": 1, "scores": 2, "judgments": 2, "failures": 1}
    assert list(out.read().problems()) == [replace(A, reference="4"), B]
    assert makers(out.path, CUT_OFF) == {"blind", "reward"}
    assert makers(out.path, WHOLE) == {"blind", "reward", USER}
    assert makers(out.path, OTHER) == EVERYONE
    assert found(out.path, "failures", "problem_id", "maker") == [
        *[("a", "reward#2"), ("b", "critic#2"), ("b", "reward#2")]
    ]
    assert not any(out.correct_problems([replace(A, reference="4")]).lapsed.values())
    assert_reads_without_winnow(out.path)
    assert pd.read_parquet(out.path / "retired/problems").reference.tolist() == ["5"]


@pytest.mark.parametrize(
    ("extra", "lapsing"),
    [
        ({"unit": "km", "level": 1}, {"unit", "any"}),
        ({"unit": "m", "level": 2}, {"any"}),
        ({"level": 1}, {"unit", "any"}),
        ({"level": 1, "unit": "m"}, set()),
    ],
)
def test_a_changed_column_ends_the_checks_that_read_it(out, extra, lapsing):
    for name, columns in ("unit", ("unit",)), ("any", None):
        out.add_labels("check", name, [(WHOLE.subject, Check("correct", columns=columns))])
    out.correct_problems([replace(A, extra=extra)])
    assert makers(out.path, WHOLE) == EVERYONE | {"unit", "any"} - lapsing
    assert next(out.read().problems()).extra == extra


def test_only_a_stored_problem_with_its_own_text_is_corrected_or_dropped(out):
    before = tables(out.path)
    with pytest.raises(InputError, match="problem 'b' with another text"):
        out.correct_problems([replace(A, reference="4"), replace(B, text="1 + 2?")])
    with pytest.raises(InputError, match="no problem 'c'"):
        out.correct_problems([replace(A, id="c")])
    with pytest.raises(InputError, match="no problem 'c'"):
        out.drop_problems(["a", "c"])
    assert tables(out.path) == before


def test_the_users_verdict_outlasts_a_new_checker(out):
    def verdict():
        row = out.read().outcomes().to_pylist()[1]
        return row["verdict"], row["decided_by"]

    label(out, WHOLE.subject, "undecided")
    label(out, WHOLE.subject, "correct")
    out.manifest.checker = "v2"
    out.save_manifest()
    out.add_labels("check", "v2", [(WHOLE.subject, Check("incorrect"))])
    assert verdict() == ("correct", "user")
    assert len(found(out.path, "checks", "index")) == 3


def test_a_models_verdict_replaces_the_rules_and_its_failure_stands_until_then(out, tmp_path):
    name = out.register("verifiers", "v", {"model": {"name": "v"}})
    out.settle_checks(name, [(one.subject, Failure("refused", "")) for one in (WHOLE, OTHER)])
    out.settle_checks(name, [(WHOLE.subject, Check("correct", reference="5"))])
    out.close()
    merge([out.path], tmp_path / "merged")
    for path in out.path, tmp_path / "merged":
        assert found(path, "checks", "verdict", "decided_by", "verifier", "reference")[:2] == [
            ("incorrect", "rules", None, None),
            ("correct", "model", "v", "5"),
        ]
        assert found(path, "failures", "problem_id", "stage", "maker") == [("b", "verify", "v")]
        assert list(Run(path).manifest.verifiers) == ["v"]


def test_rows_wait_for_a_damaged_file_to_be_restored(out, tmp_path):
    out.close()
    before = tables(out.path)
    for table in "problems", "candidates":
        shutil.move(part := next(out.path.glob(f"{table}/*.parquet")), tmp_path / "away")
        with RunWriter(out.path) as writer:
            writer.forget_failures()
        shutil.move(tmp_path / "away", part)
        assert tables(out.path) == before


CHANGES = {
    "continue": lambda out: out.replace_candidates([Candidate("a", 0, "4")]),
    "correct": lambda out: out.correct_problems([replace(A, reference="4")]),
    "drop": lambda out: out.drop_problems(["a"]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_kill_at_any_step_leaves_no_label_on_what_it_was_not_made_for(out, change):
    out.close()
    before = tables(out.path)
    with watch_for_kills(out.path) as killed, RunWriter(out.path) as writer:
        CHANGES[change](writer)
    after = tables(out.path)
    assert len(killed) > 8 and after != before
    for run in killed[:: 1 + len(killed) // 20]:
        now = tables(run)
        subjects = now["problems"], now["candidates"]
        if subjects == (before["problems"], before["candidates"]):
            assert all(row in now[name] for name in ("checks", "scores") for row in after[name])
        else:
            assert now == after
        with RunWriter(run) as writer:
            CHANGES[change](writer)
        assert tables(run) == after
        assert len(Run(run).view("scores")) == len(after["scores"])


def test_a_problem_whose_dropping_was_killed_comes_back_with_no_candidates(out):
    with watch_for_kills(out.path) as killed:
        out.drop_problems(["a"])
    run = next(run for run in killed if Run(run).manifest.dropped)
    with RunWriter(run) as writer:
        writer.add_problems([replace(A, text="Another")])
    assert found(run, "problems", "problem") == [(B.text,), ("Another",)]
    assert found(run, "candidates", "problem_id") == [("b",)]


class Model:
    """What a run should hold, in dicts."""

    def __init__(self):
        self.texts, self.scores, self.checks = {}, {}, {}

    def forget(self, tables, wanted):
        for table in tables:
            for key in [key for key in table if wanted(key)]:
                del table[key]


def random_step(rng, out, model, number):
    problem, index, maker = rng.choice("ab"), rng.randrange(3), rng.choice(["critic", "reward"])
    key = problem, index
    new = Candidate(*key, rng.choice("xy"))
    kind = rng.choice(
        ["add"] * 3 + ["label"] * 6 + ["continue", "rescore", "user", "correct", "drop"]
    )
    if kind == "add" or key not in model.texts:
        out.add_candidates([new])
        model.texts.setdefault(key, new.text)
        return
    subject = Candidate(*key, model.texts[key]).subject
    if kind == "label":
        out.add_labels("score", maker, [(subject, Score(number))])
        out.add_labels("check", "v1", [(subject, Check("incorrect", str(number)))])
        model.scores.setdefault((*key, maker), number)
        model.checks.setdefault(key, (str(number), "rules"))
    elif kind == "continue":
        out.replace_candidates([new])
        model.texts[key] = new.text
        model.forget([model.scores, model.checks], lambda k: k[:2] == key)
    elif kind == "rescore":
        out.replace_labels("score", maker, [(subject, Score(number))])
        model.scores[*key, maker] = number
    elif kind == "user":
        label(out, subject, "correct", str(number))
        model.checks[key] = str(number), "user"
    elif kind == "correct":
        out.correct_problems([Problem(problem, "?", str(number))])
        model.forget([model.scores], lambda k: (k[0], k[2]) == (problem, "critic"))
        model.forget([model.checks], lambda k: k[0] == problem and model.checks[k][1] != "user")
    else:
        out.drop_problems([problem])
        out.add_problems([Problem(problem, "?")])
        model.forget([model.texts, model.scores, model.checks], lambda k: k[0] == problem)


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_changes_and_kills_leaves_what_a_dict_would_hold(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(journal, "_SEGMENT_BYTES", 6000)
    rng, model, out = random.Random(seed), Model(), RunWriter(tmp_path)
    out.manifest.checker = "v1"
    for name in "critic", "reward":
        out.register("scorers", name, SCORERS[name])
    out.add_problems([Problem("a", "?"), Problem("b", "?")])
    for number in range(60):
        random_step(rng, out, model, number)
        if number % 10 == 9:
            out.close(seal=rng.random() < 0.3)
            for table, held, columns in [
                ("candidates", {(*k, v) for k, v in model.texts.items()}, ["text"]),
                ("scores", {(*k, v) for k, v in model.scores.items()}, ["scorer", "score"]),
                ("checks", {k + v for k, v in model.checks.items()}, ["answer", "decided_by"]),
            ]:
                assert sorted(found(tmp_path, table, "problem_id", "index", *columns)) == sorted(
                    held
                )
            out = RunWriter(tmp_path)
    out.close()
    assert_reads_without_winnow(tmp_path)
