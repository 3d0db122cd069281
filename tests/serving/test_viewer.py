import io
import re
import shutil
import signal
import subprocess
import sys

import httpx
import pytest
from matplotlib.image import imread
from starlette.testclient import TestClient

from browsing import HOSTILE, chromium, serving, tab
from report_runs import RIGHT, noisy_scores, random_pools, write_run
from showcase import write_showcase
from winnow.answers import verify
from winnow.config.correcting import CorrectConfig
from winnow.config.reports import ReportConfig
from winnow.ingest.correct import correct_run
from winnow.records import Candidate, Problem, Score, ToolCall, Turn
from winnow.reports.build import build_report
from winnow.reports.page import page as report_page
from winnow.store import Run, RunWriter, Status
from winnow_serving.web.viewer import make_viewer

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect

HOSTILE_PAGE = "/runs/0/problem?id=<b>hostile</b>"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, pools = tmp_path_factory.mktemp("runs"), random_pools(50, 16)
    large = write_run(folder / "large", pools, scorers={"rm": noisy_scores(pools, 3)})
    return [write_showcase(folder / "example"), large, write_awkward(folder / "awkward")]


def write_awkward(path):
    """Undecided answers on more problems than a page holds, hard LaTeX and a transcript."""
    maths = r"$\Bigl\lfloor x \Bigr\rfloor \not= \begin{pmatrix} 1 \\ 2 \\ 3 \end{pmatrix}$"
    problems = [
        Problem("a/../b?c=1&d", "Round it.", "7.14"),
        Problem("maths", maths, "2^3 = 8\n8 \\times 2 = 16\n#### 16"),
        *(Problem(f"q{n}", f"Round {n}.", "7.14", {"level": f"Level {n % 4}"}) for n in range(21)),
    ]
    answers = [["50/7", "7.141", r"\frac{100}{14}"], ["4^(3/2)", "2^101"], *[["50/7"]] * 21]
    turns = []
    for number, (output, error) in enumerate([("2", None), (HOSTILE, "timeout")]):
        call = ToolCall(str(number), "python", '{"code": "1 + 1"}')
        turns += [Turn("assistant", "", r"Perhaps $\frac{1}{2}$. " * 99, (call,))]
        turns += [Turn("tool", output, tool_call_id=call.id, error=error)]
    with RunWriter(path) as writer:
        writer.manifest.checker = "rules"
        writer.register("scorers", "critic", {"readout": "critic"})
        writer.add_problems(problems)
        for problem, own in zip(problems, answers, strict=True):
            for index, answer in enumerate(own):
                text, used = rf"So \boxed{{{answer}}}", tuple(turns) * (answer == "2^101")
                one = Candidate(problem.id, index, text, reasoning="Hm.", turns=used)
                writer.add_candidates([one])
                check = verify("16" if problem.id == "maths" else problem.reference, text)
                writer.add_labels("check", "rules", [(one.subject, check)])
                if used:
                    writer.add_labels("score", "critic", [(one.subject, Score(9, truncated=True))])
    return path


@pytest.fixture
def own(runs, tmp_path):
    """A copy of the awkward run for a test to change, and its viewer's address."""
    run = shutil.copytree(runs[2], tmp_path / "own")
    with serving(make_viewer([run])) as address:
        yield run, address


def yours(run):
    checks = Run(run).table("checks").to_pylist()
    mine = [one for one in checks if one["decided_by"] == "user"]
    return sorted((one["problem_id"][:2], one["index"], one["verdict"]) for one in mine)


@pytest.fixture(scope="module")
def address(runs):
    with serving(make_viewer(runs)) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with tab(browser) as page:
        yield page


def test_the_list_is_filtered_and_searched(page, address):
    page.goto(f"{address}/runs/0")
    ids = page.locator("td.id")
    expect(ids).to_have_text(["roots-17", "apples", "<b>hostile</b>"])
    for label, wanted in {
        "Critic and checker disagree": "apples",
        "None correct": "apples",
        "Failed": "<b>hostile</b>",
    }.items():
        page.get_by_role("link", name=label).click()
        expect(page.locator(".pill[aria-current]")).to_contain_text(label)
        expect(ids).to_have_text([wanted])
    page.goto(f"{address}/runs/0")
    for query, wanted in {"THE ROOTS": ["roots-17"], "苹果": ["apples"], ".*": []}.items():
        page.get_by_label("Search").fill(query)
        page.keyboard.press("Enter")
        expect(ids).to_have_text(wanted)


def test_a_problem_shows_its_candidates_side_by_side(page, address):
    page.goto(f"{address}/runs/0")
    page.get_by_role("link", name="are the roots of").click()
    cards = page.locator("article")
    expect(cards.locator("h3")).to_have_text(["#0", "#1", "#2"])
    assert len({card.bounding_box()["y"] for card in cards.all()}) == 1
    numerator, denominator = cards.locator("mfrac").first.locator("> *").all()
    assert numerator.bounding_box()["y"] < denominator.bounding_box()["y"]
    colours = cards.last.locator(".step").evaluate_all(
        "s => s.map(x => getComputedStyle(x).background)"
    )
    assert colours[0] == colours[1] != colours[2]
    expect(cards.last).to_contain_text("Squaring the sum loses")

    page.get_by_role("link", name="Next").click()
    for text in "计算有误。", "事实正确性 1", "disagrees with the checker":
        expect(cards).to_contain_text(text)


def test_model_text_is_not_html(page, address):
    for path in "/runs/0", HOSTILE_PAGE:
        page.goto(address + path)
        expect(page.locator("main")).to_contain_text(HOSTILE[:60])
        assert page.locator("main :is(script, img, [href^=javascript])").count() == 0
    expect(page.locator("main")).to_contain_text("Sample #1 failed to be drawn (too_long)")


def test_long_lists_come_in_pages(page, address):
    page.goto(f"{address}/runs/1")
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("td.id")).to_have_text([f"p{p}" for p in range(40, 50)])
    page.get_by_role("link", name="Problem 49").click()
    page.get_by_role("link", name="As drawn").click()
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("article h3")).to_have_text(["#12", "#13", "#14", "#15"])


def test_candidates_are_filtered_and_reached_by_number(page, address):
    page.goto(f"{address}/runs/0/problem?id=roots-17")
    titles = page.locator("article h3")
    expect(page.locator("article header").last).to_contain_text("not kept: wrong 3.20")
    page.get_by_role("link", name="Kept").click()
    expect(titles).to_have_text(["#0", "#1"])
    page.locator(".vote .incorrect").click()
    expect(titles).to_have_text(["#2"])
    page.goto(f"{address}/runs/1/problem?id=p0&order=index")
    page.get_by_label("Candidates of large").get_by_text("13").click()
    expect(page.locator("article:target h3")).to_have_text("#13")
    page.get_by_label("Pages").get_by_role("link", name="1", exact=True).click()
    expect(titles.first).to_have_text("#0")


def test_long_thinking_is_folded_and_a_card_is_widened_or_shown_raw(page, tmp_path):
    thinking = r"Perhaps $\frac{1}{2}$. " * 200
    with RunWriter(tmp_path) as writer:
        writer.add_problems([Problem("p", "Halve $x^2$.")])
        writer.add_candidates([Candidate("p", i, "**So** $y$", reasoning=thinking) for i in (0, 1)])
    with serving(make_viewer([tmp_path])) as address:
        page.goto(f"{address}/runs/0/problem?id=p")
        card = page.locator("article").first
        expect(card.locator(".thinking .text")).to_be_hidden()
        assert page.locator("mfrac").count() == 0
        card.get_by_text("Thinking").click()
        expect(page.locator("mfrac")).to_have_count(200)
        narrow = card.bounding_box()["width"]
        card.get_by_role("button", name="Widen").click()
        assert card.bounding_box()["width"] > 2 * narrow
        card.get_by_role("button", name="Raw").click()
        expect(card.locator(".solution")).to_have_text("**So** $y$")
        expect(card.locator(".thinking .text")).to_be_visible()
        expect(card.get_by_role("button", name="Widen")).to_have_attribute("aria-pressed", "true")
        page.get_by_role("link", name="Raw text").click()
        expect(page.locator(".statement")).to_have_text("Halve $x^2$.")
        assert page.locator("math").count() == 0


def test_undecided_answers_are_decided_by_key_and_withdrawn(page, own):
    run, address = own
    page.goto(address)
    expect(page.locator(".stats > div").first).to_contain_text(re.compile("pass@1.*24 undecided"))
    page.get_by_role("link", name="Decide them").click()
    entries = page.locator("article")
    expect(entries.first).to_be_focused()
    expect(entries.first).to_contain_text("2 candidates with this answer")
    expect(entries.first).to_contain_text(verify("7.14", r"\boxed{50/7}").reason)
    page.keyboard.type("ynjyu")  # the fourth verdict is withdrawn at once
    said = ["Your verdict: correct", "Your verdict: incorrect", "", "Withdrawn"]
    expect(page.locator("article:nth-child(-n + 4) [role=status]")).to_have_text(said)
    assert yours(run) == [("a/", 0, "correct"), ("a/", 1, "incorrect"), ("a/", 2, "correct")]
    expect(page.get_by_role("link", name="Undecided")).to_contain_text("21")
    page.get_by_role("link", name="Next page").click()
    expect(entries.locator("h3")).to_have_text(["q19", "q20"])  # none was passed over
    page.get_by_role("link", name="Your verdicts").click()
    entries.first.get_by_role("button", name="Withdraw").click()
    expect(entries.first).to_contain_text("Withdrawn")
    assert yours(run) == [("a/", 1, "incorrect")]
    entries.last.get_by_role("link", name="Read #1").click()
    expect(page.locator("article:target")).to_contain_text("verdict by the user")


def test_an_undecided_card_says_why_and_leads_to_its_place_in_the_queue(page, address):
    page.goto(f"{address}/runs/2/problem?id=q20")
    expect(page.locator("article")).to_contain_text(verify("7.14", r"\boxed{50/7}").reason)
    page.get_by_role("link", name="Decide it").click()
    expect(page.locator("article:focus h3")).to_have_text("q20")


def test_a_verdict_that_cannot_be_stored_says_why(page, own):
    run, address = own
    page.goto(f"{address}/runs/0/queue")
    statuses = page.locator("article [role=status]")
    with RunWriter(run) as writer:
        page.keyboard.press("y")
        expect(statuses.first).to_contain_text("Not stored: A job is writing this run")
        assert "A job is writing" in httpx.get(page.url, trust_env=False).text
        writer.correct_problems([Problem("a/../b?c=1&d", "Round it.", "7.15")])
    page.keyboard.type("yy")
    expect(statuses.nth(1)).to_contain_text("its reference has changed")
    expect(statuses.nth(2)).to_have_text("Your verdict: correct")
    assert yours(run) == [("q0", 0, "correct")]


@pytest.mark.parametrize("why", ["copy of a mirror", "--host", "token", "origin", "name"])
def test_only_the_viewers_own_page_writes_and_only_to_the_users_own_run(runs, why):
    run, host = runs[2], "0.0.0.0" if why == "--host" else "127.0.0.1"
    app = make_viewer([run], host, copies=[run] if "mirror" in why else [])
    client = TestClient(app, "http://localhost")
    page = client.get("/runs/0/queue").text
    headers = {"Origin": "http://localhost", "X-Winnow-Token": re.search('token="(.*?)"', page)[1]}
    changed = {
        "token": {"X-Winnow-Token": "old"},
        "origin": {"Origin": "http://localhost:9000"},
        "name": {"Origin": "http://site.example", "Host": "site.example"},
    }
    body = [{"problem_id": "q0", "index": 0, "verdict": "correct"}]
    reply = client.post("/runs/0/verdicts", json=body, headers=headers | changed.get(why, {}))
    assert (reply.status_code, yours(run)) == (403 if why in changed else 409, [])
    assert why in changed or (why in page and " disabled>" in page)


def test_an_open_page_never_shows_another_problem_or_text(page, own):
    run, address = own
    page.goto(f"{address}/runs/0")
    page.get_by_role("link", name="Round 3.").click()
    correct_run(run, CorrectConfig(drop="q0"))
    page.reload()
    expect(page.locator(".statement")).to_have_text("Round 3.")
    with RunWriter(run) as writer:
        writer.replace_candidates([Candidate("q3", 0, "Another text")])
    page.get_by_role("button", name="Raw").click()
    expect(page.locator("#stale")).to_contain_text("no longer holds this candidate")
    correct_run(run, CorrectConfig(drop="q3"))
    page.get_by_role("button", name="Raw").click()
    expect(page.locator("#stale")).to_contain_text("q3 was dropped")
    expect(page.locator(".solution")).to_contain_text("50/7")


def test_only_latex_is_typeset_and_its_brackets_grow(page, address):
    page.goto(f"{address}/runs/2/problem?id=maths&order=index")
    expect(page.locator(".answer")).to_have_text(["4^(3/2)", "2^101"])
    assert page.locator("msup").count() == 0
    assert page.locator("dd.text").inner_text() == "2^3 = 8\n8 \\times 2 = 16\n#### 16"
    expect(page.locator(".statement mo")).to_have_text(list("⌊⌋≠()"))
    floor, sign, bracket, table = (
        page.locator(f".statement {one}").first.bounding_box()["height"]
        for one in ("mo", "mi", "mo:text('(')", "mtable")
    )
    assert floor > 2 * sign and bracket > 0.85 * table


def test_a_column_is_searched_as_its_badge_spells_it(page, address):
    page.goto(f"{address}/runs/2/problem?id=q3")
    badge = page.locator(".heading .badge").first.inner_text()
    page.get_by_role("link", name="List").click()
    for query, wanted in {badge: ["q3", "q7", "q11", "q15", "q19"], "id: q1": ["q1"]}.items():
        page.get_by_label("Search").fill(query)
        page.keyboard.press("Enter")
        expect(page.locator("td.id")).to_have_text(wanted)


def test_a_transcript_is_labelled_and_its_thinking_opens_at_once(page, address):
    page.goto(f"{address}/runs/2/problem?id=maths")
    card = page.locator("#candidate-1")
    labels = ["Call 1 · python", "Output of call 1", "Call 2 · python", "Error of call 2: timeout"]
    expect(card.locator("h4")).to_have_text(labels)
    expect(card.locator(".turns > summary")).to_contain_text(
        "1 error · 4,554 characters of thinking"
    )
    expect(card.locator("header")).to_contain_text("critic disagrees")
    expect(card.locator(".opinion")).to_contain_text("read only part")
    card.get_by_role("button", name="All thinking").click()
    expect(card.locator(".thinking[open] mfrac")).to_have_count(2 * 99)
    expect(card.locator(".thinking[open]")).to_have_count(3)
    card.get_by_role("button", name="All thinking").click()
    expect(card.locator(".thinking[open]")).to_have_count(0)


def test_the_overview_opens_with_its_finding_and_pages_fit_a_phone(page, address):
    page.goto(address)
    expect(page.get_by_alt_text("Gain over a plain vote").last).to_be_attached()
    expect(page.get_by_text("rm beats a plain vote")).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 360, "height": 700})
    for path in None, "/runs/0", "/runs/0/problem?id=roots-17", HOSTILE_PAGE, "/runs/2/queue":
        if path:
            page.goto(address + path)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path


def test_the_overview_follows_a_live_run(page, tmp_path):
    write_run(tmp_path, [[RIGHT, "a"]])
    with serving(make_viewer([tmp_path])) as address:
        with RunWriter(tmp_path) as writer:
            writer.save_status(Status(problems=2, problems_done=1, done={"sample": 2}))
            page.goto(address)
            expect(page.locator(".progress")).to_contain_text("running")
            expect(page.get_by_alt_text("Accuracy against N")).to_have_js_property("complete", True)
            writer.add_problems([Problem("late", "A late problem", "1")])
            writer.save_status(Status("complete", problems=2, problems_done=2))
        expect(page.locator(".progress")).to_contain_text("2 of 2")
        expect(page.locator(".note", has_text="1 of 2 at N=2")).to_be_visible()
        page.goto(f"{address}/runs/0")
        expect(page.locator("td.id")).to_have_text(["p0", "late"])


def test_the_report_page_stands_alone(page, runs, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(report_page(build_report(runs[:2], ReportConfig())), encoding="utf-8")
    page.goto(path.as_uri())
    assert page.get_by_alt_text("Gain over a plain vote").last.evaluate("i => i.naturalWidth") > 0
    expect(page.locator(".card").first).to_have_css("border-radius", "10px")
    expect(page.locator("main")).to_contain_text("rm beats a plain vote from N=2")
    expect(page.locator("main")).to_contain_text(HOSTILE[:60])

    def shaded(table):
        """Whether the right edge, above the first words, is darker than the white card."""
        return imread(io.BytesIO(table.screenshot()))[2, -2, :3].max() < 0.9

    table = page.locator("#figures-1 .scroll").first
    assert not shaded(table)
    page.set_viewport_size({"width": 360, "height": 700})
    assert shaded(table)
    table.evaluate("table => table.scrollLeft = table.scrollWidth")
    assert not shaded(table)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/runs/3", 404),
        ("/runs/2/queue?id=other", 404),
        ("/runs/2/queue?show=other", 400),
        ("/runs/0/problem?id=other", 404),
        ("/runs/0/0", 404),
        ("/runs/0/card?id=apples&candidate=9", 404),
        ("/compare", 200),
        ("/compare/0/1", 200),
        ("/compare/0/3", 404),
        ("/compare/0/1/problem?id=apples", 404),
        ("/runs/0/problem?id=apples&only=other", 400),
        ("/runs/0/problem?id=apples&candidate=99999999999999999999&answer=x&raw=y", 200),
        ("/runs/0?show=other", 400),
        ("/runs/0?scorer=other", 400),
        ("/runs/0?page=999", 200),
        ("/runs/0?page=x&q=%ff%00", 200),
        ("/static/..%2Fviewer.py", 404),
    ],
)
def test_a_mistyped_address_gets_a_page(address, path, status):
    reply = httpx.get(address + path, trust_env=False)
    assert reply.status_code == status
    assert "default-src 'none'" in reply.headers["content-security-policy"]


def test_a_foreign_host_name_is_refused(address):
    def status(host):
        return httpx.get(f"{address}/runs/0", headers={"Host": host}, trust_env=False).status_code

    assert [status(host) for host in ("localhost:9000", "[::1]:9000", "127.0.0.1")] == [200] * 3
    assert [status(host) for host in ("site.example", "localhost.site.example:80")] == [403] * 2


def test_the_command_prints_its_address_and_stops(cli, runs, tmp_path):
    command = [sys.executable, "-m", "winnow_serving.cli", "view", runs[0], "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = httpx.URL(server.stdout.readline().strip())
            assert "roots-17" in httpx.get(address.join("runs/0"), trust_env=False, timeout=90).text
            taken = cli("view", runs[0], "--port", address.port, code=2)
            assert "cannot listen" in taken.stderr
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode in (0, -signal.SIGTERM)
    assert "is not a run" in cli("view", tmp_path, code=2).stderr
