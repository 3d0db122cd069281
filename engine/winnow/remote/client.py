"""The pool through which every call of a job goes, so that one quota and one budget hold."""

import asyncio
import json
import logging
import math
import resource
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import aiohttp
import httpx2
import openai

from winnow.config.remote import RemoteConfig
from winnow.config.sampling import DEFAULT_MAX_TOKENS, Decoding
from winnow.errors import WinnowError
from winnow.records import Failure
from winnow.remote.calls import Call, Reply, read_reply
from winnow.remote.endpoint import Endpoint
from winnow.remote.faults import Fault, backoff, read_fault
from winnow.remote.ledger import Ledger
from winnow.remote.throttle import Throttle, most_in_flight

_log = logging.getLogger(__name__)

CLIENT_ERRORS = (openai.APIError, httpx2.HTTPError, aiohttp.ClientError, TimeoutError)
_GRACE = 5.0  # seconds that calls in flight, which are paid for, get once the pool has stopped


def bounded(decoding: Decoding, config: RemoteConfig) -> Decoding:
    """A budget can hold only if each reply has a limit."""
    if config.limited and decoding.max_tokens is None:
        return replace(decoding, max_tokens=DEFAULT_MAX_TOKENS)
    return decoding


class ApiClient:
    """Use it from one event loop. Once one `ask` has raised, every other soon ends as well."""

    def __init__(self, config: RemoteConfig, ledger: Path | None = None) -> None:
        self.config = config
        self.endpoint = Endpoint(config)
        self.ledger = Ledger(ledger, config)
        self._throttle = Throttle(config)
        self._gate = asyncio.Lock()  # first come, first sent
        self._changed = asyncio.Event()
        self._halt = asyncio.Event()
        self._deadlines: set[asyncio.Timeout] = set()
        self._stopped: WinnowError | None = None
        self._reached = False
        _allow_sockets(most_in_flight(config, learnt=True))

    async def ask(self, call: Call) -> Reply | Failure:
        """Raises WinnowError when no call can succeed, and BudgetSpent at the user's limit."""
        attempt = 0
        while True:
            hold = await self._admit(call)
            try:
                result = await self._send(call, hold)
                if isinstance(result, Reply):
                    return result
                if failure := self._give_up(result, attempt):
                    return failure
                # It keeps its place meanwhile, or a failing server would be sent ever more calls.
                await _wait(self._halt, backoff(attempt, result))
            finally:
                self._throttle.finish()
                self._changed.set()
            attempt += 1

    async def close(self) -> None:
        await self.endpoint.client.close()
        self.ledger.close()

    async def _admit(self, call: Call) -> str:
        """Wait for room in the quotas and the budget, then hold the call's worst case."""
        worst = call.input_bound, call.output_bound or 0
        async with self._gate:
            while self._stopped is None:
                delay = self._throttle.delay(time.monotonic())
                if refusal := self.ledger.refusal(*worst):
                    if not self._throttle.in_flight:
                        self._stop(refusal)
                        break
                    delay = math.inf  # calls in flight will settle for less than they hold
                if delay <= 0:
                    hold = self.ledger.hold(*worst)
                    self._throttle.start(call, time.monotonic())
                    return hold
                self._changed.clear()
                await _wait(self._changed, delay)
        assert self._stopped is not None
        raise type(self._stopped)(*self._stopped.args)

    async def _send(self, call: Call, hold: str) -> Reply | Fault:
        sent_at = time.monotonic()
        result = await self._post(call)
        if isinstance(result, Reply):
            self._throttle.answered(call, result, time.monotonic() - sent_at)
            if result.input_tokens is not None and result.output_tokens is not None:
                self.ledger.settle(hold, result.input_tokens, result.output_tokens)
        else:
            if not result.billable:
                self.ledger.release(hold)
            if result.sign:
                self._throttle.slow_down(result.sign, sent_at, time.monotonic())
            if result.sign and result.wait:
                self._throttle.pause(time.monotonic() + result.wait)
        self._reached |= isinstance(result, Reply) or not result.unreachable
        return result

    async def _post(self, call: Call) -> Reply | Fault:
        deadline = asyncio.timeout(self.config.request_timeout)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                # Not `chat.completions.create`: its typed models cost more CPU than all the rest.
                response = await self.endpoint.client.post(
                    call.path, body=call.body, cast_to=httpx2.Response
                )
        except CLIENT_ERRORS as error:
            if isinstance(error, openai.APIStatusError):
                self._learn(error.response)
            return self.endpoint.fault(error)
        finally:
            self._deadlines.discard(deadline)
        self._learn(response)
        try:
            body = json.loads(response.content)
        except (ValueError, RecursionError):
            body = None
        return read_reply(body) or self._no_completion(body)

    def _no_completion(self, body: Any) -> Fault:
        error = body.get("error") if isinstance(body, dict) else None
        if isinstance(error, dict) and type(error.get("code")) is int and error["code"] >= 400:
            fault = read_fault(error["code"], error, {})  # some gateways send errors as 200
            return replace(fault, message=self.endpoint.redact(fault.message))
        return Fault("retry", "the response is not a completion", billable=True)

    def _learn(self, response: httpx2.Response) -> None:
        throttle = self._throttle
        knew = throttle.rpm or throttle.tpm
        throttle.learn(response.headers)
        if not knew and (throttle.rpm or throttle.tpm):
            limits = {"requests": throttle.rpm, "tokens": throttle.tpm}
            said = " and ".join(f"{n:,.0f} {name}" for name, n in limits.items() if n)
            _log.info("the server allows %s a minute", said)

    def _give_up(self, fault: Fault, attempt: int) -> Failure | None:
        last = attempt >= self.config.max_retries
        gone = fault.unreachable and (last or (attempt >= 1 and not self._reached))
        if fault.action == "stop" or gone:
            self._stop(self.endpoint.error(fault.message))
        if self._stopped is not None:
            raise type(self._stopped)(*self._stopped.args)
        if fault.action == "fail":
            return Failure(fault.kind, fault.message)
        return Failure(fault.kind, f"{fault.message} (attempts: {attempt + 1})") if last else None

    def _stop(self, error: WinnowError) -> None:
        if self._stopped is not None:
            return
        self._stopped = error
        self._halt.set()
        self._changed.set()
        soon = asyncio.get_running_loop().time() + _GRACE
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(min(soon, deadline.when() or soon))


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        # The loop's timers count whole milliseconds.
        async with asyncio.timeout(None if seconds == math.inf else max(seconds, 1e-3)):
            await event.wait()


def _allow_sockets(count: int) -> None:
    """The usual soft limit of 1,024 open files is too few for a large quota."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + 1024 if hard == resource.RLIM_INFINITY else min(count + 1024, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
