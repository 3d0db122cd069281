"""The judge stage: a rubric put to any sampler, an API's or a local one."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from winnow.config.sampling import Decoding
from winnow.errors import WinnowError
from winnow.judging.judge import EMPTY, as_reply, to_judgment
from winnow.judging.rubric import Rubric
from winnow.pipeline.stages.base import AskOnce, GradeStage
from winnow.pipeline.state import Sample
from winnow.records import Candidate, Failure, Group, Judgment, Message, Problem
from winnow.runtime.adapters import COLLECT_SECONDS
from winnow.runtime.worker import Backend, Call, Recipe, Results, WorkerInfo
from winnow.selection.keeping import Outcome
from winnow.selection.prompts import reply_prefix
from winnow.stages import Draw, Request, Sampler
from winnow.store import Run

Judged = list[tuple[Sample, Judgment | Failure]]


@dataclass(slots=True)
class _Question:
    problem: Problem
    response: str
    tries_left: int


class JudgeWorker:
    """`role` names the model in errors. `tries` is how often an unreadable reply is asked for."""

    def __init__(
        self,
        role: str,
        rubric: Rubric,
        decoding: Decoding,
        tries: int,
        recipe: Recipe[Sampler],
        memory: float,
    ) -> None:
        self._sampler, self._role, self._rubric = recipe(memory), role, rubric
        self._decoding, self._tries = decoding, tries
        self._questions: dict[int, _Question] = {}  # by ticket
        self.info = WorkerInfo(self._sampler.info.slots, self._sampler.info.used)

    def step(self, call: Call[Group]) -> Results[Judgment]:
        self._ask(
            {
                ticket: _Question(group.problem, response, self._tries)
                for first, group in call.parcels
                for ticket, response in enumerate(group.responses, first)
            }
        )
        results, again = Results[Judgment]([]), {}
        for reply in self._collect():
            ticket = int(reply.problem_id)
            question = self._questions.pop(ticket)
            result = to_judgment(self._rubric, question.problem, question.response, as_reply(reply))
            if isinstance(result, Failure) and result.kind == "unreadable" and question.tries_left:
                again[ticket] = question
            else:
                results.finished.append((ticket, result))
        self._ask(again)
        return results

    def close(self) -> None:
        self._sampler.close()

    def _collect(self) -> list[Candidate | Failure]:
        try:
            return self._sampler.collect(COLLECT_SECONDS)
        except WinnowError as error:  # a bad key or a spent limit could as well be the sampler's
            raise type(error)(f"the {self._role}: {error}") from None

    def _ask(self, questions: dict[int, _Question]) -> None:
        requests = []
        for ticket, question in questions.items():
            question.tries_left -= 1
            prompt = Message("user", self._rubric.prompt(question.problem, question.response))
            draw = Draw(0, random.getrandbits(63))  # a second try must not repeat the first
            requests.append(Request(str(ticket), (prompt,), [draw], self._decoding))
        if requests:
            self._questions |= questions
            self._sampler.submit(requests)


class StoredGrades:
    """A judge's grades in the run as it stood, by problem and text."""

    def __init__(self, run: Run, judge: str) -> None:
        rows = run.index.label_rows("judgments", judge)
        graded = np.flatnonzero(rows >= 0)
        self._view, self._rows = run.view("judgments"), rows[graded]
        self._problems = run.index.slots[graded] >> 32
        self._hashes = run.index.hashes.take(graded)

    def copy_for(self, position: int, text_hash: str) -> Judgment | None:
        first, end = np.searchsorted(self._problems, [position, position + 1]).tolist()
        hashes = self._hashes[first:end].to_pylist()
        if text_hash not in hashes:
            return None
        [row] = self._view.take([self._rows[first + hashes.index(text_hash)]]).to_pylist()
        ratings = {one["dimension"]: one["score"] for one in row["ratings"]}
        return as_copy(Judgment(row["score"], row["reply"], ratings))


def as_copy(judgment: Judgment) -> Judgment:
    """For a candidate that repeats a graded text, and so cost nothing."""
    return replace(judgment, prompt_tokens=0, completion_tokens=0)


def judged_text(problem: Problem, answer: str) -> str | None:
    """What a judge is shown of a candidate. None if that is nothing."""
    return reply_prefix(problem) + answer if answer.strip() else None


class JudgeStage(GradeStage[Judgment]):
    """Each distinct text of a problem costs one call, over all of the run's jobs."""

    name = "judge"

    def __init__(
        self,
        backends: Sequence[Backend[Group, Judgment]],
        maker: str,
        stored: StoredGrades,
        *,
        decider: bool = False,
        only_keepable: bool = False,
    ) -> None:
        super().__init__(backends, maker, decider=decider, only_keepable=only_keepable)
        self._stored, self._asked = stored, AskOnce[Judgment]()

    def screen(self, samples: list[Sample]) -> tuple[list[Sample], Judged]:
        ask, answered = [], Judged()
        for sample in samples:
            state, key = sample.state, sample.text_hash
            if not (sample.candidate and judged_text(state.problem, sample.candidate.solution)):
                answered.append((sample, EMPTY))
            elif known := self._asked.label(sample, key) or self._stored.copy_for(
                state.position, key
            ):
                answered.append((sample, as_copy(known)))
            elif self._asked.is_first(sample, key):
                ask.append(sample)
        return ask, answered

    def spread(self, results: Judged) -> Judged:
        repeats: Judged = [
            (repeat, result if isinstance(result, Failure) else as_copy(result))
            for sample, result in results
            for repeat in self._asked.answered(sample, sample.text_hash, result)
        ]
        return results + repeats

    def pack(self, samples: list[Sample]) -> Group:
        problem = samples[0].state.problem
        texts = [judged_text(problem, s.candidate.solution) or "" for s in samples if s.candidate]
        return Group(replace(problem, extra={}), texts)

    def apply(self, label: Judgment, outcome: Outcome, sample: Sample) -> None:
        if self.decider:
            outcome.score = label.score
