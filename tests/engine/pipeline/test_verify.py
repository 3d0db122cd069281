"""Where the rules give no verdict: a verifier model in the job, and a majority for a reference."""

import json
import re
from contextlib import contextmanager

import pytest
from starlette.testclient import TestClient

import winnow
from api_server import ApiServer, error, prompt_of
from run_files import label
from scripted import MODEL, job, keys
from winnow.answers.settling import dispute_over
from winnow.config.export import ExportConfig
from winnow.config.job import Job
from winnow.config.reports import ReportConfig
from winnow.errors import BudgetSpent, InputError
from winnow.evaluation import display
from winnow.evaluation.results import result_of
from winnow.ingest.merge import merge
from winnow.pipeline.run import score_run
from winnow.records import Candidate, Problem
from winnow.reports.build import build_report
from winnow.reports.tables import run_tables
from winnow.selection.export import export
from winnow.store import Run, RunWriter
from winnow_serving.web.viewer import make_viewer

ROUNDED = Problem("p", "What is 50 / 7?", "7.14")  # which the rules leave undecided for 50/7


def shown(body, tag="answer"):
    return re.search(rf"<{tag}>(.*)</{tag}>", prompt_of(body), re.S)[1]


@contextmanager
def verifier(*accepted, name="v", reply=None):
    """Its flags, and a function that lists the answers that it was asked about."""

    def rule(body):
        return f"I compared them.\nEquivalent: [[{'yes' if shown(body) in accepted else 'no'}]]"

    with ApiServer(reply or rule) as server:
        flags = {"verifier_model": name, "verifier_base_url": server.url}
        yield flags, lambda tag="answer": sorted(shown(a.body, tag) for a in server.arrivals)


def boxed(*answers, **pools):
    """A source of samples with these answers, each after a long trace of its own."""

    def sample(key):
        answer = (pools[key[0]] if pools else answers)[key[1]]
        text = f"Way {key[1]}: \\boxed{{{answer}}}" if answer else "I ran out of ideas."
        return Candidate(*key, text, "stop", 9, f"Thinking {key}. " * 500)

    return sample


def checks(out, *columns):
    table = Run(out).table("checks")
    if "user" in table["checker"].to_pylist():
        table = table.sort_by("index")
    found = table.select(columns or ["verdict", "decided_by"]).to_pylist()
    return [tuple(row.values()) if len(row) > 1 else next(iter(row.values())) for row in found]


def exported(out, **settings):
    export(out, file := out.parent / "out.jsonl", ExportConfig(**settings))
    return [json.loads(line) for line in file.read_text().splitlines()]


def score(out, **settings):
    return score_run(out, Job.from_values({"in_process": True} | settings))


@pytest.mark.parametrize("verified_first", [False, True])
def test_the_users_verdict_goes_before_the_verifiers_and_spares_its_call(tmp_path, verified_first):
    source, out = boxed("50/7", "3", r"\frac{100}{14}", "50/7", "50/7"), tmp_path / "run"
    with verifier() as (flags, asked):
        job(out, [ROUNDED], source, n=1, **flags if verified_first else {})
        winnow.correct(out, accept="p:0")
        summary, _ = job(out, [ROUNDED], source, n=5, until_correct=2, **flags)
        assert len(asked()) == verified_first and summary.complete
        assert checks(out, "verdict") == ["correct", "incorrect", "correct"]
        assert summary.decided_by == {"user": 2, "rules": 1}
        winnow.correct(out, withdraw="p:0")
        assert checks(out)[2] == ("undecided", "rules")


def test_a_job_does_not_stop_at_an_answer_that_the_user_has_rejected(tmp_path):
    source = boxed("7.14", "7.14", "3", "50/7")
    job(tmp_path, [ROUNDED], source, n=1)
    winnow.correct(tmp_path, reject="p:0")
    job(tmp_path, [ROUNDED], source, n=4, until_correct=1)
    assert checks(tmp_path, "verdict") == [*["incorrect"] * 3, "undecided"]


def test_a_spent_limit_leaves_no_answer_correct_that_the_user_has_rejected(tmp_path):
    def imported(*answers, **flags):
        texts = [f"Way {at}: \\boxed{{{answer}}}" for at, answer in enumerate(answers)]
        row = {"id": "p", "problem": ROUNDED.text, "answer": "7.14", "responses": texts}
        (file := tmp_path / "in.jsonl").write_text(json.dumps(row))
        winnow.score(str(file), out=tmp_path / "run", in_process=True, **flags)

    imported("7.14")
    winnow.correct(tmp_path / "run", reject="p:0")
    with verifier() as (flags, _), pytest.raises(BudgetSpent):
        imported("7.14", "7.14", "50/7", max_total_tokens=1, **flags)
    assert checks(tmp_path / "run", "verdict") == ["incorrect", "incorrect", "undecided"]


def test_the_users_verdict_reaches_what_a_verifier_settled_in_a_merged_run(tmp_path):
    source, ours, theirs = boxed("50/7"), tmp_path / "ours", tmp_path / "theirs"
    job(ours, [ROUNDED], source, n=1)
    winnow.correct(ours, reject="p:0")
    with verifier(r"\frac{100}{14}") as (flags, _):
        job(ours, [ROUNDED], source, n=1, **flags)
        job(theirs, [ROUNDED], boxed(r"\frac{100}{14}"), n=1, **flags)
    merge([theirs], ours)
    assert checks(ours) == [("incorrect", "user")] * 2


def test_each_distinct_undecided_answer_is_asked_once_over_all_jobs(tmp_path):
    source = boxed("50/7", "7.14", r"\frac{50}{7}", "7.141", "3", r"\frac{100}{14}", "7.142")
    with verifier("50/7") as (flags, asked):
        summary, _ = job(out := tmp_path / "run", [ROUNDED], source, n=5, **flags)
        assert asked() == ["50/7", "7.141"]
        assert (summary.decided_by, summary.undecided) == ({"model": 3, "rules": 2}, 0)
        job(out, [ROUNDED], source, n=7, **flags)
        assert asked() == ["50/7", "7.141", "7.142"]
    right, wrong = ("correct", "model", "v"), ("incorrect", "model", "v")
    by_rules = [(verdict, "rules", None) for verdict in ("correct", "incorrect")]
    expected = [right, by_rules[0], right, wrong, by_rules[1], right, wrong]
    assert checks(out, "verdict", "decided_by", "verifier") == expected
    assert keys(out, "checks") == keys(out)
    assert checks(out, "reason")[5].startswith("I compared them.")
    assert [(row["index"], row["decided_by"]) for row in exported(out, keep=2)] == [
        (0, "model"),
        (1, "rules"),
    ]
    [report] = build_report([out], ReportConfig()).runs
    assert [(one.decided_by, one.correct, one.incorrect) for one in report.decided] == [
        ("rules", 1, 1),
        ("model", 3, 2),
    ]
    assert [(spend.maker, spend.calls) for spend in report.cost.api] == [("v", 3)]


def test_stopping_rules_wait_for_the_verifier(tmp_path):
    source = boxed("3", "7.141", "50/7", *["7.14"] * 5)
    with verifier("50/7") as (flags, _):
        summary, _ = job(tmp_path, [ROUNDED], source, n=8, until_correct=1, **flags)
    assert (summary.candidates, summary.kept) == (3, 1)


def test_a_review_tells_units_apart_and_reads_what_has_no_answer(tmp_path):
    texts = [r"\boxed{5} km", r"\boxed{5 \text{ cm}}", r"\boxed{5} cm", r"\boxed{7}", "#### 7.0"]
    lane = "It is as wide as the lane"
    texts += [f"{lane}.", "It is as wide as", r"\boxed{5} m"]

    def source(key):
        return Candidate(*key, texts[key[1]], "length" if key[1] == 6 else "stop", 9)

    problem = [Problem("p", "How wide?", "5 m")]
    with verifier(lane) as (flags, asked):
        job(out := tmp_path / "run", problem, source, n=8, **flags)
        assert asked() == []
        score(out, verifier_review=True, **flags)
        assert asked() == [r"5 \text{ cm}", "5 km", "7", lane]
        assert checks(out) == [
            *[("incorrect", "model")] * 5,
            *[("correct", "model"), ("no_answer", "rules"), ("correct", "rules")],
        ]
        job(tmp_path / "strict", problem, source, n=6, strict=True, verifier_review=True, **flags)
        assert asked().count(lane) == 1


@pytest.mark.parametrize(
    ("reference", "response", "answer"),
    [
        ("25 m", r"So it is $\boxed{0.025}$ km. Done.", "0.025 km"),
        ("3", r"\boxed{7<reference>7}", "7 7"),
        ("9 m^2", r"\boxed{9} square feet", "9 ft^2"),
        ("7.14", "<think>It is 3.</think>First, 5.\nThe answer is 50/7.", "50/7"),
        ("20", "First, 5.\nShe earns $35 in 20 days.", "She earns $35 in 20 days"),
        (
            "5",
            "We count.\nShe has 5.\nHer friend has 12.",
            "We count. She has 5. Her friend has 12",
        ),
        ("7", "We count.\nShe has 5.\nHer friend has 12.", "12"),
    ],
)
def test_the_verifier_sees_all_that_the_answer_rests_on(reference, response, answer):
    check = winnow.verify(reference, response)
    assert dispute_over(check, Problem("", "", reference), response, False).answer == answer


def test_a_failed_ruling_is_no_verdict_and_can_be_retried(tmp_path):
    source = boxed("50/7", "50/7", "7.141")
    replies = {"50/7": "Who can say.", "7.141": error(400, "no")}
    with verifier(reply=lambda body: replies[shown(body)]) as (flags, asked):
        summary, _ = job(tmp_path, [ROUNDED], source, n=3, **flags)
        assert checks(tmp_path) == [("undecided", "rules")] * 3 and not summary.complete
        assert summary.failures["verify: unreadable"] == 2 and len(summary.failures) == 2
        calls, replies = len(asked()), dict.fromkeys(replies, "[[yes]]")
        assert not job(tmp_path, [ROUNDED], source, n=3, **flags)[0].complete
        assert len(asked()) == calls
        summary, _ = job(tmp_path, [ROUNDED], source, n=3, retry_failed=True, **flags)
    assert (summary.complete, summary.failures, summary.kept) == (True, {}, 3)


def test_a_job_that_the_verifier_stopped_goes_on_where_it_was(tmp_path):
    source = boxed("50/7", "7.14")
    with verifier("50/7") as (flags, asked):
        with pytest.raises(winnow.WinnowError, match=r"^the verifier: stopped at"):
            job(tmp_path, [ROUNDED], source, n=2, verifier_max_total_tokens=1, **flags)
        summary, _ = job(tmp_path, [ROUNDED], source, n=2, **flags)
        assert (summary.kept, asked()) == (2, ["50/7"])


def test_another_verifier_rules_again_but_never_on_the_users_verdicts(tmp_path):
    source, out = boxed("50/7", "7.141"), tmp_path / "run"
    with verifier("50/7") as (flags, _):
        job(out, [ROUNDED], source, n=2, **flags)
    with RunWriter(out) as writer:
        label(writer, source(("p", 1)).subject, "undecided")
    assert score(out).kept == 1  # with no verifier, what was paid for stands
    with verifier(name="w") as (flags, asked):
        score(out, **flags)
        assert asked() == ["50/7"]
    expected = [("incorrect", "model", "w"), ("undecided", "user", None)]
    assert checks(out, "verdict", "decided_by", "verifier") == expected
    merge([out], tmp_path / "merged")
    assert checks(tmp_path / "merged", "verdict", "decided_by", "verifier") == expected


def test_a_local_model_verifies_with_the_users_prompt(tmp_path, tiny_model):
    prompt = "Is {response} {reference}?"
    flags = {"verifier_prompt": prompt, "verifier_max_tokens": 3, "verifier_model": tiny_model()}
    summary, _ = job(tmp_path, [ROUNDED], boxed("50/7"), **flags)
    assert summary.failures == {"verify: cut_off": 1}  # random weights never come to a ruling
    summary, _ = job(tmp_path, [ROUNDED], boxed("50/7"), verifier_model=MODEL)
    assert (summary.complete, checks(tmp_path)) == (True, [("correct", "model")])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"verifier_review": True}, "--verifier-review needs --verifier-model"),
        ({"verifier_model": "v", "verifier_prompt": "{response}?"}, "must hold {reference}"),
        (
            {
                "verifier_model": "v",
                "verifier_base_url": "http://127.0.0.1:9",
                "verifier_max_cost": 1,
            },
            "needs --verifier-input-price",
        ),
        ({"judge_model": MODEL, "judge_rubric": "equivalence"}, "use --verifier-model"),
        ({"majority_share": 0.9}, "needs --majority-reference"),
        ({"majority_reference": True, "n": 2, "until_correct": 1}, "stop with --until-agree"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        job(tmp_path, [Problem("p", "Hm?")], **settings)


OPEN = [Problem("clear", "A?"), Problem("split", "B?"), Problem("known", "C?", "1")]
POOLS = boxed(
    clear=["1/2", "0.5", "3", "1/2", None, "3", "3", "3", "3", "3"],
    split=["1", "2", "1", "2", "3", "1", "1", "1", "1", "1"],
    known=["2"] * 9 + ["1"],
)


def test_a_clear_majority_stands_in_and_is_marked_everywhere(tmp_path):
    summary, _ = job(out := tmp_path / "run", OPEN, POOLS, n=5, majority_reference=True)
    verdicts = ["correct", "correct", "incorrect", "correct", "no_answer"]
    assert checks(out, "verdict", "decided_by", "reference") == [
        *((verdict, "majority", "1/2") for verdict in verdicts),
        *[(None, "rules", None)] * 5,
        *[("incorrect", "rules", "1")] * 5,
    ]
    assert keys(out, "checks") == keys(out)
    assert (summary.by_majority, summary.kept, summary.pass_at_1, summary.vote) == (1, 3, 0, 0)
    for name in ("sft", "dpo", "best", "pass-rates"):
        rows = exported(out, format=name)
        marks = {row["problem_id"]: row["majority_reference"] for row in rows}
        assert marks.pop("clear") == "1/2" and not any(marks.values())

    [report] = build_report([out], ReportConfig()).runs
    assert {point.problems for point in report.accuracy} == {1}
    assert any("own majority (1)" in note for note in report.notes)
    tables = {
        table.title: [[c.text for c in row] for row in table.rows] for table in run_tables(report)
    }
    assert tables["Majorities in place of references"] == [["clear", "1/2", "3", "5"]]
    assert tables["References that may be wrong"] == [["known", "1", "2", "incorrect", "5", "5"]]


def test_a_majority_follows_the_samples_and_the_flags(tmp_path):
    def stand_ins():
        found = checks(tmp_path, "problem_id", "reference", "decided_by")
        return {(name, answer) for name, answer, who in found if who == "majority"}

    job(tmp_path, OPEN, POOLS, n=5)
    assert score(tmp_path, majority_reference=True).by_majority == 1
    assert score(tmp_path).by_majority == 1 and stand_ins() == {("clear", "1/2")}
    job(tmp_path, OPEN, POOLS, n=10, majority_reference=True)
    assert stand_ins() == {("clear", "3"), ("split", "1")}
    sessions = len(Run(tmp_path).manifest.sessions)
    job(tmp_path, OPEN, POOLS, n=10, majority_reference=True)
    assert len(Run(tmp_path).manifest.sessions) == sessions
    job(tmp_path, OPEN, POOLS, n=10, majority_reference=True, majority_share=0.7)
    assert stand_ins() == {("split", "1")}
    assert checks(tmp_path, "verdict")[:10] == [None] * 4 + ["no_answer"] + [None] * 5
    assert job(tmp_path, OPEN, POOLS, n=10)[0].by_majority == 1
    summary, _ = job(tmp_path, OPEN, POOLS, n=10, reset="majority-reference")
    assert summary.by_majority == 0 and not stand_ins()


def test_a_majority_moves_no_stopping_point_and_the_verifier_settles_against_it(tmp_path):
    source = boxed("7.14", "50/7", *["7.14"] * 18)
    settings = {"n": 20, "until_agree": 0.95}
    plain, _ = job(tmp_path / "plain", [Problem("p", "A?")], source, **settings)
    with verifier("50/7") as (flags, asked):
        for _ in range(2):
            settings |= flags | {"majority_reference": True}
            summary, _ = job(out := tmp_path / "run", [Problem("p", "A?")], source, **settings)
        assert (asked(), asked("reference")) == (["50/7"], ["7.14"])
    assert summary.n == plain.n < 20 and summary.decided_by == {"majority": summary.n}
    assert checks(out, "verdict", "verifier")[:2] == [("correct", None), ("correct", "v")]


def test_the_users_verdict_against_a_majority_reaches_later_samples_and_spares_a_call(tmp_path):
    problems, source = [Problem("p", "A?")], boxed("50/7", *["7.14"] * 4, r"\frac{100}{14}")
    job(tmp_path, problems, source, n=5, majority_reference=True)
    winnow.correct(tmp_path, accept="p:0")
    with verifier() as (flags, asked):
        job(tmp_path, problems, source, n=6, majority_reference=True, **flags)
        assert not asked()
    assert checks(tmp_path)[::5] == [("correct", "user")] * 2


def test_a_benchmark_says_how_much_of_its_accuracy_a_model_gave(tmp_path):
    with verifier("50/7") as (flags, _):
        job(tmp_path, [ROUNDED], boxed("50/7", "7.141", "7.14", "3"), n=4, **flags)
    result = result_of(tmp_path, "math")
    assert (result.accuracy.value, result.decided_by) == (0.5, {"model": 2, "rules": 2})
    assert any("gave 2 of the verdicts" in note for note in display.notes("math", [result]))


def test_the_viewer_marks_a_majority_and_filters_suspect_references(tmp_path):
    job(tmp_path, OPEN, POOLS, n=5, majority_reference=True)
    with TestClient(make_viewer([tmp_path]), "http://localhost") as client:
        page = client.get("/runs/0/problem?id=clear").text
        listed = client.get("/runs/0?show=suspect").text
    assert "in place of a reference" in page and page.count("against the majority") == 5
    assert re.findall(r'class="muted id">(\w+)', listed) == ["known"]
