"""Recorded traces, from a streaming server to an export and a report, through an outage and a kill.

OUTAGE_SECONDS=120 makes the outage a real one.
"""

import gzip
import json
import os
import subprocess
import sys
import time

from click.testing import CliRunner

from api_server import ApiServer, prompt_of
from scripted import rows, wait_for_candidates
from winnow.families import FORMATS
from winnow.thinking import split
from winnow_serving.cli.main import cli

# Where each server puts the thinking. The first has no reasoning parser.
FIELDS = {
    "gpt_oss_120b_n16": None,
    "gpt_oss_20b_n8": "reasoning",
    "deepseek_reasoner_n8": "reasoning_content",
}


def read_traces(folder):
    """Each is a problem of its own, so that a call sent again gets the same trace."""
    traces = {}
    for name, field in FIELDS.items():
        with gzip.open(folder / f"aimo3_{name}.jsonl.gz") as lines:
            for row in map(json.loads, lines):
                for trace in row["candidates"]:
                    about = {"problem": row["problem"], "answer": row["answer"], "field": field}
                    traces[str(len(traces))] = trace | about
    return traces


def as_served(trace):
    text, reasoning = trace["text"], trace["reasoning"]
    if trace["field"]:
        message = {trace["field"]: reasoning, "content": text}
    elif text:
        message = {"content": FORMATS["gpt-oss"].write(text, reasoning)}
    else:
        message = {"content": f"<|channel|>analysis<|message|>{reasoning}"}
    usage = {"completion_tokens": trace["completion_tokens"]}
    return message | {"finish_reason": "stop" if text else "length", "usage": usage}


def command(*arguments):
    done = CliRunner().invoke(cli, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def test_real_traces_survive_an_outage_and_a_kill(shared_data, tmp_path):
    traces, out, source = read_traces(shared_data / "long"), tmp_path / "run", tmp_path / "p.jsonl"
    problems = (
        {"id": name, "problem": f"{trace['problem']} Let k = {name}", "answer": trace["answer"]}
        for name, trace in traces.items()
    )
    source.write_text("\n".join(map(json.dumps, problems)))

    def reply(body):
        problem, _, name = prompt_of(body).rpartition(" Let k = ")
        return as_served(traces[name]) if problem else "a probe"

    with ApiServer(reply, chunk_gap=0.02) as server:
        job = [
            "run",
            source,
            "--model",
            "m",
            "--base-url",
            server.url,
            "--out",
            out,
            "--in-process",
        ]
        job += ["--concurrency", 32]
        process = subprocess.Popen([sys.executable, "-m", "winnow_serving.cli", *map(str, job)])
        try:
            wait_for_candidates(out, 20, process)
            server.go_down()
            time.sleep(float(os.environ.get("OUTAGE_SECONDS", 1)))
            before = len(rows(out))
            server.come_back()
            wait_for_candidates(out, before + 20, process)
        finally:
            process.kill()
            process.wait()
        assert len(rows(out)) < len(traces)
        server.chunk_gap = 0
        assert command(*job)["complete"]

    assert rows(out, "failures") == []
    stored = {row["problem_id"]: row for row in rows(out)}
    assert len(rows(out)) == len(stored) == len(traces) == 320
    for name, trace in traces.items():
        assert stored[name]["text"].strip() == trace["text"].strip()
        assert stored[name]["reasoning"].strip() == trace["reasoning"].strip()
        assert stored[name]["tokens"] == trace["completion_tokens"]

    right = {name for name, trace in traces.items() if trace["is_correct"]}
    command("export", out, "--out", tmp_path / "sft.jsonl")
    exported = list(map(json.loads, (tmp_path / "sft.jsonl").open()))
    assert {row["problem_id"] for row in exported} == right
    for row in exported:
        turn, trace = row["messages"][-1], traces[row["problem_id"]]
        text, inline, _ = split(turn["content"])
        assert text.strip() == trace["text"].strip()
        assert (inline or turn["reasoning_content"]).strip() == trace["reasoning"].strip()
    counts = command("report", out)["runs"][0]["counts"]
    cut_off = sum(not trace["text"] for trace in traces.values())
    # One wrong answer is undecided: the rules do not know the words that follow its box.
    assert (counts["correct"], counts["cut_off"], counts["undecided"]) == (len(right), cut_off, 1)
