"""What the viewer's pages say, with no browser. test_viewer.py has how they look and behave."""

import re

import pytest
from starlette.testclient import TestClient

from report_runs import RIGHT, noisy_scores, random_pools, write_run
from winnow.config.export import ExportConfig
from winnow.records import Candidate, Problem, Turn
from winnow.selection.export import Exporter
from winnow.store import Run, RunWriter
from winnow_serving.web.search import Search
from winnow_serving.web.viewer import make_viewer


def viewer(*runs):
    client = TestClient(make_viewer(runs), "http://localhost")
    return lambda path: client.get(path).raise_for_status().text


def ids(page):
    return re.findall(r'class="muted id">(\w+)', page)


def fates(page):
    found = re.findall(r'id="candidate-(\d+)".*?>(?:kept|not kept: (.*?))</span>', page, re.S)
    return {int(index): why or None for index, why in found}


@pytest.mark.parametrize("scorer", ["first", "second"])
@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({}, "beyond --keep"),
        ({"n": 10, "until_correct": 2}, "past a stopping point"),
        ({"scorer": "second", "min_score": 0.5}, "wrong"),
    ],
)
def test_a_card_says_what_the_export_does(tmp_path, job, reason, scorer):
    pools = [*random_pools(3, 9, chance=0.6), [], ["?", RIGHT]]
    scorers = {"first": noisy_scores(pools, 1), "second": noisy_scores(pools, 1, seed=1)}
    run = write_run(tmp_path, pools, scorers=scorers, job=job)
    rows = list(Exporter(run, ExportConfig(format="candidates", scorer=scorer)).rows())
    assert {None, reason} < {row["why_not"] for row in rows}
    get = viewer(run)
    for p in range(len(pools)):
        wanted = {row["index"]: row["why_not"] for row in rows if row["problem_id"] == f"p{p}"}
        assert fates(get(f"/runs/0/problem?id=p{p}&scorer={scorer}")) == wanted
        kept = {index: None for index, why in wanted.items() if why is None}
        assert fates(get(f"/runs/0/problem?id=p{p}&scorer={scorer}&only=kept")) == kept


@pytest.mark.parametrize(
    ("scores", "disagreements"),
    [
        ([9, 3.5], []),
        ([6, 8], ["7 or more", "below 7"]),
        ([-3, 2], ["0 or more", "below 0"]),
        ([-3, -20], []),  # log-probabilities: none of them "passes"
    ],
)
def test_a_disagreement_is_by_the_scorers_own_mark(tmp_path, scores, disagreements):
    job = {"scorer": "critic", "min_score": 1}
    get = viewer(write_run(tmp_path, [[RIGHT, "a"]], scorers={"critic": [scores]}, job=job))
    assert (
        re.findall(r"disagrees with the checker: ([^<]*)", get("/runs/0/problem?id=p0"))
        == disagreements
    )
    assert ids(get("/runs/0?show=disagree")) == ["p0"] * bool(disagreements)


def test_nothing_is_counted_that_was_not_measured(tmp_path):
    with RunWriter(tmp_path) as writer:
        writer.add_problems([Problem("p", "Why?")])
        writer.add_candidates([Candidate("p", 0, "Because.")])
    get = viewer(tmp_path)
    pages = get("/runs/0") + get("/runs/0/problem?id=p")
    assert not re.search("disagree|None correct|top score|Cut off", pages, re.I)
    assert "not kept: with neither reference nor score" in pages
    report = get("/report")
    assert "does not say which were cut off" in report and "incorrect" not in report


def test_an_imported_transcripts_errors_are_told_from_its_outputs(tmp_path):
    outputs = ["Error is 0.1", "[ERROR] Timed out", "1\nTraceback (most recent call last):"]
    turns = tuple(Turn("tool", output) for output in outputs)
    with RunWriter(tmp_path) as writer:
        writer.add_problems([Problem("p", "Why?")])
        writer.add_candidates([Candidate("p", 0, "Because.", turns=turns)])
    page = viewer(tmp_path)("/runs/0/problem?id=p")
    assert re.findall(r"(\w+) of call", page) == ["Output", "Error", "Error"]


def test_the_vote_shows_every_answer(tmp_path):
    page = viewer(write_run(tmp_path, [["a", "a", *"bcdefghijk", None]]))("/runs/0/problem?id=p0")
    votes = re.findall(r">(\w) <small>. (\d)</small>", page)
    assert votes == [("a", "2"), *((answer, "1") for answer in "bcdefghijk")]
    assert "3 more answers, with 3 votes" in page and "1 with no vote" in page


def test_two_runs_are_compared_problem_by_problem(tmp_path):
    both = {
        "same": ([RIGHT, "a"], [RIGHT, "b"]),
        "fewer": ([RIGHT, RIGHT], [RIGHT, "a"]),
        "lost": ([RIGHT, RIGHT], ["a", "a"]),
        "gained": ([None, None], [None, RIGHT]),
        "otherwise wrong": (["a", "b", "b"], ["a", "a", "b"]),
    }
    old, new = zip(*both.values(), strict=True)
    get = viewer(
        write_run(tmp_path / "apart", [[RIGHT]]),
        write_run(tmp_path / "old", old, texts=list(both)),
        write_run(tmp_path / "new", new[::-1], texts=list(both)[::-1]),
        write_run(tmp_path / "third", [["c"]], texts=["lost"]),
    )
    pairs = re.findall(r'href="/compare/(\d/\d)"', get("/compare"))
    assert pairs == re.findall(r'href="/compare/(\d/\d)"', get("/summary")) == ["1/2", "1/3", "2/3"]
    for asked, wanted in {
        "": "p2 p1 p3 p4",
        "show=first": "p2",
        "show=second": "p3",
        "show=votes": "p2 p4",
        "show=all&q=same": "p0",
    }.items():
        assert ids(get(f"/compare/1/2?{asked}")) == wanted.split()
    assert 'href="/compare/2/1/problem?show=all&amp;id=p1' in get("/runs/2/problem?id=p1")
    page = get("/compare/1/2/problem?id=p2&c2=1")
    assert re.findall(r"Try \d: \w+", page) == ["Try 0: right", "Try 1: a", "Try 0: c"]
    assert re.search(r'href="/compare/1/2/problem\?id=p1">Next', page)


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    problems = [
        Problem("axis", "Reflect in the $x$-axis the\n  \\textbf{right} triangle.", r"\frac{1}{2}"),
        Problem(
            "circle", r"Are all arcs $2 \pi - a + b^{2}$ or $\left(30^\circ\right)$?", "10{,}000"
        ),
        Problem(
            "plain", "Ann\u2019s 有 $3$ 个 area", "12", {"topic": "Théorie\n$\\pi$", "level": 3}
        ),
        Problem("other", "A level 3 right-angled triangle", None, {"level": 4}),
        Problem("a/1", "Sum 3 ones.", "3", {"Hard Level": "Level 1", "type": "Algebra"}),
        Problem("a/10", "Sum.", "30", {"Hard Level": "Level 3", "type": "Linear Algebra"}),
        Problem("a/2", "Sum.", None, {"Hard Level": "Level 30", "tags": ["a", "b"], "ok": True}),
    ]
    with RunWriter(path := tmp_path_factory.mktemp("run")) as writer:
        writer.add_problems(problems)
        writer.add_candidates([Candidate("circle", 0, "", extra={"by": "llama", "rm": 0.5129})])
    finder = Search(Run(path))
    return lambda query: " ".join(
        one.id for one, found in zip(problems, finder.find(query), strict=True) if found
    )


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("TRIANGLE   right", "axis other"),
        ('"the right triangle"', "axis"),
        ("x-axis", "axis"),
        ("\N{MATHEMATICAL ITALIC SMALL X}-axis", "axis"),
        ("1/2", "axis"),
        (r"\frac{1}{2}", "axis"),
        ("2π\N{MINUS SIGN}a+b^2", "circle"),
        ("b² 30°", "circle"),
        ("10,000", "circle"),
        ("π", "circle plain"),
        (r"\pi", "circle plain"),
        ("ann's 有3个", "plain"),
        ("≤", ""),  # not \left
        ("area", "plain"),  # not "Are all"
        ("12", "plain"),  # not a half, nor a score's digits
        ("théorie", "plain"),
        ("level: 3", "plain"),
        ("hard level: Level 3", "a/10"),
        ("Hard Level: Level 9", ""),
        ("hard level: 3", "a/10"),
        ("hard level: level", "a/1 a/10 a/2"),
        ("ones hard level:Level 1 sum", "a/1"),
        ('type: "linear algebra" hard level: Level 3', "a/10"),
        ("type: Algebra", "a/1"),
        ("tags: ['a', 'b'] ok: True", "a/2"),
        ("id: a/1", "a/1"),
        ("id: a/", "a/1 a/10 a/2"),
        ("id: 10", "a/10"),
        ("reference: 3", "a/1"),
        ("by: llama", "circle"),
        ("llama arcs", "circle"),
        ("rm: 0.5", "circle"),
        ('.* ( [ \\ " \x00', ""),
    ],
)
def test_search_finds_words_as_shown(search, query, wanted):
    assert search(query) == wanted
