"""The `openai` backend: a hosted model, or a running vLLM or SGLang server."""

import asyncio
import queue
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

from winnow.config.remote import RemoteConfig
from winnow.config.sampling import DEFAULT_MAX_TOKENS, EngineConfig
from winnow.records import Candidate, Failure, FinishReason, Key, Message
from winnow.remote.calls import Call, Reply, make_call
from winnow.remote.client import ApiClient, bounded
from winnow.remote.throttle import most_in_flight
from winnow.stages import Draw, Request, SamplerInfo
from winnow.thinking import split


class OpenAISampler:
    """One call a draw, since newer models refuse `n`. The calls run on a thread of their own."""

    def __init__(
        self, engine: EngineConfig, remote: RemoteConfig, *, ledger: Path | None = None
    ) -> None:
        self._engine, self._remote = engine, remote
        self._pool = ApiClient(remote, ledger)
        self.info = SamplerInfo("openai", most_in_flight(remote), {"url": self._pool.endpoint.url})
        self._owed = 0
        self._error: BaseException | None = None
        self._finished: queue.SimpleQueue[Candidate | Failure | BaseException] = queue.SimpleQueue()
        self._tasks: dict[Key, asyncio.Task[Candidate | Failure]] = {}  # the loop's thread only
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
        await self._pool.close()

    async def _sample(self, request: Request, draw: Draw) -> Candidate | Failure:
        reply = await self._pool.ask(self._call(request, draw))
        if isinstance(reply, Reply):
            reply = reply.withheld() or reply
        if isinstance(reply, Failure):
            return replace(reply, problem_id=request.problem_id, index=draw.index)
        text, reasoning = reply.text, reply.reasoning
        if reasoning is None:
            text, reasoning, _ = split(text, cut_off=reply.finish_reason == "length")
        finish: FinishReason = "length" if reply.finish_reason == "length" else "stop"
        return Candidate(
            request.problem_id,
            draw.index,
            text,
            "stop" if draw.length else finish,
            tokens=reply.output_tokens,
            reasoning=reasoning,
            prompt_tokens=reply.input_tokens,
            logprobs=reply.logprobs if request.decoding.logprobs else None,
        )

    def _call(self, request: Request, draw: Draw) -> Call:
        prompt, decoding = request.prompt, bounded(request.decoding, self._remote)
        extra: dict[str, Any] = {}  # vLLM's and SGLang's additions to the API
        if draw.length:
            decoding, extra["ignore_eos"] = replace(decoding, max_tokens=draw.length), True
        if isinstance(prompt, str):
            prompt += request.prefix
            # This route's own default is 16 tokens.
            decoding = replace(decoding, max_tokens=decoding.max_tokens or DEFAULT_MAX_TOKENS)
        else:
            keywords = {**self._engine.chat_template_kwargs, **(request.template_kwargs or {})}
            extra["chat_template_kwargs"] = keywords or None
            if request.prefix:
                prompt = (*prompt, Message("assistant", request.prefix))
                extra |= {"continue_final_message": True, "add_generation_prompt": False}
        return make_call(str(self._engine.model), prompt, decoding, **extra)
