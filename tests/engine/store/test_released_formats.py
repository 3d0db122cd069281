"""A run that a release wrote must open, whole, in every later one. Never rewrite these fixtures.

Format 1 holds SmolLM2's samples and grades. Its judgments and step scores are made up, and the
step scores lie in a segment that was never sealed.

Format 2 is made up. Its last job was killed, and left a replaced sample and a replaced verdict in
segments.

Format 3 holds SmolLM2's samples with their top log-probabilities, a stand-in's picks and a user's
verdict. Its last job got SIGTERM, and left a segment and some unfinished samples.

The JSON beside each folder has the rows that count.
"""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import winnow
from run_files import assert_reads_without_winnow, tables, watch_for_kills
from winnow.config.export import ExportConfig
from winnow.data.problems import content_id
from winnow.ingest.merge import merge
from winnow.records import Candidate, Problem
from winnow.remote.ledger import read_spend
from winnow.selection.export import export
from winnow.store import Manifest, RunWriter
from winnow.store.manifest import FORMAT

FIXTURES = Path(__file__).parents[2] / "fixtures"
ROWS = json.loads((FIXTURES / "run-format-1.json").read_text())
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "run-format-1", tmp_path / "run")


def held(folder, released=ROWS):
    """Only the columns of that release: a later one may add others."""
    run = winnow.Run(folder)
    return {name: run.table(name, list(rows[0])).to_pylist() for name, rows in released.items()}


def test_every_row_is_read_before_and_after_a_writer_has_opened_it(folder):
    assert list(folder.glob("scores/*.arrow"))
    assert held(folder) == ROWS
    assert read_spend(folder)["stand-in"].calls == 20
    RunWriter(folder).close()
    assert held(folder) == ROWS


@pytest.mark.parametrize("number", [2, 3])
def test_a_later_format_is_read_before_and_after_a_writer_has_opened_it(tmp_path, number):
    folder = shutil.copytree(FIXTURES / f"run-format-{number}", tmp_path / "run")
    rows = json.loads((FIXTURES / f"run-format-{number}.json").read_text())
    assert Manifest.load(folder).format == number
    assert list(folder.glob("candidates/*.arrow"))
    assert held(folder, rows) == rows
    RunWriter(folder).close()
    assert held(folder, rows) == rows
    assert_reads_without_winnow(folder)
    run = winnow.Run(folder)
    hashes = [candidate.hashes for candidate in run.candidates(run.index.rows)]
    assert hashes == [(row["text_hash"], row["solution_hash"]) for row in rows["candidates"]]


def test_format_3_resumes_from_its_stored_settings_and_unfinished_samples(tmp_path, smollm):
    folder = shutil.copytree(FIXTURES / "run-format-3", tmp_path / "run")
    rows = json.loads((FIXTURES / "run-format-3.json").read_text())
    begun = pq.read_table(folder / "partial" / "candidates").to_pylist()
    problems = [
        {"id": row["problem_id"], "problem": row["problem"], "answer": row["reference"]}
        for row in rows["problems"]
    ]
    for path in (folder / "partial" / "candidates").iterdir():  # no redrawn sample has these values
        table = pq.read_table(path)
        marks = pa.array([[-9.0] * row["tokens"] for row in begun], table["logprobs"].type)
        pq.write_table(
            table.set_column(table.column_names.index("logprobs"), "logprobs", marks), path
        )
    run = winnow.run(problems, model=smollm, out=folder, dtype="float32", in_process=True)
    found = {(row["problem_id"], row["index"]): row for row in run.table("candidates").to_pylist()}
    assert len(found) == 10 and all(row in found.values() for row in rows["candidates"])
    assert begun and not (folder / "partial").exists()
    for row in begun:
        whole = found[row["problem_id"], row["index"]]
        assert whole["top_logprobs"][: row["tokens"]] == row["top_logprobs"]
        assert whole["logprobs"][: row["tokens"]] == [-9.0] * row["tokens"]


def test_reading_format_1_changes_no_file(folder):
    def files():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = files()
    assert {row["model"] for row in tables(folder)["candidates"]} == {SMOLLM}
    assert files() == before


@pytest.mark.parametrize("how", ["migrated", "merged"])
def test_the_new_columns_are_filled_in(folder, tmp_path, how):
    if how == "migrated":
        RunWriter(folder).close()
    else:
        merge([folder], folder := tmp_path / "merged")
    assert Manifest.load(folder).format == FORMAT
    assert_reads_without_winnow(folder)
    found = tables(folder)
    facts = {
        (c["model"], c["origin"], c["finish_reason"], c["token_limit"]) for c in found["candidates"]
    }
    assert facts == {(SMOLLM, "drawn", "stop", None), (SMOLLM, "drawn", "length", 48)}
    references = {row["problem_id"]: row["reference"] for row in ROWS["problems"]}
    assert [(c["decided_by"], c["reference"]) for c in found["checks"]] == [
        ("rules", references[row["problem_id"]]) for row in ROWS["checks"]
    ]


def test_a_run_that_was_being_read_goes_on_after_its_migration(folder):
    run = winnow.Run(folder)
    run.table("checks")
    RunWriter(folder).close()
    assert run.table("candidates", list(ROWS["candidates"][0])).to_pylist() == ROWS["candidates"]


def test_after_a_kill_at_any_step_of_the_migration_it_opens_grows_and_exports(folder, tmp_path):
    def exported(run):
        export(run, out := tmp_path / f"{run.name}.jsonl", ExportConfig(scorer=SMOLLM))
        return out.read_text()

    before = exported(folder)
    with watch_for_kills(folder) as killed:
        RunWriter(folder).close()
    assert len(before.splitlines()) == 8
    assert len(killed) > 5 and {Manifest.load(run).format for run in killed} == {1, FORMAT}
    migrated, new = tables(folder), Candidate(ROWS["candidates"][0]["problem_id"], 4, "new")
    for run in killed:
        assert held(run) == ROWS
        assert exported(run) == before
        RunWriter(run).close()
        assert tables(run) == migrated
        with RunWriter(run) as writer:
            writer.add_candidates([new])
        assert len(held(run)["candidates"]) == len(ROWS["candidates"]) + 1
        assert exported(run) == before
    assert_reads_without_winnow(killed[3])


KILLED_BEFORE_THE_CHECKS = """
import os, pathlib, signal, sys
from winnow.store import RunWriter

def replace(draft, path):
    if path.parent.name == "checks":
        os.kill(os.getpid(), signal.SIGKILL)
    os.replace(draft, path)

pathlib.Path.replace = replace
RunWriter(sys.argv[1])
"""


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


def test_the_job_that_made_it_finds_nothing_to_draw_after_a_killed_migration(folder, smollm):
    killed = subprocess.run([sys.executable, "-c", KILLED_BEFORE_THE_CHECKS, folder])
    assert killed.returncode == -signal.SIGKILL and Manifest.load(folder).format == 1
    problems = [
        {"id": row["problem_id"], "problem": row["problem"], "answer": row["reference"]}
        for row in ROWS["problems"]
    ]
    settings = {"n": 4, "max_tokens": 48, "max_model_len": 200, "temperature": 0.7}
    settings |= {"logprobs": True, "dtype": "float32", "in_process": True}
    winnow.run(problems, model=smollm, out=folder, **settings)
    assert held(folder)["candidates"] == ROWS["candidates"]
    assert Manifest.load(folder).format == FORMAT
