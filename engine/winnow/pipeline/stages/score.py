"""The score stage."""

from collections.abc import Sequence
from dataclasses import replace

from winnow.config.job import JobConfig
from winnow.pipeline.stages.base import GradeStage
from winnow.pipeline.state import Sample
from winnow.records import Group, Score
from winnow.runtime.worker import Backend
from winnow.selection.keeping import Outcome
from winnow.selection.prompts import reply_prefix


class ScoreStage(GradeStage[Score]):
    name = "score"
    # A problem's candidates share their prefix in one batch, and a cascade compares them there.
    together = whole_groups = True

    def __init__(
        self,
        backends: Sequence[Backend[Group, Score]],
        maker: str,
        config: JobConfig,
        *,
        decider: bool,
    ) -> None:
        only_keepable = config.score_only == "correct"
        super().__init__(backends, maker, decider=decider, only_keepable=only_keepable)
        self._with_reasoning = config.score_reasoning

    def pack(self, samples: list[Sample]) -> Group:
        problem = samples[0].state.problem
        candidates = [sample.candidate for sample in samples if sample.candidate]
        texts = (one.full_text if self._with_reasoning else one.solution for one in candidates)
        prefix = reply_prefix(problem)
        return Group(replace(problem, extra={}), [prefix + text for text in texts])

    def apply(self, label: Score, outcome: Outcome, sample: Sample) -> None:
        if self.decider:
            outcome.score = label.value
