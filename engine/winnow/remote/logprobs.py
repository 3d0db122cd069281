"""A reply's log-probabilities, from the shapes of the chat route and of the raw route."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any, Self

import pyarrow as pa

from winnow.top_logprobs import POSITION, TopLogprobs, joined

_BY_ID = "token_id:"  # how vLLM spells a token when it is asked for ids
_HELD_POSITIONS = 64  # as Python objects, before they are packed


class Logprobs:
    def __init__(self) -> None:
        self.drawn: list[float] = []
        self.token_ids: list[int] = []  # if the server spells its tokens by id
        self._packed: list[TopLogprobs] = []
        self._held: list[list[tuple[int | None, str | None, float]]] = []
        self._has_tops = False

    def add(self, found: Mapping[str, Any]) -> Self:
        """`found` is the `logprobs` of a choice, or of one chunk of a stream."""
        if values := found.get("token_logprobs"):
            tokens, tops = found.get("tokens") or (), found.get("top_logprobs") or ()
            for logprob, token, top in zip_longest(values, tokens, tops):
                self._add(token, logprob, (top or {}).items())
            return self
        for one in found.get("content") or ():
            top = ((other["token"], other["logprob"]) for other in one.get("top_logprobs") or ())
            self._add(one.get("token"), one["logprob"], top)
        return self

    def tops(self) -> TopLogprobs | None:
        return joined(*self._packed, pa.array(self._held, POSITION)) if self._has_tops else None

    def _add(self, token: str | None, logprob: float, top: Iterable[tuple[str, float]]) -> None:
        self.drawn.append(float(logprob))
        if token and token.startswith(_BY_ID):
            self.token_ids.append(int(token.removeprefix(_BY_ID)))
        self._held.append([_entry(*pair) for pair in sorted(top, key=lambda pair: -pair[1])])
        self._has_tops |= bool(self._held[-1])
        if len(self._held) == _HELD_POSITIONS:
            self._packed.append(pa.array(self._held, POSITION))
            self._held = []


def _entry(token: str, logprob: float) -> tuple[int | None, str | None, float]:
    if token.startswith(_BY_ID):
        return int(token.removeprefix(_BY_ID)), None, logprob
    return None, token.encode(errors="replace").decode(), logprob
