import signal
import subprocess
import sys

import httpx
import pytest

from browsing import HOSTILE, chromium, serving, tab
from report_runs import RIGHT, noisy_scores, random_pools, write_run
from showcase import write_showcase
from winnow.config.reports import ReportConfig
from winnow.records import Candidate, Problem
from winnow.reports.build import build_report
from winnow.reports.page import page as report_page
from winnow.store import RunWriter, Status
from winnow_serving.web.viewer import make_viewer

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect

HOSTILE_PAGE = "/runs/0/problem?id=<b>hostile</b>"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, pools = tmp_path_factory.mktemp("runs"), random_pools(50, 16)
    large = write_run(folder / "large", pools, scorers={"rm": noisy_scores(pools, 3)})
    return [write_showcase(folder / "example"), large]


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


def test_the_overview_opens_with_its_finding_and_pages_fit_a_phone(page, address):
    page.goto(address)
    expect(page.get_by_alt_text("Gain over a plain vote").last).to_be_attached()
    expect(page.get_by_text("rm beats a plain vote")).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 360, "height": 700})
    for path in None, "/runs/0", "/runs/0/problem?id=roots-17", HOSTILE_PAGE, "/runs/1/queue":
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
    path.write_text(report_page(build_report(runs, ReportConfig())), encoding="utf-8")
    page.goto(path.as_uri())
    assert page.get_by_alt_text("Gain over a plain vote").last.evaluate("i => i.naturalWidth") > 0
    expect(page.locator(".card").first).to_have_css("border-radius", "10px")
    expect(page.locator("main")).to_contain_text("rm beats a plain vote from N=2")
    expect(page.locator("main")).to_contain_text(HOSTILE[:60])


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/runs/2", 404),
        ("/runs/0/problem?id=other", 404),
        ("/runs/0/0", 404),
        ("/runs/0/card?id=apples&candidate=9", 404),
        ("/compare", 200),
        ("/compare/0/1", 200),
        ("/compare/0/2", 404),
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
