"""The ways that each op has on a device, before the self-test has turned any off."""

import torch

from winnow_kernels._flash import find_flash
from winnow_kernels.fp8 import supports_fp8
from winnow_kernels.switches import has_kernels


def op_paths(device: torch.device | str, dtype: torch.dtype) -> dict[str, str]:
    """Op -> what runs it. Where it says "the faster of", both are timed on first use."""
    device = torch.device(device)
    kernels, fp8 = has_kernels(device), supports_fp8(device)
    plain = "triton" if kernels else "torch"
    tiled = kernels and dtype != torch.float32
    fused = "the faster of triton and cuBLAS" if tiled else plain
    flash = " and ".join(map(str, find_flash(device, dtype, 128) if kernels else ()))
    attention = f"the faster of triton and {flash}" if flash else plain
    emulated = device.type != "cuda"
    return {
        "residual add and RMSNorm": plain,
        "rotary embedding": plain,
        "SwiGLU": plain,
        "gate and up projection with SwiGLU": fused,
        "FP8 quantisation": plain if fp8 else "unavailable",
        "FP8 matrix product": "torch, emulated" if emulated else "torch" if fp8 else "unavailable",
        "tree attention": attention,
        "label-row head": plain,
        "vocabulary log-probability": "triton" if tiled else "torch",
        "segmented reduction": plain,
        "paged attention": attention,
        "paged attention with page scores": plain,
        "vocabulary projection with sampling": fused,
        "drafts": plain,
    }
