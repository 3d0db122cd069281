"""A data card says of the shards only what they hold."""

import random
import re
from collections import Counter

import pytest

import winnow
from winnow.config.overlap import ExcludeConfig
from winnow.data import read_rows, write_rows
from winnow.records import Candidate, Check, Problem, Score
from winnow.selection.exclusion import Exclusion
from winnow.store import RunWriter

WORDS = [
    "apples",
    "boats",
    "coins",
    "doors",
    "eagles",
    "forks",
    "goats",
    "hats",
    "inns",
    "jars",
    "kites",
    "lamps",
    "mills",
    "nets",
]
TEXTS = [
    f"How many {' and '.join(random.Random(number).sample(WORDS, 7))} are there in shop {number}?"
    for number in range(8)
]


def make_run(path, draw, tests, problems=range(8), prefix="p"):
    """As a job leaves it, which may have been given --exclude only after it had sampled."""
    with RunWriter(path) as out:
        out.manifest.checker = "c"
        out.manifest.sampling = {"model": {"name": f"{path}/checkpoints/teacher"}}
        scorer = out.register("scorers", f"{path.parent}/critic", {"readout": "outcome"})
        asked = [Problem(f"{prefix}{number}", TEXTS[number], "1") for number in problems]
        exclusion = Exclusion(ExcludeConfig(exclude=tuple(map(str, tests))), None)
        exclusion.search(asked)
        exclusion.keep_in(out)
        out.manifest.excluded = [
            {name: getattr(one, name) for name in one.__slots__} for one in exclusion.matches
        ]
        out.save_manifest()
        for problem in asked:
            if not exclusion.excludes(problem) or draw.random() < 0.5:
                out.add_problems([problem])
                for index in range(3):
                    out.add_candidates([one := Candidate(problem.id, index, f"{draw.random()}")])
                    verdict = (
                        "correct"
                        if index == 0 or (index == 1 and draw.random() < 0.5)
                        else "incorrect"
                    )
                    out.add_labels("check", "c", [(one.subject, Check(verdict))])
                    out.add_labels("score", scorer, [(one.subject, Score(draw.random()))])
    return path


def table_after(card, lead):
    found = re.search(rf"{re.escape(lead)}.*?\| --- .*?\n((?:\|[^\n]*\n)*)", card, re.S)
    return [line.strip("| ").split(" | ") for line in found[1].splitlines()] if found else []


@pytest.mark.parametrize("seed", range(14))
def test_the_card_agrees_with_the_shards(tmp_path, seed):
    draw, leaks, runs = random.Random(seed), set(), []

    def some_tests(name):
        if draw.random() < 0.4:
            return []
        leaks.update(own := draw.sample(range(8), draw.randint(0, 1)))
        texts = [f"Name {name} things of another kind, all different.", *(TEXTS[n] for n in own)]
        write_rows(file := tmp_path / name / "test.jsonl", [{"problem": text} for text in texts])
        return [file]

    for name in "abc"[: draw.randint(1, 3)]:
        problems, prefix = draw.sample(range(8), 6), draw.choice("pq")
        runs.append(make_run(tmp_path / name / "run", draw, some_tests(name), problems, prefix))
    checked = [file.parent.name for file in tmp_path.glob("*/test.jsonl")]
    for file in tmp_path.glob("*/test.jsonl"):
        file.unlink()
    format = ["sft", "dpo", "best", "prompts", "pass-rates", "critic", "candidates"][seed % 7]
    settings = {"format": format, "exclude": some_tests("mine")}
    checked += ["mine"] * len(settings["exclude"])
    if format != "critic" and draw.random() < 0.5:
        settings["max_pass_rate"] = 0.6
    if format in ("sft", "dpo", "candidates"):
        settings |= {"keep": draw.randint(1, 3), "reject": draw.choice(["7$", "^0.1"])}
    winnow.export(runs, out := tmp_path / "out", **settings)

    rows, card = [row.values for row in read_rows(out / "data")], (out / "README.md").read_text()
    numbers = {int(row["problem_id"][1:]) for row in rows}
    assert f"{len(rows)} rows from {len(numbers)} problems" in card
    kept = [row for row in rows if row.get("kept", True)]
    assert not leaks & {int(row["problem_id"][1:]) for row in kept}
    left_out = {cells[0] for cells in table_after(card, "Problems left out")}
    assert not left_out & {row["problem_id"] for row in rows}
    assert {int(name[1:]) for name in left_out} <= leaks
    named = [cells[0] for cells in table_after(card, "was checked against these")]
    assert sorted(named) == sorted(f"{name}-test" for name in checked)
    assert ("was not checked" in card) == (not checked)
    models = Counter(row[name] for row in kept for name in row if name.endswith("model"))
    assert {name: int(n) for name, n in table_after(card, "| model | kept")} == models
    assert tmp_path.name not in (card + str(rows)).replace("\\_", "_")


def test_the_matches_that_an_earlier_version_listed_are_left_out_of_a_pool(tmp_path):
    runs = [make_run(tmp_path / name, random.Random(0), []) for name in "ab"]
    with RunWriter(runs[0]) as out:
        out.manifest.excluded = [
            {"problem_id": "p3", "test_set": "t", "test_id": "1", "overlap": 1}
        ]
        out.save_manifest()
    winnow.export(runs, out := tmp_path / "out")
    assert "p3" not in {row.values["problem_id"] for row in read_rows(out / "data")}
    assert table_after((out / "README.md").read_text(), "left out") == [["p3", "t", "1", "1"]]


def test_labels_find_their_run_by_the_name_that_a_pool_gives_it(tmp_path):
    runs = [make_run(tmp_path / name / "run", random.Random(name), [], [0]) for name in "ab"]
    table = winnow.candidates(runs).read_all().to_pylist()
    assert {row["run"] for row in table} == {"a/run", "b/run"}
    assert {row["model"] for row in table} == {"teacher", "teacher#2"}
    assert winnow.correct(runs[1], labels=[row | {"correct": True} for row in table]).labels == 3
