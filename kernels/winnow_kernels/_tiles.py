"""The main loop of a matrix product x @ weight.T, for kernels that bring their own epilogue."""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from winnow_kernels._triton import cdiv, jit, tl


class Tile(NamedTuple):
    rows: int
    columns: int
    warps: int
    stages: int

    def __str__(self) -> str:
        return f"triton {self.rows}x{self.columns}"

    def grid(self, rows: int, columns: int) -> tuple[int]:
        return (cdiv(rows, self.rows) * cdiv(columns, self.columns),)

    def options(self) -> dict[str, int]:
        sizes = {"BLOCK_M": self.rows, "BLOCK_N": self.columns}
        return sizes | {"num_warps": self.warps, "num_stages": self.stages}


WIDE = Tile(128, 256, 8, 3)  # 144 KiB of shared memory: A100 and H100
SQUARE = Tile(128, 128, 8, 3)  # 96 KiB: any GPU from Ampere on
FLAT = Tile(16, 128, 4, 4)  # for the last few samples of a job, where only the weights' bytes count


def tiles_for(x: Tensor) -> tuple[Tile, ...]:
    """The tiles worth trying on these rows. In float32 none fits, or would beat cuBLAS."""
    if x.element_size() > 2:
        return ()
    return (FLAT,) if len(x) <= 32 else (SQUARE, WIDE)


@jit
def place_tile(tile, tiles_down, tiles_across):
    """Tiles go down in bands of eight, so that those in flight share their operands in L2."""
    band = tile // (8 * tiles_across)
    height = tl.minimum(tiles_down - band * 8, 8)
    within = tile % (8 * tiles_across)
    return band * 8 + within % height, within // height


@jit
def multiply_tile(x, weight, x_rows, weight_rows, WIDTH: tl.constexpr):
    """x[x_rows] @ weight[weight_rows].T in float32. Both are contiguous, and the rows in range."""
    k = tl.arange(0, 64)
    left = x + x_rows.to(tl.int64)[:, None] * WIDTH + k[None, :]
    right = weight + weight_rows.to(tl.int64)[None, :] * WIDTH + k[:, None]
    product = tl.zeros((x_rows.shape[0], weight_rows.shape[0]), tl.float32)
    for start in range(0, WIDTH, 64):
        if WIDTH % 64 == 0:
            a, b = tl.load(left), tl.load(right)
        else:
            a = tl.load(left, k[None, :] < WIDTH - start, 0.0)
            b = tl.load(right, k[:, None] < WIDTH - start, 0.0)
        product = tl.dot(a, b, product, input_precision="ieee")
        left += 64
        right += 64
    return product
