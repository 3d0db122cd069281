"""The endpoint's worker that writes. Tokenising and model work happen only in workers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

from winnow.config.sampling import EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.model.chat import Chat
from winnow.records import Candidate, Failure, Problem
from winnow.runtime.adapters import SamplerWorker
from winnow.runtime.worker import Call, Recipe, Results
from winnow.sampling.text import Streaming
from winnow.scoring.plan import ScorerSpec
from winnow.stages import Request, Sampler

if TYPE_CHECKING:
    from winnow.scoring.written import CritiquePrompts

_STEP_SECONDS = 0.025  # a new request waits up to two of these to join a busy sampler


@dataclass(frozen=True, slots=True)
class Output:
    """A sample, whole or as far as it has been drawn."""

    candidate: Candidate
    finished: bool
    pieces: Sequence[bytes] = ()  # each token's text, where log-probabilities were asked for


@dataclass(frozen=True)
class Critic:
    plan: ScorerSpec
    config: ScoringConfig


@dataclass(frozen=True, slots=True, kw_only=True)
class CritiqueRequest(Request):
    """Only its name, draw and `stream` count. The worker has the tokenizer, and makes the rest."""

    problem: Problem
    response: str


class WriterWorker(SamplerWorker[Output]):
    def __init__(
        self, engine: EngineConfig, critic: Critic | None, recipe: Recipe[Sampler], memory: float
    ) -> None:
        super().__init__(recipe(memory), lambda one: self._output(one, True), _STEP_SECONDS)
        self._engine, self._critic = engine, critic
        self._piece = cache(self._spell)

    def step(self, call: Call[Request]) -> Results[Output]:
        """Also gives the streams' text so far."""
        made = [(ticket, self._completed(request)) for ticket, request in call.parcels]
        requests = [(ticket, one) for ticket, one in made if isinstance(one, Request)]
        results = super().step(Call(requests, call.cancelled))
        results.finished += [(ticket, one) for ticket, one in made if isinstance(one, Failure)]
        if isinstance(self._sampler, Streaming):
            results.partial = [
                (self.tickets[one.problem_id, one.index], self._output(one, False))
                for one in self._sampler.so_far()
            ]
        return results

    def _completed(self, request: Request) -> Request | Failure:
        if not isinstance(request, CritiqueRequest):
            return request
        made = self._critiques.request(request.problem_id, request.problem, request.response)
        if isinstance(made, Failure):
            return made
        return replace(made[0], draws=request.draws, stream=request.stream)

    def _output(self, candidate: Candidate, finished: bool) -> Output:
        spelled = candidate.token_ids if candidate.logprobs is not None else None
        return Output(candidate, finished, list(map(self._piece, spelled or ())))

    @cached_property
    def _critiques(self) -> "CritiquePrompts":
        from winnow.scoring.encoder import Encoder
        from winnow.scoring.written import CritiquePrompts

        assert self._critic is not None
        plan, config = self._critic.plan, self._critic.config
        return CritiquePrompts(plan, config, Encoder(plan, config.truncate))

    @cached_property
    def _chat(self) -> Chat:
        return Chat.of(self._engine)

    def _spell(self, token: int) -> bytes:
        """A token's bytes, which may be only part of a character. A control token has none."""
        text = self._chat.decode([token])
        if "\ufffd" not in text:
            return text.encode()
        name = self._chat.tokenizer.convert_ids_to_tokens(token)
        if re.fullmatch(r"<0x[0-9A-F]{2}>", name):
            return bytes.fromhex(name[3:5])
        return bytes(map(_BYTES.__getitem__, name)) if set(name) <= _BYTES.keys() else text.encode()


# Byte-level BPE spells a visible byte as itself, and the others, in order, from U+0100.
_HIDDEN = (*range(33), *range(127, 161), 173)
_BYTES = {chr(256 + _HIDDEN.index(b) if b in _HIDDEN else b): b for b in range(256)}
