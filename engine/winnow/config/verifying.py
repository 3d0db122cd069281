"""Settings of what gives a verdict where the rules cannot: a model, or the samples' majority."""

from dataclasses import dataclass

from winnow.config.base import Settings, setting
from winnow.errors import InputError

_CLEAR_SHARE = 0.6


@dataclass(frozen=True, kw_only=True)
class VerifierConfig(Settings):
    """What the verifier is asked. Its model is a `ModelSpec`."""

    verifier_review: bool = setting(
        False, "Also ask the verifier where the rules found a wrong answer, or none."
    )
    verifier_prompt: str | None = setting(
        None,
        "The verifier's prompt, with {problem}, {reference} and {response}: text or @file.",
        from_file=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.verifier_prompt is not None:
            for slot in ("{reference}", "{response}"):
                if slot not in self.verifier_prompt:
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
