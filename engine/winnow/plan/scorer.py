"""`winnow.Scorer`: a critic or reward model, with the sampler that its written critiques need."""

import logging
from pathlib import Path
from typing import Any

from winnow import scoring
from winnow.config.base import settings_of
from winnow.config.job import Job
from winnow.config.models import CRITIC, Precision
from winnow.config.scoring import ScoringConfig
from winnow.errors import BackendFailed
from winnow.plan.graders import describe_grader
from winnow.plan.samplers import SamplerPlan, plan_workers
from winnow.runtime.gpus import gpu_bytes
from winnow.stages import Sampler

log = logging.getLogger(__name__)


class Scorer(scoring.ModelScorer):
    """A critic or reward model, ready to score.

    `settings` are the scoring flags with underscores, such as `readout`, `critique` and `dtype`.
    `memory` is the share of a GPU that it may use.
    """

    def __init__(self, model: str | Path, *, memory: float = 0.9, **settings: Any) -> None:
        known = settings_of(ScoringConfig, Precision)
        job = Job({name: settings.get(name) for name in known} | {"critic": model})
        self._writer: Sampler | None = None
        if job.scoring.critique == "written":
            writer = describe_grader(job, CRITIC, gpu_bytes()).model
            self._writer = _load(plan_workers(writer), memory) if writer else None
        super().__init__(model, memory=memory, sampler=self._writer, **settings)

    def close(self) -> None:
        super().close()
        if self._writer is not None:
            self._writer.close()
            self._writer = None


def _load(plan: SamplerPlan, memory: float) -> Sampler:
    try:
        return plan.recipe(memory)
    except BackendFailed as error:
        if plan.fallback is None:
            raise
        log.warning("%s failed, so %s takes over: %s", plan.backend, plan.fallback.backend, error)
    return _load(plan.fallback, memory)
