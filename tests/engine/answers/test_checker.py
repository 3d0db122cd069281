"""The check stage of a job, with our rules and with the user's own function."""

import json

import pytest

import scripted
from winnow import Check, Failure, Run, WinnowError
from winnow.answers import checker, checker_name, is_failure, make_checker
from winnow.config.checking import CheckConfig
from winnow.records import Group, Problem

MINE = """
import os

def check(reference, response, problem):
    if response == "hang":
        9**9**10
    if response == "crash":
        os._exit(1)
    if response == "raise":
        raise ValueError("no good")
    if response == "odd":
        return 0.5
    return None if response == "unsure" else response.endswith(problem.extra["suffix"])

def narrow(response):
    return True
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path / "mine.py"


def test_a_cut_off_response_needs_a_marker():
    group = Group(
        Problem("a", "", "4"), ["It is 4.", "It is 4.", r"\boxed{4}"], [False, True, True]
    )
    [checks] = make_checker(CheckConfig()).check([group])
    assert [check.verdict for check in checks] == ["correct", "no_answer", "correct"]


def test_a_job_shows_the_checker_the_problem_and_records_what_it_saw():
    problem = Problem("a", "What is 4 * 7?\n(A) 21\n(B) 28", "B")
    [[check]] = make_checker(CheckConfig()).check([Group(problem, ["#### 28"])])
    assert (check.verdict, check.reference, check.columns) == ("correct", "B", ())


def test_the_users_function_decides_and_its_faults_are_data(mine):
    responses = ["#### 12", "hang", "crash", "raise", "odd", "unsure", "#### 13"]
    stage = make_checker(CheckConfig(checker=f"{mine}:check", check_timeout=3))
    [results] = stage.check([Group(Problem("a", "", "13", {"suffix": "2"}), responses)])
    outcomes = [r.kind if isinstance(r, Failure) else r.verdict for r in results]
    assert outcomes == [
        "correct", "undecided", "crashed", "error", "error", "undecided", "incorrect",
    ]  # fmt: skip
    assert "ValueError: no good" in results[3].message
    assert results[0].answer_key == "12"  # so that it can still vote
    assert results[0].columns is None  # it was shown the problem, so it may have read any
    assert [is_failure(results[at]) for at in (1, 5)] == [True, False]


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("{mine}", "module:function"),
        ("{mine}:absent", "AttributeError"),
        ("{mine}:narrow", r"must take \(reference, response\)"),
        ("no_such_module:check", "ModuleNotFoundError"),
    ],
)
def test_a_function_that_cannot_be_loaded_is_refused(mine, target, cause):
    with pytest.raises(WinnowError, match=cause):
        checker_name(CheckConfig(checker=target.format(mine=mine)))


def test_the_name_changes_with_whatever_changes_a_verdict(mine):
    own = CheckConfig(checker=f"{mine}:check")
    names = [checker_name(c) for c in (CheckConfig(), CheckConfig(strict=True), own)]
    assert checker_name(own) == names[-1]
    mine.write_text(MINE + "# edited\n")
    assert len({*names, checker_name(own)}) == 4


def test_a_run_checked_by_earlier_rules_opens_and_is_checked_again_on_resuming(
    tmp_path, monkeypatch
):
    with monkeypatch.context() as earlier:
        earlier.setattr(checker, "_VERSION", 1)
        earlier.setattr(checker, "check_response", lambda *_: Check("incorrect", "0"))
        scripted.job(tmp_path, 5, n=4)
    run = Run(tmp_path)
    assert run.manifest.checker == "winnow-1"
    assert set(run.outcomes()["verdict"].to_pylist()) == {"incorrect"}

    scripted.job(tmp_path, 5, lambda key: pytest.fail("a sample was drawn again"), n=4)
    run = Run(tmp_path)
    assert run.manifest.checker == checker_name(CheckConfig())
    assert set(run.outcomes()["verdict"].to_pylist()) == {"correct", "incorrect"}
    assert scripted.keys(tmp_path) == scripted.all_keys(5, 4)


def test_a_job_uses_the_function_and_checks_again_after_an_edit(cli, tmp_path):
    rows = [{"problem": "Name a prime.", "answer": "2", "response": text} for text in ("3", "4")]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ("--checker", "primes:check", "--check-timeout", 60, "--in-process")
    for source, body in ((["in.jsonl", "--out", "run"], "response == '3'"), (["run"], "None")):
        (tmp_path / "primes.py").write_text(f"def check(reference, response):\n    return {body}\n")
        cli("score", *source, *flags, cwd=tmp_path)
    verdicts = Run(tmp_path / "run").table("checks")["verdict"].to_pylist()
    assert sorted(verdicts) == ["correct", "incorrect", "undecided", "undecided"]
