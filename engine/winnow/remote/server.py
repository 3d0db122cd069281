"""One server of a job: a request to it, its pace, and whether it is up."""

import asyncio
import json
import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx2
import openai

from winnow.config.remote import RemoteConfig
from winnow.config.sampling import MOST_THINKING_TOKENS
from winnow.remote.calls import ApiCall, ApiReply, error_in, read_reply
from winnow.remote.dialect import Dialect
from winnow.remote.endpoint import CLIENT_ERRORS, Endpoint
from winnow.remote.faults import BEGUN, ApiFault, read_fault
from winnow.remote.identity import ServedModel
from winnow.remote.stream import Stream
from winnow.remote.throttle import Throttle

_log = logging.getLogger(__name__)

_QUESTION_SECONDS = 10.0  # for what it is only useful to know
# A server can restart between two calls, with another model. None does so faster than this.
_LISTING_SECONDS = 20.0
_PROMPT_FIELDS = (
    *("model", "prompt", "messages", "chat_template_kwargs"),
    *("continue_final_message", "add_generation_prompt"),
)


class Server:
    def __init__(self, config: RemoteConfig, url: str, served: ServedModel) -> None:
        self.endpoint = Endpoint(config, url)
        self.throttle = Throttle(config)
        self.dialect = Dialect(self.endpoint.url)
        self.gate = asyncio.Lock()  # first come, first sent
        self.load = 0  # calls that wait for it or are in flight
        self.streams: dict[Stream, ApiCall] = {}  # the replies that are arriving
        self.reached = False  # it has answered, if only with an error
        self.takes_settings = False  # it has shown that it does not refuse every call
        self.down = False
        self.outages = 0
        self.probing = asyncio.Lock()
        self.probed_at = 0.0
        self._faults_in_a_row = 0
        self._replying = 0  # calls whose reply has begun
        self._silence = config.request_timeout
        self._deadlines: set[asyncio.Timeout] = set()
        self._last_moment: float | None = None
        self._served = served
        self._listing: asyncio.Task[str | None] | None = None
        self._list_again_at = math.inf

    async def post(self, call: ApiCall) -> ApiReply | ApiFault:
        if change := await self._listed(call.body["model"]):
            return ApiFault("stop", change)
        while True:
            body = self.dialect.body(call)
            result = await self._exchange(call, body)
            if isinstance(result, ApiReply):
                self.dialect.learn_reply(body, result)
                change = self._served.change_in_reply(result.model)
                return ApiFault("stop", change, billable=True) if change else result
            if result.outage:
                self._faults_in_a_row += 1
                self._list_again_at = 0.0
            if not self.dialect.learn_refusal(call, body, result):
                return result

    def seems_down(self, fault: ApiFault, *, last: bool) -> bool:
        """Whether to probe it. `last` says that the call would otherwise become a failure."""
        overloaded = fault.sign and self._replying
        return fault.outage and not overloaded and (last or self._faults_in_a_row > 1)

    async def tokens(self, body: Mapping[str, Any], *, special: bool = True) -> list[int] | None:
        """The tokens of a request's prompt, with its template. None unless the server will say."""
        await self._listed(body["model"])
        asked = {name: body[name] for name in _PROMPT_FIELDS if name in body}
        if not special:
            asked["add_special_tokens"] = False
        tokens = (await self._own_route("tokenize", asked)).get("tokens")
        return tokens if isinstance(tokens, list) else None

    async def text(self, model: str, tokens: Sequence[int]) -> str | None:
        """The text of these tokens, special ones included. None unless the server will say."""
        asked: dict[str, Any] = {"model": model, "tokens": tokens}
        if self.dialect.engine == "sglang":
            asked["skip_special_tokens"] = False
        answer = await self._own_route("detokenize", asked)
        text = answer.get("prompt", answer.get("text"))
        return text if isinstance(text, str) else None

    def recover(self) -> None:
        """After an outage, in which it may have been replaced."""
        self.down, self.takes_settings, self._listing = False, False, None
        self.throttle.restart()

    def end_calls_in(self, seconds: float) -> None:
        self._last_moment = soon = asyncio.get_running_loop().time() + seconds
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(min(soon, deadline.when() or soon))

    async def close(self) -> None:
        if self._listing is not None:
            self._listing.cancel()
        await self.endpoint.client.close()

    async def _listed(self, model: str) -> str | None:
        """Why the job must stop, if the server's listing shows another model than before."""
        stale = time.monotonic() > self._list_again_at
        if self._listing is None or (stale and self._listing.done()):
            self._listing = asyncio.create_task(self._list_models(model))
        return await asyncio.shield(self._listing)

    async def _list_models(self, model: str) -> str | None:
        name = self.dialect.learn_models(await self._question("get", "/models"), model)
        seconds = _LISTING_SECONDS if self.dialect.self_hosted else math.inf
        self._list_again_at = time.monotonic() + seconds
        return self._served.change_in_listing(self.endpoint.url, name) if name else None

    async def _own_route(self, name: str, body: Mapping[str, Any]) -> Mapping[str, Any]:
        """The answer of a route that vLLM and SGLang add to the API. Empty if there is none."""
        if not self.dialect.self_hosted:
            return {}
        url = f"{self.endpoint.url.removesuffix('/v1')}/{name}"
        answer = await self._question("post", url, body=body)
        return answer if isinstance(answer, dict) else {}

    async def _question(self, method: str, path: str, **keywords: Any) -> Any:
        with suppress(*CLIENT_ERRORS, ValueError):
            async with asyncio.timeout(min(_QUESTION_SECONDS, self._silence)):
                send = getattr(self.endpoint.client, method)
                return (await send(path, cast_to=httpx2.Response, **keywords)).json()
        return None

    async def _exchange(self, call: ApiCall, body: Mapping[str, Any]) -> ApiReply | ApiFault:
        deadline, response = asyncio.timeout(self._silence), None
        try:
            async with deadline:
                self._deadlines.add(deadline)
                response = await self.endpoint.post(call.path, body)
                self._faults_in_a_row = 0
                self._replying += 1
                self._heard(response)
                answer = await self._read(response, call, body, deadline)
        except CLIENT_ERRORS as error:
            if isinstance(error, openai.APIStatusError):
                self._heard(error.response)
            fault = self.endpoint.fault(error)
            return fault if response is None else replace(fault, status=BEGUN)
        finally:
            self._deadlines.discard(deadline)
            if response is not None:
                self._replying -= 1
                await response.aclose()
        if answer is None and _streams(response):
            return ApiFault(
                "retry", "the stream broke off", billable=True, outage=True, status=BEGUN
            )
        return read_reply(answer) or self._no_completion(answer)

    async def _read(
        self,
        response: httpx2.Response,
        call: ApiCall,
        sent: Mapping[str, Any],
        deadline: asyncio.Timeout,
    ) -> Any:
        """The body as JSON, whether or not the server streams it. None if it is not.

        Comments, empty chunks and blank lines keep a connection alive, but not its `deadline`.
        """
        if _streams(response):
            limit = sent.get("max_completion_tokens") or sent.get("max_tokens")
            stream = Stream(limit or self.dialect.context or MOST_THINKING_TOKENS)
            self.streams[stream] = call
            try:
                async for data in response.aiter_bytes():
                    before = stream.characters
                    stream.feed(data)
                    if stream.overrun:
                        break
                    if stream.characters > before:
                        self._extend(deadline)
            finally:
                del self.streams[stream]
            return stream.body()
        pieces = []
        async for data in response.aiter_bytes():
            pieces.append(data)
            if data.strip():
                self._extend(deadline)
        try:
            return json.loads(b"".join(pieces))
        except (ValueError, RecursionError):
            return None

    def _extend(self, deadline: asyncio.Timeout) -> None:
        """Start the time-out afresh. It gets some slack, so that not every token moves a timer."""
        due = asyncio.get_running_loop().time() + self._silence
        if self._last_moment is None and not deadline.expired() and (deadline.when() or 0) < due:
            deadline.reschedule(due + self._silence / 50)

    def _no_completion(self, body: Any) -> ApiFault:
        if not (error := error_in(body)):
            return ApiFault("retry", "the response is not a completion", billable=True)
        code = error.get("code") if isinstance(error, dict) else None
        status = code if type(code) is int and code >= 400 else 500
        fault = read_fault(status, error, {})
        return replace(fault, message=self.endpoint.redact(fault.message), billable=status >= 500)

    def _heard(self, response: httpx2.Response) -> None:
        self.reached = True
        throttle = self.throttle
        knew = throttle.rpm or throttle.tpm
        throttle.learn(response.headers)
        if not knew and (throttle.rpm or throttle.tpm):
            limits = {"requests": throttle.rpm, "tokens": throttle.tpm}
            said = " and ".join(f"{n:,.0f} {name}" for name, n in limits.items() if n)
            _log.info("the server allows %s a minute", said)


def _streams(response: httpx2.Response) -> bool:
    return "event-stream" in response.headers.get("content-type", "")
