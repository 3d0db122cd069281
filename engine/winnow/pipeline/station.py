"""The worker's side of a stage: one method that takes work and gives back results."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

from winnow.errors import EngineDied, WinnowError
from winnow.records import Candidate, Key
from winnow.stages import Request, SamplerInfo

Stage = Literal["sample", "check", "score"]
# Builds a Sampler, Checker or Scorer that may use this share of its card. It is pickled.
Recipe = Callable[[float], Any]

_COLLECT_SECONDS = 0.25
# Loading a model, or finishing one long sample, may take this many times as long as one call.
SLOW_FACTOR = 6


def is_fatal(error: BaseException) -> bool:
    """Whether a fresh worker would meet the same error."""
    return isinstance(error, WinnowError) and not isinstance(error, EngineDied)


class Station:
    def __init__(self, stage: Stage, recipe: Recipe, memory: float, patience: float) -> None:
        self.stage = stage
        self._engine = recipe(memory)
        self._patience = patience
        self._fruitless = 0.0  # seconds of sampling since the last result
        self.info: SamplerInfo | None = self._engine.info if stage == "sample" else None

    def work(self, *arguments: Any) -> tuple[list[Any], float]:
        """The results, and the seconds that they took.

        A sampler takes new requests and draws to cancel, and gives each candidate with its hashes,
        which spares the one driver making them. The others take groups.
        """
        start = time.monotonic()
        if self.stage == "sample":
            results = self._sample(*arguments)
        else:
            label = self._engine.check if self.stage == "check" else self._engine.score_groups
            results = [result for group in label(*arguments) for result in group]
        return results, time.monotonic() - start

    def _sample(self, requests: Sequence[Request], cancels: Sequence[Key]) -> list[Any]:
        start = time.monotonic()
        if requests:
            self._engine.submit(requests)
        if cancels:
            self._engine.cancel(cancels)
        results: list[Any] = self._engine.collect(_COLLECT_SECONDS)
        self._fruitless = 0.0 if results else self._fruitless + time.monotonic() - start
        if self._fruitless > SLOW_FACTOR * self._patience:
            raise EngineDied(f"no sample finished in {self._fruitless:.0f} s (see --stall-timeout)")
        return [(one, one.hashes if isinstance(one, Candidate) else ("", "")) for one in results]

    def close(self) -> None:
        if hasattr(self._engine, "close"):
            self._engine.close()
