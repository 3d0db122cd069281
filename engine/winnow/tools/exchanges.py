"""The three ways to give a sampler a call's result: as tokens, as messages, or as text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from winnow.records import Candidate, Turn
from winnow.replies import read
from winnow.sampling.text import Prompts, resolve
from winnow.stages import Draw, Request
from winnow.thinking import Format, as_written, format_named, opened_by
from winnow.tools import fenced
from winnow.tools.syntax import Fenced, Syntax, escaped_outputs, with_calls
from winnow.tools.transcript import rounds, schema
from winnow.top_logprobs import joined, not_drawn, unpack

# A sampler knows nothing of tools, so to it a turn that ends with a call may look malformed.
MAY_CALL = ("stop", "unrun_call", "only_thinking")


class Exchange(Protocol):
    def begin(self, request: Request) -> Request:
        """The request, with the tool on offer."""

    def go_on(self, request: Request, draw: Draw) -> Request:
        """For this draw's next turn. `request` is from `begin`, with the tokens that are left."""

    def read(self, request: Request, draw: Draw, drawn: Candidate) -> tuple[Turn, Candidate]:
        """The new turn, and the candidate with the whole sample's log-probabilities."""


class ByTokens:
    """For a local model. Its own tokens are never made again from text, so they stay cached."""

    def __init__(self, prompts: Prompts, syntax: Syntax) -> None:
        self._chat, self._ends, self._syntax = prompts.chat, prompts.end_tokens, syntax
        self._end_texts = prompts.end_texts

    def begin(self, request: Request) -> Request:
        keywords = {**self._syntax.template_kwargs, **(request.template_kwargs or {})}
        return replace(_offered(self._syntax, request), template_kwargs=keywords, resumable=True)

    def go_on(self, request: Request, draw: Draw) -> Request:
        if not draw.start:  # else another worker began this turn
            draw = self._with_results(draw, request.decoding.top_logprobs)
        # A sampler counts both limits from the start of the reply.
        decoding, budget = request.decoding, request.decoding.thinking_token_budget
        decoding = replace(
            decoding,
            max_tokens=draw.start + resolve(decoding).max_tokens,
            thinking_token_budget=None if budget is None else draw.start + budget,
        )
        return replace(request, draws=[draw], decoding=decoding)

    def _with_results(self, draw: Draw, k: int | None) -> Draw:
        *_, (turn, results) = rounds(draw.turns)
        ids = list(draw.token_ids)
        text = self._syntax.results(turn.tool_calls, list(escaped_outputs(self._chat, results)))
        if isinstance(self._syntax, Fenced):
            ends_line = self._decode(ids[-2:]).endswith("\n")  # the last may be an end token
            text = "\n" * (not ends_line) + fenced.OUTPUT + text
        added = self._chat.encode_continuation(text)
        if ids[-1] in self._ends and ids[-1] == added[0]:
            del added[0]
        elif ids[-1] in self._ends:
            del ids[-1]
        logprobs = [*draw.logprobs[: len(ids)], *[0.0] * len(added)] if draw.logprobs else ()
        turns = (*draw.turns[:-1], replace(draw.turns[-1], tokens=len(added)))
        if k and draw.top_logprobs:
            blank = unpack(not_drawn(len(added), k), k)
            draw = replace(draw, top_logprobs=joined(draw.top_logprobs[: len(ids)], blank))
        ids += added
        return replace(draw, token_ids=ids, logprobs=logprobs, turns=turns, start=len(ids))

    def read(self, request: Request, draw: Draw, drawn: Candidate) -> tuple[Turn, Candidate]:
        ids = (drawn.token_ids or ())[draw.start :]
        text = self._decode(ids)
        cuts = [
            at
            for stop in (*request.decoding.stop, *self._end_texts)
            if (at := text.find(stop)) >= 0
        ]
        text, opened = text[: min(cuts, default=None)], self._opened(request, draw)
        cut_off = drawn.finish_reason in ("length", "loop", "cancelled")
        whole = read(text, None, opened, drawn.finish_reason if cut_off else "stop")
        turn, reason = Turn("assistant", whole.text, whole.reasoning), whole.finish_reason
        if reason in MAY_CALL and (calling := self._syntax.read(text, opened)).tool_calls:
            turn = calling
        return replace(turn, tokens=len(ids)), replace(drawn, finish_reason=reason)

    def _decode(self, ids: Sequence[int]) -> str:
        return self._chat.decode((one for one in ids if one not in self._ends), controls=True)

    def _opened(self, request: Request, draw: Draw) -> Format | bool:
        """The thinking that this turn begins in. Fenced blocks lie within one turn."""
        prompt, prefix = request.prompt, request.prefix
        if isinstance(self._syntax, Fenced):
            prefix += fenced.so_far(draw.turns)
        elif draw.turns:
            *_, (turn, results) = rounds(draw.turns)
            return opened_by(self._syntax.results(turn.tool_calls, ["?"] * len(results))) or False
        if not isinstance(prompt, str):
            prompt = self._chat.render(prompt, template_kwargs=request.template_kwargs)
        return opened_by(prompt, prefix) or False


class ByMessages:
    """For an API's tool calls. Each turn goes back as it came, its thinking included."""

    def begin(self, request: Request) -> Request:
        return replace(request, tools=[schema()])

    def go_on(self, request: Request, draw: Draw) -> Request:
        assert not isinstance(request.prompt, str)
        first, *rest = draw.turns
        if request.prefix:
            sent = {**(first.verbatim or {})}
            sent["content"] = request.prefix + sent.get("content", first.content)
            first = replace(first, verbatim=sent)
        return replace(request, prompt=(*request.prompt, first, *rest), draws=[draw], prefix="")

    def read(self, request: Request, draw: Draw, drawn: Candidate) -> tuple[Turn, Candidate]:
        turn = drawn.turns[0] if drawn.turns else Turn("assistant", drawn.text, drawn.reasoning)
        if drawn.finish_reason in MAY_CALL and not drawn.turns:  # no parser took its calls out
            turn = with_calls(turn)
            if turn.tool_calls and turn.reasoning:
                turn = replace(turn, verbatim={"reasoning_content": turn.reasoning})
        return replace(turn, tokens=drawn.tokens), _with_earlier_logprobs(drawn, draw)


class ByText:
    """For fenced blocks from a server or a class of the user's: it continues its own reply."""

    def __init__(self, syntax: Fenced) -> None:
        self._syntax = syntax

    def begin(self, request: Request) -> Request:
        return _offered(self._syntax, request)

    def go_on(self, request: Request, draw: Draw) -> Request:
        return replace(request, prefix=request.prefix + fenced.so_far(draw.turns), draws=[draw])

    def read(self, request: Request, draw: Draw, drawn: Candidate) -> tuple[Turn, Candidate]:
        turn = Turn("assistant", drawn.text, drawn.reasoning, tokens=drawn.tokens)
        if drawn.finish_reason in MAY_CALL:
            raw = request.prompt if isinstance(request.prompt, str) else ""
            opened = opened_by(raw, request.prefix) or False
            format = format_named(drawn.thinking_format)
            calling = self._syntax.read(
                as_written(drawn.text, drawn.reasoning, format, opened), opened
            )
            turn = replace(calling, tokens=drawn.tokens) if calling.tool_calls else turn
        return turn, _with_earlier_logprobs(drawn, draw)


def _offered(syntax: Syntax, request: Request) -> Request:
    decoding = replace(request.decoding, stop=(*request.decoding.stop, *syntax.stop))
    prompt = syntax.offered(request.prompt)
    return replace(request, prompt=prompt, decoding=decoding, stop_after=syntax.stop_after)


def _with_earlier_logprobs(drawn: Candidate, draw: Draw) -> Candidate:
    return replace(
        drawn,
        token_ids=(*draw.token_ids, *(drawn.token_ids or ())) or None,
        logprobs=(*draw.logprobs, *(drawn.logprobs or ())) or None,
        top_logprobs=joined(draw.top_logprobs, drawn.top_logprobs),
    )
