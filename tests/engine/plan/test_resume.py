"""What a command takes from the run that it resumes, and what it does not."""

import json
import shutil

import pytest

import winnow
from api_server import ApiServer
from winnow.config.job import Job
from winnow.errors import InputError
from winnow.ingest.merge import merge
from winnow.plan.resume import resumed
from winnow.store import Manifest

ROWS = [{"problem": f"About {n}?", "answer": 100, "other": 7} for n in range(3)]


@pytest.fixture
def server():
    def reply(body):
        return {"m": "So \\boxed{100.5}", "v": "[[no]]"}.get(body["model"], "Grade: [[9]]")

    with ApiServer(reply) as running:
        yield running


def verdicts(run):
    return set(winnow.Run(run.path).outcomes()["verdict"].to_pylist())


def sent(server, model, name):
    return {one.body.get(name) for one in server.arrivals if one.body["model"] == model}


@pytest.mark.parametrize("has_plans", [True, False], ids=["this release", "an earlier one"])
def test_a_repeated_command_keeps_the_checkers_settings(server, tmp_path, has_plans):
    flags = {"model": "m", "base_url": server.url, "out": tmp_path}
    assert verdicts(winnow.run(ROWS, tolerance=0.01, temperature=0.3, **flags)) == {"correct"}
    if not has_plans:
        (manifest := Manifest.load(tmp_path)).plans.clear()
        manifest.save(tmp_path)
    assert verdicts(winnow.run(ROWS, n=2, **flags)) == {"correct"}
    assert verdicts(winnow.score(tmp_path, strict=True)) == {"correct"}
    assert verdicts(winnow.run(ROWS, **flags)) == {"correct"}
    assert Manifest.load(tmp_path).checker.endswith("strict tolerance=0.01")
    assert sent(server, "m", "temperature") == {0.3}
    assert "correct" not in verdicts(winnow.run(ROWS, tolerance=0, **flags))
    winnow.score(tmp_path, reset="strict")
    assert "strict" not in Manifest.load(tmp_path).checker


def test_the_source_and_folder_alone_resume_every_model(server, tmp_path):
    graders = {"judge_model": "j", "judge_temperature": 0.2, "verifier_model": "v"}
    first = {"model": "m", "base_url": server.url, "n": 2, "min_score": 8, **graders}
    winnow.run(ROWS, out=tmp_path, limit=1, max_total_tokens=10**6, verifier_review=True, **first)
    run = winnow.run(ROWS, out=tmp_path)
    assert run.table("judgments").num_rows == run.table("candidates").num_rows == 6
    assert list(run.manifest.judges) == ["j"] and sent(server, "j", "temperature") == {0.2}
    assert set(run.table("checks")["verifier"].to_pylist()) == {"v"}
    assert resumed(Job({"n": 3}), "run", tmp_path).stopping.min_score == 8
    assert resumed(Job(), "run", tmp_path).remote.max_total_tokens is None

    run = winnow.run(ROWS, out=tmp_path, n=3, reset=["--judge-model"])
    assert (run.table("judgments").num_rows, run.table("candidates").num_rows) == (6, 9)


def test_a_served_model_that_is_named_again_keeps_its_server(server, tmp_path):
    winnow.run(ROWS, out=tmp_path, model="maker/m", base_url=server.url)
    assert winnow.run(ROWS, out=tmp_path, model="maker/m", n=2).table("candidates").num_rows == 6
    for other in {"model": "maker/other"}, {"model": "maker/m", "backend": "vllm"}:
        assert resumed(Job(other), "run", tmp_path).remote.base_url is None


def test_a_merged_run_resumes_as_its_shards_would(server, tmp_path):
    flags = {"model": "m", "base_url": server.url, "judge_model": "j"}
    winnow.run(ROWS, out=tmp_path / "shard", limit=1, **flags)
    merge([tmp_path / "shard"], tmp_path / "merged")
    assert winnow.run(ROWS, out=tmp_path / "merged").table("judgments").num_rows == 3


def test_placement_limits_and_keys_are_not_stored(server, tmp_path):
    own = {"in_process": True, "limit": 1, "rpm": 1e5, "max_total_tokens": 10**6}
    winnow.run(ROWS, out=tmp_path, model="m", base_url=server.url, api_key="sk-own", **own)
    stored = Manifest.load(tmp_path).plans["run"]["settings"]
    assert stored["model"] == "m" and not stored.keys() & {*own, "api_key"}
    assert "sk-own" not in json.dumps(stored)


def test_a_judge_named_again_is_the_same_judge_and_a_run_never_takes_it_up(server, tmp_path):
    winnow.run(ROWS, out=tmp_path, model="m", base_url=server.url)
    flags = {"judge_model": "j", "base_url": server.url}
    assert winnow.judge(tmp_path, temperature=0, limit=1, **flags).judge == "j"
    assert (winnow.judge(tmp_path, **flags).judge, sent(server, "j", "temperature")) == ("j", {0})
    assert winnow.run(ROWS, out=tmp_path, n=2).table("judgments").num_rows == 3


def test_the_same_source_is_read_by_the_same_columns(server, tmp_path):
    flags = {"model": "m", "base_url": server.url, "out": tmp_path}
    winnow.run(ROWS, reference_column="other", **flags)
    assert set(winnow.run(ROWS, **flags).table("problems")["reference"].to_pylist()) == {"7"}
    assert resumed(Job(), "run", tmp_path, "another.jsonl").data.reference_column is None


def test_a_rule_comes_with_n_and_is_dropped_by_a_job_that_gives_n(server, tmp_path):
    flags = {"model": "m", "base_url": server.url, "tolerance": 0.1, "out": tmp_path}
    winnow.run(ROWS, n=4, until_correct=1, limit=1, **flags)
    assert winnow.run(ROWS, **flags).table("candidates").num_rows == 3
    assert winnow.run(ROWS, n=4, **flags).table("candidates").num_rows == 12


def test_a_function_that_checked_the_run_is_never_replaced_in_silence(server, tmp_path):
    flags = {"model": "m", "base_url": server.url, "out": tmp_path}
    run = winnow.run(ROWS, checker=lambda reference, response: True, **flags)
    with pytest.raises(InputError, match="--reset checker"):
        winnow.run(ROWS, **flags)
    assert verdicts(winnow.score(run)) == {"correct"}


def test_a_misspelt_reset_is_refused(tmp_path):
    with pytest.raises(InputError, match="did you mean 'tolerance'"):
        resumed(Job({"reset": "tolerence"}), "run", tmp_path)


def test_a_reasoning_model_is_sampled_as_its_makers_advise(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model(), tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}<think>")
    config = model / "generation_config.json"
    config.write_text('{"do_sample": true, "temperature": 0.6, "top_p": 0.95, "top_k": 20}')

    def drawn(out, **values):
        flags = {"model": model, "max_tokens": 2, "in_process": True, "out": tmp_path / out}
        sampling = winnow.run(ROWS[:1], **flags, **values).manifest.sampling
        return sampling["temperature"], sampling["top_p"], sampling["top_k"]

    assert drawn("advised") == (0.6, 0.95, 20)
    assert drawn("own", temperature=1) == drawn("own") == (1, 1, None)
