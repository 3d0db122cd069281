"""Which of a job's settings each command takes, on the command line and in the library alike."""

from collections.abc import Mapping
from dataclasses import replace

from winnow.config.base import Declared, flag, settings_of
from winnow.config.checking import CheckConfig
from winnow.config.data import CandidatesConfig, DataConfig
from winnow.config.hosting import HostConfig
from winnow.config.job import SETTINGS, JobConfig, PromptConfig, StoppingConfig
from winnow.config.judging import JudgeConfig
from winnow.config.models import CRITIC, JUDGE, MODEL_SETTINGS, VERIFIER, Precision
from winnow.config.overlap import ExcludeConfig
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.tools import ToolConfig
from winnow.config.verifying import MajorityConfig, VerifierConfig

Taken = Mapping[str, Declared]


def _named(*names: str) -> dict[str, Declared]:
    return {name: SETTINGS[name] for name in names}


def _without(taken: Taken, *names: str) -> dict[str, Declared]:
    return {name: one for name, one in taken.items() if name not in names}


def _also_spelt(taken: Taken, spellings: Mapping[str, str]) -> dict[str, Declared]:
    """`spellings` gives settings by a second name. The result has each under both names."""
    found = dict(taken)
    for second, name in spellings.items():
        spec = replace(MODEL_SETTINGS.get(second, taken[name]).spec, aliases=(flag(second),))
        if second in settings_of(Decoding):  # its help gives the sampler's default
            spec = replace(spec, help=taken[name].spec.help)
        found[name] = found[second] = replace(taken[name], spec=spec)
    return found


_LIMITS = _named("max_cost", "max_total_tokens")
_CHECKING = settings_of(CheckConfig, VerifierConfig) | VERIFIER.settings() | _LIMITS
_SCORING = CRITIC.settings() | settings_of(ScoringConfig, Precision)
JUDGE_ONLY = JUDGE.settings() | settings_of(JudgeConfig)
_JUDGING = JUDGE_ONLY | _LIMITS

RUN_SETTINGS = _without(SETTINGS, *settings_of(CandidatesConfig), "top", "scorer", "batch")
SCORE_SETTINGS = {
    **_SCORING,
    **_CHECKING,
    **settings_of(DataConfig, CandidatesConfig, MajorityConfig, JobConfig, but=["shard"]),
    **_named("gpu_memory_utilization"),
}
CHECK_SETTINGS = _CHECKING | settings_of(HostConfig)
EXPORT_SETTINGS = VERIFIER.settings() | _LIMITS | settings_of(HostConfig)  # for paraphrases
SERVE_SETTINGS = {
    **settings_of(ScoringConfig, EngineConfig, Precision, but=["critique"]),
    **_named("critic_dtype", "critic_quantization"),
    **_CHECKING,
}
# The judge is this command's only model, so the plain flags describe it too.
JUDGE_SETTINGS = _also_spelt(
    _JUDGING
    | settings_of(HostConfig, DataConfig, CandidatesConfig)
    | _named("gpu_memory_utilization", "reset"),
    {
        name: JUDGE.name_of(name)
        for name in (
            *settings_of(EngineConfig, Precision, RemoteConfig),
            *("temperature", "max_tokens", "reasoning_effort", "rubric"),
        )
        if name not in ("model", "gpu_memory_utilization", *_LIMITS)
    },
)
# Stopping early at a good sample would bias an accuracy. A benchmark is taken whole, with its own
# references.
BENCHMARK_SETTINGS = _without(
    RUN_SETTINGS, *settings_of(StoppingConfig, ExcludeConfig, MajorityConfig, but=["n"])
)
TABLE_SETTINGS = _without(BENCHMARK_SETTINGS, "model", "shard")
MATHUSEREVAL_SETTINGS = _also_spelt(
    _without(MODEL_SETTINGS, "logprobs", "top_logprobs")
    | settings_of(PromptConfig, ToolConfig, HostConfig)
    | _without(_JUDGING, "top", "scorer")
    | _named("reset"),
    {"rubric": "judge_rubric"},
)
CRITIC_EVAL_SETTINGS = _SCORING | settings_of(
    DataConfig, CheckConfig, JobConfig, but=["score_only", "shard", "drop_missing"]
)
CRITIC_EVAL_SETTINGS["hide_reference"] = replace(SETTINGS["hide_reference"], default=True)
TUNE_SETTINGS = settings_of(
    *(EngineConfig, Decoding, PromptConfig, Precision, DataConfig),
    but=["reasoning_effort", "extra_body", "seed"],
)
IMPROVE_SETTINGS = settings_of(
    *(EngineConfig, DataConfig, PromptConfig, Decoding, Precision),
    *(CheckConfig, ScoringConfig, JobConfig),
    but=["reasoning_effort", "score_only", "retry_failed", "shard", "drop_missing", "reset"],
)
