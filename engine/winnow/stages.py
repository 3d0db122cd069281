"""What each stage promises. Stages are plain classes, used from one thread, and need no Ray."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from winnow.config.sampling import Decoding
from winnow.records import (
    Candidate,
    Check,
    Failure,
    Group,
    Key,
    Message,
    PickledByValue,
    Score,
    Turn,
)

if TYPE_CHECKING:
    from winnow.top_logprobs import TopLogprobs


@dataclass(frozen=True, slots=True)
class Draw(PickledByValue):
    index: int
    seed: int  # 0 <= seed < 2**63
    length: int | None = None  # benchmarks only: draw exactly so many tokens, whatever they are
    # What a cut-off sample already has. A local sampler goes on from there, counts these against
    # the limits and returns the whole sample.
    token_ids: Sequence[int] = ()
    logprobs: Sequence[float] = ()  # one for each of those, if the request asks for them
    start: int = 0  # where in those the present turn begins: only its text is read
    turns: tuple[Turn, ...] = ()  # for a `tools.turns.TurnSampler`: the calls and results so far
    cut_off: Candidate | None = None  # for a server, which continues a sample from its text
    redraw: bool = False  # draw afresh where the server cannot continue that
    top_logprobs: "TopLogprobs | None" = None  # as `logprobs`


@dataclass(frozen=True, slots=True)
class Request:
    """Several samples of one prompt. A problem may be asked again later, for other indices."""

    problem_id: str
    prompt: tuple[Message, ...] | str  # a conversation, or raw text to continue with no template
    draws: Sequence[Draw]
    decoding: Decoding
    prefix: str = ""  # the start of the reply, already written; not repeated in the candidate
    stream: bool = False  # keep the text so far available; slower
    template_kwargs: Mapping[str, Any] | None = None  # laid over --chat-template-kwargs
    tools: Sequence[Mapping[str, Any]] = ()  # for an API to offer; a call comes back in `turns`
    # A draw may come again, to go on from its tokens. A local sampler then gives them with each
    # candidate, and may keep their cache until `cancel` names the draw.
    resumable: bool = False
    # A fenced block that ends a local sampler's turn. It is looked for along with `stop`.
    stop_after: re.Pattern[str] | None = None


@dataclass(frozen=True, slots=True)
class SamplerInfo:
    backend: str
    slots: int  # samples that it can work on at once; it may change as their lengths become known
    used: Mapping[str, Any] = field(default_factory=dict)  # settings as resolved, for the manifest
    # Up to so many in flight, one more hardly slows the others. None if that holds for every slot.
    cheap_slots: int | None = None
    count_tokens_in_flight: Callable[[], int] = int  # that its unfinished samples have so far
    # Since it started: the tokens drawn, and the times that it read a sample's whole KV cache.
    tokens_and_reads: tuple[int, int] = (0, 0)


class Sampler(Protocol):
    """Each draw submitted comes back from `collect` exactly once, as a candidate or a failure."""

    @property
    def info(self) -> SamplerInfo: ...

    def submit(self, requests: Sequence[Request]) -> None:
        """Queue the requests, in order, and return at once."""

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        """Work for about `timeout` seconds, or until nothing is left; return what has finished.

        At least one step is made, even with a timeout of 0.
        """

    def cancel(self, keys: Collection[Key]) -> None:
        """Stop these draws: they come back as "cancelled". Unknown keys are ignored."""

    def close(self) -> None: ...


@runtime_checkable
class Resumable(Protocol):
    """A sampler whose unfinished samples can go on in another one."""

    def unfinished(self, keys: Set[Key]) -> list[Candidate]:
        """Those of these draws that have begun, as if they were cancelled now. They run on."""


class Checker(Protocol):
    def check(self, groups: Sequence[Group]) -> Sequence[Sequence[Check | Failure]]:
        """One result a response, in order."""


class GroupScorer(Protocol):
    def score_groups(self, groups: Sequence[Group]) -> Sequence[Sequence[Score | Failure]]:
        """One result a response, in order. One bad response never fails another."""
