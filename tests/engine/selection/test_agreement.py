"""The stopping rule, summary, report and exports read one run alike, and as the manual says.

The job, store and readers are real. Each sample's text tells its checker, critic and judge what to
say of it.
"""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass, replace

import pytest

import scripted
from report_runs import random_pools, write_run
from winnow.config.export import ExportConfig
from winnow.config.reports import ReportConfig
from winnow.pipeline.stages import check
from winnow.plan import graders as planning
from winnow.records import Candidate, Check, Failure, Problem, Score
from winnow.reports.build import build_report
from winnow.reports.summary import summarise
from winnow.runtime.adapters import BatchWorker
from winnow.runtime.placement import Needs
from winnow.runtime.worker import Backend
from winnow.selection.export import export
from winnow.selection.outcomes import counted
from winnow.store import Run

N, KEEP, PROBLEMS = 6, 2, 12
JUDGE = """
import re
class Judge:
    def generate(self, messages):
        return "[[%s]]" % re.search(r"grade=(\\d+)", messages[0]["content"])[1]
"""


@dataclass(frozen=True)
class Told:
    check: str  # a verdict, "failed", or "none" for an answer with no reference to hold it against
    answer: str
    score: int
    grade: int
    finish: str = "stop"

    @property
    def text(self):
        return f"check={self.check} answer={self.answer} score={self.score} grade={self.grade}"


def invent(rng, kind):
    checks = {
        "reference": ["correct"] * 4 + ["incorrect"] * 3 + ["undecided", "no_answer", "failed"],
        "checker": ["correct", "incorrect", "undecided", "undecided", "no_answer", "failed"],
        "neither": ["none"] * 4 + ["no_answer", "undecided"],
    }[kind]
    check = rng.choice(checks)
    answer = {"correct": "r", "no_answer": ""}.get(check, rng.choice("ab"))
    finish = "length" if rng.random() < 0.15 else "stop"
    return Told(check, answer, rng.choice([2, 8, 9]), rng.choice([3, 7, 10]), finish)


def labelling(label):
    def worker(_memory):
        told = lambda text: dict(re.findall(r"(\w+)=(\w*)", text))  # noqa: E731
        return BatchWorker(lambda groups: [[label(**told(t)) for t in g.responses] for g in groups])

    return [Backend("told", worker, Needs("cpus"))]


def as_check(check, answer, **_):
    if check == "failed":
        return Failure("error", "it raised")
    return Check(None if check == "none" else check, answer_key=answer or None)


def verdicts(samples, has_reference):
    if not has_reference and not {"correct", "incorrect"} & {one.check for one in samples}:
        return [None] * len(samples)
    return ["undecided" if one.check == "failed" else one.check for one in samples]


def kept(samples, has_reference, score):
    """Indices, best first."""
    good = [
        index
        for index, verdict in enumerate(verdicts(samples, has_reference))
        if samples[index].finish == "stop" and verdict in (None, "correct")
        if (score(samples[index]) >= 7 if score else verdict)
    ]
    good.sort(key=lambda index: -score(samples[index]) if score else 0)
    texts = [samples[index].text for index in good]
    return [index for at, index in enumerate(good) if texts.index(texts[at]) == at]


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    (path := tmp_path_factory.mktemp("judge") / "told_judge.py").write_text(JUDGE)
    return f"{path}:Judge"


@pytest.mark.parametrize(("seed", "only_correct"), [(0, False), (1, True), (2, False)])
@pytest.mark.parametrize("rule", [False, True], ids=["fixed", "until-correct"])
@pytest.mark.parametrize("graders", ["", "critic", "judge", "critic judge"])
def test_every_reader_agrees(
    tmp_path_factory, monkeypatch, judge, graders, rule, seed, only_correct
):
    rng, folder = random.Random(f"{seed} {graders} {rule}"), tmp_path_factory.mktemp("run")
    kinds = [["reference", "checker", "neither"][number % 3] for number in range(PROBLEMS)]
    problems = [
        Problem(f"p{n}", f"Why {n}?", "r" if k == "reference" else None)
        for n, k in enumerate(kinds)
    ]
    told = {p.id: [invent(rng, k) for _ in range(N)] for p, k in zip(problems, kinds, strict=True)}
    flags = {"n": N, "until_correct": KEEP if rule else None, "slots": rng.choice([1, 4, 100])}
    score = None
    monkeypatch.setattr(check, "checker_backends", lambda _: labelling(as_check))
    if "critic" in graders:
        scoring = labelling(lambda score, **_: Score(float(score)))
        critic = planning.Grader("critic", {"readout": "critic"}, None)
        monkeypatch.setattr(planning, "_critic", lambda *_: critic)
        monkeypatch.setattr(planning, "_one_pass_backend", lambda *_: scoring[0])
        flags["critic"], score = "critic", lambda one: one.score
    if "judge" in graders:
        flags["judge_model"], score = judge, lambda one: one.grade
    if graders and only_correct:
        flags["score_only"] = "correct"

    def source(key):
        one = told[key[0]][key[1]]
        return Candidate(*key, one.text, one.finish, tokens=1 + (5 * key[1] + seed) % 7)

    summary, _ = scripted.job(folder, problems, source, **flags)

    def rows(**config):
        export(folder, out := folder.parent / "out.jsonl", ExportConfig(**config))
        return [json.loads(line) for line in out.read_text().splitlines()]

    said, good = {}, {}
    for problem in problems:
        samples, has_reference = told[problem.id], problem.reference is not None
        ends = (n for n in range(1, N) if len(kept(samples[:n], has_reference, score)) >= KEEP)
        samples = samples[: next(ends, N) if rule else N]
        said |= {(problem.id, i): v for i, v in enumerate(verdicts(samples, has_reference))}
        best = kept(samples, has_reference, score)[: KEEP if rule else 4]
        good |= dict.fromkeys((problem.id, index) for index in best)

    table = counted(Run(folder)).to_pylist()
    assert {(row["problem_id"], row["index"]): row["verdict"] for row in table} == said
    assert [(row["problem_id"], row["index"]) for row in rows()] == list(good)
    assert (summary.kept, summary.covered) == (len(good), len({name for name, _ in good}))
    for pair in rows(format="dpo"):
        assert (pair["problem_id"], pair["chosen_index"]) in good
        assert said[pair["problem_id"], pair["rejected_index"]] not in ("correct", "undecided")

    [report] = build_report([folder], ReportConfig()).runs
    points = {(p.method.rule, p.method.scorer, p.n): p.accuracy.value for p in report.accuracy}
    assert {one.threshold for one in report.scorers} <= {summary.min_score}
    if not rule:
        checked = Counter(v for (p, i), v in said.items() if told[p][i].check != "failed")
        counts = vars(report.counts)
        assert all(counts[verdict] == count for verdict, count in checked.items() if verdict)
        assert summary.undecided == report.counts.undecided
        assert summary.pass_at_1 == pytest.approx(points["pass", None, 1])
        rates = [row["pass_rate"] for row in rows(format="pass-rates")]
        assert summary.pass_at_1 == pytest.approx(sum(rates) / len(rates))


@pytest.mark.parametrize("seed", range(5))
def test_the_summarys_vote_and_best_of_n_are_the_reports(tmp_path_factory, seed):
    rng, answers = random.Random(seed), random_pools(8, 4, seed=seed)
    scores = [[rng.choice([1, 2, 3]) for _ in problem] for problem in answers]  # with ties
    run = write_run(tmp_path_factory.mktemp("run"), answers, scorers={"s": scores})
    summary, [report] = summarise(Run(run)), build_report([run], ReportConfig()).runs
    points = {p.method.rule: p.accuracy.value for p in report.accuracy if p.n == 4}
    figures = [summary.pass_at_n, summary.vote, summary.best_of_n]
    assert figures == pytest.approx([points["pass"], points["vote"], points["best_of_n"]])


def test_a_users_checker_needs_no_reference(tmp_path):
    (tmp_path / "even.py").write_text(
        "def check(_, response):\n    return 'boxed{2}' in response\n"
    )

    def source(key):
        return replace(scripted.sample(key), text=f"\\boxed{{{key[1] + 1}}}")

    flags = {"checker": f"{tmp_path}/even.py:check", "n": 8, "until_pair": True, "slots": 1}
    summary, _ = scripted.job(tmp_path / "run", [Problem("p0", "An even prime?")], source, **flags)
    export(tmp_path / "run", out := tmp_path / "dpo.jsonl", ExportConfig(format="dpo"))
    pair = json.loads(out.read_text())
    assert (summary.kept, pair["chosen_index"], pair["rejected_index"]) == (1, 1, 0)
