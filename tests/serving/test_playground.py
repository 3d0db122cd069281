"""The endpoint's page in a real browser, against the real command with a key and a tiny model."""

import json
import re
import subprocess
import time

import pytest

from browsing import HOSTILE, chromium, tab
from endpoint import serving

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect

KEY = "open-sesame"
CRITIQUE_TOKENS = 1500  # a random critic writes on and on, which leaves time to cancel
PROBLEM = r"What is $\frac{1}{2} + \frac{1}{4}$?"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(browser, tiny_model):
    models = "--critic", tiny_model(), "--model", tiny_model()
    with serving(*models, f"--critique-tokens={CRITIQUE_TOKENS}", key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def other(browser, tiny_model):
    """As if restarted with other flags: it only grades, and cuts a solution that is too long."""
    with serving("--critic", tiny_model(), "--no-chat", "--truncate=middle") as server:
        yield server


@pytest.fixture
def page(browser, server):
    with tab(browser, http_credentials={"username": "anyone", "password": KEY}) as page:
        page.goto(server.url)
        page.get_by_label("Problem").fill(PROBLEM)
        yield page


def test_a_problem_gets_ranked_solutions(page):
    page.get_by_label("Samples").fill("3")
    page.get_by_label("Token limit").fill("16")
    expect(page.get_by_role("button", name="Solve and rank")).to_be_enabled()
    page.get_by_label("Token limit").press("Enter")  # with nothing pasted, it solves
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
    expect(page.locator("#critique-state")).to_have_text(re.compile("cut off|no grade"))
    expect(card).to_contain_text(HOSTILE[:60])
    assert card.locator("script, img, [href]").count() == 0
    body = {"problem": PROBLEM, "responses": [solution], "reference": "3/4"}
    [item] = server.call("/v1/score", body)[1]["data"]
    assert float(page.locator("#grade b").inner_text()) == pytest.approx(item["score"], abs=0.01)
    expect(page.locator("#critique-text")).not_to_be_empty()


def test_enter_grades_a_pasted_solution_at_once_and_its_critique_can_be_cancelled(page, server):
    drawn = 'winnow_requests_total{route="/v1/chat/completions"'
    written = "winnow_generated_tokens_total"
    before = server.metric(drawn), server.metric(written)
    page.get_by_label("Solution to criticise").fill(r"<think>Or 1?</think>So $\boxed{0.75}$.")
    page.get_by_label("Reference answer").fill("3/4")
    expect(page.get_by_role("button", name="Criticise")).to_be_enabled()
    page.get_by_label("Reference answer").press("Enter")
    expect(page.locator("#grade")).to_contain_text("grade, from 1 to 10")
    expect(page.locator("#critique-text")).not_to_be_empty()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#critique-state")).to_have_text("cancelled")
    expect(page.get_by_role("button", name="Cancel")).to_be_hidden()
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("#grade b")).to_be_visible()
    expect(page.locator("article .badge.correct")).to_be_visible()
    expect(page.locator("article .solution")).not_to_contain_text("Or 1?")
    deadline = time.monotonic() + 90
    while server.metric(written) == before[1]:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert server.metric(written) < before[1] + CRITIQUE_TOKENS
    assert (server.metric(drawn), server.metric("winnow_queued")) == (before[0], 0)

    # A refusal leaves the grade where it is, marked as an earlier one.
    expect(page.get_by_text("an earlier request")).to_be_hidden()
    page.get_by_label("Solution to criticise").fill("1 + 2 " * 20_000)
    page.get_by_label("Reference answer").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("tokens")
    expect(page.locator("#grade b")).to_be_visible()
    expect(page.get_by_text("an earlier request")).to_be_visible()
    expect(page.locator("#results")).to_have_css("opacity", "0.4")


def test_a_refusal_is_shown(page):
    page.get_by_role("button", name="Criticise").click()
    expect(page.get_by_role("alert")).to_contain_text("Paste the solution")
    page.get_by_label("Solution to criticise").fill("1 + 2 " * 20_000)
    page.get_by_role("button", name="Criticise").click()
    expect(page.get_by_role("alert")).to_contain_text("tokens")
    expect(page.get_by_role("button", name="Criticise")).to_be_enabled()


def test_a_problem_of_only_spaces_is_refused(page, server):
    page.get_by_label("Problem").fill(" \n ")
    page.get_by_role("button", name="Solve and rank").click()
    expect(page.get_by_role("alert")).to_have_text("Type a problem.")
    body = {"model": "winnow-best-of-n", "messages": [{"role": "user", "content": " "}]}
    assert server.call("/v1/chat/completions", body)[0] == 400


def test_a_fragment_is_not_correct_and_solutions_outlast_a_failed_check(page):
    # A random model writes no answer, so these two stand in for its samples.
    samples = [
        {"message": {"content": "So the sum is 3/4"}, "finish_reason": reason, "score": 5}
        for reason in ("stop", "length")
    ]
    page.route("**/v1/chat/completions", lambda route: route.fulfill(json={"choices": samples}))
    page.get_by_label("Reference answer").fill("3/4")
    solve, cards = page.get_by_role("button", name="Solve and rank"), page.locator("article")
    solve.click()
    expect(cards.locator("header .badge")).to_have_text(["correct", "no answer", "cut off"])
    for lost, said in ("v1/verify", "Not checked"), ("playground", "score 5.00"):
        page.route(f"**/{lost}", lambda route: route.abort("connectionrefused"))
        solve.click()
        expect(cards).to_contain_text([said, said])
        expect(cards).to_contain_text(["So the sum is 3/4"] * 2)
        expect(page.get_by_text("an earlier request")).to_be_hidden()


def test_solutions_that_the_critic_cannot_read_are_still_shown(page):
    page.get_by_label("Reference answer").fill("1 + 2 " * 20_000)
    page.get_by_label("Samples").fill("2")
    page.get_by_label("Token limit").fill("4")
    page.get_by_role("button", name="Solve and rank").click()
    expect(page.locator("article")).to_contain_text(["tokens", "tokens"])
    assert page.locator(".opinion").count() == 0


def test_the_page_follows_a_server_that_stops_and_comes_back_with_other_flags(page, server, other):
    solve = page.get_by_role("button", name="Solve and rank")
    expect(solve).to_be_enabled()
    page.get_by_label("Solution to criticise").fill("1 + 2 " * 20_000)
    page.route("**", lambda route: route.abort("connectionrefused"))
    solve.click()
    expect(page.get_by_role("alert")).to_contain_text("Has `winnow serve` stopped?")

    def restarted(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace(server.url, other.url)))

    page.route("**", restarted)
    expect(solve).to_be_disabled()
    expect(page.get_by_role("alert")).to_be_hidden()
    page.reload()
    expect(page.get_by_label("Problem")).to_have_value(PROBLEM)
    page.get_by_role("button", name="Criticise").click()
    expect(page.locator(".graded")).to_contain_text("graded only part of it")
    legend = page.locator("#legend")
    expect(legend.locator("dt")).to_have_text(["1-2", "3-5", "6-8", "9-10"])
    expect(legend).to_contain_text(re.compile("grade is the critic's.*are the checker's", re.S))
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.parametrize("name", ["server", "other"])
def test_the_calls_in_the_docs_work_and_no_refused_field_is_listed(
    page, name, request, monkeypatch, capsys
):
    server = request.getfixturevalue(name)
    page.goto(f"{server.url}/docs")
    curl, reply, python = page.locator("pre").all_inner_texts()
    assert server.url in curl and server.url in python and "extra_body" in python
    monkeypatch.setenv("WINNOW_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    got = json.loads(subprocess.run(curl, shell=True, check=True, capture_output=True).stdout)
    assert got.keys() == json.loads(reply).keys() and len(got["data"]) == 2
    exec(python.replace("max_tokens=512", "max_tokens=4"), {})  # noqa: S102
    assert 1 <= float(capsys.readouterr().out.splitlines()[-1]) <= 10
    listed = set(page.locator("td:first-child").all_inner_texts())
    assert {"best_of", "reference", "cut_off"} <= listed
    assert not {"tools", "tool_calls", "logit_bias", "presence_penalty", "echo"} & listed
    assert ("critique" in listed) == (name == "server")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_page_needs_the_key(server):
    assert server.call("/", Authorization="")[0] == 401
    assert "default-src 'none'" in server.call("/")[2]["Content-Security-Policy"]
