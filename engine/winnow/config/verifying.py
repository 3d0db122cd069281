"""Settings of what gives a verdict where the rules cannot: a model, or the samples' majority."""

from dataclasses import dataclass
from typing import Any, ClassVar

from winnow.config.base import Settings, setting
from winnow.config.judging import BackendName, SecondModel
from winnow.errors import InputError

_CLEAR_SHARE = 0.6


@dataclass(frozen=True, kw_only=True)
class VerifierConfig(SecondModel):
    role: ClassVar[str] = "verifier"

    verifier_model: str | None = setting(
        None,
        "Settle undecided answers with this model: an API's, a Hugging Face name or folder, "
        "or module:Class.",
    )
    verifier_review: bool = setting(False, "Also ask it about the answers that the rules rejected.")
    verifier_prompt: str | None = setting(
        None,
        "Its prompt, with {problem}, {reference} and {response}: text or @file.",
        from_file=True,
    )
    verifier_backend: BackendName = setting("auto", "What runs the verifier.")
    verifier_base_url: str | None = setting(None, "Its server. [default: the sampler's, if any]")
    verifier_api_key: str | None = setting(None, "Its key, for a config file.", secret=True)
    verifier_rpm: float | None = setting(None, "Its requests per minute.", above=0)
    verifier_tpm: float | None = setting(None, "Its tokens per minute.", above=0)
    verifier_concurrency: int | None = setting(None, "Most of its calls in flight.", least=1)
    verifier_input_price: float | None = setting(
        None, "Its price of a million prompt tokens.", least=0
    )
    verifier_output_price: float | None = setting(
        None, "Its price of a million reply tokens.", least=0
    )
    verifier_max_cost: float | None = setting(None, "Spend no more than this on it.", least=0)
    verifier_max_total_tokens: int | None = setting(
        None, "Buy no more tokens than this for it.", least=0
    )
    verifier_temperature: float | None = setting(None, "Its temperature.", least=0)
    verifier_max_tokens: int | None = setting(None, "Most tokens in its reply.", least=1)
    verifier_reasoning_effort: str | None = setting(None, "Its reasoning effort.")
    verifier_chat_template_kwargs: dict[str, Any] = setting(
        {}, 'JSON for its chat template, such as {"enable_thinking": false}.'
    )
    verifier_tensor_parallel_size: int = setting(
        1, "GPUs for each replica of a local verifier.", least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._refuse_flags_without_model()
        for slot in ("{reference}", "{response}") if self.verifier_prompt is not None else ():
            if slot not in str(self.verifier_prompt):
                raise InputError(f"--verifier-prompt must hold {slot}")


@dataclass(frozen=True, kw_only=True)
class MajorityConfig(Settings):
    majority_reference: bool = setting(
        False, "Where a problem has no reference, check against a clear majority of its samples."
    )
    majority_share: float | None = setting(
        None,
        f"The share of a problem's samples that is a clear majority. [default: {_CLEAR_SHARE}]",
        above=0.5,
        most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.majority_share is not None and not self.majority_reference:
            raise InputError("--majority-share needs --majority-reference")

    @property
    def share(self) -> float | None:
        """None if no majority may stand in."""
        return (self.majority_share or _CLEAR_SHARE) if self.majority_reference else None
