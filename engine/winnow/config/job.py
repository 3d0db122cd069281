"""Settings of a job as a whole."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_type_hints

from winnow.config.base import Settings, declared, flag, setting
from winnow.config.checking import CheckConfig
from winnow.config.data import DataConfig
from winnow.config.files import read_text, refuse_unknown
from winnow.config.hosting import HostConfig
from winnow.config.judging import JobJudge
from winnow.config.models import Precision
from winnow.config.overlap import ExcludeConfig
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig, SearchConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.tools import ToolConfig
from winnow.config.verifying import MajorityConfig, VerifierConfig
from winnow.errors import InputError


@dataclass(frozen=True, kw_only=True)
class PromptConfig(Settings):
    """With the model and `Decoding`, all that decides a sample."""

    system: str | None = setting(None, "A system prompt, as text or @file.", from_file=True)
    prompt: str = setting(
        "{problem}", "A template that holds {problem}, as text or @file.", from_file=True
    )
    raw_prompt: bool = setting(False, "Continue the prompt as plain text, with no chat template.")
    seed: int = setting(0, "The run's seed, from which each sample gets its own.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if "{problem}" not in self.prompt:
            raise InputError("--prompt must hold {problem}, where the problem goes")
        if self.raw_prompt and self.system is not None:
            raise InputError("--system needs the chat template, which --raw-prompt leaves out")


@dataclass(frozen=True, kw_only=True)
class StoppingConfig(Settings):
    """How many samples a problem gets. With several rules, it stops when all are met."""

    n: int = setting(1, "Samples a problem; with a stopping rule, the most.", least=1, most=2**20)
    until_correct: int | None = setting(
        None, "Stop at so many distinct solutions that an export would keep.", least=1
    )
    until_pair: bool = setting(False, "Stop at one good and one bad solution, a DPO pair.")
    until_score: float | None = setting(None, "Stop at a good solution with this score.")
    until_agree: float | None = setting(
        None, "Stop when the vote of all N is this sure to agree, such as 0.95.", above=0.5, most=1
    )
    token_budget: int | None = setting(
        None, "Most sampled tokens in the run, spent where they buy most.", least=1
    )
    min_score: float | None = setting(
        None, "The least score of a kept solution. [default: 7 for a critic or judge, else none]"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.until_correct is not None and self.until_correct > self.n:
            raise InputError(f"--until-correct {self.until_correct} cannot be met by -n {self.n}")
        if self.n < 2 and (self.until_pair or self.until_agree is not None):
            raise InputError("--until-pair and --until-agree need -n, the most samples, above 1")

    @property
    def has_rule(self) -> bool:
        rules = self.until_correct, self.until_score, self.until_agree
        return self.until_pair or any(rule is not None for rule in rules)

    @property
    def adaptive(self) -> bool:
        """Whether a problem's results decide how many samples it gets."""
        return self.has_rule or self.token_budget is not None


@dataclass(frozen=True, kw_only=True)
class JobConfig(HostConfig):
    score_only: Literal["all", "correct"] = setting(
        "all", "correct spares the critic and judge what an SFT export can never use."
    )
    score_reasoning: bool = setting(False, "Show the scorer a reasoning model's thinking too.")
    retry_failed: bool = setting(False, "Try again what failed in earlier jobs on this run.")
    redraw_cut_off: bool = setting(
        False, "Draw cut-off samples afresh if their server cannot continue them."
    )
    drop_missing: bool = setting(False, "Drop the run's problems that the source no longer has.")
    shard: str | None = setting(None, "Take share i of n of the problems, as i/n, from 0/n.")
    scorer_gpus: int | None = setting(
        None, "GPUs set apart for scoring. [default: each GPU does both]", least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        share = re.fullmatch(r"(\d+)/(\d+)", "0/1" if self.shard is None else self.shard)
        if not share or int(share[1]) >= int(share[2]):
            raise InputError(f"--shard must be i/n with i from 0 to n-1, not {self.shard!r}")
        if self.in_process and self.scorer_gpus:
            raise InputError("--scorer-gpus needs Ray: leave out --in-process")


@dataclass(frozen=True, kw_only=True)
class Job:
    """Every group of settings that a job takes. Their names share one namespace."""

    engine: EngineConfig = field(default_factory=EngineConfig)
    stopping: StoppingConfig = field(default_factory=StoppingConfig)
    data: DataConfig = field(default_factory=DataConfig)
    excluding: ExcludeConfig = field(default_factory=ExcludeConfig)
    prompt: PromptConfig = field(default_factory=PromptConfig)
    decoding: Decoding = field(default_factory=Decoding)
    search: SearchConfig = field(default_factory=SearchConfig)
    tools: ToolConfig = field(default_factory=ToolConfig)
    precision: Precision = field(default_factory=Precision)
    checking: CheckConfig = field(default_factory=CheckConfig)
    verifying: VerifierConfig = field(default_factory=VerifierConfig)
    majority: MajorityConfig = field(default_factory=MajorityConfig)
    scoring: ScoringConfig = field(default_factory=ScoringConfig)
    judging: JobJudge = field(default_factory=JobJudge)
    remote: RemoteConfig = field(default_factory=RemoteConfig)
    work: JobConfig = field(default_factory=JobConfig)

    def __post_init__(self) -> None:
        if self.work.drop_missing and self.data.limit is not None:
            raise InputError("--drop-missing needs the whole source: leave out --limit")
        beam = self.search.search == "beam"
        needs_critic = {"scorer_gpus": self.work.scorer_gpus is not None, "search": beam}
        needs_scores = {
            "until_score": self.stopping.until_score is not None,
            "min_score": self.stopping.min_score is not None,
            "score_only": self.work.score_only != "all",
        }
        if self.scoring.critic is None:
            for name in (name for name, used in needs_critic.items() if used):
                raise InputError(f"{flag(name)} needs --critic")
            for name in (name for name, used in needs_scores.items() if used):
                if self.judging.judge_model is None:
                    raise InputError(f"{flag(name)} needs --critic or --judge-model")
        if beam and self.tools.tools:
            raise InputError("--search beam takes no --tools")
        if beam and self.stopping.adaptive:
            raise InputError("--search beam grows all N together: it takes no rule or token budget")

    @property
    def reads_scores(self) -> bool:
        return self.stopping.until_score is not None or self.stopping.min_score is not None

    @classmethod
    def groups(cls) -> dict[str, type[Settings]]:
        hints = get_type_hints(cls)
        return {group.name: hints[group.name] for group in dataclasses.fields(cls)}

    @classmethod
    def from_values(cls, values: Mapping[str, Any], *, read_files: bool = False) -> Self:
        """From settings by name. With `read_files`, `@path` is read as on the command line."""
        groups = cls.groups()
        known = {one.name: one for group in groups.values() for one in declared(group)}
        refuse_unknown(values, known, "unknown setting")
        if read_files:
            texts = {n: v for n, v in values.items() if known[n].spec.from_file and type(v) is str}
            encoding = values.get("encoding")
            values = {**values, **{name: read_text(text, encoding) for name, text in texts.items()}}
        parts: dict[str, Any] = {name: group.pick(values) for name, group in groups.items()}
        return cls(**parts)


# The settings of scoring what a run or a file holds.
SCORING_GROUPS = (
    *(ScoringConfig, Precision, DataConfig, CheckConfig, VerifierConfig, MajorityConfig),
    *(EngineConfig, JobConfig),
)
NOT_FOR_SCORING = {"shard", *(one.name for one in declared(EngineConfig))} - {
    "gpu_memory_utilization"
}
