"""What every local backend shares: a request's prompt, and where and how each reply ends.

A backend only draws tokens. `Reply` decides which of them count, so a sample is the same on any
backend, and however seldom the backend looks at it.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError
from winnow.model.chat import Chat
from winnow.model.shape import text_config
from winnow.model.tokenizer import check_exact
from winnow.records import MALFORMED, Candidate, Failure, FinishReason, Key
from winnow.replies import Reading, ending_of, read
from winnow.sampling.loops import first_loop
from winnow.stages import Draw, Request
from winnow.thinking import (
    THINK,
    Format,
    format_name,
    opened_by,
    settled,
    split,
    without_partial,
)
from winnow.top_logprobs import TopLogprobs, joined, not_drawn, unpack

STEP_END = "\n\n"
_FENCE = "```"
_NO_LIMIT = 2**31 - 1
_UNKNOWN_CONTEXT = 8192  # for a model whose files give none


@runtime_checkable
class Streaming(Protocol):
    """A sampler that honours `Request.stream`."""

    def so_far(self) -> list[Candidate]:
        """`Reply.so_far()` of each unfinished draw whose request asked for a stream."""


@dataclass(frozen=True, slots=True)
class StepRequest(Request):
    """Asks for one paragraph, which keeps its `STEP_END`.

    Thinking stays in the text; `reasoning` is "" if the step began inside a think block.
    """

    to_end: bool = False  # all the remaining paragraphs instead


@dataclass(frozen=True, slots=True)
class Resolved:
    """A `Decoding` in numbers. What the plan left unset gets the value that changes nothing.

    The order is vLLM's: repetition, frequency and presence penalty, temperature, min-p, top-k,
    top-p. The penalties apply to greedy decoding too.
    """

    temperature: float  # 0 is greedy
    top_p: float  # 1 is off
    top_k: int  # 0 is off
    min_p: float  # 0 is off
    max_tokens: int  # the context may end a reply sooner
    presence_penalty: float = 0.0  # taken from the logit of each token in the reply
    frequency_penalty: float = 0.0  # the same, for each time that it is there
    # For each token in the prompt or the reply: divides a positive logit, multiplies a negative one
    repetition_penalty: float = 1.0
    thinking_token_budget: int | None = None

    @property
    def penalised(self) -> bool:
        return bool(self.presence_penalty or self.frequency_penalty or self.repetition_penalty != 1)


def resolve(decoding: Decoding) -> Resolved:
    return Resolved(
        1.0 if decoding.temperature is None else decoding.temperature,
        decoding.top_p or 1.0,
        decoding.top_k or 0,
        decoding.min_p or 0.0,
        decoding.max_tokens or _NO_LIMIT,
        decoding.presence_penalty or 0.0,
        decoding.frequency_penalty or 0.0,
        decoding.repetition_penalty or 1.0,
        decoding.thinking_token_budget,
    )


def context_length(folder: Path, max_model_len: int | None) -> int:
    """The most tokens of prompt and reply together."""
    config = text_config(folder)
    names = ("max_position_embeddings", "n_positions", "seq_length", "max_seq_len")
    trained = next((int(config[name]) for name in names if config.get(name)), None)
    stretched = config.get("rope_scaling") or (config.get("rope_parameters") or {}).get("factor")
    if trained and max_model_len and max_model_len > trained and not stretched:
        raise InputError(f"--max-model-len is {max_model_len}, but the model takes only {trained}")
    return max_model_len or trained or _UNKNOWN_CONTEXT


def generation_config(folder: Path) -> Mapping[str, Any]:
    path = folder / "generation_config.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: not a JSON object: {error}") from None


def configured_ends(folder: Path, chat: Chat) -> list[int]:
    """The tokens at which the model's files and its family say that a reply ends."""
    ends = [chat.tokenizer.eos_token_id]
    model = text_config(folder) if (folder / "config.json").exists() else {}
    for config in (model, generation_config(folder)):
        listed = config.get("eos_token_id")
        ends += listed if isinstance(listed, list) else [listed]
    if chat.family:
        ends += map(chat.tokenizer.backend_tokenizer.token_to_id, chat.family.end_tokens)
    return [end for end in dict.fromkeys(ends) if end is not None]


class Prompts:
    """Makes one model's prompts."""

    def __init__(self, folder: Path, engine: EngineConfig) -> None:
        self.chat = Chat.of(engine, folder)
        check_exact(folder, self.chat.tokenizer)
        self.context = context_length(folder, engine.max_model_len)
        self.end_tokens = frozenset([*configured_ends(folder, self.chat), *self.chat.end_of_turn])
        # Under another model's template, the end of a turn may be ordinary text.
        endings = () if self.chat.end_of_turn else map(ending_of, self.chat.after_reply)
        within_reply = (self.chat.thinking or THINK).close
        self.end_texts = tuple({one for one in endings if one and one not in within_reply})
        self.hidden_tokens = self.chat.hidden - self.end_tokens
        self._proven = False
        marks = self.chat.thinking or THINK
        self.open_thinking = self.chat.encode([marks.open])[0]

    def closing(self, drawn: Sequence[int]) -> list[int]:
        """The tokens that close the thinking after these, with the family's own white space.

        After a bare marker in the middle of a line, a model may open a new turn and not answer.
        """
        marks, encode = self.chat.thinking or THINK, self.chat.encode_continuation
        _, before, after = marks.spacing
        close = encode(marks.close)
        begun = max(n for n in range(len(close)) if drawn[len(drawn) - n :] == close[:n])
        if not begun and self.chat.family and self.chat.family.wrap_up:
            return encode(self.chat.family.wrap_up + before) + close + encode(after)
        spaced = begun or self.chat.decode(drawn[-1:]).endswith(before)
        return encode("" if spaced else before) + close[begun:] + encode(after)

    def prepare(self, request: Request) -> "Prompt | list[Failure]":
        """The request's prompt, or a failure for each of its draws."""
        chat, prompt = self.chat, request.prompt
        if not (self._proven or isinstance(prompt, str)):
            chat.prove(request.template_kwargs)
            self._proven = True
        try:
            if isinstance(prompt, str):
                text = chat.raw(prompt)
            else:
                text = chat.render(prompt, template_kwargs=request.template_kwargs)
        except InputError as error:
            return failures(request, "refused", str(error))
        ids = chat.encode([text + chat.escape_reply(request.prefix)])[0]
        if not ids:
            return failures(request, "refused", "the prompt is empty")
        if len(ids) >= self.context:
            message = f"the prompt has {len(ids)} tokens, and the model's context {self.context}"
            return failures(request, "too_long", message)
        thinking = opened_by(text, request.prefix)
        return Prompt(request, ids, resolve(request.decoding), thinking, self)


def failures(request: Request, kind: str, message: str) -> list[Failure]:
    return [Failure(kind, message, request.problem_id, draw.index) for draw in request.draws]


@dataclass(frozen=True, slots=True, eq=False)
class Prompt:
    request: Request
    ids: list[int]
    sampling: Resolved
    thinking: Format | None  # of the thinking that it leaves open
    maker: Prompts

    @property
    def stops(self) -> tuple[str, ...]:
        return (*self.request.decoding.stop, *self.maker.end_texts)

    @property
    def watched(self) -> bool:
        """Whether its replies need their tokens as they come, and not only at the end."""
        request = self.request
        early = self.stops or request.decoding.stop_loops
        return bool(early or request.stream or isinstance(request, StepRequest))

    @property
    def thinking_limit(self) -> int | None:
        """The length at which a reply has spent its thinking budget: see `Reply.forced`."""
        budget = self.sampling.thinking_token_budget
        if budget is None or self.thinking:
            return budget
        return budget + len(self.maker.open_thinking)

    def limit(self, draw: Draw) -> int:
        """The most tokens of this draw, with those that it already has."""
        return min(draw.length or self.sampling.max_tokens, self.maker.context - len(self.ids))


class Reply:
    """One draw's tokens. Log-probabilities are the model's own, before temperature and filters.

    It starts with the tokens that its draw has. If those leave no room, it has ended already.
    """

    def __init__(self, prompt: Prompt, draw: Draw) -> None:
        self.prompt, self.draw = prompt, draw
        self.key: Key = (prompt.request.problem_id, draw.index)
        self.ids = list(draw.token_ids)  # with the end-of-text token, if one came
        self.logprobs = list(draw.logprobs)
        self.top_count = prompt.request.decoding.top_logprobs or 0
        self._tops = bytearray()  # packed, for the tokens after those of its draw
        self.finish_reason: FinishReason | None = None
        self._limit = prompt.limit(draw)
        self._stops = () if draw.length else prompt.stops
        self._stop_after = prompt.request.stop_after
        self._one_step = isinstance(prompt.request, StepRequest) and not prompt.request.to_end
        self._closing: list[int] | None = None
        if len(self.ids) >= self._limit:
            self.finish_reason = "length"

    def forced(self) -> list[int]:
        """The tokens that must come next, to close thinking that has spent its budget.

        A backend draws no further than `prompt.thinking_limit` before it asks. It passes these to
        `force`, and goes on from them.
        """
        limit = self.prompt.thinking_limit
        if limit is None or len(self.ids) < limit or self.finish_reason:
            return []
        if self._closing is None:
            thinking = split(self._text(0, limit), self.prompt.thinking or False, cut_off=True)
            self._closing = (
                self.prompt.maker.closing(self.ids[:limit]) if thinking.unfinished else []
            )
        return self._closing[len(self.ids) - limit :]

    def force(self, ids: Sequence[int]) -> bool:
        """As `extend`, for tokens that the model did not draw. Each has a log-probability of 0."""
        return self.extend(ids, [0.0] * len(ids), not_drawn(len(ids), self.top_count))

    def extend(self, ids: Sequence[int], logprobs: Sequence[float] = (), tops: bytes = b"") -> bool:
        """Add new tokens; True once the reply has ended. Tokens past its end are dropped."""
        if self.finish_reason:
            return True
        seen = len(self.ids)
        self.ids += ids
        self.logprobs += logprobs
        self._tops += tops
        if len(self.ids) >= self._limit:
            self._end(self._limit, "stop" if self.draw.length else "length")
        if self.draw.length:
            return self.finish_reason is not None
        # Each rule sees only what the one before has left, so the earliest end wins.
        if self.prompt.request.decoding.stop_loops and (at := first_loop(self.ids, seen)):
            self._end(at, "loop")
        if ends := self.prompt.maker.end_tokens.intersection(self.ids[seen:]):
            self._end(min(self.ids.index(end, seen) for end in ends) + 1, "stop")
        if (self._stops or self._one_step) and (at := self._first_stop(seen)):
            self._end(at, "stop")
        return self.finish_reason is not None

    def candidate(self) -> Candidate:
        """The finished sample; "cancelled" if it has not ended."""
        reason, start = self.finish_reason or "cancelled", self.draw.start
        text = self._text(start, len(self.ids))
        text, opened = text[: self._cut(text)], self.prompt.thinking or False
        if self.draw.length or isinstance(self.prompt.request, StepRequest):
            return self._candidate(self._as_it_is(text, reason))
        maker = self.prompt.maker
        if not maker.hidden_tokens.isdisjoint(self.ids[start:]):
            shown = self._text(start, len(self.ids), controls=True)
            whole = read(shown[: self._cut(shown)], None, opened, reason)
            if whole.finish_reason in MALFORMED:  # the control tokens stay, to show why
                return self._candidate(whole)
        return self._candidate(read(text, None, opened, reason))

    def so_far(self) -> Candidate:
        """The unfinished sample. Later text and reasoning will begin with these."""
        text = without_partial(self._text(0, len(self.ids)).rstrip("\ufffd"), self._stops)
        text = settled(text, self.prompt.thinking or False)
        return self._candidate(self._as_it_is(text, "cancelled"))

    def unfinished(self) -> Candidate:
        """Only its tokens, from which another sampler can go on."""
        bare = self._candidate(Reading("", None, "cancelled", None))
        return replace(bare, token_ids=tuple(self.ids))

    def _as_it_is(self, text: str, reason: FinishReason) -> Reading:
        """For text that is not a whole reply, and so cannot be malformed."""
        opened = self.prompt.thinking or False
        if isinstance(self.prompt.request, StepRequest):
            return Reading(text, "" if opened else None, reason, None)
        return Reading(*split(text, opened)[:2], reason, format_name(text, opened))

    def _candidate(self, reading: Reading) -> Candidate:
        text, reasoning, reason, name, _ = reading
        kept, resumable = self.prompt.request.decoding.logprobs, self.prompt.request.resumable
        return Candidate(
            *self.key,
            text,
            reason,
            tokens=len(self.ids),
            reasoning=reasoning,
            prompt_tokens=len(self.prompt.ids),
            token_ids=tuple(self.ids) if kept or resumable or reason == "length" else None,
            logprobs=tuple(self.logprobs) if kept else None,
            thinking_format=name,
            top_logprobs=self._top_logprobs() if self.top_count else None,
        )

    def _top_logprobs(self) -> TopLogprobs:
        drawn = unpack(bytes(self._tops), self.top_count)
        return joined(self.draw.top_logprobs, drawn[: len(self.ids) - len(self.draw.token_ids)])

    def _end(self, length: int, reason: FinishReason) -> None:
        del self.ids[length:], self.logprobs[length:]
        self.finish_reason = reason

    def _text(self, start: int, end: int, *, controls: bool = False) -> str:
        ends = self.prompt.maker.end_tokens
        written = (token for token in self.ids[start:end] if token not in ends)
        return self.prompt.maker.chat.decode(written, controls=controls)

    def _cut(self, text: str) -> int | None:
        """Where a stop string, or the end of the step, cuts the text."""
        cuts = [at for stop in self._stops if (at := text.find(stop)) >= 0]
        if self._stop_after and (found := self._stop_after.search(text)):
            cuts.append(found.end())
        if self._one_step and (at := text.find(STEP_END, len(text) - len(text.lstrip()))) >= 0:
            cuts.append(at + len(STEP_END))
        return min(cuts, default=None)

    def _first_stop(self, seen: int) -> int | None:
        """The fewest tokens whose text is cut, given that the first `seen` are not."""
        stops, end = (*self._stops, *[STEP_END] * self._one_step), len(self.ids)
        # A token is at least a byte, so a new stop string lies within this tail.
        start = self.draw.start
        tail = self._text(max(start, seen - max(len(stop.encode()) for stop in stops)), end)
        cues = (*stops, *[_FENCE] * bool(self._stop_after))
        if not tail.startswith("\ufffd") and not any(cue in tail for cue in cues):
            return None
        if self._cut(self._text(start, end)) is None:
            return None
        while end - seen > 1:
            middle = (seen + end) // 2
            cut = self._cut(self._text(start, middle)) is not None
            seen, end = (seen, middle) if cut else (middle, end)
        return end
