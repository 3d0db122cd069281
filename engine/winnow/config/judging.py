"""Settings of the judge stage, and of MathUserEval."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from winnow.config.base import Settings, declared, flag, setting
from winnow.config.data import FileConfig
from winnow.config.files import read_settings_file, refuse_unknown
from winnow.config.hosting import HostConfig
from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig, check_url
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError

_log = logging.getLogger(__name__)

BackendName = Literal["auto", "vllm", "native", "transformers", "openai"]

JUDGE_DECODING = ("temperature", "max_tokens", "reasoning_effort")  # what a judge may be told
STEPS = ("answers", "judge", "report")
DIMENSIONS = ("事实正确性", "满足用户需求", "逻辑连贯性", "完备性")


@dataclass(frozen=True, kw_only=True)
class JudgeConfig(Settings):
    judge_model: str | None = setting(
        None, "The judge: an API's model, a Hugging Face name or folder, or module:Class."
    )
    rubric: str | None = setting(
        None,
        "mathusereval, critique, equivalence, or a file. "
        "[default: mathusereval for that benchmark's answers, else critique]",
    )
    top: int | None = setting(
        None, "Judge only each problem's best K candidates.", least=1, aliases=("--top-k",)
    )
    scorer: str | None = setting(None, "The scorer that ranks them. [default: the latest]")
    batch: bool = setting(False, "Use the Batch API: cheaper, and up to a day slower.")
    dry_run: bool = setting(False, "Estimate the tokens and cost to come, and call nothing.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scorer is not None and self.top is None:
            raise InputError("--scorer ranks the candidates for --top, which is not given")


@dataclass(frozen=True, kw_only=True)
class JudgeJob:
    judge: JudgeConfig
    remote: RemoteConfig = field(default_factory=RemoteConfig)
    decoding: Decoding = field(default_factory=Decoding)
    engine: EngineConfig = field(default_factory=EngineConfig)  # its model is the judge's
    precision: Precision = field(default_factory=Precision)
    hosting: HostConfig = field(default_factory=HostConfig)
    limit: int | None = None  # the run's first so many problems
    encoding: str | None = None  # of a rubric's file

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> "JudgeJob":
        """From the settings of `winnow judge`, by name."""
        return cls(
            judge=JudgeConfig.pick(values),
            remote=RemoteConfig.pick(values),
            decoding=Decoding.pick(values),
            engine=EngineConfig.pick(values),
            precision=Precision.pick(values),
            hosting=HostConfig.pick(values),
            limit=values.get("limit"),
            encoding=values.get("encoding"),
        )


@dataclass(frozen=True, kw_only=True)
class MathUserEvalConfig(FileConfig):
    data: str | None = setting(
        None, "The question file.", aliases=("--question-file", "--ques-file")
    )
    out: str = setting("runs/mathusereval", "The folder for all models' runs, files and workbook.")
    step: tuple[str, ...] = setting(
        (), "answers, judge or report. May be repeated. [default: all that the flags allow]"
    )
    limit: int | None = setting(
        None, "Take only the first so many questions.", least=1, aliases=("--first-n",)
    )
    model_name: str | None = setting(
        None, "The model's name in files and in the workbook. [default: from --model]"
    )
    temperature_config_file: str | None = setting(
        None, "JSON of a temperature for each category. [default: 0 for all]"
    )
    answers: str | None = setting(None, "An answer file to judge, in place of a model's answers.")
    judgments: tuple[str, ...] = setting(
        (),
        "A judgment file, a folder of them or a run, to report. May be repeated. "
        "[default: --judgment-dir]",
        aliases=("--input-dir",),
    )
    answer_dir: str | None = setting(
        None, "Where answer files are. [default: OUT/model_answer]", aliases=("--save-dir",)
    )
    judgment_dir: str | None = setting(None, "Where judgment files are. [default: OUT/judgment]")
    workbook: str | None = setting(
        None, "The Excel file. [default: OUT/results.xlsx]", aliases=("--save-file",)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for step in self.step:
            if step not in STEPS:
                raise InputError(f"--step must be one of {', '.join(STEPS)}, not {step!r}")
        if self.workbook and not self.workbook.lower().endswith(".xlsx"):
            raise InputError("--workbook must end in .xlsx")


@dataclass(frozen=True, kw_only=True)
class SecondModel(Settings):
    """A model beside the one that answers. Each of its settings is named `role`_something."""

    role: ClassVar[str]

    @property
    def has_limit(self) -> bool:
        return self._own("max_cost") is not None or self._own("max_total_tokens") is not None

    def remote(self, shared: RemoteConfig) -> RemoteConfig:
        """What is said of one server is not taken for another, least of all its key."""
        names = "base_url", "api_key", "rpm", "tpm", "input_price", "output_price"
        own = {name: self._own(name) for name in names}
        if own["base_url"]:
            check_url(own["base_url"])
        answering = shared.base_url or (os.environ.get("OPENAI_BASE_URL"),)
        if any(answering) and own["base_url"] not in (None, *answering):
            if shared.max_cost is not None and own["input_price"] is None:
                raise self._needs_prices("max_cost")
            return replace(shared, **own)
        return replace(shared, **{name: value for name, value in own.items() if value is not None})

    def decoding(self) -> Decoding:
        return Decoding(**{name: self._own(name) for name in JUDGE_DECODING})

    def job_beside(
        self, sampler: EngineConfig, shared: RemoteConfig, precision: Precision
    ) -> JudgeJob:
        """Its settings, given those of the job's sampler."""
        names = "concurrency", "max_cost", "max_total_tokens"
        own = {name: value for name in names if (value := self._own(name)) is not None}
        remote, model, backend = self.remote(shared), self._own("model"), self._own("backend")
        if "max_cost" in own and remote.input_price is None:
            raise self._needs_prices(f"{self.role}_max_cost")
        remote = replace(remote, **own)
        if backend == "auto" and not self._own("base_url") and model != sampler.model:
            # A folder on this machine is not one of the sampler's server's models.
            remote = RemoteConfig() if Path(model).is_dir() else remote
        engine = EngineConfig(
            backend=backend,
            tensor_parallel_size=self._own("tensor_parallel_size"),
            gpu_memory_utilization=sampler.gpu_memory_utilization,
        )
        return JudgeJob(
            judge=JudgeConfig(judge_model=model),
            remote=remote,
            decoding=self.decoding(),
            engine=engine,
            precision=precision,
        )

    def _own(self, name: str) -> Any:
        return getattr(self, f"{self.role}_{name}")

    def _needs_prices(self, limit: str) -> InputError:
        prices = f"--{self.role}-input-price and --{self.role}-output-price"
        return InputError(f"{flag(limit)} needs {prices}")

    def _refuse_flags_without_model(self) -> None:
        for one in declared(type(self)):
            if self._own("model") is None and getattr(self, one.name) != one.default:
                raise InputError(f"{flag(one.name)} needs --{self.role}-model")


@dataclass(frozen=True, kw_only=True)
class JudgeOverrides(SecondModel):
    """The judge's own settings, in a command whose plain flags describe the model that answers."""

    role: ClassVar[str] = "judge"

    judge_backend: BackendName = setting("auto", "What runs the judge.")
    judge_base_url: str | None = setting(None, "The judge's server. [default: --base-url]")
    judge_api_key: str | None = setting(None, "Its key, for a config file.", secret=True)
    judge_rpm: float | None = setting(None, "Its requests per minute.", above=0)
    judge_tpm: float | None = setting(None, "Its tokens per minute.", above=0)
    judge_input_price: float | None = setting(
        None, "Its price of a million prompt tokens.", least=0
    )
    judge_output_price: float | None = setting(
        None, "Its price of a million reply tokens.", least=0
    )
    judge_temperature: float | None = setting(None, "The judge's temperature.", least=0)
    judge_max_tokens: int | None = setting(None, "Most tokens in the judge's reply.", least=1)
    judge_reasoning_effort: str | None = setting(None, "The judge's reasoning effort.")


@dataclass(frozen=True, kw_only=True)
class JobJudge(JudgeOverrides):
    """The judge of `winnow run`, which grades the samples as they come."""

    judge_model: str | None = setting(
        None, "Judge each sample with this model. Stopping rules and exports then go by its grades."
    )
    judge_rubric: str | None = setting(
        None, "critique, mathusereval, or a file. [default: critique]"
    )
    judge_concurrency: int | None = setting(None, "Most of its calls in flight.", least=1)
    judge_max_cost: float | None = setting(
        None, "Spend no more than this on it. [default: --max-cost]", least=0
    )
    judge_max_total_tokens: int | None = setting(
        None, "Buy no more tokens than this for it. [default: --max-total-tokens]", least=0
    )
    judge_tensor_parallel_size: int = setting(1, "GPUs for each replica of a local judge.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._refuse_flags_without_model()


_ORIGINAL_KEYS: dict[str, dict[str, str | None]] = {
    "OpenAI": {"api_key": "judge_api_key", "api_url": "judge_base_url"},
    "Paths": {
        "model_answer_dir": "answer_dir",
        "model_judgement_dir": "judgment_dir",
        # A rubric file stands for these three.
        "dimension_set_filepath": None,
        "dimension_def_filepath": None,
        "subcategory_mapping": None,
    },
}


def from_original_config(values: Mapping[str, Any], origin: Path) -> dict[str, Any]:
    """A config file's values, with the original MathUserEval tool's sections as our settings."""
    ours = {key: value for key, value in values.items() if key not in _ORIGINAL_KEYS}
    for section, names in _ORIGINAL_KEYS.items():
        given = values.get(section, {})
        if not isinstance(given, dict) or not all(isinstance(v, str) for v in given.values()):
            raise InputError(f"{origin}: {section} must be an object whose values are text")
        refuse_unknown(map(str, given), names, f"{origin}: unknown key in {section}:")
        ours |= {name: value for key, value in given.items() if (name := names[key]) and value}
    sets = Path(values.get("Paths", {}).get("dimension_set_filepath", ""))
    if sets.is_file() and any(s != list(DIMENSIONS) for s in read_settings_file(sets).values()):
        _log.warning("%s names other dimensions, which count only if --rubric asks for them", sets)
    return ours
