"""`winnow.Scorer`: a critic or reward model, with the sampler that its written critiques need."""

import logging
from pathlib import Path
from typing import Any

from winnow import scoring
from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.errors import BackendFailed
from winnow.plan.samplers import SamplerPlan, plan_choice
from winnow.runtime.gpus import gpu_bytes
from winnow.sampling.choose import choose
from winnow.stages import Sampler

log = logging.getLogger(__name__)

_CASCADE_WRITING_SHARE = 2 / 3  # its sampler holds a cache as well as a second copy of the weights


class Scorer(scoring.ModelScorer):
    """A critic or reward model, ready to score.

    `settings` are the scoring flags with underscores, such as `readout`, `critique` and `dtype`.
    `memory` is the share of a GPU that it may use.
    """

    def __init__(self, model: str | Path, *, memory: float = 0.9, **settings: Any) -> None:
        config = ScoringConfig.pick(settings | {"critic": model})
        self._writer: Sampler | None = None
        if config.critique != "one-pass":
            precision = Precision.pick(settings)
            scoring.describe(config, precision)  # refuse bad settings before anything loads
            writing, memory = divide_memory(config, memory)
            self._writer = _load(plan_critiques(config, precision, gpu_bytes()), writing)
        super().__init__(model, memory=memory, sampler=self._writer, **settings)

    def close(self) -> None:
        super().close()
        if self._writer is not None:
            self._writer.close()
            self._writer = None


def plan_critiques(config: ScoringConfig, precision: Precision, gpu: int | None) -> SamplerPlan:
    """The sampler on which the critic writes. `gpu` is one GPU's bytes, or None with no GPU."""
    engine = EngineConfig(
        model=config.critic,
        backend=config.critic_backend,
        max_model_len=config.critic_max_len,
        tensor_parallel_size=scoring.footprint(config, precision, gpu).gpus,
    )
    decoding = Decoding(max_tokens=config.critique_tokens)
    choice = choose(engine, decoding, precision, RemoteConfig(), gpu_bytes=gpu)
    return plan_choice(choice, engine, decoding, precision)


def divide_memory(config: ScoringConfig, memory: float) -> tuple[float, float]:
    """The shares of the sampler that writes, and of the one-pass model if there is one."""
    if config.critique == "written":
        return memory, memory
    return memory * _CASCADE_WRITING_SHARE, memory * (1 - _CASCADE_WRITING_SHARE)


def _load(plan: SamplerPlan, memory: float) -> Sampler:
    try:
        return plan.recipe(memory)
    except BackendFailed as error:
        if plan.fallback is None:
            raise
        log.warning("%s failed, so %s takes over: %s", plan.backend, plan.fallback.backend, error)
    return _load(plan.fallback, memory)
