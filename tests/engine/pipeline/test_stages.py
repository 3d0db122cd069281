"""The list of stages: the judge in it, a stage added to it, and the record of what ran them."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import replay
import scripted
import winnow
from api_server import ApiServer, prompt_of
from scripted import all_keys, job, keys
from winnow.config.export import ExportConfig
from winnow.config.job import Job
from winnow.errors import BackendFailed, EngineDied, InputError
from winnow.pipeline import execute
from winnow.pipeline.run import run_job
from winnow.pipeline.stages.base import LabelStage
from winnow.plan.build import build_plan
from winnow.records import Candidate, Failure, Group, Score
from winnow.runtime.adapters import BatchWorker
from winnow.runtime.placement import Needs
from winnow.runtime.worker import Backend
from winnow.selection.export import export
from winnow.selection.outcomes import counted
from winnow.store import Run
from winnow_serving.cli.progress import describe


def shown(body):
    return re.search(r"<solution>\n(.*)\n</solution>", prompt_of(body), re.S)[1]


def grade(text):
    """Ways 1 to 6 pass."""
    return 9 if int(re.match(r"Way (\d+)", text)[1]) <= 6 else 3


@pytest.fixture
def judge():
    with ApiServer(lambda body: f"Grade: [[{grade(shown(body))}]]", key="its-own") as server:
        flags = {"judge_model": "j", "judge_base_url": server.url, "judge_api_key": "its-own"}
        yield server, flags


def exported(run):
    export(run, out := run.parent / "out.jsonl", ExportConfig())
    return [json.loads(line) for line in out.read_text().splitlines()]


def test_stopping_rules_read_the_judge_which_sees_each_keepable_text_once(tmp_path, judge):
    server, flags = judge
    settings = {"n": 30, "until_correct": 2, "score_only": "correct", **flags}
    summary, _ = job(out := tmp_path / "run", 5, **settings)
    expected, asked = [], set()
    for number in range(5):
        good = {}
        for one in (scripted.sample((f"p{number}", index)) for index in range(30)):
            if len(good) < 2 and f"{{{number}}}" in one.text:
                asked.add(one.text)
                if grade(one.text) >= 7:
                    good.setdefault(one.text, (one.problem_id, one.index))
        expected += good.values()
    assert [(row["problem_id"], row["index"]) for row in exported(out)] == expected
    assert sorted(shown(arrival.body) for arrival in server.arrivals) == sorted(asked)
    assert (summary.kept, summary.min_score, summary.complete) == (len(expected), 7, True)

    job(out, 5, **settings | {"until_correct": None})
    texts = [shown(arrival.body) for arrival in server.arrivals]
    assert len(texts) == len(set(texts)) > len(asked)
    rows = counted(Run(out)).to_pylist()
    assert all((row["score"] is not None) == (row["verdict"] == "correct") for row in rows)


def test_the_judge_is_never_asked_about_an_empty_answer(tmp_path, judge):
    def source(key):
        return Candidate(*key, " \n", "length", 9, "Hm") if key[1] else scripted.sample(key)

    summary, _ = job(tmp_path, 2, source, n=3, **judge[1])
    assert len(judge[0].arrivals) == 2
    assert (summary.failures, summary.complete) == ({"judge: empty": 4}, True)


def test_a_judge_with_a_wrong_key_is_named_and_leaves_no_trace(tmp_path, judge):
    with pytest.raises(winnow.WinnowError, match=r"^the judge: .*API key"):
        job(tmp_path, 2, **judge[1] | {"judge_api_key": "wrong"})
    assert Run(tmp_path).scorer() is None and keys(tmp_path)
    assert job(tmp_path, 2, **judge[1])[0].complete


def test_a_judges_flags_need_a_judge(tmp_path):
    with pytest.raises(InputError, match="--judge-rpm needs --judge-model"):
        job(tmp_path, judge_rpm=5)


def test_a_job_that_loads_no_model_starts_no_ray(tmp_path, judge):
    with ApiServer(lambda _: "Way 1: \\boxed{2}", key="the-samplers") as server:
        flags = {"model": "m", "base_url": server.url, "api_key": "the-samplers", **judge[1]}
        code = (
            "import sys, winnow\n"
            f"winnow.run([{{'problem': '1 + 1?', 'answer': 2}}], out=sys.argv[1], n=6, **{flags})\n"
            "print({'ray', 'torch'} & set(sys.modules))"
        )
        assert subprocess.check_output([sys.executable, "-c", code, tmp_path]) == b"set()\n"
    assert Run(tmp_path).table("judgments")["score"].to_pylist() == [9] * 6
    assert (len(server.arrivals), len(judge[0].arrivals)) == (6, 1)


def test_checks_that_timed_out_are_redone_on_request(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import os, time\ndef check(reference, response):\n"
        f"    time.sleep(0 if os.path.exists('{tmp_path}/quick') or reference == '0' else 60)\n"
        "    return None if reference == '0' else True\n"
    )
    flags = {"checker": f"{tmp_path}/slow.py:check", "check_timeout": 0.5}
    assert job(tmp_path / "run", 2, **flags)[0].undecided == 2
    (tmp_path / "quick").touch()
    assert job(tmp_path / "run", 2, **flags)[0].undecided == 2
    summary, _ = job(tmp_path / "run", 2, retry_failed=True, **flags)
    assert (summary.undecided, summary.kept) == (1, 1)
    assert Run(tmp_path / "run").manifest.sessions[-1]["workers"][0]["results"] == 1


class LengthStage(LabelStage):
    """As docs/architecture.md says to write one."""

    name, kind, maker = "measure", "score", "length"
    failing = False

    @property
    def backends(self):
        return [Backend("len", lambda _: BatchWorker(self.measure), Needs("cpus"))]

    def measure(self, groups):
        if self.failing:
            return [[Failure("error", "no ruler")] * len(group.responses) for group in groups]
        return [[Score(len(text)) for text in group.responses] for group in groups]

    def pack(self, samples):
        return Group(samples[0].state.problem, [sample.candidate.text for sample in samples])


def test_a_new_stage_is_one_class_and_one_entry(tmp_path, monkeypatch):
    job(tmp_path, 3, n=2)
    monkeypatch.setattr(execute, "STAGES", [*execute.STAGES, LengthStage])
    with monkeypatch.context() as patch:
        patch.setattr(LengthStage, "failing", True)
        summary, _ = job(tmp_path, 3, n=2)
    assert (summary.failures, summary.complete) == ({"measure: error": 6}, False)
    summary, _ = job(tmp_path, 3, n=4, retry_failed=True)
    lengths = [len(scripted.sample(key).text) for key in all_keys(3, 4)]
    assert np.array_equal(Run(tmp_path).table("scores")["score"], lengths)
    assert summary.complete and not Run(tmp_path).table("failures").num_rows
    assert "12 measure" in describe(Run(tmp_path).status())


def test_a_job_falls_back_and_its_session_says_what_made_the_run(tmp_path, caplog):
    drawn = []

    def failing(key):
        if len(drawn) >= 40:
            raise EngineDied("an illegal memory access")
        drawn.append(key)
        return scripted.sample(key)

    slow = replace(replay.plan(lambda _: replay.SlotSampler(scripted.sample, 8)), backend="slow")
    fast = replace(replay.plan(lambda _: replay.SlotSampler(failing, 8)), fallback=slow)
    settings = Job.from_values({"in_process": True, "n": 4})
    summary = run_job(scripted.problems(20), tmp_path, settings, sampler=fast)
    assert summary.complete and not summary.failures and keys(tmp_path) == all_keys(20, 4)
    [notice] = [message for message in caplog.messages if "takes over" in message]
    assert "illegal memory access" in notice
    [session] = Run(tmp_path).manifest.sessions
    drew = {
        one["backend"]: one["results"] for one in session["workers"] if one["stage"] == "sample"
    }
    assert list(drew) == ["replay", "slow"] and 0 < drew["replay"] == 80 - drew["slow"]
    assert session["sampler"]["backend"] == "slow"


def test_auto_goes_on_with_the_backend_that_last_worked(tmp_path, tiny_model, monkeypatch):
    from winnow.sampling import native

    def refuse(*_, **__):
        raise BackendFailed("it failed its self-test")

    settings = {"model": tiny_model(), "max_tokens": 2, "in_process": True, "out": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr(native, "NativeSampler", refuse, raising=False)
        with pytest.raises(BackendFailed):
            winnow.run(["1 + 1?"], backend="native", **settings)
        run = winnow.run(["1 + 1?"], **settings)
    [use] = [one for one in run.manifest.sessions[-1]["workers"] if one["stage"] == "sample"]
    assert use["backend"] == "transformers" and use["used"][0]["dtype"] == "float32"
    del settings["out"]
    assert build_plan("run", Job(settings), tmp_path, None).sampler.backend == "transformers"
