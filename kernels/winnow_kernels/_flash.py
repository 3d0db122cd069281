"""FlashAttention, from vLLM's wheel or the flash-attn package, where the card can run it."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch


class Flash(NamedTuple):
    varlen: Callable[..., Any]  # flash_attn_varlen_func
    version: int
    paged: bool  # it takes pages of 16 tokens; version 3 takes any size

    def __str__(self) -> str:
        return f"flash-attention-{self.version}"


@cache
def find_flash(device: torch.device, dtype: torch.dtype, head_dim: int) -> Flash | None:
    if device.type != "cuda" or dtype == torch.float32 or head_dim % 8 or head_dim > 256:
        return None
    if torch.cuda.get_device_capability(device) < (8, 0):
        return None
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")  # stdout is for results
    try:
        from vllm import vllm_flash_attn

        for version in (3, 2):
            if vllm_flash_attn.is_fa_version_supported(version):
                varlen = partial(vllm_flash_attn.flash_attn_varlen_func, fa_version=version)
                return Flash(varlen, version, paged=True)
    except ImportError:
        pass
    try:
        from flash_attn import flash_attn_varlen_func
    except ImportError:
        return None
    return Flash(flash_attn_varlen_func, 2, paged=False)


def window_size(window: int | None) -> tuple[int, int]:
    """FlashAttention counts the keys before the token itself."""
    return (-1, -1) if window is None else (window - 1, 0)
