import gzip
import json
import re
import statistics
import subprocess
import sys
import time
import zlib
from collections import Counter
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from api_server import ApiServer, error, prompt_of
from winnow.errors import InputError
from winnow.store import Run
from winnow_serving.cli import main

KEY = "sk-test-0123456789abcdef"
DIMENSIONS = ["事实正确性", "满足用户需求", "逻辑连贯性", "完备性"]


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def questions(count):
    kinds = [("初等数学", "algebra"), ("高等数学", "calculus"), ("交叉学科", "finance")]
    return [
        {
            "question_id": n // 2,
            "source": ["matheval", "alignbench"][n % 2],
            "question": f"第 {n} 题",
            "reference": f"先化简，得 \\boxed{{{n}}}，再验算。",
            "category": kinds[n % 3][0],
            "subcategory": kinds[n % 3][1],
        }
        for n in range(count)
    ]


def answers(count):
    return [q | {"answer": f"答案是 {n}", "model_id": "m"} for n, q in enumerate(questions(count))]


def answer_in(prompt):
    return re.search(r"<待评回答>\n(.*)\n</待评回答>", prompt, re.S)[1]


def rating(answer):
    """Arbitrary but fixed, so that a test can work out what the figures must be."""
    number = zlib.crc32(answer.encode())
    return {name: number // 10**i % 10 + 1 for i, name in enumerate([*DIMENSIONS, "综合得分"])}


def judge(body):
    return f"分析从略。\n{rating(answer_in(prompt_of(body)))}"


def sheet(path, name):
    header, *rows = openpyxl.load_workbook(path)[name].values
    return [
        dict(zip(header, row, strict=True)) for row in rows if any(v is not None for v in row[1:])
    ]


def invoke(*arguments, code=0):
    """The command in this process, which saves seconds of imports. Errors are raised."""
    done = CliRunner().invoke(main.cli, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def start(*arguments):
    command = [sys.executable, "-m", "winnow_serving.cli", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def kill_when(process, condition):
    deadline = time.monotonic() + 240
    while not condition() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.02)
    process.kill()
    assert process.wait() == -9 and condition()


def assert_no_key(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        assert KEY.encode() not in path.read_bytes(), path
        if path.suffix == ".parquet":  # compressed, so its bytes would not show it
            assert KEY not in str(pq.read_table(path).to_pylist()), path


def test_faults_and_a_kill_leave_one_result_each_and_buy_no_grade_twice(cli, tmp_path):
    rows, out = answers(200), tmp_path / "run"
    source = write(tmp_path / "answers.jsonl", rows)
    with ApiServer(judge, latency=lambda: 0.02, fault_share=0.2, key=KEY, rpm=6000) as server:
        command = ["judge", source, "--judge-model", "j", "--base-url", server.url, "--out", out]
        command += ["--request-timeout", 1.5, "--max-retries", 1, "--json"]
        kill_when(start(*command), lambda: len(server.prompts()) >= 100)
        stored = Run(out).table("judgments")["problem_id"].to_pylist()
        time.sleep(0.2)  # for requests that were on their way
        before = len(server.arrivals)
        done = cli(*command, code=None)
    assert 0 < len(stored) < 200
    assert {a.outcome for a in server.arrivals} >= {"429", "500", "reset", "stall", "garbage"}
    text = {f"{row['source']}/{row['question_id']}": row["answer"] for row in rows}
    asked_again = {answer_in(prompt_of(arrival.body)) for arrival in server.arrivals[before:]}
    assert asked_again == {text[key] for key in text.keys() - stored}

    run = Run(out)
    # As written, before the reader drops repeats.
    judgments, failures = (run.view(name).read().to_pylist() for name in ("judgments", "failures"))
    assert Counter(row["problem_id"] for row in judgments + failures) == Counter(list(text))
    assert all(row["score"] == rating(text[row["problem_id"]])["综合得分"] for row in judgments)
    assert done.returncode == (3 if failures else 0)
    spend = json.loads(done.stdout)["spend"]
    assert spend["calls"] + spend["unconfirmed_calls"] >= len(server.prompts())
    assert_no_key(out)


def test_a_restart_picks_up_the_submitted_batch(tmp_path):
    source, out = write(tmp_path / "answers.jsonl", answers(12)), tmp_path / "run"
    with ApiServer(judge, hold_batches=True) as server:
        command = ["judge", source, "--judge-model", "j", "--base-url", server.url, "--out", out]
        kill_when(start(*command, "--batch"), lambda: server.batches)
        server.hold_batches = False
        invoke(*command)
    assert len(server.batches) == 1 and {a.path for a in server.arrivals} == {"batch"}
    assert Run(out).table("judgments").num_rows == len(server.arrivals) == 12
    assert all("先化简" in prompt and "再验算" in prompt for prompt in server.prompts())


def test_a_candidates_file_a_dry_run_and_a_bad_key(cli, tmp_path):
    rows = [{"problem": "1 + 1?", "answer": "2", "responses": ["2", "3"]}]
    source, out = write(tmp_path / "candidates.jsonl", rows), tmp_path / "run"
    with ApiServer(key="sk-another") as server:
        command = ["judge", source, "--judge-model", "j", "--base-url", server.url, "--out", out]
        assert re.search(r"2 calls.*cost: unknown", invoke(*command, "--dry-run").stdout, re.S)
        assert not out.exists() and not server.arrivals
        refused = cli(*command, code=1)
        assert "API key" in refused.stderr.splitlines()[-1] and KEY not in refused.stderr
        (config := tmp_path / "key.toml").write_text('api_key = "sk-another"')
        invoke("judge", out, *command[2:6], "--config", config)
    assert Run(out).table("judgments")["score"].to_pylist() == [7, 7]


def test_the_real_answers_reach_a_workbook_whose_figures_recompute(shared_data, tmp_path):
    source = shared_data / "mathusereval/model_answer/gpt-4-1106-preview.jsonl.gz"
    rows = read(source)
    unread = {row["answer"] for row in rows[::50]}

    def reply(body):
        return "无法评分。" if answer_in(prompt_of(body)) in unread else judge(body)

    with ApiServer(reply) as server:
        command = ["eval", "mathusereval", "--answers", source, "--judge-model", "j"]
        invoke(*command, "--base-url", server.url, "--out", tmp_path, code=3)
    assert len(rows) == 567 and len(server.arrivals) == 567 + len(unread)
    names = "Mean score", "Share 7 or more", "Dimensions", "Counts", "Failures"
    means, shares, dimensions, counts, failures = (
        sheet(tmp_path / "results.xlsx", n)[0] for n in names
    )
    assert means["model"] == "gpt-4-1106-preview"
    assert (counts["overall, questions"], counts["interdisciplinary, questions"]) == (545, 22)
    assert means["failures"] == failures["unreadable"] == len(unread) == 12

    graded = [row | rating(row["answer"]) for row in rows if row["answer"] not in unread]
    categories = {"elementary": "初等数学", "advanced": "高等数学", "interdisciplinary": "交叉学科"}
    groups = categories | {"overall": "初等数学 高等数学", "all": " ".join(categories.values())}
    for name, wanted in groups.items():
        group = [row for row in graded if row["category"] in wanted]
        assert counts[f"{name}, judged"] == len(group)
        for cells, value in (means, float), (shares, lambda score: score >= 7):
            parts = {}
            for row in group:
                parts.setdefault(row["subcategory"], []).append(value(row["综合得分"]))
            by_question = statistics.fmean(value(row["综合得分"]) for row in group)
            by_part = {part: statistics.fmean(values) for part, values in parts.items()}
            assert cells[f"{name}, by question"] == pytest.approx(by_question)
            assert cells[f"{name}, by subcategory"] == pytest.approx(
                statistics.fmean(by_part.values())
            )
            for part in by_part if name in categories else ():
                assert cells[f"{name}: {part}"] == pytest.approx(by_part[part])
        for dimension in DIMENSIONS if name in ("overall", "interdisciplinary") else ():
            mean = statistics.fmean(row[dimension] for row in group)
            assert dimensions[f"{dimension}: {name}, by question"] == pytest.approx(mean)

    written = read(tmp_path / "judgment/gpt-4-1106-preview.jsonl")
    assert all(row.items() <= out.items() for row, out in zip(rows, written, strict=True))
    assert (written[0]["score"], written[0]["failure"]) == (None, "unreadable")
    assert written[1]["rating"] == rating(rows[1]["answer"])
    assert written[1]["judge_prompt"] in server.prompts() and written[1]["dimensions"] == DIMENSIONS


def test_one_command_answers_judges_reports_and_resumes(tmp_path, monkeypatch):
    data, out = write(tmp_path / "questions.jsonl", questions(6)), tmp_path / "out"
    (temperatures := tmp_path / "temperature.json").write_text('{"初等数学": 0, "高等数学": 0}')
    with ApiServer(lambda body: f"解 {prompt_of(body)}") as model, ApiServer(judge) as judging:
        command = ["eval", "mathusereval", "--data", data, "--out", out, "--in-process"]
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        command += ["--model", "org/m", "--backend", "openai", "--api-key", "the-models-key"]
        command += ["--judge-model", "j", "--judge-base-url", judging.url]
        command += ["--judge-api-key-env", "OPENAI_API_KEY"]
        command += ["--temperature-config-file", temperatures]
        for _ in range(2):
            assert "results.xlsx" in invoke(*command).stdout
    assert len(model.arrivals) == len(judging.arrivals) == 6
    assert Counter(a.body["temperature"] for a in model.arrivals) == {0: 4, 0.7: 2}
    assert {a.headers["authorization"] for a in judging.arrivals} == {f"Bearer {KEY}"}
    assert read(out / "model_answer/m.jsonl") == [
        q | {"answer": f"解 {q['question']}", "model_id": "m", "answer_id": f"{q['question_id']}_m"}
        for q in questions(6)
    ]
    assert sheet(out / "results.xlsx", "Mean score")[0]["judged"] == 6
    assert_no_key(out)


def test_a_served_model_is_sampled_judged_and_compared(cli, tmp_path):
    problems = [{"problem": f"What is {n}?", "answer": str(n)} for n in range(4)]
    source, out = write(tmp_path / "problems.jsonl", problems), tmp_path / "run"

    def reply(body):
        number = int(re.search(r"What is (\d)", prompt_of(body))[1])
        if body["model"] != "m":
            return f"Grade: [[{2 * number + (1 if body['model'] == 'strict' else 3)}]]"
        if number == 3:
            return error(400, f"no more for {KEY}")
        return {"content": f"\\boxed{{{number % 2}}}", "reasoning_content": "Hm."}

    with ApiServer(reply, key=KEY) as server:
        command = ["run", source, "--model", "m", "-n", 2, "--reasoning-effort", "low"]
        done = [cli(*command, "--base-url", server.url, "--out", out, code=None)]
        assert [arrival.body["reasoning_effort"] for arrival in server.arrivals] == ["low"] * 8
        for name in ("strict", "kind"):
            done.append(invoke("judge", out, "--judge-model", name, "--base-url", server.url))
    run = Run(out)
    assert run.table("candidates")["reasoning"].to_pylist() == ["Hm."] * 6
    assert run.outcomes()["verdict"].to_pylist() == ["correct"] * 4 + ["incorrect"] * 2
    assert run.table("failures")["message"].to_pylist() == ["HTTP 400: no more for [key]"] * 2
    assert all(KEY not in one.stdout + one.stderr for one in done)
    assert_no_key(out)
    # 1, 3 and 5 against 3, 5 and 7: in step, but only two thirds agree on passing.
    printed = invoke("report", out).stdout
    assert re.search(r"strict\W+kind\W+6(\W+1\.000){3}\W+66\.7", printed), printed


def test_a_dry_run_counts_the_answers_and_the_grades_still_to_buy(tmp_path):
    data, out = write(tmp_path / "questions.jsonl", questions(6)), tmp_path / "out"
    with ApiServer(lambda body: judge(body) if body["model"] == "j" else "解") as server:
        command = ["eval", "mathusereval", "--data", data, "--out", out, "--in-process"]
        command += ["--model", "m", "--judge-model", "j", "--base-url", server.url]
        invoke(*command, "--first-n", 2)
        before = sorted(out.rglob("*"))
        prices = ["--input-price", 0, "--output-price", 1e6, "--judge-output-price", 2e6]
        guess = json.loads(
            invoke(*command, *prices, "--max-tokens", 10, "--dry-run", "--json").stdout
        )
    assert len(server.arrivals) == 4 and sorted(out.rglob("*")) == before
    answering, judging = guess["roles"]["sampler"], guess["roles"]["judge"]
    assert answering["calls"] == judging["calls"] == 4
    assert guess["expected_cost"] == answering["output_tokens"] + 2 * judging["output_tokens"] > 0


def test_one_limit_covers_answers_and_judge(tmp_path):
    data = write(tmp_path / "questions.jsonl", questions(6))

    def reply(body):
        return judge(body) if body["model"] == "j" else f"{prompt_of(body)} " + "word " * 400

    with ApiServer(reply) as server:
        command = ["eval", "mathusereval", "--data", data, "--out", tmp_path / "o", "--in-process"]
        command += ["--model", "m", "--judge-model", "j", "--base-url", server.url]
        done = invoke(*command, "--judge-max-tokens", 50, "--max-total-tokens", 8000, code=3)
    assert "--max-total-tokens" in done.stdout
    assert {a.body["model"] for a in server.arrivals} == {"m", "j"} and server.billed <= 8000


def test_each_step_runs_alone_from_the_original_tools_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    write(tmp_path / "questions.jsonl", questions(4))
    (plug_ins := tmp_path / "inference/api_models").mkdir(parents=True)
    (plug_ins / "echo.py").write_text(
        "class echo:\n"
        "    def __init__(self, workers): pass\n"
        "    def get_api_result(self, sample): return sample['question']\n"
    )
    paths = {"model_answer_dir": "data/model_answer", "model_judgement_dir": "data/judgment"}
    paths["dimension_set_filepath"] = "config/dimension_set.json"
    with ApiServer(judge, key=KEY) as server:
        api = {"api_key": KEY, "api_url": f"{server.url}/chat/completions"}
        write(tmp_path / "config.json", [{"OpenAI": api, "Paths": paths}])
        command = ["eval", "mathusereval", "--config-path", "config.json"]
        invoke(*command, "--question-file", "questions.jsonl", "--model", "echo", "--in-process")
        written = read(tmp_path / "data/model_answer/echo.jsonl")
        assert [row["answer"] for row in written] == [q["question"] for q in questions(4)]
        assert not server.arrivals
        invoke(*command, "--step", "judge", "--model-name", "echo", "--judge-model", "j")
    assert len(read(tmp_path / "data/judgment/echo.jsonl")) == 4
    assert not list(tmp_path.rglob("*.xlsx"))
    invoke(*command, "--save-file", "results.xlsx")
    assert sheet(tmp_path / "results.xlsx", "Mean score")[0]["model"] == "echo"
    assert_no_key(tmp_path / "runs")


def test_the_original_tools_judgments_are_reported_without_its_faults(tmp_path):
    first, second, third, fourth = (row | {"model_id": "=1+1"} for row in answers(12)[::3])
    rows = [
        first | {"score": 8},
        first | {"score": 8},
        second | {"score": -1},
        third | {"score": 4},
    ]
    write(tmp_path / "judgment/a.jsonl", [*rows, fourth | {"answer": None, "score": 1}])
    write(tmp_path / "judgment/m.jsonl", [row | {"score": 9} for row in answers(3)])
    invoke("eval", "mathusereval", "--out", tmp_path)
    best, other = sheet(tmp_path / "results.xlsx", "Mean score")
    assert (best["model"], other["model"]) == ("m", "=1+1")
    assert (other["overall, by question"], other["judged"], other["failures"]) == (6, 2, 2)
    assert openpyxl.load_workbook(tmp_path / "results.xlsx")["Mean score"]["A3"].data_type == "s"

    source, kept = (
        write(tmp_path / "m.jsonl", answers(3)),
        (tmp_path / "judgment/m.jsonl").read_text(),
    )
    with ApiServer(judge) as server:
        command = ["eval", "mathusereval", "--out", tmp_path, "--answers", source]
        with pytest.raises(InputError, match="would be replaced"):
            invoke(*command, "--judge-model", "j", "--base-url", server.url)
    assert not server.arrivals
    assert (tmp_path / "judgment/m.jsonl").read_text() == kept


@pytest.mark.parametrize("folder", ["model_answer", "judgment"])
def test_an_edited_answer_or_judgment_file_is_not_replaced(tmp_path, folder):
    data, file = write(tmp_path / "q.jsonl", questions(3)), tmp_path / folder / "m.jsonl"
    with ApiServer(lambda body: judge(body) if body["model"] == "j" else "答案是 1") as server:
        command = ["eval", "mathusereval", "--out", tmp_path, "--data", data, "--model", "m"]
        command += ["--judge-model", "j", "--base-url", server.url]
        invoke(*command)
        invoke(*command)  # which may replace what is as it was written
        written = read(file)
        edited = [row | {"answer": "答案是 2"} for row in written]
        write(file, edited)
        with pytest.raises(InputError, match="has been edited"):
            invoke(*command)
        assert read(file) == edited
        file.unlink()
        invoke(*command)
    assert read(file) == written and len(server.arrivals) == 6
