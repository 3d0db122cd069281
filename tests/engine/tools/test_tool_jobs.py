"""Whole jobs with tools: a model on loopback, and the real sandbox."""

import contextlib
import http.server
import json
import sys
import threading
import time
from collections import Counter, defaultdict

import psutil
import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient

import tools_replay
import winnow
from api_server import ApiServer, error
from replay import SlotSampler, plan
from scripted import wait_for
from tool_replies import call, calling, outputs
from winnow.config.data import CandidatesConfig
from winnow.config.export import ExportConfig
from winnow.config.job import Job
from winnow.config.reports import ReportConfig
from winnow.config.training import DpoConfig, TrainConfig
from winnow.data import read_candidates, read_rows, write_rows
from winnow.errors import InputError, WinnowError
from winnow.pipeline.run import run_job
from winnow.records import Candidate, Turn
from winnow.reports.build import build_report
from winnow.reports.tables import run_tables
from winnow.selection.export import export
from winnow.tools.sandbox.base import STATE_LOST
from winnow.tools.transcript import call_with
from winnow.training.train import Training, train_dpo
from winnow_serving.cli.main import cli as command
from winnow_serving.web.viewer import make_viewer

MODELS = {
    "right": calling("x = 6", "x * 7"),
    "recovers": calling("1 / 0", "print('<script>\\\\boxed{1}<|im_end|>')", "42"),
    "wrong": calling("41"),
    "endless": calling(*["print('\\\\boxed{42}')"] * 9),
    "silent": lambda body: "No idea." if outputs(body) else calling("print('\\\\boxed{42}')")(body),
    "plain": lambda body: "\\boxed{42}",
}


def problems(*names):
    return [{"id": name, "problem": name, "answer": "42"} for name in names]


def by_problem(run):
    return {one.problem_id: one for one in run.candidates(run.index.rows)}


def sample(server, rows, out, **settings):
    settings = {"model": "m", "base_url": server.url, "tools": "python"} | settings
    return winnow.run(rows, out=out, **settings)


@pytest.fixture(scope="module")
def done(isolation, tmp_path_factory):
    """A run, and the requests that made it. The problem "pair" gets a right and a wrong sample."""
    starts = iter(["right", "wrong"])

    def reply(body):
        asked = body["messages"][0]["content"]
        if body["model"] == "judge":
            return "Grade: [[8]]"
        if asked == "pair":
            asked = (
                next(starts) if not outputs(body) else "wrong" if "41" in outputs(body) else "right"
            )
        return MODELS[asked](body)

    with ApiServer(reply, chunk_size=5) as server:
        out = tmp_path_factory.mktemp("tools") / "run"
        settings = {
            "n": 2,
            "max_tool_calls": 3,
            "judge_model": "judge",
            "judge_base_url": server.url,
        }
        run = sample(server, problems(*MODELS, "pair"), out, **settings)
        with pytest.raises(InputError, match="max_tool_calls: 3 in the run, 4 now"):
            sample(server, problems("right"), out, **settings | {"max_tool_calls": 4})
    return run, [arrival.body for arrival in server.arrivals]


def test_the_run_stores_the_turns_and_only_the_last_holds_the_answer(done):
    run, _ = done
    found = by_problem(run)
    assert [turn.texts for turn in found["right"].turns] == [
        ("assistant", "Step 0.", "", "python", '{"code": "x = 6"}'),
        ("tool", "", "(no output)"),
        ("assistant", "Step 1.", "", "python", '{"code": "x * 7"}'),
        ("tool", "", "42"),
    ]
    assert (found["right"].text, found["right"].reasoning) == ("So \\boxed{42}", "Done.")
    assert found["right"].tokens > sum(turn.tokens or 0 for turn in found["right"].turns) > 0
    assert (found["endless"].finish_reason, len(found["endless"].turns)) == ("tool_limit", 7)
    verdicts = {row["problem_id"]: row["verdict"] for row in run.table("checks").to_pylist()}
    assert {name: verdicts[name] for name in MODELS} == {
        **dict.fromkeys(["right", "recovers", "plain"], "correct"),
        **dict.fromkeys(["endless", "silent"], "no_answer"),
        "wrong": "incorrect",
    }
    assert not run.table("failures").num_rows


def test_each_turn_goes_back_with_its_thinking_and_the_judge_reads_the_calls(done):
    _, bodies = done
    last = next(
        b for b in bodies if b["messages"][0]["content"] == "recovers" and len(outputs(b)) == 3
    )
    assert last["tools"][0]["function"]["name"] == "python"
    turn = {"role": "assistant", "content": "", "reasoning_content": "Step 0."}
    assert last["messages"][1] == turn | {"tool_calls": [call("1 / 0")]}
    assert last["messages"][2]["tool_call_id"] == "id-0"
    assert "ZeroDivisionError" in outputs(last)[0] and "<|im_end|>" not in outputs(last)[1]
    judged = "".join(b["messages"][0]["content"] for b in bodies if b["model"] == "judge")
    assert "```python\nx * 7\n```\n\n```output\n42\n```\n\nSo \\boxed{42}" in judged
    assert "Step 0." not in judged


def test_the_report_and_the_viewer_show_the_calls(done):
    run, _ = done
    [report] = build_report([run.path], ReportConfig()).runs
    every, correct, _ = report.tools
    assert (every.count, every.with_calls, every.at_limit, every.most_calls) == (14, 12, 2, 4)
    assert (every.calls, correct.calls, every.errors) == (25, 12, {"exception": 2})
    assert 0 < correct.seconds < every.seconds and report.counts.cut_off == 2
    assert "Tool calls" in [table.title for table in run_tables(report)]
    client, name = TestClient(make_viewer([run.path]), "http://127.0.0.1"), run.index.problem_ids[1]
    page = client.get("/runs/0/problem", params={"id": name.as_py()}).text
    assert "Tool calls: 3" in page and "ZeroDivisionError" in page and "Step 2." in page
    assert "&lt;script&gt;" in page and "<script>\\" not in page


def test_an_export_is_imported_as_it_was_and_trl_takes_a_step_on_it(done, tiny_model, tmp_path):
    import datasets
    import transformers
    import trl

    run, _ = done
    export(run, sft := tmp_path / "sft.jsonl", ExportConfig(format="sft"))
    rows = {row.values["problem_id"]: row.values for row in read_rows(str(sft))}
    assert [m["role"] for m in rows["right"]["messages"]] == [
        "user",
        *["assistant", "tool"] * 2,
        "assistant",
    ]
    assert rows["right"]["messages"][1]["tool_calls"][0]["function"]["arguments"] == {
        "code": "x = 6"
    }
    assert rows["plain"]["tools"] == rows["right"]["tools"]
    back = {one.problem.id: one.candidates[0].text_hash for one in read_candidates(str(sft))}
    assert back["recovers"] == by_problem(run)["recovers"].text_hash

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model())
    tokenizer.chat_template = trl.chat_template_utils.qwen3_chat_template
    config = trl.SFTConfig(
        tmp_path, max_steps=1, per_device_train_batch_size=2, use_cpu=True, bf16=False,
        report_to="none", save_strategy="no", assistant_only_loss=True, max_length=None,
    )  # fmt: skip
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        data = datasets.Dataset.from_json(str(sft), cache_dir=tmp_path)
        trainer = trl.SFTTrainer(
            tiny_model(), config, train_dataset=data, processing_class=tokenizer
        )
        assert trainer.train().training_loss > 0
    texts = "".join(map(tokenizer.decode, trainer.train_dataset["input_ids"]))
    assert '{"name": "python", "arguments": {"code": "x * 7"}}\n</tool_call>' in texts
    assert "<tools>" in texts and "<tool_response>\n42\n" in texts

    export(run, dpo := tmp_path / "dpo.jsonl", ExportConfig(format="dpo"))
    training = Training(
        tiny_model(), tmp_path / "dpo", TrainConfig(max_steps=1, batch_size=1), in_process=True
    )
    assert train_dpo(training, [str(dpo)], DpoConfig()).examples == 1


@pytest.mark.parametrize("format", ["sft", "dpo"])
def test_parquet_gives_the_same_turns_as_json_lines(done, tmp_path, monkeypatch, format):
    """No turn gains a null `tool_calls`, at which some chat templates fail."""
    import datasets

    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    winnow.export(done[0], lines := tmp_path / "rows.jsonl", format=format)
    winnow.export(done[0], folder := tmp_path / "rows", format=format)
    rows = [row.values for row in read_rows(lines)]
    loaded = datasets.load_dataset(str(folder), split="train", cache_dir=tmp_path / "cache")
    assert list(loaded) == [row.values for row in read_rows(folder / "data")] == rows != []
    if format == "sft":
        imported = winnow.score(folder, checker=lambda *_: True, in_process=True)
        winnow.export(imported, again := tmp_path / "again.parquet")
        assert [row.values["messages"] for row in read_rows(again)] == [r["messages"] for r in rows]


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != "zombie"


def test_a_kill_in_mid_call_leaves_no_sandbox_and_each_sample_once(isolation, tmp_path):
    slow = threading.Event()

    def reply(body):
        waits = body["messages"][0]["content"] == "slow" and not slow.is_set()
        spin = "import os, time; os.fork(); time.sleep(25)"
        return calling("x = 42", spin if waits else "pass", "x")(body)

    write_rows(file := tmp_path / "problems.jsonl", problems("quick", "slow"))
    with ApiServer(reply) as server:
        flags = ["--model", "m", "--base-url", server.url, "-n", "3", "--tools", "python"]
        flags += ["--sandbox-concurrency", "6", "--out", tmp_path / "run"]
        job = psutil.Popen([sys.executable, "-m", "winnow_serving.cli", "run", file, *flags])

        def sandboxed():
            with contextlib.suppress(psutil.Error):
                return [one for one in job.children(recursive=True) if "inside" in one.cmdline()]
            return []

        def stored():
            with contextlib.suppress(WinnowError):
                return winnow.Run(tmp_path / "run").table("candidates").num_rows

        # Two of bubblewrap's, the fork server, and for each slow sample two.
        wait_for(lambda: stored() == 3 and len(sandboxed()) == 9, job)
        processes = sandboxed()
        job.kill()
        job.wait()
        deadline = time.monotonic() + 10
        while any(map(is_alive, processes)):
            assert time.monotonic() < deadline
            time.sleep(0.02)

        slow.set()
        server.arrivals.clear()
        run = sample(server, file, tmp_path / "run", n=3)
    assert Counter(one.body["messages"][0]["content"] for one in server.arrivals) == {"slow": 12}
    rows = run.table("candidates").to_pylist()
    assert [(row["problem_id"], row["index"]) for row in rows] == [
        (p, i) for p in ("quick", "slow") for i in range(3)
    ]
    assert {(row["text"], len(row["turns"])) for row in rows} == {("So \\boxed{42}", 6)}


class Service(http.server.BaseHTTPRequestHandler):
    """NeMo-Skills' routes. It runs nothing: each cell is a key to what it answers."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        code, cells = body["generated_code"], self.server.sessions[self.headers["x-session-id"]]
        assert (self.path, body["language"]) == ("/execute", "ipython")
        cells.append(code)
        reply = {"process_status": "completed", "stdout": "42\n", "stderr": ""}
        reply["new_session_created"] = len(cells) == 1 or code in ("forgets", "hangs")
        if code == "hangs":
            reply |= {"process_status": "timeout", "stdout": ""}
        if code == "fails":
            reply |= {"process_status": "error", "stdout": "", "stderr": "Session error: full\n"}
        time.sleep(0.3 if code == "slow" else 0)
        self.answer(500 if code == "breaks" else 200, reply)

    def do_DELETE(self):
        del self.server.sessions[self.path.removeprefix("/sessions/")]
        self.answer(200, {})

    def answer(self, status, reply):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.sessions, server.url = defaultdict(list), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_a_service_runs_the_code_and_its_faults_are_failure_rows(service, tmp_path):
    names = "fine", "hangs", "breaks", "forgets", "fails"
    with ApiServer(lambda body: calling("1", body["messages"][0]["content"])(body)) as server:
        run = sample(server, problems(*names), tmp_path, sandbox_url=service.url)
        found, failed = by_problem(run), run.table("failures").to_pylist()
        assert found.keys() == {"fine", "hangs"} and found["fine"].text == "So \\boxed{42}"
        assert found["hangs"].turns[-1].error == "timeout"
        assert found["hangs"].turns[-1].content.endswith(STATE_LOST)
        assert [(f["problem_id"], f["kind"]) for f in failed] == [
            ("breaks", "sandbox"),
            ("forgets", "sandbox"),
            ("fails", "sandbox"),
        ]
        assert not service.sessions
        service.shutdown()
        service.server_close()
        with pytest.raises(WinnowError, match=r"--sandbox-url cannot be used: cannot connect"):
            sample(server, problems("new"), tmp_path, sandbox_url=service.url)


class Hasty(SlotSampler):
    """Its first sample answers after one call. The others never stop calling."""

    def submit(self, requests):
        self.turns = getattr(self, "turns", {}) | {
            d.index: d.turns for r in requests for d in r.draws
        }
        super().submit(requests)

    def turn(self, key):
        turns = self.turns[key[1]]
        if turns and not key[1]:
            return Candidate(*key, "\\boxed{42}", tokens=2, turns=turns)
        asks = Turn("assistant", "", tool_calls=(call_with({"code": "slow"}),))
        return Candidate(*key, "", "tool_calls", tokens=1, turns=(*turns, asks))


def test_a_rule_that_is_met_ends_the_samples_that_wait_for_their_code(service, tmp_path):
    sampler = Hasty(lambda key: sampler.turn(key), 8)
    settings = {"n": 8, "until_correct": 1, "in_process": True}
    job = Job.from_values(settings | {"tools": "python", "sandbox_url": service.url})
    assert run_job(problems("a"), tmp_path, job, sampler=plan(lambda _: sampler)).complete
    run = winnow.Run(tmp_path)
    assert run.table("candidates")["index"].to_pylist() == [0] and len(sampler.turns) > 1
    assert run.manifest.sessions[0]["cancelled_tokens"] and not service.sessions


@pytest.mark.parametrize(
    ("given", "streams"),
    [
        ({"reasoning": "Hm."}, True),
        ({"reasoning_details": [{"data": "signed"}], "reasoning": "Hm."}, False),
        ({"content": "<think>Hm.</think>"}, True),
        ({"tool_calls": [call("1") | {"extra_content": {"google": "signed"}}, call("2", 1)]}, True),
    ],
)
def test_a_server_gets_its_own_fields_back(service, tmp_path, given, streams):
    turn = {"role": "assistant", "content": "", "tool_calls": [call("1")]} | given
    with ApiServer(
        lambda body: "\\boxed{42}" if outputs(body) else turn, streams=streams
    ) as server:
        run = sample(server, problems("a"), tmp_path, sandbox_url=service.url)
    assert server.arrivals[-1].body["messages"][1] == turn
    assert by_problem(run)["a"].turns[0].reasoning == ("Hm." if "Hm." in str(given) else None)


def test_max_tokens_holds_over_all_turns_and_a_full_context_cuts_a_sample_off(service, tmp_path):
    def reply(body):
        if body["messages"][0]["content"] == "full" and outputs(body):
            return error(400, "This model's maximum context length is 9", "context_length_exceeded")
        return MODELS["endless"](body) | {"usage": {"completion_tokens": 10}}

    with ApiServer(reply) as server:
        run = sample(
            server, problems("long", "full"), tmp_path, sandbox_url=service.url, max_tokens=30
        )
    limits = defaultdict(list)
    for arrival in server.arrivals:
        limits[arrival.body["messages"][0]["content"]].append(
            arrival.body.get("max_completion_tokens")
        )
    assert limits == {"long": [30, 20, 10], "full": [30, 20, None]}
    ends = {name: (one.finish_reason, one.tokens) for name, one in by_problem(run).items()}
    assert ends == {"long": ("length", 30), "full": ("length", 10)}


def test_eval_runs_fenced_blocks_on_a_raw_prompt(service, tmp_path):
    def reply(body):
        assert "```output" in body["stop"]
        done = body["prompt"].endswith("Try.\n```python\n6 * 7\n```\n```output\n42\n```\n")
        return "So \\boxed{42}." if done else "Try.\n```python\n6 * 7\n```\n"

    write_rows(file := tmp_path / "test.jsonl", problems("a"))
    with ApiServer(reply) as server:
        flags = [
            "--model",
            "m",
            "--base-url",
            server.url,
            "--raw-prompt",
            "--data",
            str(file),
            "--json",
        ]
        flags += ["--tools", "python", "--sandbox-url", service.url, "--out", str(tmp_path / "run")]
        result = CliRunner().invoke(command, ["eval", "gsm8k", *flags], catch_exceptions=False)
    [measured] = json.loads(result.stdout)["runs"]
    assert (measured["accuracy"]["value"], measured["setup"]) == (1, "step by step, with Python")
    export(tmp_path / "run", sft := tmp_path / "sft.jsonl", ExportConfig(format="sft"))
    [imported] = read_candidates(str(sft), config=CandidatesConfig(fenced_calls=True))
    assert (
        imported.candidates[0].text_hash == by_problem(winnow.Run(tmp_path / "run"))["a"].text_hash
    )


def test_mathusereval_writes_the_calls_into_its_answers(service, tmp_path):
    question = {"question_id": 1, "question": "q", "reference": "42", "category": "Calculate"}
    write_rows(file := tmp_path / "questions.jsonl", [question])
    with ApiServer(calling("6 * 7")) as server:
        flags = ["--model", "m", "--base-url", server.url, "--data", str(file), "--json"]
        flags += ["--tools", "python", "--sandbox-url", service.url, "--out", str(tmp_path)]
        result = CliRunner().invoke(command, ["eval", "mathusereval", *flags])
    [row] = read_rows(json.loads(result.stdout)["answer_file"])
    assert row.values["answer"] == "```python\n6 * 7\n```\n\n```output\n42\n```\n\nSo \\boxed{42}"


def test_transcripts_are_imported_in_each_shape_and_broken_ones_are_named(tmp_path):
    def imported(*after):
        write_rows(
            tmp_path / "rows.jsonl", [{"messages": [{"role": "user", "content": "q"}, *after]}]
        )
        [one] = read_candidates(str(tmp_path / "rows.jsonl"))
        return one.candidates[0]

    calls = {"role": "assistant", "tool_calls": [call("1", 1), call("2", 2)]}
    one, two = ({"role": "tool", "tool_call_id": f"id-{n}", "content": str(n)} for n in (1, 2))
    end, function = {"role": "assistant", "content": "a"}, json.dumps(call("1")["function"])
    assert [turn.content for turn in imported(calls, two, one, end).turns] == ["", "1", "2"]
    assert imported(calls, one, two).finish_reason == "length"
    hermes = [
        ("gpt", f"<tool_call>{function}</tool_call>"),
        ("tool", "<tool_response>\n1\n</tool_response>"),
    ]
    for turns in (hermes, [("function_call", function), ("observation", "1")]):
        found = imported(*({"from": role, "value": text} for role, text in turns), end)
        assert found.solution == "```python\n1\n```\n\n```output\n1\n```\n\na"
    with pytest.raises(InputError, match=r"rows.jsonl.*turn 1 has 2 calls and 1 results"):
        imported(calls, one, end)
    with pytest.raises(InputError, match="not a 'tools' turn"):
        imported(calls, one, two | {"role": "tools"}, end)


def test_calls_before_the_last_question_stay_in_its_history(tmp_path):
    turns = [("user", "old"), ("assistant", None), ("tool", "1"), ("assistant", "One.")]
    messages = [{"role": role, "content": text} for role, text in [*turns, ("user", "new")]]
    messages[1] |= {"tool_calls": [call("2 - 1")], "reasoning_content": "Hm."}
    write_rows(file := tmp_path / "rows.jsonl", [{"messages": messages, "response": "2"}])
    [one] = read_candidates(str(file))
    assert [(turn.role, turn.content) for turn in one.problem.history] == [
        ("user", "old"),
        ("assistant", "```python\n2 - 1\n```\n```output\n1\n```\nOne."),
    ]


def test_recorded_transcripts_are_imported_and_replayed(isolation, shared_data, tmp_path):
    rows = [row.values for row in read_rows(str(shared_data / tools_replay.FILE))]
    found = [
        one
        for group in read_candidates(str(shared_data / tools_replay.FILE))
        for one in group.candidates
    ]
    assert (len(found), sum(turn.role == "tool" for one in found for turn in one.turns)) == (
        80,
        1484,
    )
    assert Counter(one.finish_reason for one in found) == {"stop": 71, "length": 9}
    short = [row for row in rows if len(row["messages"]) <= 5]
    kinds = tools_replay.compare(short, tools_replay.replay(short, tmp_path))
    assert Counter(kind for kind, *_ in kinds) == {tools_replay.EQUAL: len(short)} and short


def test_a_tool_setting_needs_the_tool(tmp_path):
    with pytest.raises(InputError, match="--tool-timeout needs --tools python"):
        winnow.run(problems("a"), out=tmp_path, model="m", tool_timeout=3)
