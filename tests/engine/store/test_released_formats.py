"""A run that a release wrote must open, whole, in every later one. Never rewrite these fixtures.

Format 1 holds SmolLM2's samples and grades. Its judgments and step scores are made up, and the
step scores lie in a segment that was never sealed.
"""

import json
import shutil
from pathlib import Path

import pytest

import winnow
from winnow.data.problems import content_id
from winnow.records import Problem
from winnow.remote.ledger import read_spend
from winnow.store import RunWriter

FIXTURES = Path(__file__).parents[2] / "fixtures"
ROWS = json.loads((FIXTURES / "run-format-1.json").read_text())
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "run-format-1", tmp_path / "run")


def held(folder):
    """Only the columns of that release: a later one may add others."""
    run = winnow.Run(folder)
    return {name: run.table(name, list(rows[0])).to_pylist() for name, rows in ROWS.items()}


def test_every_row_is_read_before_and_after_a_writer_has_opened_it(folder):
    assert list(folder.glob("scores/*.arrow"))
    assert held(folder) == ROWS
    assert read_spend(folder)["stand-in"].calls == 20
    RunWriter(folder).close()
    assert held(folder) == ROWS


def test_its_hashes_are_still_made_the_same_way(folder):
    run = winnow.Run(folder)
    hashes = [(c.text_hash, c.solution_hash) for c in run.candidates(run.index.rows)]
    assert hashes == [(row["text_hash"], row["solution_hash"]) for row in ROWS["candidates"]]
    assert content_id(Problem("", "What is 17 + 25?", "042")) == "d9149f1df6a1550d"


def test_it_is_exported_and_reported(folder, cli, tmp_path):
    exported = cli("export", folder, "--scorer", SMOLLM, "--out", tmp_path / "sft.jsonl", "--json")
    assert json.loads(exported.stdout)["rows"] == 8
    report = json.loads(cli("report", folder, "--json").stdout)
    assert report["runs"][0]["accuracy"][0]["accuracy"]["value"] == pytest.approx(1 / 3)


def test_the_job_that_made_it_finds_nothing_to_draw(folder, smollm):
    problems = [
        {"id": row["problem_id"], "problem": row["problem"], "answer": row["reference"]}
        for row in ROWS["problems"]
    ]
    settings = {"n": 4, "max_tokens": 48, "max_model_len": 200, "temperature": 0.7}
    settings |= {"logprobs": True, "dtype": "float32", "in_process": True}
    winnow.run(problems, model=smollm, out=folder, **settings)
    assert held(folder)["candidates"] == ROWS["candidates"]
