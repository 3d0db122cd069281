"""FlashAttention, from vLLM's wheel or the flash-attn package, where the card can run it."""

import logging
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
    for load in (partial(_from_vllm, 3), partial(_from_vllm, 2), _from_its_package):
        try:
            if flash := load():
                _try_out(flash, device, dtype, head_dim)
                return flash
        except ImportError:
            continue
        except Exception as error:  # built for another card, driver or torch
            logging.getLogger("winnow.kernels").warning("a FlashAttention cannot run: %s", error)
    return None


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


def _try_out(flash: Flash, device: torch.device, dtype: torch.dtype, head_dim: int) -> None:
    """One query on one key, whose value must come back."""
    page = torch.ones(1, 16, 1, head_dim, dtype=dtype, device=device)
    token, ends = page[0, :1], torch.arange(2, dtype=torch.int32, device=device)
    paging = {"seqused_k": ends.new_ones(1), "block_table": ends.new_zeros(1, 1)}
    keys, where = (page, paging) if flash.paged else (token, {"cu_seqlens_k": ends})
    out = flash.varlen(
        token, keys, keys, max_seqlen_q=1, cu_seqlens_q=ends, max_seqlen_k=1, causal=True, **where
    )
    if not torch.allclose(out, token, atol=0.01):
        raise ValueError(f"{flash} gives a wrong result")
