"""Figures that the MATH paper reports. winnow measured none of them."""

from dataclasses import dataclass

SOURCE = "Hendrycks et al. 2021 (arXiv 2103.03874)"
CAVEAT = (
    "The paper used the whole MATH test set, beam search, and a stricter comparison of answers. "
    "Its GPT-2 models were pretrained on AMPS and fine-tuned on MATH."
)


@dataclass(frozen=True)
class Quoted:
    who: str
    setup: str
    percent: float
    parameters: int | None = None
    measure: str = "accuracy"


GPT2 = tuple(
    Quoted(f"GPT-2 {billions}B", "answer only", percent, round(billions * 1e9))
    for billions, percent in ((0.1, 5.4), (0.3, 6.2), (0.7, 6.4), (1.5, 6.9))
)
_MATH = (
    Quoted("Six students: the lowest", "20 problems", 40),
    Quoted("Six students: the highest", "20 problems", 90),
    *GPT2,
    Quoted("GPT-2 1.5B", "step by step", 5.3, 1_500_000_000),
    Quoted("GPT-2 0.7B", "99% hint (approximate)", 40, 700_000_000),
    Quoted("GPT-3 13B", "answer only, 8-shot", 3.0, 13_000_000_000),
    Quoted("GPT-3 175B", "answer only, 8-shot", 5.2, 175_000_000_000),
    Quoted("GPT-2 1.5B", "answer only", 68.8, 1_500_000_000, "AUROC of confidence"),
)


def quoted_for(benchmark: str) -> tuple[Quoted, ...]:
    return _MATH if benchmark in ("math", "math500") else ()
