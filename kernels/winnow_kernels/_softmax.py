"""The online softmax that both attention kernels are built on."""

# Triton reads a kernel's annotations as its own types, so most arguments can have none.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from winnow_kernels._triton import jit, tl


@jit
def load_heads(starts, valid, DIM: tl.constexpr, BLOCK_D: tl.constexpr):
    """[len(starts), BLOCK_D], with zeros past DIM and where not `valid` (which may be None)."""
    dims = tl.arange(0, BLOCK_D)[None, :]
    if valid is None and DIM == BLOCK_D:
        heads = tl.load(starts[:, None] + dims)
    else:
        mask = dims < DIM if valid is None else valid[:, None] & (dims < DIM)
        heads = tl.load(starts[:, None] + dims, mask, 0.0)
    return heads


@jit
def weigh_block(q, k, visible, peak, DIM: tl.constexpr):
    """The keys' weights, as shares of that of the highest score so far, and that score."""
    # In base 2, which is the GPU's own exponential.
    scores = tl.dot(q, tl.trans(k), input_precision="ieee") * (1.4426950408889634 / DIM**0.5)
    if visible is not None:
        scores = tl.where(visible, scores, float("-inf"))
    higher = tl.maximum(peak, tl.max(scores, 1))
    return tl.exp2(scores - higher[:, None]), higher


@jit
def add_block(weights, higher, v, weighted, total, peak):
    """Fold one weighed block into the running weighted sum, sum of weights and highest score."""
    fade = tl.exp2(peak - higher)
    weighted = tl.dot(weights.to(v.dtype), v, weighted * fade[:, None], input_precision="ieee")
    return weighted, total * fade + tl.sum(weights, 1), higher


@jit
def attend_block(q, k, v, visible, weighted, total, peak, DIM: tl.constexpr):
    weights, higher = weigh_block(q, k, visible, peak, DIM)
    return add_block(weights, higher, v, weighted, total, peak)
