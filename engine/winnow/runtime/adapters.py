"""The stages' plain classes, as workers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

from winnow.errors import WinnowError
from winnow.grading import Grading
from winnow.records import Candidate, Failure, Group, Hashes, Key
from winnow.runtime.worker import Call, Out, Recipe, Results, WorkerInfo
from winnow.stages import Request, Resumable, Sampler, SamplerInfo

# A sampler's engine runs on between calls, so this sets only how often results are fetched.
COLLECT_SECONDS = 0.25

Drawn = tuple[Candidate, Hashes]


class BatchWorker(Generic[Out]):
    """Answers each call whole. `label` gives one result a response, in order."""

    def __init__(
        self,
        label: Callable[[list[Group]], Sequence[Sequence[Out | Failure]]],
        used: Mapping[str, Any] | None = None,
        on_close: Sequence[Callable[[], None]] = (),
    ) -> None:
        self._label, self._on_close = label, on_close
        self.info = WorkerInfo(used=dict(used or {}))

    def step(self, call: Call[Group]) -> Results[Out]:
        labelled = self._label([group for _, group in call.parcels])
        finished: list[tuple[int, Out | Failure]] = []
        for (first, group), labels in zip(call.parcels, labelled, strict=True):
            finished += zip(range(first, first + len(group.responses)), labels, strict=True)
        return Results(finished)

    def close(self) -> None:
        for close in self._on_close:
            close()


class SamplerWorker(Generic[Out]):
    """A task is one draw. `finish` makes its result, which spares the one driver that work."""

    def __init__(
        self,
        sampler: Sampler,
        finish: Callable[[Candidate], Out],
        seconds: float = COLLECT_SECONDS,
    ) -> None:
        self._sampler, self._finish, self._seconds = sampler, finish, seconds
        self.info = _worker_info(sampler.info)
        self.tickets: dict[Key, int] = {}  # of the unfinished draws

    def step(self, call: Call[Request]) -> Results[Out]:
        tickets = self.tickets
        for first, request in call.parcels:
            for ticket, draw in enumerate(request.draws, first):
                tickets[request.problem_id, draw.index] = ticket
        if call.parcels:
            self._sampler.submit([request for _, request in call.parcels])
        if cancelled := set(call.cancelled):
            self._sampler.cancel([key for key, ticket in tickets.items() if ticket in cancelled])
        finished: list[tuple[int, Out | Failure]] = []
        for one in self._sampler.collect(self._seconds):
            result = one if isinstance(one, Failure) else self._finish(one)
            finished.append((tickets.pop((one.problem_id, one.index)), result))
        unfinished = []
        if (saved := set(call.save)) and isinstance(self._sampler, Resumable):
            keys = {key for key, ticket in tickets.items() if ticket in saved}
            unfinished = [
                (tickets[c.problem_id, c.index], c) for c in self._sampler.unfinished(keys)
            ]
        now = self._sampler.info
        before, self.info = self.info, _worker_info(now)
        changed = None if self.info == before else self.info
        return Results(
            finished,
            unfinished=unfinished,
            info=changed,
            tokens_in_flight=now.count_tokens_in_flight(),
            tokens_and_reads=now.tokens_and_reads,
        )

    def close(self) -> None:
        self._sampler.close()


def _worker_info(info: SamplerInfo) -> WorkerInfo:
    return WorkerInfo(info.slots, info.used, info.cheap_slots)


class GradingWorker(Generic[Out]):
    """A task is one response to grade. `role` names the model in errors."""

    def __init__(self, role: str, grading: Grading[Out]) -> None:
        self._role, self._grading = role, grading
        self.info = WorkerInfo(grading.sampler.info.slots, grading.sampler.info.used)

    def step(self, call: Call[Group]) -> Results[Out]:
        self._grading.submit(
            (ticket, group.problem, response)
            for first, group in call.parcels
            for ticket, response in enumerate(group.responses, first)
        )
        try:
            return Results(self._grading.collect(COLLECT_SECONDS))
        except WinnowError as error:  # a bad key or a spent limit could as well be the sampler's
            raise type(error)(f"the {self._role}: {error}") from None

    def close(self) -> None:
        self._grading.sampler.close()


def sample_worker(recipe: Recipe[Sampler], memory: float) -> SamplerWorker[Drawn]:
    """A job's. It is made here so that its process need not import the pipeline."""
    return SamplerWorker(recipe(memory), lambda candidate: (candidate, candidate.hashes))
