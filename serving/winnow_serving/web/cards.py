"""A candidate as both pages show it."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from winnow.records import MALFORMED, Turn

ENDINGS = {"length": "cut off", "loop": "stopped in a loop", "tool_limit": "too many calls"}
ENDINGS |= {reason: f"malformed: {what}" for reason, (what, _) in MALFORMED.items()}
_FAILED = re.compile(r"Traceback \(most recent call last\)|\A(?:\[ERROR\]|\w*Error:)")
_AGREEMENT = {"correct": "agrees", "incorrect": "differs"}
# The ways in which the step scorers divide a response. The one that gives the right count is taken.
_SEPARATORS = (r"\n\n", r"\n\n|\n(?=Step \d)", r"\n")


@dataclass(frozen=True)
class Step:
    text: str
    score: float

    @property
    def tone(self) -> int:
        """From 0, surely wrong, to 4, surely right."""
        chance = self.score if 0 <= self.score <= 1 else (1 + math.tanh(self.score / 2)) / 2
        return min(4, int(5 * chance)) if math.isfinite(chance) else 2


@dataclass(frozen=True)
class Opinion:
    """What one scorer or judge made of a candidate."""

    maker: str
    score: float | None
    text: str | None  # a critique, or a judge's reply
    distribution: Sequence[float] | None
    ratings: Mapping[str, float]
    steps: Sequence[float] | None
    truncated: bool  # it read only part of the solution
    disagreement: str | None  # with the verdict, in words
    picked: bool  # by a judge that compares, which gives no score

    @classmethod
    def of(cls, maker: str, row: Mapping[str, Any], disagreement: str | None = None) -> "Opinion":
        """From a stored score or judgment, or from the endpoint's reply."""
        ratings = {rating["dimension"]: rating["score"] for rating in row.get("ratings") or ()}
        details = row.get("distribution"), ratings, row.get("steps"), bool(row.get("truncated"))
        text = row.get("critique") or row.get("reply")
        return cls(maker, row["score"], text, *details, disagreement, bool(row.get("picked")))


@dataclass(frozen=True)
class Card:
    title: str
    text: str
    reasoning: str | None = None
    verdict: str | None = None
    answer: str | None = None
    reason: str | None = None  # for the verdict
    facts: Sequence[str] = ()
    opinions: Sequence[Opinion] = ()
    failures: Sequence[str] = ()
    turns: Sequence[Turn] = ()  # calls and results, before the text
    ending: str | None = None  # one of ENDINGS, if the solution is not whole
    # The rest is only for a run's candidates.
    source: str | None = None  # the address of this card alone
    queue: str | None = None  # the address of its problem's undecided answers
    score: float | None = None
    kept: bool | None = None  # by an export
    why_not: str | None = None
    by_majority: bool = False  # the verdict says only whether it agrees with the other samples
    columns: Mapping[str, Any] = field(default_factory=dict)

    @property
    def verdict_label(self) -> str:
        label = (self.verdict or "").replace("_", " ")
        return _AGREEMENT.get(label, label) if self.by_majority else label

    @property
    def thinking(self) -> int:
        """Its characters, in all turns."""
        return sum(len(one or "") for one in (self.reasoning, *(t.reasoning for t in self.turns)))

    @staticmethod
    def error_of(turn: Turn) -> str | None:
        """An imported transcript records no errors, but its outputs show them."""
        failed = turn.role == "tool" and _FAILED.search(turn.content)
        return turn.error or ("failed" if failed else None)

    @property
    def steps(self) -> list[Step]:
        """By the first opinion with steps. They have no text if the response divides otherwise."""
        scores = next((opinion.steps for opinion in self.opinions if opinion.steps), ())
        for separator in () if self.turns else _SEPARATORS:  # the scorer read the calls too
            pieces = [piece.strip() for piece in re.split(separator, self.text)]
            for texts in pieces, [piece for piece in pieces if piece], [self.text]:
                if len(texts) == len(scores):
                    return list(map(Step, texts, scores))
        return [Step("", score) for score in scores]
