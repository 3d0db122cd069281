"""A long `--help`, in sections by topic."""

from typing import Any

import click

from winnow.config.base import Declared

# In the order shown. An entry is a settings class, for the flags that it declares itself; or
# Class.setting, for one that belongs elsewhere; or a role, for its model's flags.
TOPICS = {
    "Endpoint": ("ServeConfig",),
    "Problems made by rule": ("GenerateConfig",),
    "Input": (
        *("CandidatesConfig", "CheckFileConfig", "DataConfig", "FileConfig", "ExcludeConfig"),
        "JobConfig.drop_missing",
    ),
    "Benchmark": ("TableConfig", "EvalConfig", "MathUserEvalConfig"),
    "Model": ("EngineConfig", "Precision"),
    "API server, quotas and cost": ("RemoteConfig",),
    "Prompt": ("PromptConfig",),
    "How many samples": ("StoppingConfig",),
    "Sampling": ("Decoding", "PromptConfig.seed", "SearchConfig"),
    "Tools": ("ToolConfig",),
    "Checking": ("CheckConfig", "MajorityConfig"),
    "Verifier": ("verifier", "VerifierConfig"),
    "Scoring": (
        *("ScoringConfig", "JobConfig.score_only", "JobConfig.score_reasoning"),
        "ServeConfig.score_reasoning",
    ),
    "The critic's model": ("critic",),
    "Judge": ("judge", "JudgeConfig"),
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


# What a job's `--help` shows, beside the command's own options. `--help-all` has the rest.
COMMON = {
    *("model", "backend", "tensor_parallel_size", "base_url", "api_key_env"),
    *("input_price", "output_price", "max_cost", "limit", "exclude", "system", "prompt"),
    *("n", "until_correct", "until_pair", "temperature", "top_p", "max_tokens", "tools"),
    *("checker", "verifier_model", "verifier_base_url", "critic"),
    *("judge_model", "judge_base_url", "retry_failed"),
    *("top", "batch", "judge_rubric", "response_column", "reference_column"),
}
_OWN_GROUPS = (
    *TOPICS["Endpoint"],
    *TOPICS["Benchmark"],
    *TOPICS["The loop"],
    "CheckFileConfig",
    "GenerateConfig",
    *TOPICS["What is kept"],
    *TOPICS["Output"],
    "CriticDataConfig",
)
_MOST_FLAGS = 60  # a command with no more than these shows them all


def entry_for(one: Declared) -> str:
    """A setting's entry in `TOPICS`. One that is not there stays among the command's options."""
    return own if (own := f"{one.group}.{one.name}") in _TOPIC_OF else one.group


class SettingOption(click.Option):
    def __init__(self, *args: Any, entry: str, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.entry = entry


class TopicCommand(click.Command):
    """Lists its own options, then the topic of its first setting, then the other topics."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self._abridged = len(self.params) > _MOST_FLAGS
        if self._abridged:
            keywords = {"is_flag": True, "is_eager": True, "expose_value": False}
            text = "Show every flag, and exit."
            self.params.append(
                click.Option(["--help-all"], callback=_show_all, help=text, **keywords)
            )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[int, tuple[str, str]]]] = {"Options": []}
        shows_all = ctx.meta.get("help_all") or not self._abridged
        for param in self.get_params(ctx):
            if not isinstance(param, click.Option):
                continue
            if (shows_all or _is_common(param)) and (record := param.get_help_record(ctx)):
                entry = param.entry if isinstance(param, SettingOption) else ""
                rows = sections.setdefault(_TOPIC_OF.get(entry, "Options"), [])
                rows.append((_RANK.get(entry, 0), record))
        for title in dict.fromkeys([*list(sections)[:2], *TOPICS]):
            if title in sections:
                rows = sorted(sections[title], key=lambda row: row[0])
                with formatter.section(title):
                    formatter.write_dl([record for _, record in rows])


def _is_common(param: click.Parameter) -> bool:
    if not isinstance(param, SettingOption) or param.entry in _OWN_GROUPS:
        return True
    spellings = {spelling.lstrip("-").replace("-", "_") for spelling in param.opts}
    return not COMMON.isdisjoint(spellings)


def _show_all(ctx: click.Context, _param: click.Parameter, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        ctx.meta["help_all"] = True
        click.echo(ctx.get_help())
        ctx.exit()
