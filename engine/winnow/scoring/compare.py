"""Our scores beside those of transformers, for `winnow doctor`."""

import gc
from dataclasses import dataclass, replace

import torch

from winnow.config.models import Precision
from winnow.config.scoring import ScoringConfig
from winnow.errors import WinnowError
from winnow.model.weights import default_device
from winnow.records import Failure, Problem
from winnow.scoring.encoder import Encoder
from winnow.scoring.fallback import TransformersModel
from winnow.scoring.formats import Solution
from winnow.scoring.one_pass import OnePass
from winnow.scoring.packed import PackedModel
from winnow.scoring.plan import make_plan

_SUM = Problem("", "What is 17 + 26?", "43")
_ROOT = Problem("", "Solve $3x - 5 = 16$.", "7")
_ITEMS = (
    Solution(_SUM, "17 + 20 = 37.\n\n37 + 6 = 43.\n\nThe answer is \\boxed{43}."),
    Solution(_SUM, "17 + 20 = 37.\n\n37 + 6 = 42.\n\nThe answer is \\boxed{42}."),
    Solution(_SUM, "I do not know."),
    Solution(_ROOT, "Add 5: $3x = 21$.\n\nDivide by 3: $x = \\boxed{7}$."),
    Solution(_ROOT, "Subtract 5: $3x = 11$, so $x = \\boxed{11/3}$."),
)


@dataclass(frozen=True)
class BackendScores:
    readout: str
    preset: str
    fallback: str | None  # why the packed pass cannot run this model; `packed` is then empty
    packed: list[float]
    transformers: list[float]

    @property
    def largest_difference(self) -> float | None:
        pairs = zip(self.packed, self.transformers, strict=False)
        return max((abs(ours - theirs) for ours, theirs in pairs), default=None)


def compare(config: ScoringConfig, precision: Precision) -> BackendScores:
    """Score a few texts packed, and then one by one on transformers, which is never in FP8."""
    plan = make_plan(config, precision)
    encoder = Encoder(plan, config.truncate)

    def values(kind: type[PackedModel | TransformersModel], precision: Precision) -> list[float]:
        gc.collect()  # the GPU may have room for only one copy of the model
        torch.cuda.empty_cache()
        model = kind(plan, precision, default_device())
        found = []
        for score in OnePass(plan, encoder, model, model.batch_tokens(0.9)).score(_ITEMS):
            if isinstance(score, Failure):
                raise WinnowError(f"{config.critic} cannot score a short text: {score.message}")
            found.append(score.value)
        return found

    packed = [] if plan.fallback else values(PackedModel, precision)
    unpacked = values(TransformersModel, replace(precision, quantization=None))
    return BackendScores(plan.readout, plan.preset.name, plan.fallback, packed, unpacked)
