"""The values that pass between stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Literal

Verdict = Literal["correct", "incorrect", "no_answer", "undecided"]
# Only "stop" is a whole solution. A "cancelled" sample reports its tokens and is never stored.
FinishReason = Literal["stop", "length", "loop", "cancelled"]
Key = tuple[str, int]  # (problem id, sample index)
Subject = tuple[str, int, str]  # what a label is about: (problem id, sample index, text hash)
Hashes = tuple[str, str]  # a candidate's (text hash, solution hash)


def digest(*parts: str) -> str:
    """A 64-bit hash as hex. It is stored in run folders, so it must never change."""
    return blake2b("\x1f".join(parts).encode(errors="replace"), digest_size=8).hexdigest()


class Travelling:
    """Pickles a dataclass with slots by its values. The default takes several times as long, and
    a job sends several of these for each candidate."""

    __slots__: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple([getattr(self, name) for name in self.__slots__])


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: str


@dataclass(frozen=True, slots=True)
class Problem(Travelling):
    id: str
    text: str
    reference: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)  # the file's other columns, as JSON
    history: tuple[Message, ...] = ()  # turns before the problem, from a chat-message column


@dataclass(frozen=True, slots=True)
class Candidate(Travelling):
    problem_id: str
    index: int
    text: str  # the answer; a reasoning model's thinking is apart, in `reasoning`
    finish_reason: FinishReason = "stop"
    tokens: int | None = None  # generated tokens; unknown for some imported candidates
    reasoning: str | None = None
    prompt_tokens: int | None = None
    token_ids: Sequence[int] | None = None
    logprobs: Sequence[float] | None = None

    @property
    def text_hash(self) -> str:
        """What a label names, so that a redrawn sample never inherits one."""
        return digest(self.text, self.reasoning or "")

    @property
    def subject(self) -> Subject:
        return self.problem_id, self.index, self.text_hash

    @property
    def solution_hash(self) -> str:
        """Equal for candidates that differ only in white space."""
        text = (self.reasoning or "") + self.text
        if text.isascii():  # a tenth of the time of split()
            bare = text.encode().translate(None, b" \t\n\r\f\v\x1c\x1d\x1e\x1f")
        else:
            bare = "".join(text.split()).encode(errors="replace")
        return blake2b(bare, digest_size=8).hexdigest()

    @property
    def hashes(self) -> Hashes:
        return self.text_hash, self.solution_hash

    @property
    def full_text(self) -> str:
        """The thinking and the answer, as a reasoning model writes them."""
        if self.reasoning is None:
            return self.text
        return f"<think>\n{self.reasoning}\n</think>\n\n{self.text}"


@dataclass(frozen=True, slots=True)
class Group:
    """Responses to one problem: the unit of checking and scoring."""

    problem: Problem
    responses: Sequence[str]
    # True where a response was cut off, so that its last number is not taken for its answer.
    cut_off: Sequence[bool] | None = None


@dataclass(frozen=True, slots=True)
class Check(Travelling):
    verdict: Verdict | None  # None when there is an answer but no reference to hold it against
    answer: str | None = None  # as the response wrote it
    reason: str = ""
    answer_key: str | None = None  # equal answers have equal keys: one vote

    @property
    def correct(self) -> bool:
        return self.verdict == "correct"


@dataclass(frozen=True, slots=True)
class Score(Travelling):
    value: float
    distribution: tuple[float, ...] | None = None  # a critic's probabilities of grades 1 to 10
    grade_mass: float | None = None  # how much of a critic's probability fell on grades at all
    steps: tuple[float, ...] | None = None
    critique: str | None = None
    tokens: int | None = None  # the length of the scored input
    truncated: bool = False


@dataclass(frozen=True, slots=True)
class Judgment:
    score: float
    reply: str
    ratings: Mapping[str, float] = field(default_factory=dict)  # by dimension
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    """Why there is no result. It stands where the result would, and is never a score."""

    kind: str  # too_long, crashed, refused, cut_off, filtered, unreadable, error, ...
    message: str
    problem_id: str = ""  # a sampler sets these two; other stages answer in order
    index: int = 0
    reply: str | None = None  # the raw reply that could not be used

    @property
    def value(self) -> None:
        """A failure among scores has no value."""
        return None
