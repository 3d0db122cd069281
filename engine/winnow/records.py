"""The values that pass between stages."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from hashlib import blake2b
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal

from winnow.families import THINK

if TYPE_CHECKING:
    from winnow.top_logprobs import TopLogprobs

Verdict = Literal["correct", "incorrect", "no_answer", "undecided"]
# Only "stop" is a whole solution. A "cancelled" sample reports its tokens and is never stored.
# Nor is one with "tool_calls", which waits for their results.
FinishReason = Literal[
    "stop", "length", "loop", "tool_limit", "cancelled", "tool_calls",
    "extra_turn", "stray_marker", "unrun_call", "only_thinking",
]  # fmt: skip
# The finish reasons of malformed replies: what each one is, and its likely cause.
MALFORMED: dict[FinishReason, tuple[str, str]] = {
    "extra_turn": ("a second turn in the reply", "the chat template may not be the model's own"),
    "stray_marker": (
        "a stray end of thinking",
        "the server's reasoning parser, or the chat template, may not fit the model",
    ),
    "unrun_call": (
        "a call that was not run",
        "the model may need --tools, or another --tool-format",
    ),
    "only_thinking": (
        "thinking and no answer",
        "the server's reasoning parser may not fit the model, or --stop ended the thinking",
    ),
}
# A sample is drawn once. If it was cut off, it may be continued from its tokens, or drawn afresh.
Origin = Literal["drawn", "continued", "redrawn"]
# Who gave a verdict. "majority" is the rules, with the commonest answer for a missing reference.
Decider = Literal["rules", "majority", "model", "user"]
Key = tuple[str, int]  # (problem id, sample index)
Subject = tuple[str, int, str]  # what a label is about: (problem id, sample index, text hash)
Hashes = tuple[str, str]  # a candidate's (text hash, solution hash)

# What `str.split` takes for white space. On a long trace, it is several times slower than these.
_ASCII_SPACES = b" \t\n\r\f\v\x1c\x1d\x1e\x1f"
_OTHER_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def digest(*parts: str) -> str:
    """A 64-bit hash as hex. It is stored in run folders, so it must never change."""
    return blake2b("\x1f".join(parts).encode(errors="replace"), digest_size=8).hexdigest()


class PickledByValue:
    """Pickles a slotted dataclass as a tuple of its values, several times faster than the default.

    It needs two fields or more, and none inherited: `__slots__` lists only a class's own.
    """

    __slots__: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), _getter(self.__slots__)(self)


@cache
def _getter(names: tuple[str, ...]) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*names)


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the model wrote them, usually JSON

    @property
    def values(self) -> dict[str, Any]:
        """The arguments as an object. Any that are not one stand whole under "arguments"."""
        try:
            values = json.loads(self.arguments, strict=False)
        except (ValueError, RecursionError):
            values = None
        return values if isinstance(values, dict) else {"arguments": self.arguments}

    @property
    def code(self) -> str | None:
        code = self.values.get("code")
        return code if isinstance(code, str) else None

    @classmethod
    def from_message(cls, call: Mapping[str, Any]) -> "ToolCall":
        """From OpenAI's shape, or from the bare function that some data sets hold."""
        function = call.get("function") or call
        arguments = function.get("arguments") or ""
        if isinstance(arguments, dict):  # Parquet gives each call the keys of all
            arguments = {name: value for name, value in arguments.items() if value is not None}
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False, default=str)
        parts = call.get("id") or "", function.get("name") or "", arguments
        return cls(*(str(part).encode(errors="replace").decode() for part in parts))

    def as_message(self, arguments: Any) -> dict[str, Any]:
        """In OpenAI's shape. Its API takes the arguments as JSON text, and a template as values."""
        function = {"name": self.name, "arguments": arguments}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: str
    reasoning: str | None = None  # an assistant's thinking
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None  # with the role "tool": the call that this is the result of


@dataclass(frozen=True, slots=True)
class Turn(Message):
    """A message within a sample: the model's own, or a tool's result."""

    tokens: int | None = None
    seconds: float | None = None  # how long the tool ran
    error: str | None = None  # how the tool's call went wrong: exception, timeout, ...
    # Fields of the message as the model gave them, to send back with the result. Never stored.
    verbatim: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)

    @property
    def texts(self) -> tuple[str, ...]:
        """What was said, without the ids and times that differ between equal turns."""
        calls = (part for call in self.tool_calls for part in (call.name, call.arguments))
        return self.role, self.reasoning or "", self.content, *calls


@dataclass(frozen=True, slots=True)
class Problem(PickledByValue):
    id: str
    text: str
    reference: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)  # the file's other columns, as JSON
    history: tuple[Message, ...] = ()  # turns before the problem, from a chat-message column


@dataclass(frozen=True, slots=True)
class Candidate(PickledByValue):
    problem_id: str
    index: int
    text: str  # the answer; a reasoning model's thinking is apart, in `reasoning`
    finish_reason: FinishReason = "stop"
    tokens: int | None = None  # generated tokens; unknown for some imported candidates
    reasoning: str | None = None
    prompt_tokens: int | None = None
    token_ids: Sequence[int] | None = None  # kept with logprobs, and to continue a cut-off sample
    logprobs: Sequence[float] | None = None
    model: str | None = None  # the store fills in the run's own
    extra: Mapping[str, Any] = field(default_factory=dict)  # its own imported columns, as JSON
    turns: tuple[Turn, ...] = ()  # calls and results before the last turn, which is `text`
    origin: Origin = "drawn"
    token_limit: int | None = None  # the max_tokens that cut it off; the store fills in the run's
    thinking_format: str | None = None  # the family whose markers held `reasoning`; None is <think>
    top_logprobs: "TopLogprobs | None" = None  # a run reads them only on request: see `Run.tokens`

    @property
    def text_hash(self) -> str:
        """What a label names, so that a redrawn sample never inherits one."""
        return digest(self.text, self.reasoning or "", *self._earlier_texts())

    @property
    def subject(self) -> Subject:
        return self.problem_id, self.index, self.text_hash

    @property
    def solution_hash(self) -> str:
        """Equal for candidates that differ only in white space."""
        text = "".join([*self._earlier_texts(), self.reasoning or "", self.text])
        for space in "" if text.isascii() else _OTHER_SPACES:
            if space in text:
                text = text.replace(space, "")
        bare = text.encode(errors="replace").translate(None, _ASCII_SPACES)
        return blake2b(bare, digest_size=8).hexdigest()

    def _earlier_texts(self) -> list[str]:
        return [text for turn in self.turns for text in turn.texts]

    @property
    def characters(self) -> int:
        return len(self.text) + len(self.reasoning or "") + sum(map(len, self._earlier_texts()))

    @property
    def hashes(self) -> Hashes:
        return self.text_hash, self.solution_hash

    @property
    def full_text(self) -> str:
        """The thinking and the solution, as a reasoning model writes them."""
        return self._earlier_text(thinking=True) + THINK.write(self.text, self.reasoning)

    @property
    def whole_turns(self) -> tuple[Turn, ...]:
        """With the last one, unless the sample ended on a call that got no result."""
        unanswered = self.turns and self.turns[-1].tool_calls
        return (
            self.turns
            if unanswered
            else (*self.turns, Turn("assistant", self.text, self.reasoning))
        )

    @property
    def solution(self) -> str:
        """What a scorer or a judge reads: any calls and results, as fenced blocks, and the text."""
        return self._earlier_text(thinking=False) + self.text

    def _earlier_text(self, *, thinking: bool) -> str:
        parts = []
        for turn in self.turns:
            if turn.role == "tool":
                parts.append(f"```output\n{turn.content}\n```")
            else:
                parts.append(THINK.write(turn.content, turn.reasoning if thinking else None))
                parts += (f"```python\n{c.code or c.arguments}\n```" for c in turn.tool_calls)
        return "".join(f"{part.rstrip()}\n\n" for part in parts if part.strip())


@dataclass(frozen=True, slots=True)
class Group:
    """Responses to one problem: the unit of checking and scoring."""

    problem: Problem
    responses: Sequence[str]
    # True where a response was cut off, so that its last number is not taken for its answer.
    cut_off: Sequence[bool] | None = None


@dataclass(frozen=True, slots=True)
class Check(PickledByValue):
    verdict: Verdict | None  # None when there is an answer but no reference to hold it against
    answer: str | None = None  # as the response wrote it
    reason: str = ""
    answer_key: str | None = None  # equal answers have equal keys: one vote
    decided_by: Decider = field(default="rules", repr=False)
    # What the check saw: the reference, and the names of the problem's other columns that it read.
    # None for `columns` means any of them. A correction to what it saw makes it lapse.
    reference: str | None = field(default=None, repr=False, compare=False)
    columns: tuple[str, ...] | None = field(default=None, repr=False, compare=False)

    @property
    def correct(self) -> bool:
        return self.verdict == "correct"


@dataclass(frozen=True, slots=True)
class Score(PickledByValue):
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
class Pick:
    """A judge's choice among a problem's samples. It is no grade."""

    index: int | None  # of the chosen sample; None if no sample has an answer
    among: str = ""  # the hash of the set of samples
    reply: str | None = None  # of every round; None if there was nothing to compare
    prompt_tokens: int | None = 0
    completion_tokens: int | None = 0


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
