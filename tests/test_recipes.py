"""Whole workflows of several commands, with a stand-in server for two models."""

import json
import os
import re
import shlex
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import winnow
from api_server import ApiServer, prompt_of
from winnow.data import read_rows, write_rows
from winnow_serving.cli.main import cli

PUBLIC_MATH500 = Path(__file__).parents[2] / "shared/data/math/math500.jsonl"
TRACE = "Hmm." + " Is it so?" * 300  # longer than any of TRL's default limits
SMALL, LARGE = "Qwen/Qwen3-4B", "Qwen/Qwen3-8B"


def command(line):
    assert not cli.main(shlex.split(line), standalone_mode=False)


def sample(sources, model, out):
    command(f"run {sources} --model {model} --base-url {os.environ['URL']} -n 8 --out {out}")


def correct_the_reference(path):
    Path(path).write_text(Path(path).read_text().replace("41", "42"))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Of "What is a x b?", the small model gets the first b of 8 samples right, and the large one
    all. The small one is the briefer, and each sample is longer than the last."""
    drawn = Counter()

    def reply(body):
        asked = re.search(r"What is (\d+) x (\d+)", prompt_of(body))
        a, b = map(int, asked.groups()) if asked else (0, 0)
        model = body["model"]
        drawn[model, prompt_of(body)] += 1
        count = drawn[model, prompt_of(body)]
        answer = a * b if model == LARGE or count <= b else 1000
        text = "Well. " * (count + 20 * (model == LARGE)) + f"{a} x {b} = \\boxed{{{answer}}}"
        return {"content": text, "reasoning_content": TRACE}

    monkeypatch.chdir(tmp_path)
    leaked = "How many ways can seven people sit around a round table if two of them must be apart?"
    tests = [{"unique_id": "test/1", "problem": leaked, "answer": "480"}]
    write_rows("benchmarks/math500.jsonl", tests)
    problems = [("product", "What is 6 x 7?", "41"), ("zero", "What is 5 x 0?", "0")]
    rows = [*problems, ("leaked", f"Solve: {leaked}", "480")]
    lines = (json.dumps(dict(zip(["id", "problem", "answer"], row, strict=True))) for row in rows)
    Path("problems.jsonl").write_text("\n".join(lines))
    monkeypatch.setenv("WINNOW_BENCHMARKS", "benchmarks")
    with ApiServer(reply) as serving:
        monkeypatch.setenv("URL", serving.url)
        serving.drawn = drawn
        yield serving


def test_three_overlapping_sources_become_one_clean_data_set(server):
    leaked = next(read_rows("benchmarks/math500.jsonl")).values["problem"]
    contest = [("What is 6 x 7?", 42), ("What is 2 x 3?", 6)]
    write_rows("contest.jsonl", [{"id": a, "problem": p, "answer": a} for p, a in contest])
    rule = " Box your answer."
    textbook = [(6, "What is 4 x 5?", 20), (7, "What is $2$ x $3$?", 6), (8, leaked, 480)]
    rows = [
        {"id": at, "question": text + rule, "solution": f"#### {a}"} for at, text, a in textbook
    ]
    write_rows("textbook.parquet", rows)
    Path("forum.csv").write_text("Problem,Answer\n1. What is 6 x 7?,41\n2. What is 9 x 1?,9\n")
    sources = "contest.jsonl textbook.parquet forum.csv --exclude math500"
    sample(sources, LARGE, "runs/mix")
    correct_the_reference("forum.csv")
    sample(sources, LARGE, "runs/mix")
    command("export runs/mix --keep 1 --out clean")
    command("export runs/mix --format verl --out clean.parquet")

    assert sorted(server.drawn.values()) == [8] * 4
    sources = ["contest", "contest", "textbook", "forum"]
    assert pq.read_table("clean/data")["data_source"].to_pylist() == sources
    verl = pq.read_table("clean.parquet").to_pylist()
    assert [row["data_source"] for row in verl] == sources
    assert [row["reward_model"]["ground_truth"] for row in verl] == ["42", "6", "20", "9"]
    assert [row.values["kind"] for row in read_rows("runs/mix/matches.csv")] == [
        "copy",
        "twin",
        "twin",
    ]


def test_two_runs_are_corrected_and_published(server, tiny_model):
    if PUBLIC_MATH500.exists():
        Path("benchmarks/math500.jsonl").write_bytes(PUBLIC_MATH500.read_bytes())
        rows = [row.values for row in read_rows("problems.jsonl")]
        rows[-1]["problem"] = "Solve: " + next(read_rows(PUBLIC_MATH500)).values["problem"]
        Path("problems.jsonl").write_text("\n".join(map(json.dumps, rows)))
    runs = {"runs/4b": SMALL, "runs/8b": LARGE}
    for _ in "before", "after":
        for out, model in runs.items():
            sample("problems.jsonl --exclude math500", model, out)
        rows = [row.values for row in read_rows("problems.jsonl")]
        write_rows("problems.jsonl", [rows[0] | {"answer": "42"}, *rows[1:]])
    winnow.correct("runs/4b", labels=[{"problem_id": "product", "index": 0, "correct": False}])
    winnow.export(list(runs), out="shortest", prefer="shortest", keep=1, student=tiny_model())

    asked = ["What is 6 x 7?", "What is 5 x 0?"]
    assert server.drawn == {(model, text): 8 for model in (SMALL, LARGE) for text in asked}
    table = winnow.candidates("runs/4b").read_all().to_pylist()
    [mine] = [one for one in table if one["decided_by"] == "user"]
    right = [one for one in table if one["verdict"] == "correct"]
    assert (mine["problem_id"], mine["index"], mine["verdict"]) == ("product", 0, "incorrect")
    product, zero = pq.read_table("shortest/data").to_pylist()
    assert (product["model"], zero["model"]) == (SMALL, LARGE)
    assert product["index"] == min(right, key=lambda one: one["tokens"])["index"] != 0
    assert product["messages"][1]["content"].endswith("6 x 7 = \\boxed{42}")
    card = Path("shortest/README.md").read_text()
    assert all(one in card for one in (SMALL, LARGE, "| leaked | math500 |", "| in all | 32 |"))


def test_a_long_pair_is_trained_on_whole(server, tiny_model):
    Path("problems.jsonl").write_text(json.dumps({"problem": "What is 2 x 3?", "answer": 6}))
    sample("problems.jsonl --until-pair", SMALL, "runs/pairs")
    command(f"export runs/pairs --format dpo --for {tiny_model()} --out pairs")
    command(f"train dpo pairs/data --model {tiny_model()} --out models/ours")
    trained = json.loads(Path("models/ours/training.json").read_text())["results"]
    assert (trained["examples"], trained["too_long"]) == (1, 0) and trained["longest"] > 1024


def test_choosing_and_labelling_in_a_workbook(server):
    sample("problems.jsonl", LARGE, "runs/8b")
    Path("mine.py").write_text('def shows_working(row): return "=" in row["text"]')
    command(
        "export runs/8b --prefer diverse --keep 2 --max-tokens 16000 --one-language"
        " --reject '(?i)as an ai' --filter mine.py:shows_working --thinking field --out sft.parquet"
    )
    command("export runs/8b --format candidates --out candidates.xlsx")
    rows = pq.read_table("sft.parquet").to_pylist()
    assert [row["problem_id"] for row in rows] == ["zero", "zero"]
    assert rows[0]["messages"][1]["reasoning_content"].startswith("Hmm.")
    listed = [row.values for row in read_rows("candidates.xlsx")]
    assert Counter(row["why_not"] or None for row in listed) == {
        None: 4,
        "beyond --keep": 4,
        "wrong": 16,
    }
    write_rows("mine.xlsx", [row | {"correct": at == 0 or None} for at, row in enumerate(listed)])
    done = winnow.correct("runs/8b", labels="mine.xlsx")
    assert (done.labels, done.changed) == (1, 1)


def test_a_verl_file_keeps_its_schema_when_filtered_by_pass_rate(server):
    turn = pa.struct([("content", pa.large_string()), ("role", pa.string())])
    info = [("index", pa.int32()), ("weight", pa.float32()), ("note", pa.string())]
    schema = pa.schema(
        [
            pa.field("id", pa.int16(), nullable=False),
            ("data_source", pa.dictionary(pa.int8(), pa.string())),
            ("prompt", pa.list_(turn)),
            ("ability", pa.string()),
            ("reward_model", pa.struct([("ground_truth", pa.string()), ("style", pa.string())])),
            ("extra_info", pa.struct(info)),
            ("added", pa.timestamp("ms")),
        ]
    )
    system = {"role": "system", "content": "Box the answer."}
    rows = [
        {
            "id": b,
            "data_source": "products",
            "prompt": [system, {"role": "user", "content": f"What is 3 x {b}?"}],
            "ability": "math",
            "reward_model": {"ground_truth": str(3 * b), "style": "rule"},
            "extra_info": {"index": b, "weight": 0.1},
            "added": 1_700_000_000_123,
        }
        for b in (0, 2, 5, 8)
    ]
    pq.write_table(pa.Table.from_pylist(rows, schema), "train.parquet")
    sample("train.parquet", SMALL, "runs/rl")
    sometimes = "export runs/rl --min-pass-rate 0.1 --max-pass-rate 0.9"
    command(f"{sometimes} --format verl --out verl.parquet")
    command(f"{sometimes} --format prompts --out prompts")

    given, filtered = pq.read_table("train.parquet"), pq.read_table("verl.parquet")
    assert filtered.schema == given.schema and filtered.to_pylist() == given.to_pylist()[1:3]
    prompts = pq.read_table("prompts/data").to_pylist()
    assert [(one["reference"], one["pass_rate"]) for one in prompts] == [
        ("6", 2 / 8),
        ("15", 5 / 8),
    ]
    assert {name: prompts[0][name] for name in schema.names} == given.to_pylist()[1]


def test_a_papers_table(server):
    command(
        f"eval table --model {SMALL} --model {LARGE} --base-url {server.url} --benchmark math500"
        " --benchmark ours=problems.jsonl -n 8 --temperature 0.6 --max-tokens 32000"
        " --out runs/paper"
    )
    assert sum(server.drawn.values()) == 2 * 4 * 8
    printed = Path("runs/paper/table.md").read_text()
    assert "| model | N | temperature | token limit | MATH-500 | ours | mean |" in printed
    assert "| Qwen3-8B | 8 | 0.6 | 32,000 | 0.0 (0.0, 79.3) | 33.3 (6.1, 79.2) |" in printed
    again = winnow.evaluate(out="runs/paper")
    assert again.rows[1].entries["ours"].difference.value == pytest.approx(1 / 3)


def test_the_table_of_candidates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"problem": "Name a prime.", "responses": ["7", "8", "7"], "level": 1}]
    run = winnow.score(rows, checker=lambda reference, response: int(response) in (2, 3, 5, 7))
    table = winnow.candidates(run, carry="level").read_pandas()
    assert list(table.why_not.fillna("kept")) == ["kept", "wrong", "duplicate"]
    assert list(tmp_path.iterdir()) == []


def test_judging_and_reporting_from_python(server):
    server.reply = lambda body: "Grade: [[9]]" if "It is 4" in prompt_of(body) else "Grade: [[2]]"
    rows = [{"problem": "2 + 2?", "answer": "4", "responses": ["It is 4.", "It is 5."]}]
    run = winnow.score(rows)
    assert winnow.judge(run, judge_model="j", base_url=server.url, dry_run=True).calls == 2
    assert winnow.judge(run, judge_model="j", base_url=server.url, max_tokens=9).mean_score == 5.5
    assert winnow.candidates(run).read_all()["score"].to_pylist() == [9, 2]
    report = winnow.report(run, out="report.json", threshold=5)
    assert report == json.loads(Path("report.json").read_text()) and report["runs"][0]["scorers"]
    assert len(pq.read_table(Path(winnow.export(run).out) / "data")) == 1
    with pytest.raises(winnow.WinnowError, match="'prefers'; did you mean 'prefer'"):
        winnow.export(run, prefers="shortest")


def test_a_data_frame_or_an_arrow_table_is_its_rows(server):
    rows = [{"problem": "What is 6 x 7?", "answer": 42, "tags": ["a"]}, {"problem": "Why?"}]
    table, settings = pa.Table.from_pylist(rows), {"model": LARGE, "base_url": server.url}
    for given in table, table.to_pandas():
        run = winnow.run(given, **settings)
        found = winnow.candidates(run, carry="tags").read_pandas()
        assert list(found.problem) == ["What is 6 x 7?", "Why?"] and list(found.tags[0]) == ["a"]
        assert list(found.verdict.fillna("none")) == ["correct", "none"]
    assert winnow.correct(run, labels=found.assign(correct=[False, None])).changed == 1
    again = winnow.score(found[["problem", "reference", "text"]])
    assert winnow.candidates(again).read_all()["verdict"].to_pylist() == ["correct", None]
    with pytest.raises(winnow.WinnowError, match="a list of rows, not one dict"):
        winnow.run(rows[0], **settings)
    with pytest.raises(winnow.WinnowError, match="a Run or its folder, not NoneType"):
        winnow.export(None)
