"""The stages of a job: one class each, which joins a plain worker class to the run."""

from typing import Any

from winnow.pipeline.stages.base import Stage
from winnow.pipeline.stages.check import CheckStage
from winnow.pipeline.stages.grade import JudgeStage, ScoreStage
from winnow.pipeline.stages.sample import SampleStage
from winnow.pipeline.stages.verify import VerifyStage

# In the order in which a sample passes them. Each says whether a plan has it.
STAGES: list[type[Stage[Any, Any]]] = [SampleStage, CheckStage, VerifyStage, ScoreStage, JudgeStage]
