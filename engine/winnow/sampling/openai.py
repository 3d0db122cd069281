"""The `openai` backend: a hosted model, or a running vLLM or SGLang server."""

import asyncio
import queue
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Sequence, Set
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import pyarrow.compute as pc
import uvloop

from winnow.config.remote import RemoteConfig
from winnow.config.sampling import (
    MOST_THINKING_TOKENS,
    Decoding,
    EngineConfig,
)
from winnow.families import family_of
from winnow.records import Candidate, Failure, FinishReason, Key, Message
from winnow.remote.calls import ApiCall, ApiReply, guess_tokens, make_call, probe_for, read_reply
from winnow.remote.client import ApiClient
from winnow.remote.ledger import Account
from winnow.replies import Reading, read
from winnow.stages import Draw, Request, SamplerInfo
from winnow.thinking import Format, as_written, format_name_for, format_named, opened_by, split
from winnow.top_logprobs import TopLogprobs, joined

_QUESTION, _QUESTION_TOKENS = "What is 17 times 23?", 1024  # a plain model needs far fewer
# Thinking that is longer than this share of its budget, and these tokens, was not held to it.
# Its tokens are estimated from its share of the reply's characters.
_BUDGET_MARGIN, _BUDGET_SLACK = 2, 64
_BROKEN = "\ufffd"  # what a part of a character decodes to
_CANNOT_CONTINUE = (
    "this server cannot continue a cut-off sample. --redraw-cut-off draws such samples afresh, "
    "which favours short answers"
)

_ReplyReader = Callable[[ApiReply], Awaitable[Candidate]]


@dataclass(frozen=True)
class ReplyLimits:
    """For requests that have no `max_tokens`. Only replies can show which one a model needs."""

    always: bool  # else only on the raw route, whose own limit is 16 tokens
    plain: int
    thinking: int  # where the server does not say how much its context has room for


class OpenAISampler:
    """One call a draw, since newer models refuse `n`. The calls run on a thread of their own."""

    def __init__(
        self,
        engine: EngineConfig,
        remote: RemoteConfig,
        *,
        ledger: Account | None = None,
        limits: ReplyLimits | None = None,
    ) -> None:
        self._engine, self._limits = engine, limits
        self._api = ApiClient(remote, ledger)
        urls = " ".join(server.endpoint.url for server in self._api.servers)
        self.info = SamplerInfo("openai", self._api.slots, {"url": urls}, None, self._count_tokens)
        self._format_name = format_name_for(str(engine.model))
        self.thinks = False  # until a reply shows it
        # Both by the template's keywords: whether the server says that the template opens the
        # thinking, and whether a reply has closed thinking that it did not open.
        self._opens: dict[str, bool | None] = {}
        self._closes_unopened: set[str] = set()
        self._owed = 0
        self._error: BaseException | None = None
        self._finished: queue.SimpleQueue[Candidate | Failure | BaseException] = queue.SimpleQueue()
        self._tasks: dict[Key, asyncio.Task[Candidate | Failure]] = {}  # the loop's thread only
        self._latest: dict[Key, tuple[ApiCall, _ReplyReader]] = {}  # each one's call; the same
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def submit(self, requests: Sequence[Request]) -> None:
        self._owed += sum(len(request.draws) for request in requests)
        self._loop.call_soon_threadsafe(self._start, list(requests))

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        """A fatal error is raised only after every reply that was paid for has been returned."""
        results: list[Candidate | Failure] = []
        deadline = time.monotonic() + max(timeout, 1e-3)
        while self._owed:
            try:
                result = self._finished.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                break
            self._owed -= 1
            if isinstance(result, BaseException):
                self._error = self._error or result
            else:
                results.append(result)
        if self._error and not results and not self._owed:
            raise self._error
        return results

    def cancel(self, keys: Collection[Key]) -> None:
        self._loop.call_soon_threadsafe(self._cancel, list(keys))

    def unfinished(self, keys: Set[Key]) -> list[Candidate]:
        return asyncio.run_coroutine_threadsafe(self._unfinished(keys), self._loop).result()

    def close(self) -> None:
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _count_tokens(self) -> int:
        # A copy, as the calls' thread changes them.
        return sum(one.events for server in self._api.servers for one in server.streams.copy())

    async def _unfinished(self, keys: Set[Key]) -> list[Candidate]:
        """Only vLLM and SGLang can go on from them."""
        servers = (server for server in self._api.servers if server.dialect.self_hosted)
        streams = {id(call): stream for one in servers for stream, call in one.streams.items()}
        found = []
        for call, reader in [self._latest[key] for key in keys & self._latest.keys()]:
            if id(call) in streams and (reply := read_reply(streams[id(call)].so_far())):
                found.append(replace(await reader(reply), finish_reason="cancelled"))
        return found

    def _start(self, requests: list[Request]) -> None:
        for request in requests:
            for draw in request.draws:
                key = request.problem_id, draw.index
                self._tasks[key] = task = self._loop.create_task(self._sample(request, draw))
                task.add_done_callback(partial(self._deliver, key))

    def _deliver(self, key: Key, task: asyncio.Task[Candidate | Failure]) -> None:
        self._tasks.pop(key, None)
        self._latest.pop(key, None)
        if task.cancelled():
            self._finished.put(Candidate(*key, "", "cancelled", tokens=0))
        else:
            self._finished.put(task.exception() or task.result())

    def _cancel(self, keys: list[Key]) -> None:
        for key in self._tasks.keys() & keys:
            self._tasks[key].cancel()

    async def _shut_down(self) -> None:
        tasks = list(self._tasks.values())
        self._cancel(list(self._tasks))
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._api.close()

    async def _sample(self, request: Request, draw: Draw) -> Candidate | Failure:
        result = await self._continue(request, draw, draw.cut_off) if draw.cut_off else None
        if result is None and draw.cut_off and not draw.redraw:
            result = Failure("cannot_continue", _CANNOT_CONTINUE)
        result = result or await self._draw(request, draw)
        return replace(result, problem_id=request.problem_id, index=draw.index)

    async def _draw(self, request: Request, draw: Draw) -> Candidate | Failure:
        call = self._call(request, draw)
        reader = partial(self._candidate, request, draw, call)
        self._latest[request.problem_id, draw.index] = call, reader
        reply = await self._api.ask(call, request.problem_id)
        if isinstance(reply, Failure):
            return reply
        turn = reply.turn if reply.finish_reason in ("tool_calls", "stop") else None
        if turn or reply.finish_reason == "tool_calls":
            reply = replace(reply, finish_reason="stop" if turn and request.tools else "unrun_call")
        if reply.finish_reason != "unrun_call" and (withheld := reply.withheld()):
            return withheld
        one = await reader(reply)
        self.thinks |= reply.thought or bool(one.reasoning)
        self._check_budget(request.decoding, reply, one.text, one.reasoning or "")
        if reply.finish_reason == "length" and self._call(request, draw) != call:
            return await self._draw(request, draw)  # it had the limit of a plain model
        if turn and request.tools:
            return replace(one, turns=(replace(turn, content=one.text, reasoning=one.reasoning),))
        return one

    async def _candidate(
        self, request: Request, draw: Draw, call: ApiCall, reply: ApiReply
    ) -> Candidate:
        text, reasoning, reason, name, _ = await self._read(request, call, reply)
        return Candidate(
            request.problem_id,
            draw.index,
            text,
            "stop" if draw.length else reason,
            tokens=reply.output_tokens,
            reasoning=reasoning,
            prompt_tokens=reply.input_tokens,
            token_ids=reply.token_ids,
            logprobs=reply.logprobs if request.decoding.logprobs else None,
            top_logprobs=self._top_logprobs(request.decoding, reply),
            thinking_format=(name or self._format_name) if reasoning else None,
        )

    async def _read(self, request: Request, call: ApiCall, reply: ApiReply) -> Reading:
        """A server with no reasoning parser leaves the thinking in the text."""
        reason, raw = cast(FinishReason, reply.finish_reason), isinstance(request.prompt, str)
        opened = opened_by(str(request.prompt) if raw else "", request.prefix)
        parts = read(reply.text, reply.reasoning, opened, reason)
        if raw or request.prefix or reply.reasoning is not None:
            return parts
        # A template that opens the thinking leaves no marker in a reply that never closes it.
        template = str(call.body.get("chat_template_kwargs"))
        if parts.reasoning is not None:
            if split(reply.text, False, cut_off=True).reasoning is None:
                self._closes_unopened.add(template)
            return parts
        suspected, cut_off = template in self._closes_unopened, reason != "stop"
        if template not in self._opens and (suspected or cut_off):
            _, prompt = await self._prompt_of(call)
            self._opens[template] = bool(opened_by(prompt)) if prompt else None
        confirmed = self._opens.get(template)
        opens = suspected if confirmed is None else confirmed
        if not cut_off and not (confirmed and suspected):
            return parts  # a whole reply is taken for thinking only if both show it
        return read(reply.text, None, True, reason) if opens else parts

    async def _prompt_of(self, call: ApiCall) -> tuple[list[int], str]:
        """The prompt as the server renders it, in tokens and as text. Empty unless it will say."""
        server = next((one for one in self._api.servers if not one.down), self._api.servers[0])
        tokens = await server.tokens(call.body)
        text = tokens and await server.text(call.body["model"], tokens)
        return (tokens, text) if tokens and text else ([], "")

    async def _continue(
        self, request: Request, draw: Draw, earlier: Candidate
    ) -> Candidate | Failure | None:
        """None unless the server shows the very prompt that the sample was drawn for.

        It goes on through the raw route, since templates drop or close a last turn's thinking.
        """
        decoding, model = request.decoding, str(self._engine.model)
        budgeted = decoding.thinking_token_budget is not None and not earlier.text
        if request.tools or request.stop_after or budgeted or earlier.tokens is None:
            return None
        tokens, prompt = await self._prompt_of(call := self._call(request, draw))
        if not tokens and earlier.finish_reason == "cancelled":  # saved from a server that can say
            await self._api.ask(probe_for(call))  # this waits until an outage has ended
            tokens, prompt = await self._prompt_of(call)
        if not tokens or earlier.prompt_tokens not in (None, len(tokens)):
            return None
        opened, family = opened_by(prompt), family_of(model)
        format = opened or format_named(earlier.thinking_format)
        if family and family.thinking and family.thinking.name == format.name:
            format = family.thinking
        written = as_written(earlier.text, earlier.reasoning, format, bool(opened))
        server = self._api.servers[0]
        # Given a prompt that ends within a character, vLLM repeats the whole prompt in its reply.
        if own := list(earlier.token_ids or ()):
            while (written := await server.text(model, own) or "").endswith(_BROKEN):
                own.pop()
            earlier = _first_tokens(earlier, len(own))
        else:
            written = written.rstrip(_BROKEN)
            own = await server.tokens({"model": model, "prompt": written}, special=False) or []
        if not (own and written):
            return None
        if earlier.finish_reason == "cancelled":  # its tokens were guessed from its stream
            earlier = replace(earlier, tokens=len(own), prompt_tokens=len(tokens))
        limit = (decoding.max_tokens or MOST_THINKING_TOKENS) - (earlier.tokens or 0)
        left = min(limit, (server.dialect.context or sys.maxsize) - len(tokens) - len(own))
        if left <= 0:
            return replace(earlier, finish_reason="length", origin="continued", token_limit=None)
        rest = replace(decoding, max_tokens=left, thinking_token_budget=None, reasoning_effort=None)
        call = make_call(model, prompt + written, rest)
        call = replace(call, body={**call.body, "prompt": tokens + own})
        reader = partial(self._longer, decoding, earlier, written, opened or False)
        self._latest[request.problem_id, draw.index] = call, reader
        reply = await self._api.ask(call, request.problem_id)
        return reply if isinstance(reply, Failure) else reply.withheld() or await reader(reply)

    async def _longer(
        self,
        decoding: Decoding,
        earlier: Candidate,
        written: str,
        opened: Format | bool,
        reply: ApiReply,
    ) -> Candidate:
        reason, drawn = cast(FinishReason, reply.finish_reason), reply.output_tokens
        text, reasoning, reason, name, _ = read(written + reply.text, None, opened, reason)
        return replace(
            earlier,
            text=text,
            reasoning=reasoning,
            finish_reason=reason,
            tokens=None if drawn is None else (earlier.tokens or 0) + drawn,
            logprobs=(*(earlier.logprobs or ()), *(reply.logprobs or ())) or None,
            token_ids=earlier.token_ids and (*earlier.token_ids, *(reply.token_ids or ())),
            top_logprobs=joined(earlier.top_logprobs, self._top_logprobs(decoding, reply)),
            origin="continued",
            token_limit=None,
            thinking_format=earlier.thinking_format or name,
        )

    def _check_budget(self, decoding: Decoding, reply: ApiReply, text: str, reasoning: str) -> None:
        """A server may ignore a field in silence, and the run would record what was not applied."""
        budget = decoding.thinking_token_budget
        if budget is None or not reasoning:
            return
        arguments = sum(len(call.arguments) for call in reply.turn.tool_calls) if reply.turn else 0
        share = len(reasoning) / (len(reasoning) + len(text) + arguments)
        spent = share * reply.output_tokens if reply.output_tokens else guess_tokens(reasoning)
        if spent > _BUDGET_MARGIN * budget + _BUDGET_SLACK:
            self._stop(
                f"it ignores --thinking-token-budget {budget}: a reply thought for about "
                f"{spent:,.0f} tokens. Start it with support for a budget, or leave the flag out"
            )

    def _top_logprobs(self, decoding: Decoding, reply: ApiReply) -> TopLogprobs | None:
        """The raw route adds the drawn token, where it is not among the likeliest."""
        k, tops = decoding.top_logprobs, reply.top_logprobs
        if k and tops is None and reply.text:
            self._stop("it ignores --top-logprobs: a reply came with none. Leave the flag out")
        return pc.list_slice(tops, 0, k) if k and tops else None

    def _stop(self, why: str) -> None:
        error = self._api.endpoint.error(why)
        self._api.stop(error)
        raise error

    def _call(self, request: Request, draw: Draw) -> ApiCall:
        prompt, decoding = request.prompt, request.decoding
        extra: dict[str, Any] = {}  # vLLM's and SGLang's additions to the API
        if isinstance(prompt, str):
            prompt += request.prefix
        else:
            keywords = {**self._engine.chat_template_kwargs, **(request.template_kwargs or {})}
            extra["chat_template_kwargs"] = keywords or None
            extra["tools"] = list(request.tools) or None
            if request.prefix:
                prompt = (*prompt, Message("assistant", request.prefix))
                extra |= {"continue_final_message": True, "add_generation_prompt": False}
        if draw.length:
            decoding, extra["ignore_eos"] = replace(decoding, max_tokens=draw.length), True
        model = str(self._engine.model)
        call, limits = make_call(model, prompt, decoding, **extra), self._limits
        if decoding.max_tokens is None and limits and (limits.always or isinstance(prompt, str)):
            decoding = replace(decoding, max_tokens=self._limit(call, limits))
            return make_call(model, prompt, decoding, **extra)
        return call

    def _limit(self, call: ApiCall, limits: ReplyLimits) -> int:
        if not self.thinks:
            return limits.plain
        contexts = [one.dialect.context for one in self._api.servers if one.dialect.context]
        room = min(contexts) - call.input_bound if contexts else limits.thinking
        return max(limits.plain, min(room, MOST_THINKING_TOKENS))


def _first_tokens(sample: Candidate, count: int) -> Candidate:
    return replace(
        sample,
        tokens=count,
        token_ids=sample.token_ids and sample.token_ids[:count],
        logprobs=sample.logprobs and sample.logprobs[:count],
        top_logprobs=sample.top_logprobs and sample.top_logprobs[:count],
    )


def replies_think(sampler: OpenAISampler, decoding: Decoding) -> bool | None:
    """Whether a served model thinks, by one short call. None if that call fails.

    It closes the sampler. Of `decoding`, only the settings that can switch thinking on are sent.
    """
    asked = Decoding(
        max_tokens=_QUESTION_TOKENS,
        reasoning_effort=decoding.reasoning_effort,
        extra_body=decoding.extra_body,
    )
    with closing(sampler):
        sampler.submit([Request("", (Message("user", _QUESTION),), [Draw(0, 0)], asked)])
        while not (results := sampler.collect(1)):
            pass
    if isinstance(results[0], Failure):
        return None
    return sampler.thinks or results[0].finish_reason == "length"
