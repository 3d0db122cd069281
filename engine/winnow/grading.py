"""Grading with a model that writes: the one loop for judges, verifiers and written critiques."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from winnow.records import Candidate, Failure, Problem
from winnow.stages import Request, Sampler

Label = TypeVar("Label")

_SUBMITTED_AT_ONCE = 256
_COLLECT_SECONDS = 0.2


@dataclass(frozen=True)
class GradeRequest(Generic[Label]):
    request: Request
    read: Callable[[Candidate], Label | Failure]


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
        self._open: dict[
            int, tuple[Problem, str, GradeRequest[Label], int]
        ] = {}  # with the try's number
        self._refused: list[tuple[int, Label | Failure]] = []

    def submit(self, items: Iterable[tuple[int, Problem, str]], attempt: int = 1) -> None:
        """Each item is a ticket, a problem and a response. It comes back from `collect` once."""
        requests = []
        for ticket, problem, response in items:
            question = self._ask(str(ticket), problem, response)
            if isinstance(question, Failure):
                self._refused.append((ticket, question))
            else:
                self._open[ticket] = problem, response, question, attempt
                requests.append(question.request)
        if requests:
            self.sampler.submit(requests)

    def collect(self, timeout: float) -> list[tuple[int, Label | Failure]]:
        replies = self.sampler.collect(timeout)
        results, self._refused = self._refused, []
        for reply in replies:
            ticket = int(reply.problem_id)
            problem, response, question, attempt = self._open.pop(ticket)
            if isinstance(reply, Failure):
                results.append((ticket, replace(reply, problem_id="", index=0)))
                continue
            label = question.read(reply)
            if isinstance(label, Failure) and label.kind == "unreadable" and attempt < self._tries:
                self.submit([(ticket, problem, response)], attempt + 1)
            else:
                results.append((ticket, label))
        return results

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
