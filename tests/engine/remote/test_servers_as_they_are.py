"""Jobs against servers that parse badly, refuse, stall or change their model."""

import asyncio
import itertools
import json
from contextlib import contextmanager

import pytest
from aiohttp import web

import winnow
from api_server import ApiServer, error
from scripted import rows
from tool_replies import calling
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import WinnowError
from winnow.records import MALFORMED
from winnow.remote import server as server_module
from winnow.remote.calls import read_reply
from winnow.remote.faults import read_fault
from winnow.remote.identity import ServedModel
from winnow.remote.stream import Stream
from winnow.reports.summary import summarise
from winnow.sampling.openai import OpenAISampler, replies_think
from winnow.selection.keeping import Bar
from winnow.selection.outcomes import by_problem, counted

PROBLEM = [{"problem": "What is 17 + 25?", "answer": "42"}]
CALL = '<tool_call>{"name": "python", "arguments": {"code": "6 * 7"}}</tool_call>'
VLLM = {"id": "m", "root": "maker/first", "owned_by": "vllm", "max_model_len": 4096}


def run(server, out, problems=PROBLEM, model="m", **settings):
    return winnow.run(
        problems, model=model, base_url=server.url, out=out, in_process=True, **settings
    )


def events(*chunks):
    return b"".join(f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks)


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def test_malformed_replies_are_counted_and_are_in_no_export(tmp_path, cli):
    replies = iter(
        [
            "\\boxed{42}",
            {"content": "", "reasoning_content": "So \\boxed{42}."},
            {"content": "41, no.</think>So \\boxed{42}", "reasoning_content": "First."},
            "\\boxed{41}<|im_start|>assistant\n\\boxed{42}",
            CALL,
            calling("1")({"messages": []}),
        ]
    )
    with ApiServer(lambda _: next(replies)) as server:
        done = run(server, tmp_path / "run", n=6)
        job = ["--model", "m", "--base-url", server.url, "--out", tmp_path / "run", "-n", 6]
        (tmp_path / "p.jsonl").write_text(json.dumps(PROBLEM[0]))
        printed = cli("run", tmp_path / "p.jsonl", *job, "--in-process").stdout
    summary = summarise(done)
    assert (summary.kept, summary.cut_off) == (1, 0)
    assert summary.malformed == dict.fromkeys(MALFORMED, 1) | {"unrun_call": 2}
    assert "2 candidates with a call that was not run, never kept: the model may need" in printed
    assert not any(map(Bar().rejects, next(by_problem(counted(done)))[1]))


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
def test_a_call_that_the_parser_missed_is_run(tmp_path, isolation, field):
    def reply(body):
        last = body["messages"][-1]
        return f"\\boxed{{{last['content']}}}" if last["role"] == "tool" else {field: f"Go. {CALL}"}

    with ApiServer(reply) as server:
        assert summarise(run(server, tmp_path, tools="python")).kept == 1


def test_a_malformed_turn_ends_its_sample_though_it_has_a_call(tmp_path, isolation):
    with ApiServer(lambda body: calling("6 * 7")(body) | {"content": "No.</think>Go."}) as server:
        run(server, tmp_path, tools="python")
    assert (rows(tmp_path)[0]["finish_reason"], len(server.arrivals)) == ("stray_marker", 1)


def test_a_served_model_that_was_trained_on_fences_gets_them(tmp_path, isolation):
    def reply(body):
        last = body["messages"][-1]["content"]
        return "So \\boxed{42}." if "```output\n42" in last else "```python\n6 * 7\n```\n"

    with ApiServer(reply) as server:
        done = run(server, tmp_path, model="Qwen/Qwen2.5-Math-7B-Instruct", tools="python")
    assert summarise(done).kept == 1 and "tools" not in server.arrivals[0].body


@pytest.mark.parametrize("where", ["body", "choice"])
def test_a_200_with_an_error_is_no_reply(where):
    choice = {"message": {"content": "4"}, "delta": {"content": "4"}, "finish_reason": "stop"}
    failed = {"error": {"message": "upstream died"}}
    body = {"choices": [choice], **failed} if where == "body" else {"choices": [choice | failed]}
    stream = Stream()
    stream.feed(events(body))
    assert read_reply(body) is None and stream.body() == failed


@contextmanager
def endless(line):
    """A server whose reply is this line, again and again."""

    class Endless(ApiServer):
        async def _stream(self, request, body, answer):
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            while True:
                await response.write(line)
                await asyncio.sleep(0.005)

    with Endless() as server:
        yield server


def test_a_reply_far_past_its_limit_is_cut_off_as_it_streams(ask):
    with endless(events(delta(content="and on " * 20))) as server:
        [reply] = ask(server.url)
    assert reply.finish_reason == "length" and 20 < reply.output_tokens < 1000


def test_such_a_reply_is_kept_wherever_in_an_event_the_client_hangs_up():
    sent = events(delta(content="and on " * 400), delta(content="more"))
    for end in range(sent.index(b"\n") + 1, len(sent)):
        stream = Stream(max_tokens=1)
        stream.feed(sent[:end])
        reply = read_reply(stream.body())
        assert reply.finish_reason == "length" and reply.text.startswith("and on " * 400)


@pytest.mark.parametrize("line", [b": keep-alive\n\n", events(delta(content=""))])
def test_keeping_alive_does_not_reset_the_time_out(ask, line):
    with endless(line) as server:
        [failure] = ask(server.url, request_timeout=0.2, max_retries=0)
    assert "silent for 0.2 s" in failure.message


def test_the_pieces_of_signed_thinking_are_merged():
    text = {"type": "reasoning.text", "index": 0}
    hidden = [{"type": "reasoning.encrypted", "index": 1, "id": id, "data": id} for id in "ab"]
    pieces = [text | {"text": "Let "}, text | {"text": "me."}, text | {"signature": "s"}, *hidden]
    stream = Stream()
    stream.feed(events(*(delta(reasoning_details=[one]) for one in pieces)) + b"data: [DONE]")
    merged = stream.body()["choices"][0]["message"]["reasoning_details"]
    assert merged == [text | {"text": "Let me.", "signature": "s"}, *hidden]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "thinking_token_budget is set but reasoning_config is not configured"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice'),
        (500, "min_p is not yet supported by the V2 model runner"),
        (400, "words that nobody has seen"),
    ],
)
def test_a_refused_setting_stops_the_job_at_once(ask, status, words):
    with ApiServer(lambda _: error(status, words)) as server:
        results = ask(server.url, 50, concurrency=2)
    assert all(isinstance(one, WinnowError) and words in str(one) for one in results)
    assert len(server.arrivals) <= 3


def test_a_server_cannot_be_given_a_template(tmp_path):
    with ApiServer() as server, pytest.raises(WinnowError, match="--chat-template cannot reach"):
        run(server, tmp_path, chat_template="{{ messages }}")


def test_a_refused_prompt_fails_alone(ask):
    def reply(body):
        return error(400, "bad prompt") if body["messages"][0]["content"] == "question 0" else "4"

    with ApiServer(reply) as server:
        refused, answered = ask(server.url, 2, concurrency=1)
    assert (refused.kind, answered.text) == ("error", "4")


def test_a_limit_that_fills_the_context_stops_the_job(tmp_path):
    full = lambda _: error(400, "This model's maximum context length is 4096 tokens")  # noqa: E731
    with ApiServer(full, listed=VLLM) as server, pytest.raises(WinnowError, match="--max-tokens"):
        run(server, tmp_path, max_tokens=4096)


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens must be at least 1, got -57.",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "the request exceeds the available context size, try increasing it",
        "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
        "Your request exceeded model token limit: 8192",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192.",
        "Range of input length should be [1, 8192]",
    ],
)
def test_the_words_for_a_full_context(words):
    assert read_fault(400, {"message": words}, {}).kind == "too_long"


def test_a_full_context_in_unknown_words_is_length(tmp_path, isolation):
    def reply(body):
        if body["messages"][-1]["role"] == "tool":
            return error(400, "no")
        return calling("print('9 ' * 1900)")(body)

    with ApiServer(reply, listed=VLLM | {"max_model_len": 2000}) as server:
        run(server, tmp_path, tools="python")
    assert [row["finish_reason"] for row in rows(tmp_path)] == ["length"]


def test_a_thinking_budget_is_sent_as_the_server_reads_it_and_must_hold(tmp_path):
    def reply(body):
        budget = body.get("custom_params", {}).get("thinking_budget", 900)
        usage = {"completion_tokens": budget + 3}
        return {"content": "\\boxed{42}", "reasoning_content": "hm. " * budget, "usage": usage}

    with ApiServer(reply, listed=VLLM | {"owned_by": "sglang"}) as server:
        assert summarise(run(server, tmp_path / "a", thinking_token_budget=20)).kept == 1
    assert "thinking_token_budget" not in server.arrivals[0].body
    with ApiServer(reply) as server, pytest.raises(WinnowError, match="ignores --thinking-token"):
        run(server, tmp_path / "b", thinking_token_budget=20)
    assert rows(tmp_path / "b") == []


class Characters(ApiServer):
    """A server with no parser, whose tokens are characters and whose template opens thinking."""

    PROMPT, WRITTEN = "<|im_start|>assistant\n<think>\n", "17 + 25 = 42\n</think>\n\n\\boxed{42}"

    async def _listen(self, port=0):
        app = web.Application()
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/{route:.*}", self._post)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _post(self, request):
        body, route = await request.json(), request.match_info["route"]
        if route == "tokenize":
            return web.json_response({"tokens": list(body.get("prompt", self.PROMPT).encode())})
        if route == "detokenize":
            text = bytes(body["tokens"]).decode()
            if self.listed["owned_by"] == "vllm":
                return web.json_response({"prompt": text})
            return web.json_response({"text": "" if body.get("skip_special_tokens", 1) else text})
        prompt = bytes(body["prompt"]).decode() if "prompt" in body else self.PROMPT
        assert (self.PROMPT + self.WRITTEN).startswith(prompt)
        rest = (self.PROMPT + self.WRITTEN).removeprefix(prompt)
        text = rest[: body.get("max_tokens") or body["max_completion_tokens"]]
        choice = {"text": text, "finish_reason": "stop" if text == rest else "length"}
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(text)}
        return web.json_response({"choices": [choice], "usage": usage})


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_cut_off_sample_is_continued_where_the_server_can(tmp_path, engine):
    seen = []
    with Characters(listed=VLLM | {"owned_by": engine}) as server:
        for limit in (7, 27, 99):
            run(server, tmp_path, max_tokens=limit)
            [row] = rows(tmp_path)
            seen.append([row[name] for name in ("reasoning", "text", "tokens", "origin")])
    assert seen == [
        ["17 + 25", "", 7, "drawn"],
        ["17 + 25 = 42", "\\box", 27, "continued"],
        ["17 + 25 = 42", "\\boxed{42}", len(Characters.WRITTEN), "continued"],
    ]


def test_elsewhere_it_is_drawn_again_only_when_asked(tmp_path):
    def reply(body):
        whole = body["max_completion_tokens"] > 9
        return "\\boxed{42}" if whole else {"content": "So", "finish_reason": "length"}

    with ApiServer(reply) as server:
        run(server, tmp_path, max_tokens=9)
        summary = summarise(run(server, tmp_path, max_tokens=99))
        assert "--redraw-cut-off" in summary.first_failure and summary.complete
        assert (len(server.arrivals), rows(tmp_path)[0]["text"]) == (1, "So")
        summary = summarise(run(server, tmp_path, max_tokens=99, redraw_cut_off=True))
    assert (summary.kept, summary.failures, rows(tmp_path)[0]["origin"]) == (1, {}, "redrawn")


@pytest.mark.parametrize("later", [{"root": "maker/second"}, {"id": "b.gguf", "root": None}])
def test_a_later_job_stops_at_another_model(tmp_path, later):
    with ApiServer(listed=VLLM) as server:
        run(server, tmp_path)
        server.listed = VLLM | later
        with pytest.raises(WinnowError, match="this run's model is maker/first"):
            run(server, tmp_path, n=2)
    assert len(server.arrivals) == len(rows(tmp_path)) == 1


@pytest.mark.parametrize("outage", [True, False])
def test_a_running_job_stops_when_its_server_changes_models(ask, monkeypatch, outage):
    monkeypatch.setattr(server_module, "_LISTING_SECONDS", 99 if outage else 0)
    calls = itertools.count()

    def reply(body):
        root = server.listed["root"]
        if next(calls) == 3:
            server.listed = VLLM | {"root": "maker/second"}
            return error(502, "Bad Gateway") if outage else root
        return root

    with ApiServer(reply, listed=VLLM) as server:
        results = ask(server.url, 9, concurrency=1)
    assert {getattr(one, "text", None) for one in results} == {"maker/first", None}
    assert "it serves maker/second" in str(results[-1])


def test_a_reply_of_another_model_is_not_taken(ask):
    names = iter(["m", "m-2026-03-01", "m", "m-2026-09-01"])

    def reply(body):
        return web.json_response({"model": next(names), "choices": [{"text": "4"}]})

    with ApiServer(reply) as server:
        *taken, last = ask(server.url, 4, concurrency=1)
    assert [one.text for one in taken] == ["4"] * 3 and "serves m-2026-09-01" in str(last)


def test_what_counts_as_the_same_model(tmp_path):
    path = tmp_path / "served.json"
    first = ServedModel(path)
    assert first.change_in_listing("http://a", "/runs/1/final") is None and not path.exists()
    assert first.change_in_reply("large-latest") is None
    later = ServedModel(path)
    assert later.change_in_listing("http://b", "/mnt/final") is None
    assert later.change_in_listing("http://a", "/runs/2/final")
    assert later.change_in_listing("http://c", "/runs/1/early")
    assert [bool(later.change_in_reply(n)) for n in ("large-2411", None, "large-mini")] == [0, 0, 1]


@pytest.mark.parametrize(
    ("reply", "thinks"),
    [
        ("391", False),
        ("<think>\n\n</think>391", False),
        ("Hm.</think>391", True),
        ({"content": "391", "reasoning": "Hm."}, True),
        ({"content": "391", "usage": {"hidden_tokens": 50}}, True),
    ],
)
def test_one_call_shows_whether_a_served_model_thinks(reply, thinks):
    with ApiServer(lambda _: reply) as server:
        sampler = OpenAISampler(EngineConfig(model="m"), RemoteConfig(base_url=server.url))
        assert replies_think(sampler, Decoding()) is thinks and len(server.arrivals) == 1
