"""Settings of a job as a whole."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_type_hints

from winnow.config.base import Declared, Settings, setting, settings_of
from winnow.config.checking import CheckConfig
from winnow.config.data import CandidatesConfig, DataConfig
from winnow.config.files import read_text, refuse_unknown
from winnow.config.hosting import HostConfig
from winnow.config.judging import JudgeConfig
from winnow.config.models import ROLES, ModelSpec, Precision, Role, flatten_tables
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

    n: int = setting(
        1, "Samples per problem; with a stopping rule, the maximum.", least=1, most=2**20
    )
    until_correct: int | None = setting(
        None,
        "Stop a problem once it has this many distinct solutions that an export would keep.",
        least=1,
    )
    until_pair: bool = setting(
        False, "Stop a problem once it has a good and a bad solution, for DPO."
    )
    until_score: float | None = setting(
        None, "Stop a problem once a finished solution that is not wrong reaches this score."
    )
    until_agree: float | None = setting(
        None,
        "Stop a problem once its leading answer would win the vote of all N with this "
        "probability, such as 0.95.",
        above=0.5,
        most=1,
    )
    token_budget: int | None = setting(
        None, "Limit on the run's sampled tokens, which go to the most promising problems.", least=1
    )
    min_score: float | None = setting(
        None, "Minimum score of a kept solution. [default: 7 for a critic or judge, else none]"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.until_correct is not None and self.until_correct > self.n:
            raise InputError(f"--until-correct {self.until_correct} cannot be met by -n {self.n}")
        if self.n < 2 and (self.until_pair or self.until_agree is not None):
            raise InputError("--until-pair and --until-agree need -n above 1")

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
        "all", "With correct, skip scoring and judging samples that are wrong or cut off."
    )
    score_reasoning: bool = setting(False, "Show the scorer a reasoning model's thinking too.")
    retry_failed: bool = setting(False, "Try again what failed in earlier jobs on this run.")
    redraw_cut_off: bool = setting(
        False, "Draw cut-off samples afresh if their server cannot continue them."
    )
    reset: tuple[str, ...] = setting(
        (), "Use this setting's default, and not the value that the run stored. May be repeated."
    )
    drop_missing: bool = setting(False, "Drop the run's problems that the source no longer has.")
    shard: str | None = setting(None, "Run only shard i of n, written i/n and counted from 0.")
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


@dataclass(frozen=True)
class Job:
    """The settings that a command was given, and the same in typed groups with their defaults.

    What was not given stays apart from what was, because a resumed run fills it in. The groups
    `engine`, `decoding`, `precision` and `remote` are the sampler's: `spec` gives any role's.
    """

    given: Mapping[str, Any] = field(default_factory=dict, repr=False)  # it may hold keys
    engine: EngineConfig = field(init=False)
    decoding: Decoding = field(init=False)
    precision: Precision = field(init=False)
    remote: RemoteConfig = field(init=False)
    stopping: StoppingConfig = field(init=False)
    data: DataConfig = field(init=False)
    candidates: CandidatesConfig = field(init=False)
    excluding: ExcludeConfig = field(init=False)
    prompt: PromptConfig = field(init=False)
    search: SearchConfig = field(init=False)
    tools: ToolConfig = field(init=False)
    checking: CheckConfig = field(init=False)
    verifying: VerifierConfig = field(init=False)
    majority: MajorityConfig = field(init=False)
    scoring: ScoringConfig = field(init=False)
    judging: JudgeConfig = field(init=False)
    work: JobConfig = field(init=False)

    def __post_init__(self) -> None:
        refuse_unknown(self.given, SETTINGS, "unknown setting")
        given = {n: SETTINGS[n].checked(v) for n, v in self.given.items() if v is not None}
        object.__setattr__(self, "given", given)
        for name, group in _GROUPS.items():
            object.__setattr__(self, name, group.pick(given))

    @classmethod
    def from_values(cls, values: Mapping[str, Any], *, read_files: bool = False) -> "Job":
        """From settings by name. With `read_files`, `@path` is read as on the command line."""
        given = flatten_tables(values)
        for name, value in given.items():
            is_text = name in SETTINGS and SETTINGS[name].spec.from_file and type(value) is str
            if read_files and is_text:
                given[name] = read_text(value, given.get("encoding"))
        return cls(given)

    def updated(self, **values: Any) -> "Job":
        """With these settings given too. None takes one back."""
        return Job({**self.given, **values})

    def without(self, names: Collection[str]) -> "Job":
        return self.updated(**dict.fromkeys(names))

    def spec(self, role: Role) -> ModelSpec:
        return ModelSpec.of(role, self.given)

    @property
    def roles(self) -> list[Role]:
        """Those for which a model is named."""
        return [role for role in ROLES if role.name_of("model") in self.given]


_GROUPS: dict[str, type[Settings]] = {
    name: hint for name, hint in get_type_hints(Job).items() if name != "given"
}
SETTINGS: dict[str, Declared] = {
    **{name: one for role in ROLES for name, one in role.settings().items()},
    **settings_of(*_GROUPS.values()),
}
