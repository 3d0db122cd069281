"""Several sources in one job: their ids, their twins, and their test sets."""

import csv
import json
from pathlib import Path

import pytest

import scripted
import winnow
from winnow.data import read_rows, write_rows
from winnow.errors import InputError
from winnow.ingest.merge import merge
from winnow.records import Candidate, digest
from winnow.store import Run, RunWriter

HALF, SUM, ROOT = r"What is $\frac{4}{2}$?", "What is 0 + 1?", r"Simplify $\sqrt{4}$."


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO")


def job(sources, out="run", **settings):
    """Sample i answers i. Returns the ids of the problems that were sampled."""
    drawn = set()

    def sample(key):
        drawn.add(key[0])
        return Candidate(*key, f"\\boxed{{{key[1]}}}", tokens=3)

    scripted.job(Path(out), sources, sample, **{"n": 3} | settings)
    return sorted(drawn)


def write(name, *rows, columns=("id", "problem", "answer")):
    write_rows(name, [dict(zip(columns, row, strict=True)) for row in rows])
    return name


def exported(runs="run", format="verl", **settings):
    Path("out.jsonl").unlink(missing_ok=True)
    winnow.export(runs, out="out.jsonl", format=format, **settings)
    return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


def matches(path="run/matches.csv"):
    return [row.values for row in read_rows(path)]


def rule(same, path="run/matches.csv", to=None):
    """As a spreadsheet saves it."""
    rows = [row | {"same": same} for row in matches(path)]
    with Path(to or path).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def test_each_source_is_read_by_its_own_columns_and_named_in_exports():
    a = write("a.jsonl", (1, HALF, 2))
    b = write("b.parquet", (1, SUM, "So #### 1"), columns=("id", "question", "solution"))
    c = write("c.csv", (1, ROOT, 2), columns=("id", "task", "gold"))
    assert job([a, b, f"mine={c}"], problem_column="task") == ["a/1", "b/1", "mine/1"]
    for format in "verl", "sft", "dpo", "prompts", "best", "pass-rates":
        assert [row["data_source"] for row in exported(format=format)] == ["a", "b", "mine"]
    with pytest.raises(InputError, match="no source has the column 'text' for --problem-column"):
        job([a, b], problem_column="text")


def test_sources_of_one_file_name_are_told_apart_by_their_folders():
    sources = [write("x/test.jsonl", (1, HALF, 2)), write("y/test.jsonl", (1, SUM, 1))]
    assert job(sources) == ["x-test/1", "y-test/1"]


def test_a_stored_run_keeps_its_ids_whatever_sources_come_and_go():
    a, b = write("a.jsonl", (1, HALF, 2), (2, ROOT, 2)), write("b.jsonl", (1, SUM, 1), (2, HALF, 2))
    assert job(a) == ["1", "2"]
    winnow.correct("run", drop="2")
    with pytest.raises(InputError, match="another text"):
        job(b)
    assert job([b, a]) == ["b/1"]
    assert job([a, b]) == job(a) == []
    renamed = write("new.jsonl", (1, SUM, 1))
    assert job([a, renamed]) == []
    assert [problem.id for problem in Run("run").problems()] == ["1", "b/1"]


def test_twins_are_sampled_once_and_listed(caplog):
    a = write("a.jsonl", (1, HALF, None), (2, SUM, 1))
    respelt = r"3. What is \(\dfrac42\)? Let's think step by step."
    b = write("b.jsonl", (1, respelt, 2), (2, "What is 0+1?", "1.0"), (3, "What is 0 + 2?", 2))
    assert job([a, b]) == ["a/2", "b/1", "b/3"]  # of the first two, the one with a reference
    assert job([b, a]) == [] and len(exported()) == 3
    assert {(m["kind"], m["problem_id"], m["other_id"]) for m in matches()} == {
        ("twin", "a/1", "b/1"),
        ("twin", "b/2", "a/2"),
    }
    assert "does not have" not in caplog.text


@pytest.mark.parametrize("columns", [("id", "problem", "answer"), ("row", "problem", "answer")])
@pytest.mark.parametrize("wrong", ["a", "b"])
def test_twins_that_disagree_stay_out_of_exports_until_one_is_corrected(caplog, columns, wrong):
    def sources(**answers):
        return [write(f"{n}.jsonl", (1, HALF, answers.get(n, 2)), columns=columns) for n in "ab"]

    assert len(job(sources(**{wrong: 1}))) == 1
    assert "come twice with different references: 1" in caplog.text
    merge(["run"], "merged")
    assert exported() == exported(format="sft") == exported("merged") == []
    assert [row["kind"] for row in matches()] == ["dispute"]
    assert job(sources()) == []
    assert [row["reward_model"]["ground_truth"] for row in exported()] == ["2"]
    assert "disputed_references" not in exported()[0]
    assert exported(format="sft")[0]["messages"][1]["content"] == "\\boxed{2}"


def test_the_user_may_say_that_twins_are_none():
    sources = [write("a.jsonl", (1, HALF, 1)), write("b.jsonl", (1, HALF, 2))]
    job(sources)
    rule("FALSE")
    assert job(sources) == ["b/1"] and job(sources) == []
    assert len(exported()) == 2


def test_twins_within_an_imported_run_are_one_problem():
    columns = ("problem_id", "problem", "answer", "response")
    rows = [(1, HALF, 2, "1"), (2, f"Q1: {HALF}", 2, "2"), (3, SUM, 1, "1"), (4, f"{SUM} ", 0, "0")]
    winnow.score(write("c.jsonl", *rows, columns=columns), out="run", in_process=True)
    [pair] = exported(format="dpo")
    assert (pair["problem_id"], pair["prompt"][0]["content"]) == ("2", f"Q1: {HALF}")
    assert [row["extra_info"]["pass_rate"] for row in exported()] == [0.5]


def test_a_mended_reference_moves_no_problem_to_another_shard():
    def shards(answer):
        rows = [{"problem": f"What is {n} + 0?", "answer": answer} for n in range(12)]
        return [len(job(rows, f"shard{at}", shard=f"{at}/2")) for at in range(2)]

    first = shards("0")
    assert sum(first) == 12 and all(first) and shards("1") == [0, 0]


def test_a_shard_that_an_earlier_release_began_keeps_its_problems():
    rows = [{"problem": f"What is {n} + 0?", "answer": "0"} for n in range(12)]
    job(rows, "whole", n=1)
    own = [p for p in Run("whole").problems() if int(digest("shard", p.id), 16) % 2 == 0]
    with RunWriter("run") as writer:
        writer.add_problems(own)
    assert job(rows, shard="0/2") == sorted(problem.id for problem in own)


def test_the_file_of_matches_shows_both_texts_and_takes_corrections():
    tests = write("tests.jsonl", ("t", ROOT, 2))
    a = write("a.jsonl", ("copy", f"Hello. {ROOT}", 2), ("sibling", ROOT.replace("4", "1"), 1))
    assert job(a, exclude=tests) == ["sibling"]
    assert [(m["problem_id"], m["same"], m["other_problem"]) for m in matches()] == [
        ("copy", "true", ROOT),
        ("sibling", "false", ROOT),
    ]
    rule("no", to="mine.csv")
    assert job(a, exclude=tests, matches="mine.csv") == ["copy"]
    Path(tests).unlink()  # the run keeps its test sets, and the ruling
    assert len(exported()) == 2
    rule("yes")
    merge(["run"], "merged")
    assert exported() == [] and len(matches("out.jsonl.matches.csv")) == 2
    Path("out.jsonl.matches.csv").unlink()
    assert exported("merged") == []
    rule("perhaps")
    with pytest.raises(InputError, match=r"matches\.csv, line 2: same must be true or false"):
        exported()


def test_a_ruling_that_is_taken_back_does_not_live_on_beside_an_export():
    a = write("a.jsonl", ("sum", SUM, 1), ("copy", ROOT, 2))
    job(a)
    job(a, exclude=write("tests.jsonl", ("t", ROOT, 2)))
    rule("no")
    assert len(exported()) == 2
    rule("yes")
    assert [row["problem_id"] for row in exported(format="prompts")] == ["sum"]


def test_a_ruling_outlasts_the_file_of_a_test_set_that_has_a_system_prompt():
    tests = write("tests.jsonl", ("Be brief.", ROOT, 2), columns=("system", "problem", "answer"))
    a = write("a.jsonl", ("sum", SUM, 1), ("sibling", ROOT.replace("4", "1"), 1))
    assert job(a, exclude=tests) == ["sibling", "sum"]
    rule("yes")
    assert [row["problem_id"] for row in exported(format="prompts")] == ["sum"]


def test_a_run_keeps_its_test_sets_until_they_are_reset():
    a = write("a.jsonl", ("copy", ROOT, 2), ("other", SUM, 1))
    assert job(a, exclude=write("tests.jsonl", ("t", ROOT, 2))) == ["other"]
    assert job(a) == []
    assert job(a, reset="exclude") == ["copy"] and len(exported()) == 2
