"""One server of a job: a request to it, its pace, and whether it is up."""

import asyncio
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx2
import openai

from winnow.config.remote import RemoteConfig
from winnow.remote.calls import Call, Reply, read_reply
from winnow.remote.dialect import Dialect
from winnow.remote.endpoint import CLIENT_ERRORS, Endpoint
from winnow.remote.faults import BEGUN, Fault, read_fault
from winnow.remote.stream import Stream
from winnow.remote.throttle import Throttle

_log = logging.getLogger(__name__)

_QUESTION_SECONDS = 10.0  # for what it is only useful to know


class Server:
    def __init__(self, config: RemoteConfig, url: str | None) -> None:
        self.endpoint = Endpoint(config, url)
        self.throttle = Throttle(config)
        self.dialect = Dialect(self.endpoint.url)
        self.gate = asyncio.Lock()  # first come, first sent
        self.load = 0  # calls that wait for it or are in flight
        self.streams: set[Stream] = set()  # the replies that are arriving
        self.reached = False  # it has answered, if only with an error
        self.down = False
        self.outages = 0
        self.probing = asyncio.Lock()
        self.probed_at = 0.0
        self._faults_in_a_row = 0
        self._replying = 0  # calls whose reply has begun
        self._silence = config.request_timeout
        self._deadlines: set[asyncio.Timeout] = set()
        self._last_moment: float | None = None
        self._listing: asyncio.Task[None] | None = None

    async def post(self, call: Call) -> Reply | Fault:
        if self._listing is None:
            self._listing = asyncio.create_task(self._list_models(call.body["model"]))
        await asyncio.shield(self._listing)
        while True:
            body = self.dialect.body(call)
            result = await self._exchange(call.path, body)
            if isinstance(result, Reply):
                self.dialect.learn_reply(body, result)
                return result
            self._faults_in_a_row += result.outage
            if not self.dialect.learn_refusal(call, body, result):
                return result

    def seems_down(self, fault: Fault, *, last: bool) -> bool:
        """Whether to probe it. `last` says that the call would otherwise become a failure."""
        overloaded = fault.sign and self._replying
        return fault.outage and not overloaded and (last or self._faults_in_a_row > 1)

    async def rendered(self, call: Call) -> str:
        """A chat's prompt as the server's template renders it. Empty unless it will say."""
        if not self.dialect.self_hosted:
            return ""
        url = self.endpoint.url.removesuffix("/v1")
        names = "model", "messages", "chat_template_kwargs"
        asked = {name: call.body[name] for name in names if name in call.body}
        with suppress(LookupError, TypeError):
            tokens = (await self._question("post", f"{url}/tokenize", body=asked))["tokens"]
            asked = {"model": call.body["model"], "tokens": tokens}
            return str((await self._question("post", f"{url}/detokenize", body=asked))["prompt"])
        return ""

    def recover(self) -> None:
        """After an outage, in which it may have been replaced."""
        self.down, self._listing = False, None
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

    async def _list_models(self, model: str) -> None:
        self.dialect.learn_models(await self._question("get", "/models"), model)

    async def _question(self, method: str, path: str, **keywords: Any) -> Any:
        with suppress(*CLIENT_ERRORS, ValueError):
            async with asyncio.timeout(min(_QUESTION_SECONDS, self._silence)):
                send = getattr(self.endpoint.client, method)
                return (await send(path, cast_to=httpx2.Response, **keywords)).json()
        return None

    async def _exchange(self, path: str, body: Mapping[str, Any]) -> Reply | Fault:
        deadline, response = asyncio.timeout(self._silence), None
        try:
            async with deadline:
                self._deadlines.add(deadline)
                response = await self.endpoint.post(path, body)
                self._faults_in_a_row = 0
                self._replying += 1
                deadline.reschedule(self._last_moment)  # from here, each read has its own time-out
                self._heard(response)
                answer = await _read(response, self.streams)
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
            return Fault("retry", "the stream broke off", billable=True, outage=True, status=BEGUN)
        return read_reply(answer) or self._no_completion(answer)

    def _no_completion(self, body: Any) -> Fault:
        error = body.get("error") if isinstance(body, dict) else None
        if not error:
            return Fault("retry", "the response is not a completion", billable=True)
        # Some gateways send errors as 200, and a stream has no other way.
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


async def _read(response: httpx2.Response, arriving: set[Stream]) -> Any:
    """The body as JSON, whether or not the server streams it. None if it is not."""
    if _streams(response):
        stream = Stream()
        arriving.add(stream)
        try:
            async for data in response.aiter_bytes():
                stream.feed(data)
        finally:
            arriving.remove(stream)
        return stream.body()
    try:
        return json.loads(await response.aread())
    except (ValueError, RecursionError):
        return None
