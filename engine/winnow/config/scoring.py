"""Settings of the score stage."""

from dataclasses import dataclass
from typing import Literal

from winnow.config.base import Settings, setting


@dataclass(frozen=True, kw_only=True)
class ScoringConfig(Settings):
    critic: str | None = setting(None, "The critic or reward model: a Hugging Face name or folder.")
    readout: Literal["critic", "outcome", "steps", "logprob"] | None = setting(
        None, "What is read from the model. [default: by its config]"
    )
    critique: Literal["one-pass", "written", "cascade"] = setting(
        "one-pass", "written analyses, then grades; cascade writes only where the choice is close."
    )
    hide_reference: bool = setting(False, "Grade without showing the critic the reference.")
