"""The sampler's side of the loop of turns.

A draw comes back as soon as the model has made a call, with the finish reason "tool_calls", and
the sampler holds nothing more of it. It is submitted again with the results among its `turns`.
"""

from collections.abc import Collection, Sequence, Set
from dataclasses import replace

from winnow.records import Candidate, Failure, FinishReason, Key, Turn
from winnow.stages import Draw, Request, Resumable, Sampler, SamplerInfo
from winnow.tools.exchanges import MAY_CALL, Exchange
from winnow.tools.transcript import count_calls, numbered


class TurnSampler:
    def __init__(self, sampler: Sampler, exchange: Exchange, max_calls: int) -> None:
        self._sampler, self._exchange, self._max_calls = sampler, exchange, max_calls
        # Each draw as the sampler has it, and the limit on its whole sample.
        self._drawing: dict[Key, tuple[Request, Draw, int | None]] = {}

    @property
    def info(self) -> SamplerInfo:
        return self._sampler.info

    def submit(self, requests: Sequence[Request]) -> None:
        for request in requests:
            limit, first = request.decoding.max_tokens, self._exchange.begin(request)
            fresh = [draw for draw in request.draws if not draw.turns]
            if fresh:  # together, to share their prompt
                self._send(replace(first, draws=fresh), limit)
            for draw in (draw for draw in request.draws if draw.turns):
                left = limit and limit - (_tokens(draw.turns) or 0)
                later = replace(first, decoding=replace(first.decoding, max_tokens=left))
                self._send(self._exchange.go_on(later, draw), limit)

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        results = list(filter(None, map(self._read, self._sampler.collect(timeout))))
        # The sampler may be keeping their cache for a next turn.
        if ended := [(one.problem_id, one.index) for one in results if not is_paused(one)]:
            self._sampler.cancel(ended)
        return results

    def cancel(self, keys: Collection[Key]) -> None:
        self._sampler.cancel(keys)

    def unfinished(self, keys: Set[Key]) -> list[Candidate]:
        """Only a local model can go on within a turn. `extra` says where that began."""
        local = {key for key in keys if self._drawing[key][0].resumable}
        found = []
        for one in self._sampler.unfinished(local) if isinstance(self._sampler, Resumable) else ():
            _, draw, _ = self._drawing[one.problem_id, one.index]
            tokens = (_tokens(draw.turns) or 0) + len(one.token_ids or ()) - draw.start
            found.append(replace(one, turns=draw.turns, tokens=tokens, extra={"start": draw.start}))
        return found

    def close(self) -> None:
        self._sampler.close()

    def _send(self, request: Request, limit: int | None) -> None:
        for draw in request.draws:
            self._drawing[request.problem_id, draw.index] = request, draw, limit
        self._sampler.submit([request])

    def _read(self, drawn: Candidate | Failure) -> Candidate | Failure | None:
        request, draw, limit = self._drawing.pop((drawn.problem_id, drawn.index))
        if isinstance(drawn, Candidate):
            turn, drawn = self._exchange.read(request, draw, drawn)
            return self._with_turn(request, draw, drawn, turn, limit)
        if not (draw.turns and drawn.kind == "too_long"):
            return drawn
        if request.decoding.max_tokens and not request.resumable:
            # A server refuses a limit that passes its context. With none, it fills the context.
            self._send(replace(request, decoding=replace(request.decoding, max_tokens=None)), limit)
            return None
        full = Candidate(drawn.problem_id, drawn.index, "", "length")
        return self._with_turn(request, draw, full, Turn("assistant", "", tokens=0), limit)

    def _with_turn(
        self, request: Request, draw: Draw, drawn: Candidate, turn: Turn, limit: int | None
    ) -> Candidate:
        turns, reason = draw.turns, drawn.finish_reason
        tokens = _tokens([*turns, turn])
        if turn.tool_calls:
            turns, turn = (*turns, numbered(turn, turns)), Turn("assistant", "")
            if reason in MAY_CALL:  # or the sample ends here, as malformed
                reason = self._after_call(turns, tokens, limit)
        if reason != "tool_calls":
            turns = tuple(replace(one, verbatim=None) for one in turns)
        # A cut-off sample can be continued only if it has no interpreter to lose.
        needs_ids = reason == "tool_calls" or (reason == "length" and not turns)
        return replace(
            drawn,
            text=turn.content,
            reasoning=turn.reasoning,
            finish_reason=reason,
            tokens=tokens,
            turns=turns,
            token_ids=drawn.token_ids if needs_ids or request.decoding.logprobs else None,
        )

    def _after_call(
        self, turns: Sequence[Turn], tokens: int | None, limit: int | None
    ) -> FinishReason:
        if count_calls(turns) > self._max_calls:
            return "tool_limit"
        return "length" if limit and (tokens or 0) >= limit else "tool_calls"


def is_paused(result: Candidate | Failure) -> bool:
    return isinstance(result, Candidate) and result.finish_reason == "tool_calls"


def _tokens(turns: Sequence[Turn]) -> int | None:
    """That the model wrote. None if its API does not say."""
    counts = [turn.tokens for turn in turns if turn.role == "assistant"]
    return None if None in counts else sum(filter(None, counts))
