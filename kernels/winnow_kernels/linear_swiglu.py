"""The gate and up projections with SwiGLU in the product's epilogue.

Apart, they write a matrix twice as wide as the result and read it back. Whether saving that makes
up for leaving cuBLAS depends on the GPU and the shape, so both are timed.
"""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import silu

from winnow_kernels import cpu
from winnow_kernels._race import fastest
from winnow_kernels._tiles import Tile, multiply_tile, place_tile, tiles_for
from winnow_kernels._triton import cdiv, jit, power_of_two, tl
from winnow_kernels.linear import linear
from winnow_kernels.swiglu import activate, swiglu
from winnow_kernels.switches import runs_kernels

OP = "gate and up projection"
_TWIN_ROWS = 1024  # the product is still in a CPU's cache when the activation reads it


def linear_swiglu(x: Tensor, weight: Tensor) -> Tensor:
    """[rows, hidden] and [2 * width, hidden], the gate's rows first -> [rows, width]"""
    twin = partial(linear_swiglu_torch, x, weight)
    if not runs_kernels(x):
        return swiglu(linear(x, weight)) if cpu.runs_c(x) and len(x) <= _TWIN_ROWS else twin()
    return fastest(OP, (power_of_two(len(x)), weight.shape, x.dtype), ways(x, weight), twin)


def ways(x: Tensor, weight: Tensor) -> dict[str, Callable[[], Tensor]]:
    tiles = tiles_for(x)
    found: dict[str, Callable[[], Tensor]] = {
        **{str(tile): partial(linear_swiglu_triton, x, weight, tile) for tile in tiles},
        "cuBLAS, then SwiGLU": lambda: swiglu(linear(x, weight)),
    }
    aligned = weight.shape[0] % 16 == 0 and weight.shape[1] % 8 == 0
    if x.is_cuda and tiles and aligned and len(x) > 64:
        gpu = torch.cuda.get_device_properties(x.device)
        if gpu.major in (9, 10):  # the others lack its 224 KiB of shared memory
            found["triton persistent"] = partial(
                linear_swiglu_tma, x, weight, gpu.multi_processor_count
            )
    return found


def linear_swiglu_torch(x: Tensor, weight: Tensor) -> Tensor:
    out = x.new_empty(len(x), len(weight) // 2)
    for rows, target in zip(x.split(_TWIN_ROWS), out.split(_TWIN_ROWS), strict=True):
        gate, up = linear(rows, weight).chunk(2, -1)
        torch.mul(silu(gate, inplace=True), up, out=target)
    return out


def linear_swiglu_triton(x: Tensor, weight: Tensor, tile: Tile) -> Tensor:
    (rows, hidden), width = x.shape, len(weight) // 2
    out = x.new_empty(rows, width)
    _tile_kernel[tile.grid(rows, 2 * width)](
        x.contiguous(), weight.contiguous(), out, rows, width, hidden, **tile.options()
    )
    return out


def linear_swiglu_tma(x: Tensor, weight: Tensor, programs: int) -> Tensor:
    """From Hopper on: a program a multiprocessor, fed by the tensor memory accelerator."""
    from triton.tools.tensor_descriptor import TensorDescriptor

    (rows, hidden), width = x.shape, len(weight) // 2
    out = x.new_empty(rows, width)
    _persistent_kernel[(min(programs, cdiv(rows, 128) * cdiv(width, 128)),)](
        TensorDescriptor.from_tensor(x.contiguous(), [128, 64]),
        TensorDescriptor.from_tensor(weight.contiguous().view(2, width, hidden), [2, 128, 64]),
        TensorDescriptor.from_tensor(out, [128, 128]),
        *(rows, width, hidden, programs),
        num_warps=8,
        num_stages=4,
    )
    return out


@jit
def _tile_kernel(
    x,
    weight,
    out,
    rows,
    WIDTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    HALF: tl.constexpr = BLOCK_N // 2
    down, across = place_tile(tl.program_id(0), tl.cdiv(rows, BLOCK_M), (WIDTH + HALF - 1) // HALF)
    row = down * BLOCK_M + tl.arange(0, BLOCK_M)
    # Gate and up rows alternate in the tile, so that each pair lands in one thread's registers.
    mixed = tl.arange(0, BLOCK_N)
    weight_rows = (across * HALF + mixed // 2) % WIDTH + mixed % 2 * WIDTH
    product = multiply_tile(x, weight, row % rows, weight_rows, HIDDEN)
    gate, up = tl.split(tl.reshape(product, (BLOCK_M, HALF, 2)))
    columns = across * HALF + tl.arange(0, HALF)[None, :]
    out += row.to(tl.int64)[:, None] * WIDTH + columns
    tl.store(out, activate(gate, up), (row < rows)[:, None] & (columns < WIDTH))


@jit
def _persistent_kernel(
    x, weight, out, rows, WIDTH: tl.constexpr, HIDDEN: tl.constexpr, PROGRAMS: tl.constexpr
):
    tiles_down, tiles_across = tl.cdiv(rows, 128), (WIDTH + 127) // 128
    # One flat loop lets the next tile's loads run under this tile's epilogue.
    for tile in tl.range(tl.program_id(0), tiles_down * tiles_across, PROGRAMS, flatten=True):
        down, across = place_tile(tile, tiles_down, tiles_across)
        # One accumulator for gate and up: with two, ptxas serialises the matrix instructions.
        product = tl.zeros((128, 256), tl.float32)
        for start in range(0, HIDDEN, 64):
            both = weight.load([0, across * 128, start]).reshape(256, 64)
            product = tl.dot(x.load([down * 128, start]), both.T, product)
        gate, up = product.reshape(128, 2, 128).permute(0, 2, 1).split()
        out.store([down * 128, across * 128], activate(gate, up).to(out.dtype))
