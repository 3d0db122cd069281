"""Compile every kernel for a card that need not be there: `python compile_kernels.py 90`.

It calls the real launchers on empty tensors of a 7B model's shapes, so the types, alignments and
tiles are those of a real run. It prints each kernel's name and its shared memory, as JSON.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from winnow_kernels import (
    cutoffs,
    fp8,
    label_head,
    linear_swiglu,
    logprob,
    norm,
    paged_attention,
    project_sample,
    rotary,
    sample,
    segments,
    swiglu,
    tree_attention,
)
from winnow_kernels._tiles import FLAT, SQUARE, WIDE
from winnow_kernels.tree import TreeLayout

ROWS, HIDDEN, MLP, WORDS = 1000, 3584, 18944, 152064


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def launch_all(capability):
    x, gate_up, head = empty(ROWS, HIDDEN), empty(ROWS, 2 * MLP), empty(WORDS, HIDDEN)
    floats, longs = empty(ROWS, dtype=torch.float32), empty(ROWS, dtype=torch.int64)
    q, k, v = empty(ROWS, 36, 128).split([28, 4, 4], 1)
    draws, logits = sample.Draws(floats, longs, longs), empty(ROWS, WORDS)

    for residual in (None, x):
        norm.add_rms_norm_triton(x, residual, empty(HIDDEN), 1e-6)
    for norms in (None, (empty(128), empty(128))):
        rotary.rotate_triton(q, k, empty(4096, 128, dtype=torch.float32), longs, norms, 1e-6)
    swiglu.swiglu_triton(gate_up)
    label_head.label_logits_triton(x, head, longs[:10])
    for tile in (FLAT, SQUARE, WIDE):
        linear_swiglu.linear_swiglu_triton(x, empty(2 * MLP, HIDDEN), tile)
        logprob.token_logprobs_triton(x, head, longs[:, None], tile)
    for tile in (FLAT, SQUARE):
        project_sample.project_and_sample_triton(x, head, draws, tile)
    for how in ("min", "product", "mean", "last", "sum"):
        segments.reduce_segments_triton(floats, longs, how)
    segments.best_of_segments_triton(floats, longs)
    cutoffs.find_cutoffs_triton(logits, floats, cutoffs.Filters(floats, longs, floats))
    for kept in (None, floats):
        sample.sample_triton(logits, draws, kept)

    layout = TreeLayout.build([300, 700], [-1, 0])
    pages, table = empty(99, 16, 4, 128), empty(ROWS, 256, dtype=torch.int32)
    for window in (None, 500):
        paged_attention.paged_attention_triton(q, pages, pages, table, table[:, 0], window)
        ways = list(tree_attention.ways(q, k, v, layout, window).values())
        for way in ways[: 1 if window else None]:
            way()

    if capability >= 89:
        fp8.quantize_triton(x)
        norm.add_rms_norm_fp8_triton(x, x, empty(HIDDEN), 1e-6)
        swiglu.swiglu_fp8_triton(gate_up)
    if capability >= 90:
        linear_swiglu.linear_swiglu_tma(x, empty(2 * MLP, HIDDEN), 132)


def compile_all(capability):
    card = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(card)
    compiled, run = [], triton.JITFunction.run

    def compile_only(kernel, *arguments, **options):
        compiled.append(run(kernel, *arguments, **options | {"warmup": True}))

    triton.JITFunction.run = compile_only
    launch_all(capability)
    assert all(kernel.asm["cubin"] for kernel in compiled)
    return compiled


if __name__ == "__main__":
    print(json.dumps([(k.name, k.metadata.shared) for k in compile_all(int(sys.argv[1]))]))
