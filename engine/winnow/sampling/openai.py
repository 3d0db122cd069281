"""The `openai` backend: a hosted model, or a running vLLM or SGLang server."""

import asyncio
import queue
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import uvloop

from winnow.config.remote import RemoteConfig
from winnow.config.sampling import (
    DEFAULT_MAX_TOKENS,
    HOSTED_THINKING_TOKENS,
    MOST_THINKING_TOKENS,
    EngineConfig,
)
from winnow.records import Candidate, Failure, FinishReason, Key, Message
from winnow.remote.calls import Call, Reply, make_call
from winnow.remote.client import ApiClient
from winnow.stages import Draw, Request, SamplerInfo
from winnow.thinking import Split, cleaned, format_name, format_name_for, opened_by, split


class OpenAISampler:
    """One call a draw, since newer models refuse `n`. The calls run on a thread of their own."""

    def __init__(
        self, engine: EngineConfig, remote: RemoteConfig, *, ledger: Path | None = None
    ) -> None:
        self._engine, self._remote = engine, remote
        self._api = ApiClient(remote, ledger)
        urls = " ".join(server.endpoint.url for server in self._api.servers)
        self._info = SamplerInfo("openai", self._api.slots, {"url": urls})
        self._family = format_name_for(str(engine.model))
        self._thinks = False  # until a reply shows it
        self._opens: dict[str, bool] = {}  # whether the template opens thinking, by its keywords
        self._owed = 0
        self._error: BaseException | None = None
        self._finished: queue.SimpleQueue[Candidate | Failure | BaseException] = queue.SimpleQueue()
        self._tasks: dict[Key, asyncio.Task[Candidate | Failure]] = {}  # the loop's thread only
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    @property
    def info(self) -> SamplerInfo:
        # A copy of each set, as the calls' thread changes it.
        streams = (stream for server in self._api.servers for stream in server.streams.copy())
        return replace(self._info, tokens_in_flight=sum(stream.events for stream in streams))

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

    def close(self) -> None:
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _start(self, requests: list[Request]) -> None:
        for request in requests:
            for draw in request.draws:
                key = request.problem_id, draw.index
                self._tasks[key] = task = self._loop.create_task(self._sample(request, draw))
                task.add_done_callback(partial(self._deliver, key))

    def _deliver(self, key: Key, task: asyncio.Task[Candidate | Failure]) -> None:
        self._tasks.pop(key, None)
        if task.cancelled():
            self._finished.put(Candidate(*key, "", "cancelled", tokens=0))
        else:
            self._finished.put(task.exception() or task.result())

    def _cancel(self, keys: list[Key]) -> None:
        for key in keys:
            if task := self._tasks.get(key):
                task.cancel()

    async def _shut_down(self) -> None:
        tasks = list(self._tasks.values())
        self._cancel(list(self._tasks))
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._api.close()

    async def _sample(self, request: Request, draw: Draw) -> Candidate | Failure:
        call = self._call(request, draw)
        reply = await self._api.ask(call, request.problem_id)
        turn = None
        if isinstance(reply, Reply):
            if request.tools and reply.turn and reply.finish_reason in ("tool_calls", "stop"):
                turn, reply = reply.turn, replace(reply, finish_reason="stop")
            reply = reply.withheld() or reply
        if isinstance(reply, Failure):
            return replace(reply, problem_id=request.problem_id, index=draw.index)
        text, reasoning, _ = await self._split(request, call, reply)
        self._thinks |= reply.thought or bool(reasoning)
        if reply.finish_reason == "length" and self._call(request, draw) != call:
            return await self._sample(request, draw)  # it had the limit of a plain model
        return Candidate(
            request.problem_id,
            draw.index,
            text,
            "stop" if draw.length else cast(FinishReason, reply.finish_reason),
            tokens=reply.output_tokens,
            reasoning=reasoning,
            prompt_tokens=reply.input_tokens,
            logprobs=reply.logprobs if request.decoding.logprobs else None,
            turns=(replace(turn, content=text, reasoning=reasoning),) if turn else (),
            thinking_format=(format_name(reply.text) or self._family) if reasoning else None,
        )

    async def _split(self, request: Request, call: Call, reply: Reply) -> Split:
        """A server with no reasoning parser leaves the thinking in the text."""
        cut_off, raw = reply.finish_reason != "stop", isinstance(request.prompt, str)
        opened = opened_by(str(request.prompt) if raw else "", request.prefix)
        parts, _ = cleaned(reply.text, reply.reasoning, opened, cut_off=cut_off)
        if raw or request.prefix or reply.reasoning is not None:
            return parts
        # A template that opens the thinking leaves no marker in a reply that never closes it.
        template = str(call.body.get("chat_template_kwargs"))
        if parts.reasoning is not None and split(reply.text, False, cut_off=True).reasoning is None:
            self._opens[template] = True
        elif parts.reasoning is None and cut_off:
            if template not in self._opens:
                asked = bool(opened_by(await self._api.servers[0].rendered(call)))
                self._opens.setdefault(template, asked)
            if self._opens[template]:
                return cleaned(reply.text, None, True)[0]
        return parts

    def _call(self, request: Request, draw: Draw) -> Call:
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
        call = make_call(model, prompt, decoding, **extra)
        # A budget can hold only if each reply has a limit, and the raw route's own is 16 tokens.
        if decoding.max_tokens is None and (self._remote.limited or isinstance(prompt, str)):
            decoding = replace(decoding, max_tokens=self._default_limit(call))
            return make_call(model, prompt, decoding, **extra)
        return call

    def _default_limit(self, call: Call) -> int:
        if not self._thinks:
            return DEFAULT_MAX_TOKENS
        contexts = [one.dialect.context for one in self._api.servers if one.dialect.context]
        room = min(contexts) - call.input_bound if contexts else HOSTED_THINKING_TOKENS
        return max(DEFAULT_MAX_TOKENS, min(room, MOST_THINKING_TOKENS))
