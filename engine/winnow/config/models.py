"""Settings that every local model of a job shares."""

from dataclasses import dataclass
from typing import Literal

from winnow.config.base import Settings, setting


@dataclass(frozen=True, kw_only=True)
class Precision(Settings):
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = setting(
        "auto", "Type of the weights: auto is float32 on a CPU and 16 bits on a GPU."
    )
    quantization: Literal["fp8"] | None = setting(None, "Run the linear layers in FP8.")
