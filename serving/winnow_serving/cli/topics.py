"""A long `--help`, in sections by topic."""

from inspect import get_annotations
from typing import Any

import click

from winnow.config.base import Settings

# In the order shown. An entry is a settings class, for the flags that it declares itself; or
# Class.setting, for one that belongs elsewhere; or a flag that a command declares by hand.
TOPICS = {
    "Endpoint": ("ServeConfig",),
    "Input": (
        *("CandidatesConfig", "CheckFileConfig", "DataConfig", "FileConfig", "ExcludeConfig"),
        "JobConfig.drop_missing",
    ),
    "Benchmark": ("TableConfig", "EvalConfig", "MathUserEvalConfig"),
    "Model": ("EngineConfig", "Precision"),
    "API server, quotas and cost": ("RemoteConfig",),
    "Prompt": ("PromptConfig",),
    "How many samples": ("StoppingConfig",),
    "Sampling": (
        *("--temperature", "--max-tokens", "--reasoning-effort"),
        *("Decoding", "PromptConfig.seed", "SearchConfig"),
    ),
    "Tools": ("ToolConfig",),
    "Checking": ("CheckConfig", "MajorityConfig"),
    "Verifier model": ("VerifierConfig",),
    "Scoring": (
        *("ScoringConfig", "JobConfig.score_only", "JobConfig.score_reasoning"),
        "ServeConfig.score_reasoning",
    ),
    "Judge": ("JudgeConfig", "JobJudge", "JudgeOverrides"),
    "What is kept": ("ChoiceConfig", "ExportConfig.min_gap"),
    "Output": ("_Format", "ChoiceConfig.thinking", "ChoiceConfig.carry", "ExportConfig"),
    "Critic's examples": ("CriticConfig", "CriticDataConfig"),
    "The loop": ("ImproveConfig",),
    "Training": ("TrainConfig", "SftConfig", "DpoConfig"),
    "Running": (
        *("HostConfig", "JobConfig", "LaunchConfig", "CheckFileConfig.workers"),
        "ServeConfig.replicas",
    ),
}
_TOPIC_OF = {entry: topic for topic, entries in TOPICS.items() for entry in entries}
_RANK = {entry: rank for rank, entry in enumerate(_TOPIC_OF)}


def entry_for(cls: type[Settings], name: str) -> str:
    """A setting's entry in `TOPICS`. One that is not there stays among the command's options."""
    owner = next(base for base in cls.__mro__ if name in get_annotations(base)).__name__
    return own if (own := f"{owner}.{name}") in _TOPIC_OF else owner


class SettingOption(click.Option):
    def __init__(self, *args: Any, entry: str, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.entry = entry


class TopicCommand(click.Command):
    """Lists its own options, then the topic of its first setting, then the other topics."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[int, tuple[str, str]]]] = {"Options": []}
        for param in self.get_params(ctx):
            if record := param.get_help_record(ctx):
                entry = param.entry if isinstance(param, SettingOption) else param.opts[0]
                rows = sections.setdefault(_TOPIC_OF.get(entry, "Options"), [])
                rows.append((_RANK.get(entry, 0), record))
        for title in dict.fromkeys([*list(sections)[:2], *TOPICS]):
            if title in sections:
                rows = sorted(sections[title], key=lambda row: row[0])
                with formatter.section(title):
                    formatter.write_dl([record for _, record in rows])
