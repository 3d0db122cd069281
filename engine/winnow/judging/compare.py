"""A judge that compares: it is shown a few solutions at a time, until one is left."""

import json
import math
import re
from dataclasses import dataclass, replace
from random import Random

from winnow.config.sampling import Decoding
from winnow.grading import GradeRequest
from winnow.judging.grades import read_pick
from winnow.judging.judge import request_for
from winnow.judging.rubric import Rubric
from winnow.records import Candidate, Failure, Pick, Problem

MOST_SHOWN = 8  # solutions in one call

_TAG = re.compile(r"</?\s*(?:solution|problem)\b", re.IGNORECASE)
_LABELS = range(0xA00000, 0x1000000)  # in hexadecimal, each begins with a letter: none is an answer


def calls_for(answers: int) -> int:
    """If every call has room for MOST_SHOWN. Each call leaves one of those that it shows."""
    return max(0, math.ceil((answers - 1) / (MOST_SHOWN - 1)))


def ask(
    rubric: Rubric, decoding: Decoding, name: str, problem: Problem, solutions: str
) -> GradeRequest[Pick]:
    """`solutions` is JSON: two or more pairs of a sample's index and its solution."""
    # The labels are drawn from a seed that holds every solution, so no solution can hold a label.
    random, left = Random(f"{problem.id} {solutions}"), json.loads(solutions)
    random.shuffle(left)
    return _Round(rubric, decoding, name, problem, random, left).request()


@dataclass(frozen=True)
class _Round:
    """One call. Its winner joins the end of those that are left."""

    rubric: Rubric
    decoding: Decoding
    name: str
    problem: Problem
    random: Random
    left: list[tuple[int, str]]
    size: int = MOST_SHOWN
    replies: tuple[Candidate, ...] = ()  # so far

    def request(self) -> GradeRequest[Pick]:
        size = min(self.size, len(self.left))
        labels = (f"{number:X}" for number in self.random.sample(_LABELS, size))
        shown = dict(zip(labels, self.random.sample(self.left[:size], size), strict=True))
        blocks = (
            f"<solution {label}>\n{_TAG.sub(' ', text)}\n</solution {label}>"
            for label, (_, text) in shown.items()
        )
        prompt = self.rubric.prompt(self.problem, "\n\n".join(blocks))
        legend = ", ".join(f"{label} is #{index}" for label, (index, _) in shown.items())
        halved = replace(self, size=max(2, size // 2))

        def read(reply: Candidate) -> Pick | Failure | GradeRequest[Pick]:
            replies = (*self.replies, replace(reply, text=f"{reply.text}\n({legend})"))
            if reply.finish_reason != "stop":
                # If it ended short of its limit and of the prompt's length, the context was full.
                room = min(self.decoding.max_tokens or math.inf, reply.prompt_tokens or 0)
                crowded = (reply.tokens or 0) < room
                if reply.finish_reason == "length" and crowded and size > 2:
                    return replace(halved, replies=replies).request()
                message = f"the reply is not whole: its finish reason is {reply.finish_reason}"
                return Failure("cut_off", message, reply=reply.text)
            if (label := read_pick(reply.text, list(shown))) is None:
                return Failure(
                    "unreadable", "the reply does not pick exactly one solution", reply=reply.text
                )
            if rest := self.left[size:]:
                return replace(self, left=[*rest, shown[label]], replies=replies).request()
            return _pick(shown[label][0], replies)

        request = request_for(self.name, prompt, self.decoding)
        return GradeRequest(request, read, halved.request if size > 2 else None)


def _pick(index: int, replies: tuple[Candidate, ...]) -> Pick:
    read = sum(reply.prompt_tokens or 0 for reply in replies)
    wrote = sum(reply.tokens or 0 for reply in replies)
    text = "\n\n".join(reply.text for reply in replies)
    return Pick(index, "", text, read or None, wrote or None)
