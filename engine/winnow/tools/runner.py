"""The sandbox's side of the loop of turns: it runs each sample's calls in that sample's session."""

import asyncio
import queue
import sys
import threading
from collections.abc import Collection, Coroutine
from dataclasses import dataclass, replace
from typing import Any

from winnow.config.tools import ToolConfig
from winnow.errors import WinnowError
from winnow.records import Failure, PickledByValue, ToolCall, Turn
from winnow.tools.sandbox.base import CellOutput, Sandbox, Session, SessionLost
from winnow.tools.transcript import defused

NO_OUTPUT = "(no output)"
_BAD_CALL = CellOutput(
    'The call could not be read. Its arguments must be {"code": "..."}.', "bad_call"
)
_CANCELLED = Failure("cancelled", "it was cancelled before its code ran")

Answer = tuple[Turn, ...] | Failure


@dataclass(frozen=True, slots=True)
class Calls(PickledByValue):
    """One turn's calls. None at all say that the sample has ended."""

    session: int
    seed: int
    calls: tuple[ToolCall, ...]
    # Those of its earlier turns. A worker that lacks its interpreter first runs them again.
    earlier: tuple[ToolCall, ...] = ()


def make_sandbox(config: ToolConfig) -> Sandbox:
    if config.sandbox_url:
        from winnow.tools.sandbox.service import ServiceSandbox

        return ServiceSandbox(config)
    if sys.platform != "linux":
        raise WinnowError("code runs locally only on Linux: use --sandbox-url")
    from winnow.tools.sandbox.local import LocalSandbox

    return LocalSandbox(config)


class CallRunner:
    """The calls run on a thread of their own, so their limits hold between two `collect`s."""

    def __init__(self, config: ToolConfig) -> None:
        self.sandbox = make_sandbox(config)
        self._sessions: dict[int, Session] = {}
        self._cores = asyncio.Semaphore(self.sandbox.concurrency)
        self._room = asyncio.Semaphore(self.sandbox.most_sessions)
        self._owed: set[int] = set()
        self._cancelled: set[int] = set()
        self._finished = queue.SimpleQueue[tuple[int, Answer | Exception]]()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._wait_for(self.sandbox.start())
        except BaseException:
            self.close()
            raise

    def submit(self, ticket: int, calls: Calls) -> None:
        self._owed.add(ticket)
        asyncio.run_coroutine_threadsafe(self._deliver(ticket, calls), self._loop)

    def collect(self, timeout: float) -> list[tuple[int, Answer]]:
        """Returns as soon as there is an answer: a sample waits for each."""
        answers: list[tuple[int, Answer]] = []
        while self._owed:
            try:
                ticket, answer = self._finished.get(block=not answers, timeout=timeout)
            except queue.Empty:
                break
            if isinstance(answer, Exception):
                raise answer
            self._owed.remove(ticket)
            self._cancelled.discard(ticket)
            answers.append((ticket, answer))
        return answers

    def cancel(self, tickets: Collection[int]) -> None:
        """A cell that has begun runs to its end."""
        self._cancelled.update(self._owed.intersection(tickets))

    def close(self) -> None:
        if not self._loop.is_closed():
            self._wait_for(self._shut_down())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _wait_for(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _deliver(self, ticket: int, calls: Calls) -> None:
        answer: Answer | Exception
        try:
            answer = await self._answer(ticket, calls)
        except SessionLost as error:
            answer = Failure("sandbox", str(error))
        except Exception as error:  # it is the worker's own, for the runtime to handle
            answer = error
        self._finished.put((ticket, answer))

    async def _answer(self, ticket: int, calls: Calls) -> Answer:
        if not calls.calls:
            if ended := self._sessions.pop(calls.session, None):
                self._room.release()
                await ended.close()
            return ()
        todo = calls.calls
        if calls.session not in self._sessions:
            await self._room.acquire()
            self._sessions[calls.session] = self.sandbox.session(calls.seed)
            todo = (*calls.earlier, *todo)
        session, turns = self._sessions[calls.session], []
        async with self._cores:
            for call in todo:
                if ticket in self._cancelled:
                    return _CANCELLED
                output = _BAD_CALL if call.code is None else await session.run(call.code)
                turn = Turn("tool", defused(output.text) or NO_OUTPUT, tool_call_id=call.id)
                turns.append(replace(turn, seconds=output.seconds, error=output.error))
        return tuple(turns[-len(calls.calls) :])

    async def _shut_down(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        closing = (session.close() for session in self._sessions.values())
        await asyncio.gather(*closing, return_exceptions=True)
        await self.sandbox.close()
