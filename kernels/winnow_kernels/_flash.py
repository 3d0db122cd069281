"""FlashAttention, from vLLM's wheel or the flash-attn package, where the GPU can run it."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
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
def find_flash(device: torch.device, dtype: torch.dtype, head_dim: int) -> tuple[Flash, ...]:
    """Each version that is installed and takes such heads. The self-test finds if it is right."""
    if device.type != "cuda" or dtype == torch.float32 or head_dim % 8 or head_dim > 256:
        return ()
    found: dict[int, Flash] = {}
    for load in (partial(_from_vllm, 3), partial(_from_vllm, 2), _from_its_package):
        try:
            with suppress(ImportError):
                if flash := load():
                    found.setdefault(flash.version, flash)
        except Exception as error:  # built for another driver or torch
            logging.getLogger("winnow.kernels").warning("a FlashAttention cannot load: %s", error)
    return tuple(found.values())


def window_size(window: int | None) -> tuple[int, int]:
    """FlashAttention counts the keys before the token itself."""
    return (-1, -1) if window is None else (window - 1, 0)


def _from_vllm(version: int) -> Flash | None:
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")  # stdout is for results
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    from vllm import vllm_flash_attn

    if not vllm_flash_attn.is_fa_version_supported(version):
        return None
    return Flash(partial(vllm_flash_attn.flash_attn_varlen_func, fa_version=version), version, True)


def _from_its_package() -> Flash:
    from flash_attn import flash_attn_varlen_func

    return Flash(flash_attn_varlen_func, 2, paged=False)
