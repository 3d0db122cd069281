import re

import pytest

from api_server import ApiServer, error, prompt_of
from winnow.config.commands import JUDGE_SETTINGS
from winnow.config.job import Job
from winnow.errors import InputError, WinnowError
from winnow.pipeline.estimate import estimate_judging
from winnow.pipeline.judge import judge_run
from winnow.records import Candidate, Check, Problem, Score
from winnow.remote import batches, client
from winnow.remote.ledger import read_spend
from winnow.store import Run, RunWriter


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    for module in (client, batches):
        monkeypatch.setattr(module, "backoff", lambda attempt, fault: 0.01)


def make_run(path, *problems, scores=None, verdicts=None):
    """Each of `problems` is its candidates' texts."""
    candidates = [
        Candidate(f"p{number}", index, text)
        for number, texts in enumerate(problems)
        for index, text in enumerate(texts)
    ]
    with RunWriter(path) as writer:
        writer.add_problems([Problem(f"p{n}", f"Problem {n}", "1") for n in range(len(problems))])
        writer.add_candidates(candidates)
        subjects = [candidate.subject for candidate in candidates]
        if scores:
            scorer = writer.register("scorers", "critic", {"readout": "critic"})
            writer.add_labels("score", scorer, zip(subjects, map(Score, scores), strict=True))
        if verdicts:
            writer.manifest.checker = "checker"
            writer.save_manifest()
            writer.add_labels("check", "checker", zip(subjects, map(Check, verdicts), strict=True))
    return path


def setup(server=None, **values):
    values = {"judge_model": "judge", "base_url": server and server.url, **values}
    return Job({JUDGE_SETTINGS[name].name: value for name, value in values.items()})


def shown(body):
    return re.search(r"<solution>\n(.*)\n</solution>", prompt_of(body), re.S)[1]


def by_number(body):
    return f"Fine.\nGrade: [[{int(shown(body).split()[-1]) % 10 + 1}]]"


def numbered(count):
    return [[f"answer {n}"] for n in range(count)]


def grades(path):
    return Run(path).table("judgments")["score"].to_pylist()


REPLIES = {
    "good": "Right.\nGrade: [[9]]",
    "refused": {"content": None, "refusal": "No. Grade: [[1]]"},
    "filtered": {"content": "", "finish_reason": "content_filter"},
    "cut_off": {"content": "Grade: [[2]] but", "finish_reason": "length"},
    "unreadable": "Looks fine to me.",
}


@pytest.mark.parametrize("batch", [False, True])
def test_failures_are_counted_apart_and_only_they_are_tried_again(tmp_path, batch):
    run = make_run(tmp_path, [*REPLIES, "error"])
    with ApiServer(lambda body: REPLIES.get(shown(body)) or error(500, "broken")) as server:
        first = judge_run(run, setup(server, max_retries=0, batch=batch))
    assert first.failures == dict.fromkeys(
        ["refused", "filtered", "cut_off", "unreadable", "error"], 1
    )
    assert (first.judged, first.mean_score, first.complete) == (1, 9, False)
    asked = [shown(arrival.body) for arrival in server.arrivals]
    assert sorted(asked) == sorted([*REPLIES, "error"] + ["unreadable"] * (not batch))
    assert "Looks fine to me." in Run(run).table("failures")["reply"].to_pylist()

    with ApiServer(lambda _: "[[3]]") as server:
        second = judge_run(run, setup(server, max_tokens=4000))
    assert len(server.arrivals) == 5 and second.judge == first.judge
    assert second.complete and not second.failures and grades(run) == [9, 3, 3, 3, 3, 3]
    assert Run(run).table("judgments")["reply"][0].as_py() == REPLIES["good"]


def test_top_k_is_by_the_scorer_and_a_repeated_text_is_bought_once(tmp_path):
    texts = ["a 1", "a 2", "a 2", "a 3", "a 3"], ["a 2"]
    run = make_run(tmp_path, *texts, scores=[1, 9, 9, 5, 5, 2])
    with ApiServer(by_number) as server:
        assert judge_run(run, setup(server, top=3)).candidates == 4
        assert Run(run).table("judgments")["index"].to_pylist() == [1, 2, 3, 0]
        assert len(server.arrivals) == 3
        assert judge_run(run, setup(server)).complete
    assert len(server.arrivals) == 4 and grades(run) == [2, 3, 3, 4, 4, 3]


def test_without_a_scorer_the_judges_own_grades_do_not_move_the_top(tmp_path):
    run = make_run(tmp_path, ["a 1", "a 2", "a 3"], verdicts=["incorrect", "correct", "correct"])
    with ApiServer(by_number) as server:
        for _ in range(2):
            judge_run(run, setup(server, top=1))
    assert [shown(arrival.body) for arrival in server.arrivals] == ["a 2"]


def test_another_model_or_rubric_is_another_judge(tmp_path):
    run = make_run(tmp_path / "run", *numbered(2))
    (tmp_path / "mine.txt").write_text("Mark <solution>\n{response}\n</solution> as [[n]].")
    with ApiServer(by_number) as server:
        changes = {}, {"judge_model": "org/other"}, {"rubric": str(tmp_path / "mine.txt")}, {}
        names = [judge_run(run, setup(server, **change)).judge for change in changes]
    assert names == ["judge", "other", "judge#2", "judge"] and len(server.arrivals) == 6
    assert {name: spend.calls for name, spend in read_spend(run).items()} == dict.fromkeys(names, 2)


@pytest.mark.parametrize("batch", [False, True])
def test_the_cost_limit_holds_over_restarts_and_a_higher_one_finishes(tmp_path, batch):
    run = make_run(tmp_path, *numbered(20))
    money = {"input_price": 1000, "output_price": 1000, "max_tokens": 50, "batch": batch}
    with ApiServer(by_number) as server:
        for _ in range(2):
            summary = judge_run(run, setup(server, max_cost=2.5, **money))
            assert 1000 < server.billed <= 2500 and "--max-cost 2.5" in summary.stopped
        assert summary.left == 20 - summary.judged > 0
        summary = judge_run(run, setup(server, max_cost=100, **money))
    assert summary.complete and len(server.arrivals) == 20
    assert summary.spend.cost == pytest.approx(server.billed / 1000)
    assert grades(run) == [n % 10 + 1 for n in range(20)]


def test_an_estimate_needs_no_server_and_counts_only_what_is_left(tmp_path):
    run = make_run(tmp_path, ["a 1", "a 2"], ["a 3", "a 4"])
    before = estimate_judging(run, setup(input_price=1e6, output_price=2e6))
    assert (before.roles["judge"].calls, before.expected_cost) == (4, None)
    assert "--limit" in before.notes[0]
    with ApiServer(by_number) as server:
        spend = judge_run(run, setup(server, top=1)).spend
    after = estimate_judging(run, setup(base_url=server.url, input_price=1e6, output_price=2e6))
    assert after.roles["judge"].calls == 2
    assert after.expected_cost == spend.input_tokens + 2 * spend.output_tokens


def test_an_account_that_runs_dry_keeps_the_grades_in_flight(tmp_path):
    run = make_run(tmp_path, *numbered(40))

    def reply(body):
        dry = len(server.arrivals) > 10
        return error(429, "Out of credit", "insufficient_quota") if dry else by_number(body)

    waits = iter([0.3] * 10)
    server = ApiServer(reply, latency=lambda: next(waits, 0))
    with server, pytest.raises(WinnowError, match="no credit"):
        judge_run(run, setup(server, rpm=6000))
    assert len(grades(run)) == 10 and not Run(run).table("failures").num_rows


def test_a_mistyped_judge_leaves_no_trace(tmp_path):
    run = make_run(tmp_path, *numbered(3))

    def reply(body):
        return by_number(body) if body["model"] == "judge" else error(404, "No such model")

    with ApiServer(reply) as server:
        judge_run(run, setup(server))
        with pytest.raises(WinnowError, match="unknown model"):
            judge_run(run, setup(server, judge_model="jugde"))
    assert list(Run(run).manifest.judges) == list(read_spend(run)) == ["judge"]


def test_batches_are_split_and_a_lost_order_is_not_placed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MOST_REQUESTS", 4)
    run = make_run(tmp_path, *numbered(10))
    with ApiServer(by_number, lose_orders=1) as server:
        assert judge_run(run, setup(server, batch=True)).complete
    assert len(server.batches) == 3 and len(server.arrivals) == 10
    assert grades(run) == list(range(1, 11)) and not list(run.glob("batches/*/*"))


def test_a_rejected_batch_costs_nothing_and_can_be_sent_again(tmp_path):
    run = make_run(tmp_path, *numbered(3))
    with ApiServer(by_number, lose_orders=1, hold_batches=True) as server:
        with pytest.raises(WinnowError, match="lost"):
            judge_run(run, setup(server, batch=True, max_retries=0))
        (batch,) = server.batches.values()
        batch |= {"status": "failed", "errors": {"data": [{"message": "Too many enqueued"}]}}
        with pytest.raises(WinnowError, match="rejected: Too many enqueued"):
            judge_run(run, setup(server, batch=True))
        server.hold_batches = False
        summary = judge_run(run, setup(server, batch=True))
    assert summary.complete and (summary.spend.calls, summary.spend.unconfirmed_calls) == (3, 0)


def test_a_class_can_be_the_judge(tmp_path):
    (tmp_path / "strict_judge.py").write_text(
        "class Strict:\n"
        "    def generate(self, messages):\n"
        "        return '[[10]]' if 'answer 1' in messages[0]['content'] else '[[1]]'\n"
    )
    run = make_run(tmp_path / "run", *numbered(5))
    summary = judge_run(
        run, setup(judge_model=f"{tmp_path}/strict_judge.py:Strict", in_process=True)
    )
    assert grades(run) == [1, 10, 1, 1, 1] and summary.spend is None


def test_a_local_model_judges_with_no_key_and_its_noise_is_no_grade(tmp_path, tiny_model):
    run = make_run(tmp_path, *numbered(3))
    summary = judge_run(run, setup(judge_model=tiny_model(), max_tokens=4, in_process=True))
    assert summary.failures == {"cut_off": 3} and summary.mean_score is None
    assert all(Run(run).table("failures")["reply"].to_pylist())
    assert "fingerprint" in Run(run).manifest.judges[summary.judge]["model"]


def test_no_address_is_ever_assumed(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-set")
    with pytest.raises(InputError, match="base-url"):
        judge_run(make_run(tmp_path, ["a"]), setup(backend="openai"))
