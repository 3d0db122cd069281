"""Settings of the score stage."""

from dataclasses import dataclass
from typing import Literal

from winnow.config.base import Settings, setting

Readout = Literal["critic", "outcome", "steps", "logprob"]
Combine = Literal["min", "product", "mean", "last"]


@dataclass(frozen=True, kw_only=True)
class ScoringConfig(Settings):
    critic: str | None = setting(None, "The critic or reward model: a Hugging Face name or folder.")
    readout: Readout | None = setting(
        None, "How the score is read from the model. [default: by its config]"
    )
    preset: str | None = setting(
        None, "A public reward model's input format, or none. [default: by its name and config]"
    )
    rubric: str | None = setting(
        None,
        "The critic's whole prompt, as text or @file, with {problem}, {reference} and {response}.",
        from_file=True,
    )
    hide_reference: bool = setting(False, "Grade without showing the critic the reference.")
    critique: Literal["one-pass", "written"] = setting(
        "one-pass", "With written, the critic writes an analysis before its grade."
    )
    critique_tokens: int = setting(1024, "Maximum tokens in a written critique.", least=1)
    combine_steps: Combine | None = setting(
        None, "How to combine step scores into one. [default: the preset's, or min]"
    )
    step_marker: str | None = setting(
        None, "The text after each step at which a step scorer is read. [default: the preset's]"
    )
    critic_max_len: int | None = setting(
        None, "Maximum tokens in a scored input. [default: the model's limit]", least=2
    )
    truncate: Literal["start", "middle", "end"] | None = setting(
        None, "Drop this part of an over-long response. [default: record a failure]"
    )
    critic_backend: Literal["auto", "native", "vllm", "transformers"] = setting(
        "auto", "What runs the critic: auto takes the fastest that supports it."
    )
    critic_tensor_parallel_size: int | None = setting(
        None, "GPUs for each copy of the critic, on vLLM. [default: as many as it needs]", least=1
    )
    batch_tokens: int | None = setting(
        None, "Tokens in a scoring batch. [default: by the free memory]", least=1
    )
