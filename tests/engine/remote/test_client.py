import socket

import pytest
from aiohttp import web

from api_server import ApiServer, error
from winnow.config.remote import RemoteConfig
from winnow.errors import BudgetSpent, InputError, WinnowError
from winnow.records import Failure
from winnow.remote.calls import ApiReply
from winnow.remote.client import ApiClient
from winnow.remote.ledger import Account, Ledger, LedgerFile

KEY = "sk-test-0123456789abcdef"
STREAM = {"stream", "stream_options"}


def test_each_call_gets_its_own_reply_and_only_set_values_are_sent(ask):
    with ApiServer(lambda body: body["messages"][0]["content"]) as server:
        replies = ask(server.url, 50)
    assert [reply.text for reply in replies] == [f"question {i}" for i in range(50)]
    assert set(server.arrivals[0].body) - STREAM == {"model", "messages", "max_completion_tokens"}


@pytest.mark.parametrize(
    ("response", "words"),
    [
        ((401, f"Incorrect API key provided: {KEY}", "invalid_api_key"), "key is missing or was"),
        ((403, f"{KEY} may not use m", ""), "no access"),
        ((404, "The model `m` does not exist", "model_not_found"), "unknown model"),
        ((429, "You exceeded your current quota", "insufficient_quota"), "no credit"),
        ((400, "temperature does not support 0", "unsupported_value"), "settings"),
    ],
)
def test_a_hopeless_error_stops_every_call_with_one_line(ask, response, words):
    with ApiServer(lambda _: error(*response)) as server:
        results = ask(server.url, 200, api_key=KEY)
    assert all(type(result) is WinnowError for result in results)
    (message,) = set(map(str, results))
    assert words in message and KEY not in message and "\n" not in message
    assert len(server.arrivals) < 200 and len(set(server.prompts())) == len(server.arrivals)


def test_retries_are_bounded_and_end_in_a_failure_without_the_key(ask):
    with ApiServer(lambda _: error(500, f"broken for {KEY}")) as server:
        (failure,) = ask(server.url, max_retries=2, api_key=KEY)
    assert failure == Failure("error", "HTTP 500: broken for [key] (attempts: 3)")
    assert len(server.arrivals) == 3


@pytest.mark.parametrize(
    ("code", "kind"), [("context_length_exceeded", "too_long"), ("content_filter", "filtered")]
)
def test_a_bad_request_fails_alone_and_is_not_sent_again(ask, code, kind):
    def reply(body):
        return error(400, "no", code) if body["messages"][0]["content"] == "question 1" else "fine"

    with ApiServer(reply) as server:
        results = ask(server.url, 3)
    assert [getattr(result, "kind", None) for result in results] == [None, kind, None]
    assert len(server.arrivals) == 3


def test_retry_after_is_honoured(ask):
    responses = [error(429, "slow down", **{"retry-after-ms": "300", "retry-after": "100"}), "ok"]
    with ApiServer(lambda _: responses.pop(0)) as server:
        (reply,) = ask(server.url)
    assert reply.text == "ok"
    assert 0.3 <= server.arrivals[1].at - server.arrivals[0].at < 50


def test_a_server_that_is_not_there_stops_the_job(ask):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        results = ask(f"http://127.0.0.1:{unheard.getsockname()[1]}/v1", 100)
    assert all(isinstance(r, WinnowError) and "cannot connect" in str(r) for r in results)


def test_a_redirect_is_not_followed(ask):
    with ApiServer() as other:
        moved = web.Response(status=307, headers={"location": f"{other.url}/chat/completions"})
        with ApiServer(lambda _: moved) as server:
            (result,) = ask(server.url)
    assert isinstance(result, WinnowError) and not other.arrivals


def test_limits_are_learnt_from_the_headers(ask):
    with ApiServer(rpm=6000) as server:
        replies = ask(server.url, 150)
    assert all(isinstance(reply, ApiReply) for reply in replies)
    assert server.arrivals[-1].at - server.arrivals[0].at > 1.2
    assert len(server.prompts("refused")) <= 2


def test_concurrency_comes_down_to_what_the_server_takes(ask):
    with ApiServer(latency=lambda: 0.02, most_at_once=6) as server:
        replies = ask(server.url, 200, max_retries=30)
    assert all(isinstance(reply, ApiReply) for reply in replies)
    assert len(server.prompts("refused")) < 100


def test_the_budget_counts_calls_in_flight_and_holds_across_restarts(ask, tmp_path):
    ledger = tmp_path / "ledger.jsonl"
    with ApiServer(latency=lambda: 0.01) as server:
        results = ask(server.url, 300, ledger, max_total_tokens=1000, rpm=1e6)
        assert 800 < server.billed <= 1000
        assert {type(result) for result in results} == {ApiReply, BudgetSpent}
        sent = len(server.arrivals)
        assert all(
            type(r) is BudgetSpent for r in ask(server.url, 5, ledger, max_total_tokens=1000)
        )
        assert len(server.arrivals) == sent
        # Tokens bought before there was a price count at the price given now.
        ask(server.url, 300, ledger, max_cost=2.0, input_price=1000, output_price=1000)
        assert 1800 < server.billed <= 2000
    spend = LedgerFile(ledger, RemoteConfig()).spend
    assert spend.input_tokens + spend.output_tokens == server.billed
    assert spend.cost is None and spend.unconfirmed_calls == 0


def test_a_lost_reply_still_counts_and_a_refused_call_does_not(ask, tmp_path):
    responses = [error(429, "later"), web.Response(text="<html>"), "ok"]
    with ApiServer(lambda _: responses.pop(0)) as server:
        ask(server.url, 1, tmp_path / "ledger")
    spend = LedgerFile(tmp_path / "ledger", RemoteConfig()).spend
    assert (spend.calls, spend.unconfirmed_calls) == (1, 1)


def test_a_torn_ledger_line_spoils_no_other(tmp_path):
    path, config = tmp_path / "ledger", RemoteConfig(max_total_tokens=100)
    first = Ledger(Account(path), config)
    first.settle(first.hold(30, 30), 10, 5)
    first.close()
    path.write_bytes(path.read_bytes()[:-4])
    second = Ledger(Account(path), config)
    second.hold(10, 10)
    second.close()
    third = Ledger(Account(path), config)
    assert third.refusal(10, 10) is None and third.refusal(10, 11) is not None


def test_an_azure_deployment_gets_its_version_and_its_own_key_header(ask):
    path = "/openai/deployments/judge/chat/completions?api-version=2024-10-21"
    with ApiServer(key=KEY) as server:
        (reply,) = ask(server.url.removesuffix("/v1") + path, api_key=KEY)
    assert isinstance(reply, ApiReply)
    assert (server.arrivals[0].path, server.arrivals[0].headers["api-key"]) == (path, KEY)


def test_without_an_address_there_is_no_client():
    with pytest.raises(InputError, match="--base-url"):
        ApiClient(RemoteConfig(api_key=KEY))


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": f"http://me:{KEY}@127.0.0.1/v1"},
        {"base_url": f"http://127.0.0.1/v1?key={KEY}"},
        {"base_url": KEY},
        {"base_url": "http://127.0.0.1/v1", "api_key": f"{KEY}\nmore"},
    ],
)
def test_unusable_settings_are_refused_without_showing_the_key(settings):
    with pytest.raises(InputError) as refusal:
        ApiClient(RemoteConfig(**settings))
    assert KEY not in str(refusal.value)
