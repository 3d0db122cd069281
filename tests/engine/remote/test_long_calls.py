"""Streams, several servers and outages."""

import json
import threading
import time
from collections import Counter

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from api_server import ApiServer, chunks, error, prompt_of
from winnow.config.remote import RemoteConfig
from winnow.errors import WinnowError
from winnow.records import Failure
from winnow.remote.calls import read_reply
from winnow.remote.ledger import LedgerFile
from winnow.remote.stream import Stream

FAST = {"rpm": 1e6}  # no slow start
EVENT = 'data: {"choices": [{"delta": {"content": "It is 4"}}]}\n\n'
END = 'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'


def texts(results):
    return [result.text for result in results]


def questions(count):
    return [f"question {i}" for i in range(count)]


@given(st.text(), st.text(), st.integers(1, 9), st.integers(1, 50), st.sampled_from(["\n", "\r\n"]))
def test_a_stream_in_any_pieces_is_the_whole_reply(thinking, text, size, piece, newline):
    message = {"reasoning_content": thinking, "content": text}
    answer = {"choices": [{"message": message, "finish_reason": "length"}]}
    events = [f"data: {json.dumps(c, ensure_ascii=False)}" for c in chunks(answer, size)]
    data, stream = (2 * newline).join([": keep-alive", *events]).encode(), Stream()
    for at in range(0, len(data), piece):
        stream.feed(data[at : at + piece])
    assert read_reply(stream.body()) == read_reply(answer)


def test_a_character_may_be_split_between_two_chunks():
    stream = Stream()
    stream.feed(
        (EVENT.replace("It is 4", "\\ud835") + EVENT.replace("It is 4", "\\udc65")).encode()
    )
    stream.feed(END.encode())
    assert read_reply(stream.body()).text == "𝑥"


@pytest.mark.parametrize(
    "events",
    [
        EVENT,
        EVENT + "data: [DONE]\n\n",
        EVENT + 'data: {"cho\n\n' + END,
        EVENT + 'data: {"error": {"message": "engine died"}}\n\n' + END,
    ],
)
def test_a_stream_that_is_not_whole_is_no_solution(ask, events):
    with ApiServer(lambda _: web.Response(text=events, content_type="text/event-stream")) as server:
        (result,) = ask(server.url, max_retries=1)
    assert isinstance(result, Failure) or result.withheld()


def test_the_time_out_counts_silence_and_not_the_whole_reply(ask):
    with ApiServer(lambda _: "x" * 30, chunk_size=1, chunk_gap=0.05) as server:
        assert texts(ask(server.url, request_timeout=1)) == ["x" * 30]
        assert len(server.arrivals) == 1
        server.chunk_gap = 60
        (failure,) = ask(server.url, request_timeout=0.3, max_retries=0)
    assert "silent for 0.3 s" in failure.message


@pytest.mark.parametrize("field", ["stream_options", "stream"])
def test_a_server_that_refuses_to_stream_is_asked_without(ask, field):
    def reply(body):
        return error(400, f"Unrecognized request argument: {field}") if field in body else "4"

    with ApiServer(reply) as server:
        assert texts(ask(server.url, 3, max_retries=0, **FAST)) == ["4"] * 3
    with ApiServer(lambda _: "4", streams=False) as server:
        assert texts(ask(server.url)) == ["4"]


def test_servers_share_the_load_and_a_group_stays_on_one(ask):
    with ApiServer(prompt_of) as one, ApiServer(prompt_of) as two:
        assert texts(ask([one.url, two.url], 40, group=4, **FAST)) == questions(40)
    for server in (one, two):
        groups = Counter(int(prompt.split()[1]) // 4 for prompt in server.prompts())
        assert list(groups.values()) == [4] * 5


def outage(server, how, seconds):
    """Starts once calls are in flight."""

    def interrupt():
        while len(server.arrivals) < 8:
            time.sleep(0.005)
        if how == "refused":
            server.go_down()
            time.sleep(seconds)
            server.come_back()
        else:
            server.gateway_status = how
            time.sleep(seconds)
            server.gateway_status = None

    thread = threading.Thread(target=interrupt)
    thread.start()
    return thread


@pytest.mark.parametrize(("how", "retries"), [("refused", 0), (502, 0), (503, 5)])
def test_an_outage_is_waited_out_and_fails_no_call(ask, how, retries, caplog):
    with ApiServer(prompt_of, chunk_size=2, chunk_gap=0.01) as server:
        thread = outage(server, how, 0.6)
        results = ask(server.url, 24, concurrency=6, max_retries=retries, **FAST)
        thread.join()
    assert texts(results) == questions(24)
    assert "is down" in caplog.text


def test_the_other_servers_take_over_from_one_that_is_down(ask):
    with ApiServer(prompt_of) as up, ApiServer(gateway_status=502) as down:
        results = ask([down.url, up.url], 20, group=4, outage_timeout=0, **FAST)
    assert texts(results) == questions(20)


def test_a_long_outage_stops_the_job_and_costs_nothing(ask, tmp_path):
    with ApiServer(gateway_status=502) as server:
        results = ask(server.url, 20, tmp_path / "ledger", outage_timeout=0.2, **FAST)
    assert all(type(r) is WinnowError and "down for 0.2 s" in str(r) for r in results)
    assert LedgerFile(tmp_path / "ledger", RemoteConfig()).tokens == 0


def test_a_call_that_alone_gets_502_is_a_failure_and_no_outage(ask):
    def reply(body):
        return error(502, "upstream") if prompt_of(body) == "question 1" else "fine"

    with ApiServer(reply) as server:
        results = ask(server.url, 2, max_retries=2, **FAST)
    assert results[1] == Failure("error", "HTTP 502: upstream (attempts: 3)")
