"""Providers as they are. The bodies and headers have the shape of each one's own."""

import pytest
import uvloop
from aiohttp import web

from api_server import ApiServer, error, prompt_of
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding
from winnow.errors import BudgetSpent, WinnowError
from winnow.records import Failure, Message
from winnow.remote.batches import Batches
from winnow.remote.calls import ApiReply, make_call, read_reply
from winnow.remote.client import ApiClient
from winnow.remote.ledger import Account
from winnow.remote.throttle import Throttle


def gemini_error(status, message, **more):
    return web.json_response(
        [{"error": {"code": status, "message": message, **more}}], status=status
    )


def test_gemini_and_xai_bill_hidden_thinking(ask):
    with ApiServer(lambda _: {"content": "4", "usage": {"hidden_tokens": 15}}) as server:
        prices = {"input_price": 0, "output_price": 1e6}
        results = ask(server.url, 20, max_cost=100, rpm=1e6, **prices)
    assert [r.output_tokens for r in results if isinstance(r, ApiReply)] == [18] * 5
    assert type(results[-1]) is BudgetSpent


def test_gemini_says_in_the_body_how_long_to_wait(ask):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.3s"}]
    responses = [gemini_error(429, "You exceeded your current quota", details=details), "4"]
    with ApiServer(lambda _: responses.pop(0)) as server:
        assert ask(server.url)[0].text == "4"
    assert server.arrivals[1].at - server.arrivals[0].at >= 0.3


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (lambda: gemini_error(400, 'Unknown name "top_k": Cannot find field.'), "settings"),
        (lambda: error(400, "qwen/qwen9 is not a valid model ID"), "unknown model"),
        (lambda: error(400, "Your credit balance is too low to access the API."), "no credit"),
    ],
    ids=["Gemini's unknown field", "OpenRouter's unknown model", "Anthropic's empty account"],
)
def test_a_400_that_every_call_would_get_stops_the_job(ask, response, words):
    with ApiServer(lambda _: response()) as server:
        results = ask(server.url, 30)
    assert all(type(result) is WinnowError and words in str(result) for result in results)


def test_openrouter_flags_one_input(ask):
    def reply(body):
        flagged = {"code": 403, "message": "Moderation", "metadata": {"flagged_input": "1"}}
        return web.json_response({"error": flagged}, status=403) if "1" in prompt_of(body) else "4"

    with ApiServer(reply) as server:
        assert [getattr(r, "kind", None) for r in ask(server.url, 3)] == [None, "filtered", None]


def deepseek(body):
    return {"content": "4", "usage": {"completion_tokens": body.get("max_tokens", 999)}}


def test_deepseek_gets_its_limit_as_max_tokens(ask):
    with ApiServer(deepseek) as server:
        assert ask(server.url, model="deepseek-reasoner")[0].output_tokens == 20
        renamed = ask(server.url, 3, concurrency=1, rpm=1e6)
    assert [reply.output_tokens for reply in renamed] == [999, 20, 20]


def test_a_model_that_refuses_max_tokens_keeps_its_limit(ask):
    def reply(body):
        return error(400, "'max_tokens' is not supported") if "max_tokens" in body else "4"

    with ApiServer(reply) as server:
        assert ask(server.url, model="deepseek-elsewhere")[0].text == "4"
    assert server.arrivals[-1].body["max_completion_tokens"] == 20


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "aborted", "abort", "error"])
def test_a_reply_that_deepseek_or_vllm_broke_off_is_asked_for_again(ask, reason):
    responses = [{"content": "\\boxed{41}", "finish_reason": reason}, "42"]
    with ApiServer(lambda _: responses.pop(0)) as server:
        assert ask(server.url)[0].text == "42"


@pytest.mark.parametrize(
    ("said", "meant"),
    [("repetition", "loop"), ("eos", "stop"), ("STOP", "stop"), ("new", None), (None, None)],
)
def test_only_a_known_finish_reason_is_a_sample(said, meant):
    reply = read_reply({"choices": [{"message": {"content": "4"}, "finish_reason": said}]})
    assert (None if reply.withheld() else reply.finish_reason) == meant


def test_mistral_puts_its_thinking_among_the_parts():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    reply = read_reply(
        {"choices": [{"message": {"content": [thinking, {"type": "text", "text": "4"}]}}]}
    )
    assert (reply.text, reply.reasoning) == ("4", "hm")


@pytest.mark.parametrize(
    ("headers", "rpm"),
    [
        ({"limit": "50", "renewalperiod": "10"}, 300),
        ({"limit": "14400", "remaining": "14370", "reset": "2m59.56s"}, None),
        ({"limit": "1000", "remaining": "999", "reset": "1m26.4s"}, None),
        ({"limit": "500", "remaining": "499", "reset": "120ms"}, 500),
        ({"limit": "500", "remaining": "499", "reset": "6s"}, 500),
    ],
    ids=["Azure", "Groq", "Groq's first call", "OpenAI", "a fixed window"],
)
def test_a_request_limit_is_not_always_for_a_minute(headers, rpm):
    throttle = Throttle(RemoteConfig())
    throttle.learn({f"x-ratelimit-{name}-requests": value for name, value in headers.items()})
    assert throttle.rpm == rpm


def in_batches(server, folder, count, meanwhile=lambda: None, model="m", ledger=None, **settings):
    """As the judge does it."""

    async def work():
        api, results = ApiClient(RemoteConfig(base_url=server.url, **settings), Account(ledger)), {}
        batches = Batches(api, folder)
        prompts = {str(i): [Message("user", f"{i:0400}")] for i in range(count)}
        calls = {name: make_call(model, prompt, Decoding()) for name, prompt in prompts.items()}
        try:
            while True:
                await batches.submit(one for one in calls.items() if one[0] not in results)
                if not batches.receipts():
                    return results, api.ledger.spend
                meanwhile()
                for receipt in batches.receipts():
                    results |= await batches.collect(receipt)
                    batches.forget(receipt)
        finally:
            await api.close()

    return uvloop.run(work())


def test_batches_stay_under_the_queues_cap(tmp_path):
    with ApiServer(queue_cap=1000) as server:
        results, spend = in_batches(server, tmp_path, 30)
    assert [type(result) for result in results.values()] == [ApiReply] * 30
    assert [batch["status"] for batch in server.batches.values()].count("failed") == 1
    assert (len(server.arrivals), spend.calls, spend.unconfirmed_calls) == (30, 30, 0)
    with ApiServer(queue_cap=10) as server, pytest.raises(WinnowError, match="token limit"):
        in_batches(server, tmp_path, 30)


def test_what_an_expired_batch_left_is_sent_again_but_not_for_ever(tmp_path):
    with ApiServer(expire_after=4) as server:
        results, spend = in_batches(server, tmp_path, 10)
        assert [type(result) for result in results.values()] == [ApiReply] * 10
        assert (len(server.arrivals), spend.calls, spend.unconfirmed_calls) == (10, 10, 0)
        server.expire_after = 0
        results, _ = in_batches(server, tmp_path, 2, max_retries=1)
    assert [type(result) for result in results.values()] == [Failure] * 2


def test_a_batch_whose_output_file_has_gone_is_sent_again(tmp_path):
    def a_month_passes():
        server.batches["batch-1"] |= {"status": "completed", "output_file_id": "gone"}

    with ApiServer() as server:
        results, spend = in_batches(server, tmp_path, 3, a_month_passes)
    assert [type(result) for result in results.values()] == [ApiReply] * 3
    assert (spend.calls, spend.unconfirmed_calls) == (3, 3)


def test_a_batch_from_another_model_is_paid_for_and_waits_for_the_user(tmp_path):
    ledger = tmp_path / "spend" / "judge.jsonl"
    with ApiServer() as server:
        in_batches(server, tmp_path, 2, model="m-2024-01-01", ledger=ledger)
        with pytest.raises(
            WinnowError, match="serves m-2025-01-01, but this run's model is m-2024"
        ):
            in_batches(server, tmp_path, 3, model="m-2025-01-01", ledger=ledger)
        ledger.with_suffix(".served.json").unlink()
        results, spend = in_batches(server, tmp_path, 0, ledger=ledger)
    assert [type(result) for result in results.values()] == [ApiReply] * 3
    assert (len(server.arrivals), spend.calls, spend.unconfirmed_calls) == (5, 5, 0)
