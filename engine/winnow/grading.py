"""Grading with a model that writes: the one loop for judges, verifiers and written critiques."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from winnow.records import Candidate, Failure, Problem
from winnow.stages import Draw, Request, Sampler

Label = TypeVar("Label")

_SUBMITTED_AT_ONCE = 256
_COLLECT_SECONDS = 0.2


@dataclass(frozen=True)
class GradeRequest(Generic[Label]):
    request: Request
    read: Callable[[Candidate], "Label | Failure | GradeRequest[Label]"]  # or the next question
    shorter: Callable[[], "GradeRequest[Label]"] | None = None  # to ask if this one is too long


class Grading(Generic[Label]):
    """`ask` makes the question about one response, under the request name that it is given.

    `tries` is how many times a question is put while its reply cannot be read.
    """

    def __init__(
        self,
        sampler: Sampler,
        ask: Callable[[str, Problem, str], GradeRequest[Label] | Failure],
        tries: int = 1,
    ) -> None:
        self.sampler, self._ask, self._tries = sampler, ask, tries
        self._open: dict[int, tuple[GradeRequest[Label], int]] = {}  # with the try's number
        self._refused: list[tuple[int, Label | Failure]] = []

    def submit(self, items: Iterable[tuple[int, Problem, str]]) -> None:
        """Each item is a ticket, a problem and a response. It comes back from `collect` once."""
        requests = []
        for ticket, problem, response in items:
            question = self._ask(str(ticket), problem, response)
            if isinstance(question, Failure):
                self._refused.append((ticket, question))
            else:
                self._open[ticket] = question, 1
                requests.append(question.request)
        if requests:
            self.sampler.submit(requests)

    def collect(self, timeout: float) -> list[tuple[int, Label | Failure]]:
        replies = self.sampler.collect(timeout)
        results, self._refused = self._refused, []
        for reply in replies:
            ticket = int(reply.problem_id)
            question, attempt = self._open.pop(ticket)
            label = reply if isinstance(reply, Failure) else question.read(reply)
            if isinstance(label, GradeRequest):
                self._ask_again(ticket, label)
            elif not isinstance(label, Failure):
                results.append((ticket, label))
            elif label.kind == "too_long" and question.shorter:
                self._ask_again(ticket, question.shorter())
            elif label.kind == "unreadable" and attempt < self._tries:
                self._ask_again(ticket, question, attempt + 1)
            else:
                results.append((ticket, replace(label, problem_id="", index=0)))
        return results

    def _ask_again(self, ticket: int, question: GradeRequest[Label], attempt: int = 1) -> None:
        self._open[ticket] = question, attempt
        draw = Draw(0, random.getrandbits(63))  # a second try must not repeat the first
        self.sampler.submit([replace(question.request, draws=[draw])])

    def grade_all(self, pairs: Sequence[tuple[Problem, str]]) -> list[Label | Failure]:
        """One result a pair, in order. Only a few more than the sampler can run wait in it."""
        results: dict[int, Label | Failure] = {}
        sent = 0
        try:
            while len(results) < len(pairs):
                if len(self._open) < 2 * self.sampler.info.slots:
                    some = pairs[sent : sent + _SUBMITTED_AT_ONCE]
                    self.submit((ticket, *pair) for ticket, pair in enumerate(some, sent))
                    sent += len(some)
                results.update(self.collect(_COLLECT_SECONDS))
        except KeyboardInterrupt:  # the next call must not collect this one's replies
            self.sampler.cancel([(str(ticket), 0) for ticket in self._open])
            self._open, self._refused = {}, []
            while self.sampler.collect(_COLLECT_SECONDS):
                pass
            raise
        return [results[ticket] for ticket in range(len(pairs))]
