"""A local model as the judge, on any sampler."""

import asyncio
import itertools
import random
from dataclasses import replace

from winnow.config.sampling import Decoding
from winnow.records import Candidate, Failure, Message
from winnow.remote.calls import Reply
from winnow.stages import Draw, Request, Sampler


class LocalModel:
    """Lets many coroutines ask at once, so that the sampler batches them."""

    def __init__(self, sampler: Sampler, decoding: Decoding) -> None:
        self._sampler, self._decoding = sampler, decoding
        self._numbers = itertools.count()
        self._waiting: dict[str, asyncio.Future[Candidate | Failure]] = {}
        self._pump: asyncio.Task[None] | None = None

    async def ask(self, prompt: str) -> Reply | Failure:
        name = str(next(self._numbers))
        draw = Draw(0, random.getrandbits(63))  # a second try must not repeat the first
        self._sampler.submit([Request(name, (Message("user", prompt),), [draw], self._decoding)])
        self._waiting[name] = future = asyncio.get_running_loop().create_future()
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._collect())
        result = await future
        if isinstance(result, Failure):
            return replace(result, problem_id="")
        finish = "stop" if result.finish_reason == "stop" else "length"
        return Reply(result.text, finish, result.reasoning, result.prompt_tokens, result.tokens)

    async def _collect(self) -> None:
        try:
            while self._waiting:
                for result in self._sampler.collect(0.1):
                    if not (future := self._waiting.pop(result.problem_id)).done():
                        future.set_result(result)
                await asyncio.sleep(0)
        except Exception as error:
            while self._waiting:
                if not (future := self._waiting.popitem()[1]).done():
                    future.set_exception(error)
