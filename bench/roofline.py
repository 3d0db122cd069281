"""Each op's time, beside its roofline: the time that its arithmetic or its bytes alone would take.

The two limits are measured here, on one large matrix product and one large copy. On a GPU every
way of an op is timed. On a CPU there are no kernels, so this times the twins that run there.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

import harness
import workloads
from winnow_kernels import fp8, linear_swiglu, logprob, project_sample, tree_attention
from winnow_kernels.cutoffs import Filters
from winnow_kernels.label_head import label_logits
from winnow_kernels.norm import add_rms_norm, add_rms_norm_fp8
from winnow_kernels.paged_attention import PagedAttention
from winnow_kernels.rotary import rotate_
from winnow_kernels.sample import Draws, sample
from winnow_kernels.segments import reduce_segments
from winnow_kernels.swiglu import swiglu, swiglu_fp8
from winnow_kernels.tree import TreeLayout

ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.bfloat16) if ON_GPU else ("cpu", torch.float32)
SCALE = 1 if ON_GPU else workloads.CPU_SCALE
SHAPES = workloads.SHAPES | {workloads.SMALL: (576, 1536, 30, 9, 3, 49152, True)}

Ways = dict[str, Callable[[], object]]
Case = tuple[str, float, float, Ways]  # op, floating-point operations, bytes, ways

randn = partial(torch.randn, device=DEVICE, dtype=DTYPE)
full = partial(torch.full, device=DEVICE)
arange = partial(torch.arange, device=DEVICE)


def seconds(work: Callable[[], object]) -> float:
    if ON_GPU:
        from triton.testing import do_bench

        return do_bench(work, return_mode="median") / 1000
    times, until = [], time.perf_counter() + 0.5
    while len(times) < 3 or time.perf_counter() < until:
        times.append(harness.timed(work)[0])
    return min(times)


def only(op: Callable, *inputs) -> Ways:
    return {"triton" if ON_GPU else "torch": partial(op, *inputs)}


def each(ways: Callable, op: Callable, *inputs) -> Ways:
    return ways(*inputs) if ON_GPU else only(op, *inputs)


def scoring_cases(shape: str) -> Iterator[Case]:
    """One batch of a critic: a rubric, and problems with their candidates."""
    hidden, mlp, _, heads, kv_heads, vocabulary, _ = SHAPES[shape]
    dim, draw, lengths, parents = hidden // heads, np.random.default_rng(0), [300], [-1]
    for _ in range(2 if ON_GPU else 1):
        parents += [0, *[len(lengths)] * workloads.N]
        lengths += [300, *(draw.lognormal(5.87, 0.5, workloads.N) * SCALE).astype(int)]
    layout, tokens = TreeLayout.build(lengths, parents), sum(lengths)
    x, residual, gain = randn(tokens, hidden), randn(tokens, hidden), randn(hidden)
    gate_up, weight = randn(tokens, 2 * mlp), randn(2 * mlp, hidden) * 0.02
    q, k, v = randn(tokens, heads + 2 * kv_heads, dim).split([heads, kv_heads, kv_heads], 1)
    angles, positions = randn(4096, dim // 2).float(), torch.tensor(layout.positions).to(DEVICE)
    cos_sin, head = torch.cat([angles.cos(), angles.sin()], 1), randn(vocabulary, hidden) * 0.02

    yield "add and RMSNorm", 0, 4 * x.nbytes, only(add_rms_norm, x, residual, gain, 1e-6)
    yield "rotary", 0, 2 * (q.nbytes + k.nbytes), only(rotate_, q, k, cos_sin, positions)
    yield "SwiGLU", 0, 1.5 * gate_up.nbytes, only(swiglu, gate_up)
    if ON_GPU and fp8.supports_fp8(DEVICE):
        ways = only(add_rms_norm_fp8, x, residual, gain, 1e-6)
        yield "add and RMSNorm to FP8", 0, 3 * x.nbytes + x.numel(), ways
        yield "SwiGLU to FP8", 0, gate_up.nbytes + tokens * mlp, only(swiglu_fp8, gate_up)
        yield "quantise to FP8", 0, x.nbytes + x.numel(), only(fp8.quantize, x)
    ways = each(linear_swiglu.ways, linear_swiglu.linear_swiglu, x, weight)
    yield "gate and up with SwiGLU", 2 * tokens * weight.numel(), weight.nbytes, ways

    tree_ways = partial(tree_attention.ways, window=None)
    ways = each(tree_ways, tree_attention.tree_attention, q, k, v, layout)
    ways["masked, on gathered keys"] = partial(
        tree_attention.tree_attention_torch, q, k, v, layout, None
    )
    yield "tree attention", 4 * hidden * int((layout.positions + 1).sum()), 2 * q.nbytes, ways

    read, rows = x[:128], x if ON_GPU else x[:512]
    ways = only(label_logits, read, head, arange(10))
    yield "label-row head", 20 * read.numel(), read.nbytes + head[:10].nbytes, ways
    ways = each(logprob.ways, logprob.token_logprobs, rows, head, positions[: len(rows), None])
    yield "vocabulary log-probability", 2 * len(rows) * head.numel(), head.nbytes, ways
    steps, offsets = randn(1 << 20).float(), arange(0, (1 << 20) + 1, 32)
    yield "segment minimum", 0, steps.nbytes, only(reduce_segments, steps, offsets, "min")


def sampling_cases(shape: str) -> Iterator[Case]:
    """One decode step: groups of N samples, each group on one prompt of 8 pages."""
    hidden, _, _, heads, kv_heads, vocabulary, _ = SHAPES[shape]
    rows, dim, own = 2048 if ON_GPU else 128, hidden // heads, int(24 * SCALE)
    q, (k, v) = randn(rows, heads, dim), randn(2, rows * (8 + own), 16, kv_heads, dim)
    apart = arange(len(k), dtype=torch.int32).view(rows, -1)
    shared = torch.cat([apart[arange(rows) // workloads.N * workloads.N, :8], apart[:, 8:]], 1)
    # The last is the most that any way of reading a prompt only once could gain.
    tables = {"a prompt each": apart, "shared prompts": shared, "no prompt": apart[:, 8:]}
    for name, table in tables.items():
        lengths = full((rows,), table.shape[1] * 16, dtype=torch.int32)
        attention = PagedAttention(table.contiguous(), lengths, arange(rows + 1, dtype=torch.int32))
        attend = partial(attention, q, k, v)
        moved = 2 * len(table.unique()) * k[0].nbytes
        yield "paged attention", 4 * hidden * int(lengths.sum()), moved, {name: attend}

    x, head = randn(rows, hidden), randn(vocabulary, hidden) * 0.05
    logits, draws = x @ head.T, Draws(full((rows,), 0.9), arange(rows), arange(rows))
    filters = Filters(full((rows,), 0.0), full((rows,), 20), full((rows,), 0.95))
    ways = {
        "temperature": partial(sample, logits, draws),
        "top-k and top-p": partial(sample, logits, draws, filters),
    }
    yield "sample from logits", 0, logits.nbytes, ways
    ways = each(project_sample.ways, project_sample.project_and_sample, x, head, draws)
    yield "project and sample", 2 * rows * head.numel(), head.nbytes, ways


@torch.inference_mode()
def measure(shapes: list[str]) -> dict:
    side = 8192 if ON_GPU else 2048
    square, source, target = randn(side, side), randn(16 * side**2), randn(16 * side**2)
    rate = 2 * side**3 / seconds(lambda: square @ square.T)
    bandwidth = 2 * source.nbytes / seconds(lambda: target.copy_(source))

    rows = []
    for shape in shapes:
        for cases in (scoring_cases, sampling_cases):
            for op, operations, moved, ways in cases(shape):
                floor, bound = max((operations / rate, "arithmetic"), (moved / bandwidth, "memory"))
                for way, work in ways.items():
                    taken = seconds(work)
                    share = {"bound by": bound, "share of roofline": f"{floor / taken:.0%}"}
                    rows.append({"shape": shape, "op": op, "way": way, "ms": taken * 1000} | share)
    return {"GFLOP/s": rate / 1e9, "GB/s": bandwidth / 1e9, "ops": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "shapes", nargs="*", default=["1.5B", "7B"] if ON_GPU else [workloads.SMALL]
    )
    found = measure(parser.parse_args().shapes)
    harness.publish(
        "kernels-gpu" if ON_GPU else "kernels-cpu",
        "Kernels on a GPU" if ON_GPU else "The kernels' torch twins on a CPU",
        f"""One layer's ops on a critic's batch, and those of one decode step, in
        {str(DTYPE).removeprefix("torch.")}. The roofline is this machine's own:
        {found["GFLOP/s"]:,.0f} GFLOP/s on one large product and {found["GB/s"]:,.0f} GB/s on one
        large copy. Data that stays in a cache can beat it.""",
        found["ops"],
    )
