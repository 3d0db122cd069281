"""Buying a run's missing judgments, call by call or in batches. Each is stored as it arrives."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from winnow.errors import WinnowError
from winnow.judging.judge import to_judgment
from winnow.judging.rubric import Rubric
from winnow.pipeline.judge_plan import Item, Plan
from winnow.records import Failure, Judgment, Subject
from winnow.remote.batches import Batches
from winnow.remote.calls import Call
from winnow.stages import Judge
from winnow.store import RunWriter

_log = logging.getLogger(__name__)

_NOTICE_SECONDS = 10.0


class Judging:
    """One judge's work on the candidates that `flags` marks."""

    def __init__(self, writer: RunWriter, name: str, rubric: Rubric, flags: np.ndarray) -> None:
        self._writer, self._name, self._rubric, self._flags = writer, name, rubric, flags
        self._tried: set[str] = set()  # in this job's batches

    def plan(self) -> Plan:
        return Plan(self._writer.read(), self._name, self._flags)

    def copy_grades(self) -> None:
        for copy in self.plan().copies():
            self._writer.add_labels("judge", self._name, [copy])

    async def call_by_call(self, judge: Judge, at_once: int) -> None:
        plan = self.plan()
        items, calls = plan.items(), plan.calls
        errors: list[WinnowError] = []
        done, noticed = 0, time.monotonic()

        async def work() -> None:
            nonlocal done, noticed
            # An error must not cancel the other workers: their calls are paid for.
            while not errors and (item := next(items, None)):
                try:
                    self._store([(item, await judge.judge(item.problem, item.response))])
                except WinnowError as error:
                    errors.append(error)
                    return
                done += 1
                if time.monotonic() - noticed > _NOTICE_SECONDS:
                    noticed = time.monotonic()
                    _log.info("judged %d of %d", done, calls)

        await asyncio.gather(*(work() for _ in range(min(at_once, calls))))
        if errors:
            raise errors[0]

    async def in_batches(self, batches: Batches, call: Callable[[str], Call]) -> None:
        """A batch holds its worst case, so a budget may need several rounds."""
        while True:
            refusal = await batches.submit(
                (item.name, call(self._rubric.prompt(item.problem, item.response)))
                for item in self.plan().items()
                if item.name not in self._tried
            )
            if not batches.receipts():
                break
            await self.finish_batches(batches)
        if refusal:
            raise refusal

    async def finish_batches(self, batches: Batches) -> None:
        for receipt in batches.receipts():
            replies = await batches.collect(receipt)
            self._store(
                (item, to_judgment(self._rubric, item.problem, item.response, replies[item.name]))
                for item in self.plan().items(set(replies))
            )
            self._tried.update(replies)
            batches.forget(receipt)

    def _store(self, results: Iterable[tuple[Item, Judgment | Failure]]) -> None:
        labels: list[tuple[Subject, Judgment | Failure]] = []
        for item, result in results:
            first, *repeats = item.subjects
            labels.append((first, result))
            if repeats and isinstance(result, Judgment):
                result = replace(result, prompt_tokens=0, completion_tokens=0)
            labels += ((subject, result) for subject in repeats)
        self._writer.add_labels("judge", self._name, labels)
