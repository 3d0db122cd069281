"""What the settings and the checkpoint decide between them, before anything loads. No torch."""

from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from winnow.config.base import flag
from winnow.config.models import Precision
from winnow.config.scoring import Readout, ScoringConfig
from winnow.errors import InputError
from winnow.model.checkpoint import identity, locate, model_name, read_config, tensor_names
from winnow.model.shape import Shape, unsupported
from winnow.scoring.presets import Preset, named, recognised
from winnow.scoring.rubric import check_rubric, default_rubric

# lm: only the LM head. sequence and token: transformers' classifiers. The others are the heads
# that their makers define in remote code, which we never run.
Head = Literal["lm", "sequence", "token", "two-layer", "v_head"]

_LANGUAGE_MODELS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_NEEDS_READOUT = {
    "rubric": "critic",
    "critique": "critic",
    "combine_steps": "steps",
    "step_marker": "steps",
}
_NO_LIMIT = 1 << 20  # for a model whose config names no longest input


@dataclass(frozen=True)
class ScorerSpec:
    folder: Path
    readout: Readout
    head: Head
    preset: Preset  # with the user's overrides
    rubric: str
    max_len: int
    fallback: str | None  # why our own forward pass cannot run the model, if it cannot
    pad_id: int | None

    @property
    def reads_words(self) -> bool:
        """Whether scores come from the LM head, and not from a reward head."""
        return self.head == "lm" or self.readout in ("critic", "logprob")


def make_plan(config: ScoringConfig, precision: Precision) -> ScorerSpec:
    if config.critic is None:
        raise InputError("no critic: name one with --critic")
    if config.rubric is not None:
        check_rubric(config.rubric)
    preset = None if config.preset is None else named(config.preset)
    folder = locate(config.critic)
    model = read_config(folder)
    architecture = (model.get("architectures") or [""])[0]
    head = _head(folder, model, architecture)
    if preset is None:
        names = [model_name(folder), model_name(Path(model.get("_name_or_path") or ""))]
        preset = recognised(names, f"{architecture} {head}")
        if config.readout not in (None, preset.readout):
            preset = Preset()
    readout = config.readout or preset.readout or _usual_readout(head)
    _check_readout(config, readout, head, preset)
    fallback = unsupported(folder)
    _check_backend(config, precision, fallback)
    longest = _longest(model) if fallback else Shape.read(folder).max_positions
    if (config.critic_max_len or 0) > longest:
        raise InputError(f"--critic-max-len must be at most {longest}, the model's limit")
    max_len = config.critic_max_len or min(longest, preset.max_len or longest)
    if config.step_marker is not None:
        joiner = preset.joiner if preset.marker else ""
        preset = replace(preset, marker=config.step_marker, joiner=joiner)
    preset = replace(preset, combine=config.combine_steps or preset.combine)
    rubric = default_rubric() if config.rubric is None else config.rubric
    return ScorerSpec(
        folder, readout, head, preset, rubric, max_len, fallback, model.get("pad_token_id")
    )


def describe(config: ScoringConfig, precision: Precision) -> dict[str, Any]:
    """Check the settings, and give as JSON all that changes a score, and nothing that does not."""
    plan = make_plan(config, precision)
    about = {
        "model": identity(str(config.critic)),
        "readout": plan.readout,
        "critique": config.critique,
        "preset": plan.preset.name,
        **precision.stored(),
    }
    if plan.readout == "critic":
        about |= {"rubric": plan.rubric, "hide_reference": config.hide_reference}
    if plan.readout == "steps":
        about |= {key: asdict(plan.preset)[key] for key in ("combine", "marker")}
    if plan.preset.numbered:
        about["numbered"] = True
    if config.critique != "one-pass":
        about["critique_tokens"] = config.critique_tokens
    if config.truncate:
        about |= {"truncate": config.truncate, "max_len": plan.max_len}
    return about


def _head(folder: Path, model: dict[str, Any], architecture: str) -> Head:
    names = tensor_names(folder)
    if "v_head.summary.weight" in names:
        return "v_head"
    if "score.2.weight" in names:
        return "two-layer"
    if architecture.endswith("Classification") or "score.weight" in names:
        if len(model.get("id2label") or ()) > 2:
            raise InputError(f"{folder} gives {len(model['id2label'])} values, not one reward")
        return "token" if architecture.endswith("TokenClassification") else "sequence"
    if architecture.endswith(_LANGUAGE_MODELS) or not architecture:
        return "lm"
    raise InputError(
        f"{folder}: a {architecture} has no head that can be read without its own code"
    )


def _usual_readout(head: Head) -> Readout:
    return "critic" if head == "lm" else "steps" if head == "token" else "outcome"


def _check_readout(config: ScoringConfig, readout: Readout, head: Head, preset: Preset) -> None:
    if preset.readout not in (None, readout):
        raise InputError(f"the preset {preset.name} is for --readout {preset.readout}")
    if readout in ("critic", "logprob") and head not in ("lm", "v_head"):
        raise InputError(f"--readout {readout} needs a language model, not a reward model's head")
    if readout == "outcome" and head == "lm" and preset.layout != "turns":
        raise InputError(f"--readout outcome needs a reward head, and {config.critic} has none")
    defaults = ScoringConfig()
    for name, needed in _NEEDS_READOUT.items():
        if readout != needed and getattr(config, name) != getattr(defaults, name):
            raise InputError(f"{flag(name)} is for --readout {needed}, not {readout}")


def has_vllm() -> bool:
    return find_spec("vllm") is not None


def _check_backend(config: ScoringConfig, precision: Precision, fallback: str | None) -> None:
    backend = config.critic_backend
    if backend == "native" and fallback:
        raise InputError(f"--critic-backend native cannot be used: {fallback}")
    may_use_vllm = backend in ("auto", "vllm") and has_vllm()
    why = "it is not installed" if backend in ("auto", "vllm") else f"--critic-backend is {backend}"
    if (backend == "vllm" or (config.critic_tensor_parallel_size or 1) > 1) and not may_use_vllm:
        asked = "--critic-backend vllm" if backend == "vllm" else "--critic-tensor-parallel-size"
        raise InputError(f"{asked} needs vLLM, but {why}")
    on_transformers = not may_use_vllm and (fallback or backend == "transformers")
    if precision.quantization and on_transformers and config.critique != "written":
        raise InputError(f"{config.critic} cannot be scored in FP8: {fallback or why}")


def _longest(model: dict[str, Any]) -> int:
    text = model.get("text_config") or model
    keys = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
    return int(next((text[key] for key in keys if text.get(key)), _NO_LIMIT))
