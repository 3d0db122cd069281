"""A model writes new problems."""

import json
import re
from collections import Counter

import pytest

import winnow
from api_server import ApiServer, prompt_of
from winnow.config.job import Job
from winnow.data import read_problems, write_rows
from winnow.errors import InputError, WinnowError
from winnow.pipeline.generate import estimate_generating, generate_from

SEED = "A farmer has 12 hens and buys 5 more. How many hens has she now?"
TEST = "A train covers 240 km in 3 hours at a steady speed. How far does it go in 5 hours?"
NEW = "What is the sum of the first 40 odd numbers?"


@pytest.fixture
def seeds(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    row = {"id": "hens", "problem": SEED, "answer": "seventeen", "system": "Box your answer."}
    write_rows(tmp_path / "seeds.jsonl", [row])
    return str(tmp_path / "seeds.jsonl")


def writer(server, **values):
    return Job({"model": "m", "base_url": server.url, "in_process": True, **values})


def counting():
    numbers = Counter()

    def reply(_):
        numbers["calls"] += 1
        return f"What is {numbers['calls']} squared?"

    return reply


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_only_whole_new_problems_are_written_and_the_rest_are_counted(tmp_path, seeds):
    replies = [
        {"reasoning_content": "Let me think. " * 5000, "content": f"\n{NEW}\n"},
        f"<think>Again.</think>Problem 1: {NEW.replace(' ', '  ')}",
        SEED,
        f"{TEST} Think step by step.",
        {"content": "What is the", "finish_reason": "length"},
        "<think>Perhaps a triangle",
        " ",
    ]
    write_rows(test_set := tmp_path / "held.jsonl", [{"problem": TEST}])
    with ApiServer(lambda _: replies.pop()) as server:
        job = writer(server, n=len(replies), exclude=str(test_set))
        done = generate_from(seeds, str(out := tmp_path / "new.jsonl"), job)
    [row] = rows(out)
    assert row == {"problem": row["problem"], "seed_id": "hens", "seed_text": SEED}
    assert " ".join(row["problem"].split()).endswith(NEW)
    assert done.complete and len(done.left_out) == sum(done.left_out.values()) == 6
    assert SEED in server.prompts()[0] and not re.search("seventeen|Box", server.prompts()[0])
    assert [problem.reference for problem in read_problems(out)] == [None]


def test_it_resumes_with_its_prompt_and_a_majority_stands_in(tmp_path, seeds, cli):
    out, prompt = tmp_path / "new.jsonl", tmp_path / "prompt.txt"
    prompt.write_text("Vary {this}: {problem}")
    with ApiServer(counting()) as server:
        flags = "--from", seeds, "--model", "m", "--base-url", server.url, "--out", out
        done = cli("generate", *flags, "-n", 2, "--prompt", f"@{prompt}", "--json")
        assert json.loads(done.stdout)["count"] == 2
        before = rows(out)
        assert estimate_generating(seeds, str(out), Job({"n": 3})).calls == 1
        assert generate_from(seeds, str(out), Job({"n": 3})).count == 3
    assert server.prompts() == [f"Vary {{this}}: {SEED}"] * 3 and rows(out)[:2] == before

    with pytest.raises(InputError, match="Give problems to `winnow run`"):
        winnow.export(out, out=tmp_path / "sft.jsonl")
    with ApiServer(lambda body: f"\\boxed{{{int(prompt_of(body).split()[2]) ** 2}}}") as server:
        values = {"model": "m", "base_url": server.url, "n": 3, "majority_reference": True}
        winnow.run(out, out=tmp_path / "run", **values)
    winnow.export(tmp_path / "run", out=tmp_path / "sft.jsonl", carry="seed_id")
    assert [row["seed_id"] for row in rows(tmp_path / "sft.jsonl")] == ["hens"] * 3


def test_a_spent_limit_keeps_what_was_paid_for(tmp_path, seeds):
    out = tmp_path / "new.jsonl"
    with ApiServer(counting()) as server:
        job = writer(server, n=20, max_tokens=20)
        first = generate_from(seeds, str(out), job.updated(max_total_tokens=1000))
        assert not first.complete and 0 < first.count == len(rows(out)) < 20
        assert generate_from(seeds, str(out), job).count == len(server.arrivals) == 20


def test_nothing_is_bought_or_lost_by_a_mistake(tmp_path, seeds, cli):
    (out := tmp_path / "new.jsonl").write_text("earlier")
    with ApiServer(lambda _: SEED) as server:
        for bad, why in (seeds, "also read"), (f"{out}.txt", "must end in"):
            with pytest.raises(InputError, match=why):
                generate_from(seeds, bad, writer(server))
        assert not server.arrivals
        with pytest.raises(WinnowError, match="the same as a seed"):
            generate_from(seeds, str(out), writer(server))
    assert "needs --from" in cli("generate", "--model", "m", "--out", out, code=2).stderr
    assert "--count" in cli("generate", "--from", seeds, "--count", 2, "--out", out, code=2).stderr
    assert out.read_text() == "earlier"
