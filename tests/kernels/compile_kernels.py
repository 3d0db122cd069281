"""Compile every kernel for a GPU that need not be there: `python compile_kernels.py 90`.

It calls the real launchers on empty tensors of a 7B model's shapes, so the types, alignments and
tiles are those of a real run. It prints, as JSON, each kernel's name, its shared memory and
what ptxas said of it.
"""

import contextlib
import hashlib
import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from winnow.atomic import replace_text
from winnow_kernels import (
    cutoffs,
    fp8,
    label_head,
    linear_swiglu,
    logprob,
    ngrams,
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

ROWS, HIDDEN, MLP, VOCABULARY = 1000, 3584, 18944, 152064


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def launch_all(capability):
    x, gate_up, head = empty(ROWS, HIDDEN), empty(ROWS, 2 * MLP), empty(VOCABULARY, HIDDEN)
    floats, longs = empty(ROWS, dtype=torch.float32), empty(ROWS, dtype=torch.int64)
    q, k, v = empty(ROWS, 36, 128).split([28, 4, 4], 1)
    draws, logits = sample.Draws(floats, longs, longs), empty(ROWS, VOCABULARY)

    for residual in (None, x):
        norm.add_rms_norm_triton(x, residual, empty(HIDDEN), 1e-6)
    cos_sin, norms = empty(4096, 128, dtype=torch.float32), (empty(128), empty(128))
    rotary.rotate_triton(q, k, cos_sin, longs, None, 1e-6)
    swiglu.swiglu_triton(gate_up)
    label_head.label_logits_triton(x, head, longs[:10])
    for tile in (FLAT, SQUARE, WIDE):
        linear_swiglu.linear_swiglu_triton(x, empty(2 * MLP, HIDDEN), tile)
        logprob.token_logprobs_triton(x, head, longs[:, None], tile)
    for tile in (FLAT, SQUARE):
        project_sample.project_and_sample_triton(x, head, draws, tile)
    for how in ("min", "product", "mean", "last"):
        segments.reduce_segments_triton(floats, longs, how)
    cutoffs.find_cutoffs_triton(logits, floats, cutoffs.Filters(floats, longs, floats))
    for kept in (None, floats):
        sample.sample_triton(logits, draws, kept)

    layout = TreeLayout.build([300, 700], [-1, 0])
    for window in (None, 500):
        ways = list(tree_attention.ways(q, k, v, layout, window).values())
        for way in ways[: 1 if window else None]:
            way()

    table, counts = empty(ROWS, 256, dtype=torch.int32), empty(2000, dtype=torch.int32)
    for dtype in (torch.bfloat16, torch.float8_e4m3fn)[: 1 + (capability >= 89)]:
        cache = empty(2, 99, 16, 4, 128, dtype=dtype)
        write = rotary.CacheWrite(v, cache, longs, dtype.itemsize == 1)
        rotary.rotate_triton(q, k, cos_sin, longs, norms, 1e-6, write)
        for samples, most_rows, window in [(2000, 1, 500), (99, 8, None)]:
            attention = paged_attention.PagedAttention(
                table, counts[:samples], counts[: samples + 1], most_rows
            )
            for way in attention.ways(q, *cache, window).values():
                way()
        # The pass that verifies the model's own drafts, also with Qwen3-8B's four heads a key head.
        attention = paged_attention.PagedAttention(table[:99], counts[:99], counts[:100], 16)
        for queries, window in [(q, None), (q[:, :16], 4096)]:
            next(iter(attention.scoring_ways(queries, *cache, window).values()))()

    known = (ngrams.Ngrams.empty(1 << 20, x.device), *(longs.new_empty(ROWS, n) for n in (16, 3)))
    ngrams.look_up_triton(*known)
    ngrams.propose_triton(*known, 7)

    if capability >= 89:
        fp8.quantize_triton(x)
        norm.add_rms_norm_fp8_triton(x, x, empty(HIDDEN), 1e-6)
        swiglu.swiglu_fp8_triton(gate_up)
    if capability in (90, 100):
        linear_swiglu.linear_swiglu_tma(x, empty(2 * MLP, HIDDEN), 132)


def compile_all(capability):
    gpu = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(gpu)
    triton.knobs.nvidia.dump_ptxas_log = triton.knobs.compilation.always_compile = True
    tree_attention.is_hopper = paged_attention.is_hopper = lambda _: capability == 90
    compiled, run = [], triton.JITFunction.run

    def compile_only(kernel, *arguments, **options):
        with contextlib.redirect_stdout(io.StringIO()) as log:
            binary = run(kernel, *arguments, **options | {"warmup": True})
        assert binary.asm["cubin"]
        compiled.append((binary.name, binary.metadata.shared, log.getvalue()))

    triton.JITFunction.run = compile_only
    launch_all(capability)
    return compiled


def cached(capability):
    """Triton's own cache keeps no log, so the results go beside it, under all that decides them."""
    sources = [Path(__file__), *sorted(Path(norm.__file__).parent.rglob("*.py"))]
    inputs = [triton.__version__, torch.__version__, capability, *map(Path.read_text, sources)]
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()
    path = Path(triton.knobs.cache.dir) / f"winnow-{key}.json"
    if not path.exists():
        replace_text(path, json.dumps(compile_all(capability)))
    return path.read_text()


if __name__ == "__main__":
    print(cached(int(sys.argv[1])))
