"""A stand-in for a paid API, on loopback: streams, quotas, keys, faults and the Batch API."""

import asyncio
import itertools
import json
import random
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

import uvloop
from aiohttp import web

Body = dict[str, Any]
FAULTS = ("429", "500", "reset", "stall", "garbage")


def count_tokens(text: str) -> int:
    """On purpose not the client's own guess."""
    return len(text.encode()) // 4 + 3


def prompt_of(body: Body) -> str:
    if isinstance(body.get("prompt"), list):
        return bytes(body["prompt"]).decode()
    return body.get("prompt") or "".join(message["content"] for message in body["messages"])


def chunks(answer: Body, size: int) -> Iterator[Body]:
    """A completion as a stream gives it, `size` characters at a time."""
    choice = answer["choices"][0]
    for name, text in choice.get("message", {"text": choice.get("text")}).items():
        for at in range(0, len(text) if isinstance(text, str) and name != "role" else 0, size):
            piece = {name: text[at : at + size]}
            yield {"choices": [{"index": 0, **(piece if name == "text" else {"delta": piece})}]}
    for index, call in enumerate(choice.get("message", {}).get("tool_calls") or ()):
        name, text = call["function"]["name"], call["function"]["arguments"]
        pieces = [call | {"function": {"name": name}}]
        pieces += [
            {"function": {"arguments": text[i : i + size]}} for i in range(0, len(text), size)
        ]
        for piece in pieces:
            yield {"choices": [{"index": 0, "delta": {"tool_calls": [piece | {"index": index}]}}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}


def error(status: int, message: str, code: str = "", **headers: str) -> web.Response:
    body = {"error": {"message": message, "type": "error", "param": None, "code": code}}
    return web.json_response(body, status=status, headers=headers)


class Bucket:
    """A quota for a minute, of which one second's worth may be used at once."""

    def __init__(self, per_minute: float) -> None:
        self.rate = self.level = per_minute / 60
        self._at = time.monotonic()

    def shortfall(self, amount: float) -> float:
        """Seconds until `amount` fits."""
        now = time.monotonic()
        self.level, self._at = min(self.rate, self.level + (now - self._at) * self.rate), now
        return (min(amount, self.rate) - self.level) / self.rate


@dataclass
class Arrival:
    at: float
    body: Body
    headers: dict[str, str]
    path: str
    tokens: int  # as the quota counts them
    outcome: str = "answered"  # or refused, denied, or a fault


@dataclass
class ApiServer:
    """`reply` gives a request's text, or fields of its message, or a whole response."""

    reply: Callable[[Body], str | Body | web.Response] = lambda _: "Grade: [[7]]"
    latency: Callable[[], float] = lambda: 0.0
    rpm: float | None = None
    tpm: float | None = None
    tell_limits: bool = True
    most_at_once: int | None = None
    key: str | None = None
    fault_share: float = 0.0
    streams: bool = True  # else it ignores a request for a stream
    chunk_size: int = 4096  # characters
    chunk_gap: float = 0.0  # seconds
    gateway_status: int | None = None  # while set, the answer to every call; streams break off
    listed: Body | None = None  # the entry in GET /models
    template: str | None = None  # every chat's prompt, for vLLM's own routes; a token is a byte
    hold_batches: bool = False  # they stay in progress while this is set
    queue_cap: int | None = None  # prompt tokens in batches at once
    expire_after: int | None = None  # requests, at which each batch expires
    lose_orders: int = 0  # so many batches are created without the client being told

    arrivals: list[Arrival] = field(default_factory=list)
    batches: dict[str, Body] = field(default_factory=dict)
    billed: int = 0  # tokens
    peak: int = 0  # calls at once
    url: str = ""

    def __enter__(self) -> Self:
        limits = {"requests": self.rpm, "tokens": self.tpm}
        self._buckets = {name: Bucket(limit) for name, limit in limits.items() if limit}
        self._limits = {
            f"x-ratelimit-limit-{name}": f"{limit:.0f}"
            for name, limit in limits.items()
            if limit and self.tell_limits
        }
        self._random, self._numbers, self._busy = random.Random(0), itertools.count(), 0
        self._files: dict[str, bytes] = {}
        self._loop = uvloop.new_event_loop()
        self._loop.run_until_complete(self._listen())
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.go_down()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def go_down(self) -> None:
        """Drop every connection, and refuse new ones."""
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()

    def come_back(self) -> None:
        port = urlsplit(self.url).port
        asyncio.run_coroutine_threadsafe(self._listen(port or 0), self._loop).result()

    def prompts(self, outcome: str = "answered") -> list[str]:
        return [prompt_of(one.body) for one in list(self.arrivals) if one.outcome == outcome]

    async def _listen(self, port: int = 0) -> None:
        app = web.Application(client_max_size=1 << 28)
        app.router.add_post("/{root:.*}/completions", self._complete)
        app.router.add_get("/v1/models", self._models)
        if self.template:
            app.router.add_post("/{route:tokenize|detokenize}", self._tokenize)
        app.router.add_post("/{root:v1|openai}/files", self._upload)
        app.router.add_get("/{root:v1|openai}/files/{name}/content", self._download)
        app.router.add_post("/{root:v1|openai}/batches", self._order)
        app.router.add_get("/{root:v1|openai}/batches", self._list)
        app.router.add_get("/{root:v1|openai}/batches/{name}", self._poll)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _models(self, _: web.Request) -> web.Response:
        return web.json_response({"data": [self.listed] if self.listed else []})

    async def _tokenize(self, request: web.Request) -> web.Response:
        if self.gateway_status:
            return web.Response(status=self.gateway_status)
        body = await request.json()
        if "tokens" in body:
            return web.json_response({"prompt": bytes(body["tokens"]).decode(errors="replace")})
        return web.json_response({"tokens": list(body.get("prompt", self.template).encode())})

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        if self.gateway_status:
            return web.Response(status=self.gateway_status, text="<html>Bad Gateway</html>")
        body = await request.json()
        most = body.get("max_completion_tokens") or body.get("max_tokens") or 0
        headers = {name.lower(): value for name, value in request.headers.items()}
        tokens = count_tokens(prompt_of(body)) + most
        arrival = Arrival(time.monotonic(), body, headers, request.path_qs, tokens)
        self.arrivals.append(arrival)
        given = headers.get("api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self.key and given != self.key:
            arrival.outcome = "denied"
            return error(401, f"Incorrect API key provided: {given}", "invalid_api_key")
        if (refusal := self._refusal(tokens)) is not None:
            arrival.outcome = "refused"
            return refusal
        if self._random.random() < self.fault_share:
            arrival.outcome = self._random.choice(FAULTS)
            return await self._fault(request, arrival.outcome)
        answer = self._answer(body)
        self._busy += 1
        self.peak = max(self.peak, self._busy)
        try:
            await asyncio.sleep(self.latency())
            if self.streams and body.get("stream") and not isinstance(answer, web.Response):
                return await self._stream(request, body, answer)
        finally:
            self._busy -= 1
        if isinstance(answer, web.Response):
            return answer
        return web.json_response(answer, headers=self._limits)

    async def _stream(self, request: web.Request, body: Body, answer: Body) -> web.StreamResponse:
        events = list(chunks(answer, self.chunk_size))
        if body.get("stream_options", {}).get("include_usage"):
            events.append({"choices": [], "usage": answer["usage"]})
        lines = [f"data: {event}\n\n".encode() for event in (*map(json.dumps, events), "[DONE]")]
        headers = self._limits | {"content-type": "text/event-stream"}
        if not self.chunk_gap:
            return web.Response(body=b"".join(lines), headers=headers)
        response = web.StreamResponse(headers=headers)
        await response.prepare(request)
        for line in lines:
            if self.gateway_status:
                break
            await response.write(line)
            await asyncio.sleep(self.chunk_gap)
        return response

    def _refusal(self, tokens: int) -> web.Response | None:
        amounts = {"requests": 1, "tokens": tokens}
        wait = max((b.shortfall(amounts[name]) for name, b in self._buckets.items()), default=0)
        if wait > 0:
            headers = self._limits | {"retry-after-ms": f"{1000 * wait + 1:.0f}"}
            return error(429, "Rate limit reached", "rate_limit_exceeded", **headers)
        if self.most_at_once and self._busy >= self.most_at_once:
            return error(429, "Too many requests at once")
        for name, bucket in self._buckets.items():
            bucket.level -= amounts[name]
        return None

    async def _fault(self, request: web.Request, fault: str) -> web.Response:
        if fault == "stall":
            await asyncio.sleep(3600)
        if fault == "reset" and request.transport:
            request.transport.abort()
        if fault == "garbage":
            return web.Response(text=self._random.choice(["<html>", '{"choices": []}', '{"cho']))
        return error(429 if fault == "429" else 500, "Injected fault")

    def _answer(self, body: Body) -> Body | web.Response:
        reply = self.reply(body)
        if isinstance(reply, web.Response):
            return reply
        message = {"role": "assistant", **({"content": reply} if isinstance(reply, str) else reply)}
        choice = {"index": 0, "finish_reason": message.pop("finish_reason", "stop")}
        counts = message.pop("usage", {})
        choice |= {"text": message["content"]} if "prompt" in body else {"message": message}
        read, wrote = count_tokens(prompt_of(body)), count_tokens(message.get("content") or "")
        wrote = counts.get("completion_tokens", wrote)
        total = read + wrote + counts.get("hidden_tokens", 0)
        self.billed += total
        usage = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": total}
        return {"id": "1", "model": body["model"], "choices": [choice], "usage": usage}

    def _keep(self, content: bytes) -> str:
        name = f"file-{next(self._numbers)}"
        self._files[name] = content
        return name

    async def _upload(self, request: web.Request) -> web.Response:
        file = (await request.post())["file"]
        assert isinstance(file, web.FileField)
        with file.file:
            return web.json_response({"id": self._keep(file.file.read())})

    async def _download(self, request: web.Request) -> web.Response:
        content = self._files.get(request.match_info["name"])
        return error(404, "No such file") if content is None else web.Response(body=content)

    async def _order(self, request: web.Request) -> web.Response:
        name = f"batch-{next(self._numbers)}"
        self.batches[name] = await request.json() | {"id": name, "status": "in_progress"}
        if self.queue_cap and self._queued() > self.queue_cap:
            message = f"Enqueued token limit reached. Limit: {self.queue_cap:,} enqueued tokens."
            errors = {"data": [{"code": "token_limit_exceeded", "message": message}]}
            self.batches[name] |= {"status": "failed", "errors": errors}
        if self.lose_orders:
            self.lose_orders -= 1
            return await self._fault(request, "reset")
        return web.json_response(self.batches[name])

    def _requests(self, batch: Body) -> list[Body]:
        return list(map(json.loads, self._files[batch["input_file_id"]].splitlines()))

    def _queued(self) -> int:
        running = [batch for batch in self.batches.values() if batch["status"] == "in_progress"]
        return sum(count_tokens(prompt_of(r["body"])) for b in running for r in self._requests(b))

    async def _list(self, _: web.Request) -> web.Response:
        return web.json_response({"data": list(self.batches.values())[::-1], "has_more": False})

    async def _poll(self, request: web.Request) -> web.Response:
        batch = self.batches[request.match_info["name"]]
        if batch["status"] == "in_progress" and not self.hold_batches:
            lines: dict[str, list[str]] = {"output_file_id": [], "error_file_id": []}
            requests = self._requests(batch)[::-1]
            answered = requests[: self.expire_after]
            for one in requests[len(answered) :]:
                expired = {"custom_id": one["custom_id"], "error": {"code": "batch_expired"}}
                lines["error_file_id"].append(json.dumps(expired))
            for one in answered:
                self.arrivals.append(Arrival(time.monotonic(), one["body"], {}, "batch", 0))
                answer, status = self._answer(one["body"]), 200
                if isinstance(answer, web.Response):
                    answer, status = json.loads(answer.text or ""), answer.status
                response = {"status_code": status, "body": answer}
                line = json.dumps({"custom_id": one["custom_id"], "response": response})
                lines["output_file_id" if status == 200 else "error_file_id"].append(line)
            files = {name: self._keep("\n".join(ls).encode()) for name, ls in lines.items() if ls}
            batch |= files | {"status": "completed" if answered == requests else "expired"}
        return web.json_response(batch)
