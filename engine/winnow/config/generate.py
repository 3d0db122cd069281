"""Settings of the problem generator."""

from dataclasses import dataclass, replace
from typing import Literal

from winnow.config.base import Settings, Spec, setting, settings_of
from winnow.config.data import DataConfig
from winnow.config.hosting import HostConfig
from winnow.config.job import SETTINGS, PromptConfig
from winnow.config.models import MODEL_SETTINGS
from winnow.config.overlap import ExcludeConfig
from winnow.errors import InputError

_PROMPT = Spec(
    "Asks for a new problem, with {problem} for the seed: text or @file.", from_file=True
)
# Those of the job in which a model writes problems. Its seed is that of `GenerateConfig`.
WRITER_SETTINGS = {
    **MODEL_SETTINGS,
    **settings_of(DataConfig, ExcludeConfig, HostConfig, PromptConfig, but=["seed"]),
    **{
        name: SETTINGS[name] for name in ("retry_failed", "redraw_cut_off", "reset", "drop_missing")
    },
    "prompt": replace(SETTINGS["prompt"], default=None, spec=_PROMPT),
    "n": replace(SETTINGS["n"], spec=Spec("New problems for each seed.")),
}


@dataclass(frozen=True, kw_only=True)
class GenerateConfig(Settings):
    count: int = setting(1000, "How many problems.", least=1)
    seed: int = setting(0, "The same seed gives the same problems.", least=0)
    split: Literal["train", "test"] = setting(
        "train", "No problem is in both splits, whatever the seeds."
    )
    kind: tuple[str, ...] = setting((), "Only this kind or subject. May be repeated.")
    min_level: int = setting(1, "The easiest level.", least=1, most=5)
    max_level: int = setting(5, "The hardest level.", least=1, most=5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_level > self.max_level:
            raise InputError("--min-level must not be above --max-level")
