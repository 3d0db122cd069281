"""What a job does for a reasoning model."""

import shutil

import pytest

import scripted
import winnow
from api_server import ApiServer, error, prompt_of
from scripted import problems, rows
from winnow.config.reports import ReportConfig
from winnow.errors import InputError
from winnow.records import Candidate
from winnow.reports.build import build_report
from winnow.store import Run


@pytest.mark.parametrize("ids", [{}, {"id": "p"}])
def test_a_system_column_is_the_system_prompt(tmp_path, ids):
    asked = [{"problem": "2 + 2?", "answer": "4", "system": "Be brief.", **ids}]
    with ApiServer(lambda _: "4") as server:
        job = {"model": "m", "base_url": server.url, "in_process": True}
        winnow.run(asked, out=tmp_path / "new", **job)
        winnow.run(asked, out=tmp_path / "flag", system="Be kind.", **job)
        # As the first release made its runs, which go on as they began.
        winnow.run(asked, out=tmp_path / "old", system_column="none", **job)
        winnow.run(asked, out=tmp_path / "old", n=2, **job)
    first_turns = [arrival.body["messages"][0]["content"] for arrival in server.arrivals]
    assert first_turns == ["Be brief.", "Be kind.", "2 + 2?", "2 + 2?"]
    assert len(rows(tmp_path / "old", "problems")) == 1


@pytest.mark.parametrize(("model", "limit"), [("m", 2048), ("Qwen/Qwen3-8B", 32768)])
def test_a_token_budget_gives_a_served_sample_a_limit(tmp_path, model, limit):
    with ApiServer(lambda _: "4") as server:
        job = {"model": model, "base_url": server.url, "n": 2}
        winnow.run(problems(1), out=tmp_path / "run", token_budget=10**5, **job)
    assert {arrival.body["max_completion_tokens"] for arrival in server.arrivals} == {limit}


def by_key(out, table="candidates"):
    return {(row["problem_id"], row["index"]): row for row in Run(out).table(table).to_pylist()}


@pytest.mark.parametrize("backend", ["native", "transformers"])
def test_a_higher_limit_continues_the_cut_off_samples_alone(tiny_model, tmp_path, backend):
    job = {"model": tiny_model(), "backend": backend, "n": 4, "stop": "5", "in_process": True}
    out = tmp_path / "run"
    winnow.run(problems(2), out=out, max_tokens=32, **job)
    before = by_key(out)
    winnow.run(problems(2), out=out, max_tokens=96, **job)
    winnow.run(problems(2), out=tmp_path / "whole", max_tokens=96, **job)
    after, whole = by_key(out), by_key(tmp_path / "whole")
    assert {row["finish_reason"] for row in before.values()} >= {"stop", "length"}
    for key, row in after.items():
        was_cut = before[key]["finish_reason"] == "length"
        assert row == (whole[key] | {"origin": "continued"} if was_cut else before[key])
    assert by_key(out, "checks") == by_key(tmp_path / "whole", "checks")
    assert Run(out).status().tokens == sum(row["tokens"] for row in whole.values())

    winnow.run(problems(2), out=out, **job)  # it keeps the limit that it stored
    assert by_key(out) == after
    with pytest.raises(InputError, match="max_tokens: 96 in the run, 32 now"):
        winnow.run(problems(2), out=out, max_tokens=32, **job)


def test_a_reasoning_model_gets_its_context_and_a_stored_run_keeps_its_limit(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model(), tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}<think>")
    job = {"model": model, "stop": "e", "in_process": True}
    assert winnow.run(problems(1), out=tmp_path / "new", **job).manifest.max_tokens == 4096
    winnow.run(problems(1), out=tmp_path / "old", max_tokens=2048, **job)
    assert winnow.run(problems(2), out=tmp_path / "old", **job).manifest.max_tokens == 2048


def needs_tokens(body):
    """Problem K is solved in 10 K tokens, and problem 5 never past 35."""
    if prompt_of(body) == "1":  # a probe of whether the settings are refused
        return ""
    number, most = int(prompt_of(body).split()[2]), body["max_completion_tokens"]
    if number == 5 and most > 35:
        return error(400, "no")
    if most < 10 * number:
        return {"reasoning": f"\\boxed{{{number}}}", "finish_reason": "length"}
    return {"reasoning": "hm", "content": f"\\boxed{{{number}}}"}


def test_an_api_draws_afresh_and_the_report_says_so(tmp_path, caplog):
    with ApiServer(needs_tokens) as server:
        job = {"model": "m", "base_url": server.url, "rpm": 1e6, "in_process": True}

        def asked(**settings):
            server.arrivals.clear()
            winnow.run(problems(9), out=tmp_path, **job, **settings)
            return sorted(int(prompt.split()[2]) for prompt in server.prompts() if prompt != "1")

        assert asked(max_tokens=35) == list(range(9))
        assert "reached the token limit" in caplog.text
        assert not any("afresh" in note for note in notes(tmp_path))
        assert asked(max_tokens=70, redraw_cut_off=True) == [4, 5, 6, 7, 8]
        assert (asked(max_tokens=70), asked(), asked(redraw_cut_off=True)) == ([], [], [5])
    verdicts = [row["verdict"] for row in by_key(tmp_path, "checks").values()]
    assert verdicts == ["no_answer" if number in (5, 8) else "correct" for number in range(9)]
    assert any("(4) were drawn afresh" in note for note in notes(tmp_path))


def notes(out):
    return build_report([out], ReportConfig()).runs[0].notes


def test_a_stopping_rule_takes_the_continued_samples_in_order(tmp_path):
    def cut_off(key):
        return Candidate(*key, *("\\boxed{0}", "stop") if key[1] == 3 else ("", "length"), 30)

    rule = {"count": 1, "n": 8, "until_correct": 1, "slots": 1}
    scripted.job(tmp_path, source=cut_off, max_tokens=30, **rule)
    drawn = []

    def whole(key):
        drawn.append(key[1])
        return Candidate(*key, f"So \\boxed{{{1 - key[1]}}}", tokens=40)

    summary, _ = scripted.job(tmp_path, source=whole, max_tokens=60, **rule)
    assert (set(drawn), summary.kept, summary.complete) == ({0, 1}, 1, True)
