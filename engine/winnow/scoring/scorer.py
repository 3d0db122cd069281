"""The scorer that users and the job hold: it finds the distinct work, and hands it on."""

import gc
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self

from winnow.config.files import refuse_unknown
from winnow.config.models import Precision
from winnow.config.scoring import Readout, ScoringConfig
from winnow.errors import InputError, WinnowError
from winnow.grading import Grading
from winnow.records import Failure, Group, Problem, Score
from winnow.scoring.plan import make_plan
from winnow.stages import Sampler
from winnow.thinking import split

if TYPE_CHECKING:
    from winnow.scoring.formats import Solution
    from winnow.scoring.one_pass import OnePass

_log = logging.getLogger(__name__)

LOW_GRADE_MASS = 0.5


class ModelScorer:
    """A critic or reward model, ready to score.

    `settings` are the scoring flags with underscores, such as `readout`, `truncate` and `dtype`.
    `memory` is the share of a GPU that it may use. Written critiques need a `sampler` that runs
    the same model, which stays the caller's to close. `score` hides a response's thinking, as a
    job does, unless `score_reasoning` is set.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        memory: float = 0.9,
        sampler: Sampler | None = None,
        score_reasoning: bool = False,
        **settings: Any,
    ) -> None:
        known = (ScoringConfig().stored().keys() | Precision().stored().keys()) - {"critic"}
        refuse_unknown(settings, known, "unknown setting")
        if not 0 < memory <= 1:
            raise InputError(f"memory must be a share above 0 and at most 1, not {memory}")
        self._config = config = ScoringConfig.pick(settings | {"critic": model})
        precision = Precision.pick(settings)
        plan = make_plan(config, precision)
        if config.critique != "one-pass" and sampler is None:
            raise InputError(f"{config.critique} critiques need a sampler, as `winnow score` gives")
        self.readout: Readout = plan.readout
        self.used: Mapping[str, Any] = {}  # the backend and its settings, for the manifest
        self._warned_of_mass, self._with_reasoning = False, score_reasoning
        self._one_pass: OnePass | None = None
        self._written: Grading[Score] | None = None

        from winnow.scoring import encoder, load, written

        encoding = encoder.Encoder(plan, config.truncate)
        if config.critique == "written" and sampler is not None:
            self._written = Grading(sampler, written.CritiquePrompts(plan, config, encoding).ask)
            self.used = {"backend": sampler.info.backend, **sampler.info.used}
        else:
            self._one_pass, self.used = load.load(plan, config, precision, encoding, memory)

    def score(
        self, problem: str, responses: Iterable[str], reference: str | float | None = None
    ) -> list[Score | Failure]:
        """One score a response, in order, or the failure that stands in its place."""
        if not isinstance(problem, str) or isinstance(responses, str):
            raise InputError("score takes a problem's text and a list of responses")
        asked = Problem("", problem, None if reference is None else str(reference))
        if not self._with_reasoning:
            responses = (split(one).text if isinstance(one, str) else one for one in responses)
        return self.score_groups([Group(asked, list(responses))])[0]

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score | Failure]]:
        """Score many problems' responses together, which fills the batches."""
        items, places = self._distinct(groups)
        if self._one_pass is not None:
            results = self._one_pass.score(items)
            self._check_grade_mass(results)
        elif self._written is not None:
            results = self._written.grade_all(items)
        else:
            raise WinnowError("this scorer is closed")
        return [[_NOT_TEXT if p is None else results[p] for p in group] for group in places]

    def close(self) -> None:
        """Free the model's memory, on the GPU too."""
        if self._one_pass is not None and hasattr(self._one_pass.model, "close"):
            self._one_pass.model.close()
        loaded, self._one_pass, self._written = self._one_pass is not None, None, None
        if loaded:
            import torch

            gc.collect()
            torch.cuda.empty_cache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _distinct(self, groups: Sequence[Group]) -> tuple[list["Solution"], list[list[int | None]]]:
        """Each distinct input once, those that share a prefix together; and each response's."""
        from winnow.scoring.formats import Solution

        shown = self.readout == "critic" and not self._config.hide_reference
        keys = [
            (g.problem.text, g.problem.reference if shown else None, tuple(g.problem.history))
            for g in groups
        ]
        asked: dict[tuple[Any, ...], dict[str, int]] = {key: {} for key in keys}
        for key, group in zip(keys, groups, strict=True):
            asked[key].update((text, 0) for text in group.responses if isinstance(text, str))
        items: list[Solution] = []
        for (text, reference, history), responses in asked.items():
            problem = Problem("", text, reference, history=history)
            for response in sorted(responses):
                responses[response] = len(items)
                items.append(Solution(problem, response))
        return items, [
            [asked[key][text] if isinstance(text, str) else None for text in group.responses]
            for key, group in zip(keys, groups, strict=True)
        ]

    def _check_grade_mass(self, results: Sequence[Score | Failure]) -> None:
        masses = [
            r.grade_mass for r in results if isinstance(r, Score) and r.grade_mass is not None
        ]
        if masses and not self._warned_of_mass and sum(masses) < LOW_GRADE_MASS * len(masses):
            self._warned_of_mass = True
            _log.warning(
                "%s puts only %.0f%% of its probability on a grade, so its scores say little: "
                "use a stronger critic, or train one with `winnow train critic`",
                *(self._config.critic, 100 * sum(masses) / len(masses)),
            )


_NOT_TEXT = Failure("error", "the response is not text")


def make_scorer(config: ScoringConfig, precision: Precision, *, memory: float = 0.9) -> ModelScorer:
    settings = asdict(config) | asdict(precision)
    return ModelScorer(settings.pop("critic"), memory=memory, **settings)
