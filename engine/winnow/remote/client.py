"""The client through which every call of a job goes, so that its quotas and its budget hold."""

import asyncio
import logging
import math
import resource
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace

from winnow.config.remote import RemoteConfig
from winnow.errors import InputError, WinnowError
from winnow.records import Failure
from winnow.remote.calls import ApiCall, ApiReply, probe_for, with_trivial_prompt
from winnow.remote.faults import ApiFault, backoff, refused_setting
from winnow.remote.identity import ServedModel
from winnow.remote.ledger import Account, Ledger
from winnow.remote.server import Server
from winnow.remote.throttle import most_in_flight

_log = logging.getLogger(__name__)

_GRACE = 5.0  # seconds that calls in flight, which are paid for, get once the client has stopped
_FIRST_PROBE_GAP, _LONGEST_PROBE_GAP = 0.25, 5.0  # seconds
_MOST_OUTAGES = 10  # that one call outlives: it may be what brings the server down
_BUDGET_POLL = 0.05  # seconds; another model's calls may settle, which this client does not hear
_REMEMBERED_GROUPS = 8192


class ApiClient:
    """Use it from one event loop. Once one `ask` has raised, every other soon ends as well."""

    def __init__(self, config: RemoteConfig, ledger: Account | None = None) -> None:
        if not config.base_url:  # the client would go to OpenAI, which the user has not named
            raise InputError("name the server with --base-url")
        self.config = config
        path = ledger.path if ledger else None
        self.served = ServedModel(path and path.with_suffix(".served.json"))
        self.servers = [Server(config, url, self.served) for url in dict.fromkeys(config.base_url)]
        self.endpoint = self.servers[0].endpoint  # takes the batches
        self.ledger = Ledger(ledger, config)
        self.slots = len(self.servers) * most_in_flight(config, learnt=True)
        self._homes: OrderedDict[str, Server] = OrderedDict()  # by group, the latest last
        self._turns = list(self.servers)  # of equally loaded servers, the first is next
        self._changed = asyncio.Event()
        self._some_up = asyncio.Event()
        self._halt = asyncio.Event()
        self._stopped: WinnowError | None = None
        self._watches: dict[Server, asyncio.Task[None]] = {}
        self._all_down_at = math.inf
        _allow_sockets(self.slots)

    async def ask(self, call: ApiCall, group: str | None = None) -> ApiReply | Failure:
        """Calls of one `group` go to one server, whose cache then has their common prompt.

        Raises WinnowError when no call can succeed, and BudgetSpent at the user's limit.
        """
        attempt = outages = 0
        while True:
            server = await self._choose(group)
            hold = None
            server.load += 1
            try:
                if (hold := await self._admit(server, call)) is None:
                    continue
                earlier_outages = server.outages
                result = await self._send(server, call, hold)
                if isinstance(result, ApiReply):
                    return result
                if result.unexplained:
                    result = await self._explained(server, call, result)
                if result.kind == "too_long" and server.dialect.leaves_no_room(call):
                    result = refused_setting(f"--max-tokens fills its context: {result.message}")
                if server.seems_down(result, last=attempt >= self.config.max_retries):
                    await self._check(server, call)
                if result.outage and server.outages > earlier_outages and outages < _MOST_OUTAGES:
                    outages += 1
                    continue
                if failure := self._give_up(server, result, attempt):
                    return failure
                # It keeps its place meanwhile, or a failing server would be sent ever more calls.
                await _wait(self._halt, backoff(attempt, result))
                attempt += 1
            finally:
                server.load -= 1
                if hold is not None:
                    self.ledger.end_call()
                    server.throttle.finish()
                    self._changed.set()

    async def close(self) -> None:
        for watch in self._watches.values():
            watch.cancel()
        await asyncio.gather(*self._watches.values(), return_exceptions=True)
        for server in self.servers:
            await server.close()
        self.ledger.close()

    async def _choose(self, group: str | None) -> Server:
        while self._stopped is None and all(server.down for server in self.servers):
            self._some_up.clear()
            await self._some_up.wait()
        self._raise_if_stopped()
        server = None if group is None else self._homes.pop(group, None)
        if server is None or server.down:
            server = min((one for one in self._turns if not one.down), key=lambda one: one.load)
            self._turns.remove(server)
            self._turns.append(server)
        if group is not None:
            self._homes[group] = server
            if len(self._homes) > _REMEMBERED_GROUPS:
                self._homes.popitem(last=False)
        return server

    async def _admit(self, server: Server, call: ApiCall) -> str | None:
        """Wait for room in the quotas and the budget, then hold the call's worst case.

        None if the server goes down first.
        """
        worst = call.input_bound, call.output_bound or 0
        async with server.gate:
            while self._stopped is None and not server.down:
                delay = server.throttle.delay(time.monotonic())
                if delay <= 0:
                    hold, delay = self.ledger.start_call(*worst), _BUDGET_POLL
                    if isinstance(hold, str):
                        server.throttle.start(call, time.monotonic())
                        return hold
                    if hold is not None:
                        self.stop(hold)
                        break
                self._changed.clear()
                await _wait(self._changed, delay)
        return None

    async def _send(self, server: Server, call: ApiCall, hold: str) -> ApiReply | ApiFault:
        sent_at, throttle = time.monotonic(), server.throttle
        result = await server.post(call)
        self._settle(hold, call, result)
        if isinstance(result, ApiFault):
            if result.sign:
                throttle.slow_down(result.sign, sent_at, time.monotonic())
            if result.sign and result.wait:
                throttle.pause(time.monotonic() + result.wait)
            return result
        server.takes_settings = True
        throttle.answered(call, result, time.monotonic() - sent_at)
        if result.interrupted:
            return ApiFault("retry", f"the server broke the reply off ({result.finish_reason})")
        return result

    def _settle(self, hold: str, call: ApiCall, result: ApiReply | ApiFault) -> None:
        """A hold stays where the call may have been billed, and its usage is not known."""
        if isinstance(result, ApiFault):
            if not result.billable:
                self.ledger.release(hold)
        elif result.input_tokens is not None and result.output_tokens is not None:
            self.ledger.settle(hold, result.input_tokens, result.output_tokens)
        elif result.output_tokens:  # it was cut off before its usage came, past what was held
            self.ledger.settle(hold, call.input_bound, result.output_tokens)

    async def _explained(self, server: Server, call: ApiCall, fault: ApiFault) -> ApiFault:
        """Find out whether a refusal is of this call, or of the settings that every call has."""
        async with server.probing:
            if not server.takes_settings and self._stopped is None:
                answer = await self._try(server, with_trivial_prompt(call))
                if isinstance(answer, ApiFault) and answer.message == fault.message:
                    return refused_setting(fault.message)
                server.takes_settings = True
        return replace(fault, kind="too_long") if server.dialect.fills_context(call) else fault

    async def _check(self, server: Server, call: ApiCall) -> None:
        """Find out whether the server fails every call, or only this one."""
        failed_at = time.monotonic()
        async with server.probing:
            if server.down or server.probed_at > failed_at or self._stopped is not None:
                return
            server.probed_at = time.monotonic()
            if (fault := await self._probe(server, call)) is None:
                return
            if not server.reached:  # a wrong address
                self.stop(server.endpoint.error(fault.message))
                return
            server.down = True
            server.outages += 1
            if all(one.down for one in self.servers):
                self._all_down_at = time.monotonic()
            self._changed.set()
            _log.warning("%s is down (%s): waiting for it", server.endpoint.url, fault.message)
            self._watches[server] = asyncio.create_task(self._watch(server, call, fault))

    async def _watch(self, server: Server, call: ApiCall, fault: ApiFault) -> None:
        """Probe a server until it is back. The job stops when all have been down too long."""
        patience, gap = self.config.outage_timeout, _FIRST_PROBE_GAP
        while (left := self._all_down_at + patience - time.monotonic()) > 0:
            await asyncio.sleep(min(max(gap, fault.wait or 0), left))
            if (latest := await self._probe(server, call)) is None:
                _log.info("%s is back", server.endpoint.url)
                server.recover()
                self._all_down_at = math.inf
                self._some_up.set()
                return
            fault, gap = latest, min(2 * gap, _LONGEST_PROBE_GAP)
        advice = "the same command resumes, and --outage-timeout waits longer"
        self.stop(server.endpoint.error(f"down for {patience:g} s ({fault.message}); {advice}"))

    async def _probe(self, server: Server, call: ApiCall) -> ApiFault | None:
        """Ask for one token: a gateway may list its models while none of them answers."""
        result = await self._try(server, probe_for(call))
        return result if isinstance(result, ApiFault) and result.unanswered else None

    async def _try(self, server: Server, probe: ApiCall) -> ApiReply | ApiFault | None:
        """Send a call of our own, past the queue. None if the budget has no room for it."""
        worst = probe.input_bound, probe.output_bound or 0
        if self.ledger.refusal(*worst):
            return None
        hold = self.ledger.hold(*worst)
        result = await server.post(probe)
        if isinstance(result, ApiFault) and result.unanswered:
            self.ledger.release(hold)
        else:
            self._settle(hold, probe, result)
        return result

    def _give_up(self, server: Server, fault: ApiFault, attempt: int) -> Failure | None:
        if fault.action == "stop":
            self.stop(server.endpoint.error(fault.message))
        self._raise_if_stopped()
        if fault.action == "fail":
            return Failure(fault.kind, fault.message)
        last = attempt >= self.config.max_retries
        return Failure(fault.kind, f"{fault.message} (attempts: {attempt + 1})") if last else None

    def _raise_if_stopped(self) -> None:
        if self._stopped is not None:
            raise type(self._stopped)(*self._stopped.args)

    def stop(self, error: WinnowError) -> None:
        """End every call, with this error."""
        if self._stopped is not None:
            return
        self._stopped = error
        for event in (self._halt, self._changed, self._some_up):
            event.set()
        for server in self.servers:
            server.end_calls_in(_GRACE)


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
