"""The recipes of the manual, run as they are written, with a stand-in server for two models."""

import json
import os
import re
import runpy
import shlex
import subprocess
from collections import Counter
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import winnow
from api_server import ApiServer, prompt_of
from students import seen_and_learnt
from winnow.data import read_rows, write_rows
from winnow_serving.cli.main import cli

DOCS = Path(__file__).parents[1] / "docs"
PUBLIC_MATH500 = Path(__file__).parents[2] / "shared/data/math/math500.jsonl"
TRACE = "Hmm." + " Is it so?" * 300  # longer than any of TRL's default limits
REPLY = rf"<think>\n{re.escape(TRACE)}.*\\boxed{{\d+}}<\|im_end\|>\n?"
SMALL, LARGE = "Qwen/Qwen3-4B", "Qwen/Qwen3-8B"


def follow(title, page="recipes.md"):
    text = re.search(rf"^## {title}\n(.*?)(?=^## |\Z)", (DOCS / page).read_text(), re.M | re.S)[1]
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "python":
            (path := Path("recipe.py")).write_text(code)
            runpy.run_path(str(path))
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("winnow "):
                assert not cli.main(
                    shlex.split(os.path.expandvars(line))[1:], standalone_mode=False
                )
            else:
                subprocess.run(line, shell=True, check=True)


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


@pytest.fixture
def steps(server, tiny_model, tmp_path, monkeypatch):
    """What each training step logged. The trainers get a tiny model, and a CPU's settings."""
    import datasets
    import transformers
    import trl

    Path("Qwen").mkdir()
    Path("Qwen/Qwen3-0.6B").symlink_to(tiny_model())
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    small = {"use_cpu": True, "bf16": False, "logging_steps": 1, "save_strategy": "no"}
    small |= {"per_device_train_batch_size": 2, "report_to": []}
    grpo = {"max_steps": 2, "num_generations": 2, "generation_kwargs": {"max_new_tokens": 8}}
    monkeypatch.setattr(trl, "SFTConfig", partial(trl.SFTConfig, max_steps=1, **small))
    monkeypatch.setattr(trl, "DPOConfig", partial(trl.DPOConfig, max_steps=1, **small))
    monkeypatch.setattr(trl, "GRPOConfig", partial(trl.GRPOConfig, **grpo, **small))
    logged, train = [], transformers.Trainer.train

    def noting(trainer, **keywords):
        """No recipe may cut a trace short."""
        decode = trainer.processing_class.decode
        if isinstance(trainer, trl.GRPOTrainer):
            assert trainer.max_completion_length > len(trainer.processing_class.encode(TRACE))
        else:
            for _, learnt in seen_and_learnt(trainer):
                assert len(learnt) > 1024
                assert re.fullmatch(REPLY, decode(learnt), re.S)
        train(trainer, **keywords)
        logged.extend(one for one in trainer.state.log_history if "loss" in one)

    monkeypatch.setattr(transformers.Trainer, "train", noting)
    return logged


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
    follow("From three overlapping sources to a clean data set")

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


@pytest.mark.parametrize(
    "title", ["Correct two models' runs, and publish them", "The same from Python"]
)
def test_two_runs_are_corrected_published_and_trained_on(title, server, steps):
    if PUBLIC_MATH500.exists() and "Python" not in title:
        Path("benchmarks/math500.jsonl").write_bytes(PUBLIC_MATH500.read_bytes())
        rows = [row.values for row in read_rows("problems.jsonl")]
        rows[-1]["problem"] = "Solve: " + next(read_rows(PUBLIC_MATH500)).values["problem"]
        Path("problems.jsonl").write_text("\n".join(map(json.dumps, rows)))
    follow(title)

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
    assert len(steps) == 1 and steps[0]["loss"] > 0 and steps[0]["grad_norm"] > 0


def test_pairs_are_trained_on_by_trl_and_by_winnow(server, steps):
    Path("problems.jsonl").write_text(json.dumps({"problem": "What is 2 x 3?", "answer": 6}))
    follow("Preference pairs")
    assert len(steps) == 2 and all(step["grad_norm"] > 0 for step in steps)
    trained = json.loads(Path("models/ours/training.json").read_text())["results"]
    assert (trained["examples"], trained["too_long"]) == (1, 0) and trained["longest"] > 1024


def test_choosing_and_labelling_in_a_workbook(server):
    follow("Choose solutions, and see why the rest are left")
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


def test_a_verl_file_keeps_its_schema_and_grpo_trains_on_the_prompts(steps):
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
    before = sum(winnow.rewards.counts().values())
    follow("Filter RL prompts by pass rate")

    given, filtered = pq.read_table("train.parquet"), pq.read_table("verl.parquet")
    assert filtered.schema == given.schema and filtered.to_pylist() == given.to_pylist()[1:3]
    prompts = pq.read_table("prompts/data").to_pylist()
    assert [(one["reference"], one["pass_rate"]) for one in prompts] == [
        ("6", 2 / 8),
        ("15", 5 / 8),
    ]
    assert {name: prompts[0][name] for name in schema.names} == given.to_pylist()[1]
    assert [step["rewards/accuracy_reward/mean"] for step in steps] == [0, 0]
    assert sum(winnow.rewards.counts().values()) == before + 4


def test_a_papers_table(server, capfd):
    follow("A paper's table")
    assert sum(server.drawn.values()) == 2 * 4 * 8
    printed = capfd.readouterr().out
    assert "| model | N | temperature | token limit | MATH-500 | ours | mean |" in printed
    assert "| Qwen3-8B | 8 | 0.6 | 32,000 | 0.0 (0.0, 79.3) | 33.3 (6.1, 79.2) |" in printed
    again = winnow.evaluate(out="runs/paper")
    assert again.rows[1].entries["ours"].difference.value == pytest.approx(1 / 3)


def test_the_table_of_candidates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("The table of candidates", "library.md")
    assert [path.name for path in tmp_path.iterdir()] == ["recipe.py"]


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
