"""The endpoint's page in a real browser, against the real command with a key and a tiny model."""

import pytest

from browsing import HOSTILE, chromium, tab
from endpoint import serving

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect

KEY = "open-sesame"
PROBLEM = r"What is $\frac{1}{2} + \frac{1}{4}$?"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(browser, tiny_model):
    models = "--critic", tiny_model(), "--model", tiny_model()
    with serving(*models, "--critique-tokens=12", key=KEY) as server:
        yield server


@pytest.fixture
def page(browser, server):
    with tab(browser, http_credentials={"username": "anyone", "password": KEY}) as page:
        page.goto(server.url)
        page.get_by_label("Problem").fill(PROBLEM)
        yield page


def test_a_problem_gets_ranked_solutions(page):
    page.get_by_label("Samples").fill("3")
    page.get_by_label("Most tokens").fill("16")
    page.get_by_role("button", name="Solve and rank").click()
    expect(page.locator("article h3")).to_have_text(["Rank 1", "Rank 2", "Rank 3"])
    expect(page.locator(".statement mfrac")).to_have_count(2)
    scores = [float(text) for text in page.locator(".opinion b").all_inner_texts()]
    whole = ["cut off" not in text for text in page.locator("article").all_inner_texts()]
    ranks = list(zip(whole, scores, strict=True))
    assert ranks == sorted(ranks, reverse=True)


def test_a_pasted_solution_is_criticised_and_stays_text(page, server):
    solution = HOSTILE + r" So $\boxed{0.75}$."
    page.get_by_label("Solution to criticise").fill(solution)
    page.get_by_label("Reference answer").fill("3/4")
    page.get_by_role("button", name="Criticise").click()
    card = page.locator("article")
    expect(card.locator(".badge.correct")).to_be_visible()
    expect(card).to_contain_text("written critique")
    expect(card).to_contain_text(HOSTILE[:60])
    assert card.locator("script, img, [href]").count() == 0
    body = {"problem": PROBLEM, "responses": [solution], "reference": "3/4"}
    score = server.call("/v1/score", body)[1]["data"][0]["score"]
    assert float(card.locator(".opinion b").first.inner_text()) == pytest.approx(score, abs=0.01)


def test_a_refusal_is_shown(page):
    page.get_by_role("button", name="Criticise").click()
    expect(page.get_by_role("alert")).to_contain_text("Paste the solution")
    page.get_by_label("Solution to criticise").fill("1 + 2 " * 20_000)
    page.get_by_role("button", name="Criticise").click()
    expect(page.get_by_role("alert")).to_contain_text("tokens")
    expect(page.get_by_role("button", name="Criticise")).to_be_enabled()


def test_the_page_needs_the_key(server):
    assert server.call("/", Authorization="")[0] == 401
    assert "default-src 'none'" in server.call("/")[2]["Content-Security-Policy"]
