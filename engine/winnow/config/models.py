"""A model's settings, declared once for the sampler, the critic, the judge and the verifier."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from winnow.config.base import Declared, Settings, flag, setting, settings_of
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Precision(Settings):
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = setting(
        "auto", "Type of the weights: auto is float32 on a CPU and 16 bits on a GPU."
    )
    quantization: Literal["fp8"] | None = setting(None, "Run the linear layers in FP8.")


MODEL_SETTINGS = settings_of(EngineConfig, Decoding, Precision, RemoteConfig)
# The plain flag holds for every model of a command that does not give its own.
SHARED_SETTINGS = (
    *("dtype", "quantization", "gpu_memory_utilization"),
    *("concurrency", "max_retries", "request_timeout", "outage_timeout"),
)


@dataclass(frozen=True)
class Role:
    """What a model does in a job. Its settings are those of `ModelSpec`, after its prefix."""

    name: str
    prefix: str
    purpose: str = ""  # the help of the flag that names its model
    renamed: Mapping[str, str] = field(default_factory=dict, hash=False)

    def name_of(self, name: str) -> str:
        """This role's name for one of `MODEL_SETTINGS`."""
        return self.renamed.get(name, self.prefix + name)

    def flag(self, name: str) -> str:
        return flag(self.name_of(name))

    def settings(self) -> dict[str, Declared]:
        if not self.prefix:
            return dict(MODEL_SETTINGS)
        found = {}
        for name, one in MODEL_SETTINGS.items():
            if name != "gpu_memory_utilization":  # the models share one figure
                text = self.purpose if name == "model" else f"The {self.name}'s {flag(name)}."
                own, spec = self.name_of(name), replace(one.spec, help=text)
                found[own] = replace(one, name=own, spec=spec, group=self.name)
        return found


SAMPLER = Role("sampler", "")
CRITIC = Role(
    "critic",
    "critic_",
    renamed={"model": "critic", "max_model_len": "critic_max_len", "max_tokens": "critique_tokens"},
)
JUDGE = Role("judge", "judge_", "Grade each candidate with this model, named as for --model.")
VERIFIER = Role("verifier", "verifier_", "Settle undecided answers with this model.")
ROLES = SAMPLER, VERIFIER, CRITIC, JUDGE


@dataclass(frozen=True)
class ModelSpec:
    role: Role
    engine: EngineConfig
    decoding: Decoding
    precision: Precision
    remote: RemoteConfig

    @classmethod
    def of(cls, role: Role, given: Mapping[str, Any]) -> "ModelSpec":
        """The role's part of a command's settings."""
        values = {name: given[name] for name in SHARED_SETTINGS if name in given}
        values |= {n: given[role.name_of(n)] for n in MODEL_SETTINGS if role.name_of(n) in given}
        try:
            remote = replace(RemoteConfig.pick(values), prefix=role.prefix)
            decoding = Decoding.pick(values)
        except InputError as error:
            raise InputError(f"the {role.name}: {error}") from None
        return cls(role, EngineConfig.pick(values), decoding, Precision.pick(values), remote)

    @property
    def model(self) -> str:
        return self.engine.model or ""


def flatten_tables(values: Mapping[str, Any]) -> dict[str, Any]:
    """A config file's table such as `[judge]` holds that role's settings by their plain names."""
    flat = dict(values)
    for role in ROLES:
        if isinstance(flat.get(role.name), Mapping):
            for key, value in flat.pop(role.name).items():
                name = role.name_of(str(key).replace("-", "_"))
                if name in flat:
                    raise InputError(f"{name} is given twice: as {role.name}.{key}, and by itself")
                flat[name] = value
    return flat
