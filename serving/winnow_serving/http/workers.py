"""The stages as their actors hold them. Tokenising and model work happen only in here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from winnow.config.checking import CheckConfig
from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.model.chat import Chat
from winnow.model.checkpoint import locate
from winnow.records import Candidate, Failure, Key
from winnow.sampling.choose import make_sampler
from winnow.sampling.text import Streaming
from winnow.stages import Checker, GroupScorer, Request

_STEP_SECONDS = 0.04  # the longest that a new request waits to join a busy sampler


def checker(config: CheckConfig) -> Checker:
    from winnow.answers import make_checker

    return make_checker(config)


def scorer(config: ScoringConfig, precision: Precision, memory: float) -> GroupScorer:
    from winnow.scoring import make_scorer

    return make_scorer(config, precision, memory=memory)


@dataclass(frozen=True, slots=True)
class Sample:
    candidate: Candidate
    finished: bool
    pieces: Sequence[bytes] = ()  # each token's text, where log-probabilities were asked for


class Writer:
    def __init__(
        self, backend: str, engine: EngineConfig, precision: Precision, memory: float
    ) -> None:
        self._sampler = make_sampler(backend, engine, precision, memory=memory)
        self._model = str(engine.model)
        self._piece = cache(self._spell)

    def slots(self) -> int:
        return self._sampler.info.slots

    def step(self, requests: Sequence[Request], unwanted: Sequence[Key]) -> list[Sample | Failure]:
        """Work a moment; give what has finished, and the streams' text so far."""
        sampler = self._sampler
        sampler.submit(requests)
        if unwanted:
            sampler.cancel(unwanted)
        finished = sampler.collect(_STEP_SECONDS)
        growing = sampler.so_far() if isinstance(sampler, Streaming) else []
        return [
            *(one if isinstance(one, Failure) else self._sample(one, True) for one in finished),
            *(self._sample(one, False) for one in growing),
        ]

    def _sample(self, candidate: Candidate, finished: bool) -> Sample:
        return Sample(candidate, finished, list(map(self._piece, candidate.token_ids or ())))

    @cached_property
    def _chat(self) -> Chat:
        return Chat(locate(self._model))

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
