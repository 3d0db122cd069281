"""The path that each op takes on a device."""

import torch

from winnow_kernels._flash import find_flash
from winnow_kernels._triton import has_kernels
from winnow_kernels.fp8 import supports_fp8

__all__ = ["has_kernels", "op_paths"]


def op_paths(device: torch.device | str, dtype: torch.dtype) -> dict[str, str]:
    """Op -> what runs it. Where it says "the faster of", both are timed on first use."""
    device = torch.device(device)
    kernels, fp8 = has_kernels(device), supports_fp8(device)
    plain = "triton" if kernels else "torch"
    tiled = kernels and dtype != torch.float32
    fused = "the faster of triton and cuBLAS" if tiled else plain
    flash = find_flash(device, dtype, 128) if kernels else None
    emulated = device.type != "cuda"
    return {
        "residual add and RMSNorm": plain,
        "rotary embedding": plain,
        "SwiGLU": plain,
        "gate and up projection with SwiGLU": fused,
        "FP8 quantisation": plain if fp8 else "unavailable",
        "FP8 matrix product": "torch, emulated" if emulated else "torch" if fp8 else "unavailable",
        "tree attention": f"the faster of triton and {flash}" if flash else plain,
        "label-row head": plain,
        "vocabulary log-probability": "triton" if tiled else "torch",
        "segmented reduction": plain,
        "paged attention": str(flash) if flash and flash.paged else plain,
        "vocabulary projection with sampling": fused,
    }
