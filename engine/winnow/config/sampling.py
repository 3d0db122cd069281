"""Settings of the sample stage."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from winnow.config.base import Settings, setting
from winnow.errors import InputError

# What a local backend uses where the user set nothing. An API is sent only what the user set.
DEFAULT_TEMPERATURE = 1.0
DEFAULT_MAX_TOKENS = 2048
# A reasoning model gets its context, up to this: the longest real traces have about 100,000 tokens.
MOST_THINKING_TOKENS = 131_072
HOSTED_THINKING_TOKENS = 32_768  # a reasoning model's limit, where its context is unknown

DraftMode = Literal["auto", "on", "self", "off"]

PENALTIES = ("presence_penalty", "frequency_penalty", "repetition_penalty")
# Settings that not every backend has, and the value at which each changes nothing. A run stores
# them only when they are set.
_NEUTRAL: dict[str, Any] = {
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "repetition_penalty": 1,
    "thinking_token_budget": None,
    "top_logprobs": None,
    "extra_body": {},
}
# Request fields on which a run's labels and its budget rest.
_NOT_EXTRA = {
    "model": "--model",
    "messages": "--prompt",
    "prompt": "--prompt",
    "n": "-n",
    "max_tokens": "--max-tokens",
    "max_completion_tokens": "--max-tokens",
}


@dataclass(frozen=True, kw_only=True)
class Decoding(Settings):
    """How tokens are drawn."""

    temperature: float | None = setting(
        None,
        "Sampling temperature; 0 is greedy. [default: 1, or what a reasoning model's makers "
        "advise]",
        least=0,
    )
    top_p: float | None = setting(
        None, "Sample from the likeliest tokens that reach this probability.", above=0, most=1
    )
    top_k: int | None = setting(None, "Sample from the K likeliest tokens.", least=1)
    min_p: float | None = setting(
        None, "Drop tokens below this share of the top probability.", least=0, most=1
    )
    presence_penalty: float | None = setting(
        None, "Lower the logit of each token that the sample has used.", least=-2, most=2
    )
    frequency_penalty: float | None = setting(
        None, "Lower a token's logit for each use in the sample.", least=-2, most=2
    )
    repetition_penalty: float | None = setting(
        None, "Above 1, discourage the tokens of the prompt and the sample.", above=0
    )
    max_tokens: int | None = setting(
        None, "Maximum tokens in a sample. [default: 2048, or a reasoning model's context]", least=1
    )
    thinking_token_budget: int | None = setting(
        None, "End the thinking after N tokens, and let the model answer.", least=0
    )
    stop: tuple[str, ...] = setting((), "End a sample at this text. May be repeated.")
    stop_loops: bool = setting(False, "End samples that repeat themselves (finish reason: loop).")
    logprobs: bool = setting(False, "Store each sample's token ids and their log-probabilities.")
    top_logprobs: int | None = setting(
        None,
        "Also store the N likeliest tokens at each position, before temperature and filters.",
        least=1,
        most=256,
    )
    reasoning_effort: str | None = setting(None, "Passed to an API model, such as low or high.")
    extra_body: dict[str, Any] = setting({}, "JSON of further fields for each request to an API.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top_logprobs:
            object.__setattr__(self, "logprobs", True)
        if not all(isinstance(text, str) and text for text in self.stop):
            raise InputError("--stop must be text, and not empty")
        for name in self.extra_body.keys() & _NOT_EXTRA.keys():
            raise InputError(f"--extra-body cannot set {name}: use {_NOT_EXTRA[name]}")

    @property
    def in_effect(self) -> dict[str, Any]:
        """Those of the settings that not every backend has which would change a sample."""
        values = {name: getattr(self, name) for name in _NEUTRAL}
        return {name: v for name, v in values.items() if v not in (None, _NEUTRAL[name])}

    def stored(self) -> dict[str, Any]:
        unset = [name for name in _NEUTRAL if getattr(self, name) in (None, {})]
        return {name: value for name, value in super().stored().items() if name not in unset}


@dataclass(frozen=True, kw_only=True)
class EngineConfig(Settings):
    """Which model samples, and on what."""

    model: str | None = setting(
        None, "A Hugging Face name[@revision] or folder, an API's model, or module:Class."
    )
    backend: Literal["auto", "vllm", "native", "transformers", "openai"] = setting(
        "auto", "What runs the model: auto takes the fastest that supports it."
    )
    chat_template: str | None = setting(
        None, "A Jinja file, in place of a local model's own chat template."
    )
    chat_template_kwargs: dict[str, Any] = setting(
        {}, 'JSON for the chat template, such as {"enable_thinking": false}.'
    )
    max_model_len: int | None = setting(
        None, "Maximum tokens of prompt and sample together.", least=2
    )
    tensor_parallel_size: int = setting(1, "GPUs for each replica of the model.", least=1)
    replicas_per_gpu: int | None = setting(
        None, "vLLM replicas on each GPU. [default: by the model's size]", least=1
    )
    gpu_memory_utilization: float = setting(
        0.9, "Share of each GPU's memory that the job may use.", above=0, most=1
    )
    max_num_seqs: int | None = setting(
        None, "Samples that each replica runs at once. [default: by the free memory]", least=1
    )
    draft: DraftMode = setting(
        "auto",
        "Speculative decoding. auto uses it where it is faster, on forces n-gram drafts, and "
        "self makes the model draft for itself.",
    )
    kv_cache_dtype: Literal["auto", "fp8"] = setting(
        "auto", "fp8 fits twice as many tokens in the KV cache, and changes the samples a little."
    )
    engine_args: dict[str, Any] = setting({}, "JSON of further vLLM engine arguments.")
    trust_remote_code: bool = setting(False, "Run the Python code that comes with a local model.")

    def __post_init__(self) -> None:
        super().__post_init__()
        # From here on it is the text, which is what a run records and what other machines need.
        if self.chat_template is not None and not _is_jinja(self.chat_template):
            object.__setattr__(self, "chat_template", _template_in(self.chat_template))


def _is_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text


def _template_in(path: str) -> str:
    try:
        text = Path(path).expanduser().read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"--chat-template {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"--chat-template {path}: it is not UTF-8 text") from None
    if not _is_jinja(text) or path.endswith(".json"):
        raise InputError(f"--chat-template {path}: it is not a Jinja template")
    return text


@dataclass(frozen=True, kw_only=True)
class SearchConfig(Settings):
    search: Literal["sample", "beam"] = setting(
        "sample", "beam grows solutions a step at a time, guided by a steps scorer."
    )
    beam_width: int = setting(
        4, "How many next steps to try from each kept partial solution.", least=1
    )
    max_steps: int = setting(40, "Maximum steps in a beam.", least=1)
