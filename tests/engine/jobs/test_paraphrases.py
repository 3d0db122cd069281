"""Paraphrases of test problems: a real embedding model finds them, and a verifier rules."""

import functools
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import winnow
from api_server import ApiServer, prompt_of
from winnow.data import read_rows, write_rows
from winnow.remote.ledger import read_spend
from winnow.selection.overlap import paraphrases
from winnow_serving.cli.main import cli

pytest.importorskip("sentence_transformers")

TEST = "A train covers 150 miles in 3 hours. What is its average speed in miles per hour?"
PROBLEMS = {
    "restated": "How fast, on average, is a train that needs 3 hours to travel 150 miles?",
    "other question": "A train covers 150 miles in 3 hours. How many minutes does each mile take?",
    "other numbers": "How fast, on average, is a train that needs 4 hours to travel 220 miles?",
    "unrelated": "How many diagonals has a regular hexagon?",
}
FLAGS = {
    "exclude": "tests.jsonl",
    "exclude_threshold": 0.8,
    "exclude_paraphrases": True,
    "embedding_model": "sentence-transformers/all-MiniLM-L6-v2",
}
load_once = functools.cache(paraphrases._load)


@pytest.fixture
def server(tmp_path, monkeypatch):
    def reply(body):
        if body["model"] != "verifier":
            return "\\boxed{50}"
        return server.ruling or f"Equivalent: [[{'no' if 'minutes' in prompt_of(body) else 'yes'}]]"

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(paraphrases, "_load", load_once)
    write_rows("tests.jsonl", [{"problem": TEST}])
    write_rows("p.jsonl", [{"id": k, "problem": p, "answer": 50} for k, p in PROBLEMS.items()])
    with ApiServer(reply) as server:
        server.ruling = None
        server.asked = lambda: [a.body for a in server.arrivals if a.body["model"] == "verifier"]
        yield server


def run(server, **settings):
    done = winnow.run(
        "p.jsonl", out="run", model="m", base_url=server.url, in_process=True, **settings
    )
    return done.table("problems")["problem_id"].to_pylist()


def kinds(path):
    return {row.values["problem_id"]: row.values["kind"] for row in read_rows(path)}


def test_a_verifier_rules_once_on_each_pair(server):
    for _ in range(2):
        assert run(server, **FLAGS, verifier_model="verifier") == list(PROBLEMS)[1:]
    assert run(server) == list(PROBLEMS)[1:]  # the run remembers its test set and the rulings
    assert len(server.asked()) == read_spend(Path("run"))["verifier"].calls == 2
    assert all(TEST in prompt_of(body) for body in server.asked())
    assert kinds("run/matches.csv") == {"restated": "paraphrase", "other question": "different"}


def test_with_no_ruling_they_are_kept_and_listed_until_an_export_settles_them(server, caplog):
    server.ruling = "Who knows?"
    assert run(server, **FLAGS, verifier_model="verifier") == list(PROBLEMS)
    assert "may be paraphrases of test problems: 2" in caplog.text
    assert set(kinds("run/matches.csv").values()) == {"similar"}

    server.ruling, before = None, len(server.asked())
    flags = ["--exclude-paraphrases", "--embedding-model", FLAGS["embedding_model"], "--json"]
    flags += ["--verifier-model", "verifier", "--verifier-base-url", server.url, "--in-process"]
    for _ in range(2):
        done = CliRunner().invoke(cli, ["export", "run", "--out", "a.jsonl", *flags])
        assert [one["problem_id"] for one in json.loads(done.stdout)["matches"]] == ["restated"]
    assert len(server.asked()) == before + 2 and len(list(read_rows("a.jsonl"))) == 3
    assert kinds("a.jsonl.matches.csv")["restated"] == "paraphrase"
