"""Scoring from text to scores: speed beside transformers and vLLM, FP8, and peak memory.

python bench/score.py [speed] [fp8] [memory] [--shape 1.5B|7B]
"""

import argparse
import os
from importlib import metadata, util
from pathlib import Path

import numpy as np
import torch

import harness
import winnow
import workloads
from score_peers import DTYPE, MARKER, ON_GPU, Texts, padded_transformers, stock_vllm
from winnow.model.shape import Shape
from winnow.model.vllm.engine import set_environment
from winnow.records import Group
from winnow.scoring.pack import Input, pack

READOUTS = ("critic", "outcome", "steps", "logprob")
SCALE = 1.0 if ON_GPU else workloads.CPU_SCALE

set_environment()
if not ON_GPU:  # or vLLM's own processes take cores from its model
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"


def ours(folder, readout, rubric, **settings):
    settings |= {"critic": {"rubric": rubric}, "steps": {"step_marker": MARKER}}.get(readout, {})
    scorer = winnow.Scorer(folder, readout=readout, **settings)

    def value(score):  # as the peers count it: 10 as 1
        return score.value - 9 * score.distribution[-1] if readout == "critic" else score.value

    return lambda groups: [value(s) for scores in scorer.score_groups(groups) for s in scores]


def ours_in_fp8(*arguments):
    return ours(*arguments, quantization="fp8")


PEERS = {"transformers": padded_transformers, "vLLM": stock_vllm}


def workload(options, readout):
    """The model, the rubric, the groups to warm up on, and those that are timed."""
    folder = workloads.checkpoint(options.shape, reward=readout in ("outcome", "steps"))
    spare = 4 if ON_GPU else 1
    count = options.problems + spare
    rubric, groups = workloads.scoring_inputs(folder, readout, count, options.scale)
    warm = groups[:spare] if ON_GPU else [Group(groups[0].problem, groups[0].responses[:1])]
    return folder, rubric, warm, groups[spare:]


def run(make, options, readout):
    """Seconds to start and warm up, candidates a second, and the scores [problems, N]."""
    folder, rubric, warm, groups = workload(options, readout)
    loading, score = harness.timed(lambda: make(folder, readout, rubric))
    warming, _ = harness.timed(lambda: score(warm))
    seconds, values = harness.timed(lambda: score(groups))
    return loading + warming, len(values) / seconds, np.reshape(values, (len(groups), -1))


def measure(make, options, readout):
    if ON_GPU or make is stock_vllm:
        return harness.apart(run, make, options, readout)
    return run(make, options, readout)


def matrix_rate():
    """FLOP/s on one large product: the best of several."""
    size, device = (8192, "cuda") if ON_GPU else (2048, "cpu")
    matrix = torch.randn(size, size, dtype=getattr(torch, DTYPE), device=device)
    repeats = 20 if ON_GPU else 1

    def multiply():
        for _ in range(repeats):
            product = matrix @ matrix
        return product[0, 0].item()

    return 2 * size**3 * repeats / min(harness.timed(multiply)[0] for _ in range(6))


def layer_work(options, readout):
    """For each candidate: its tokens, its distinct tokens, and the layers' FLOPs on those."""
    folder, rubric, _, groups = workload(options, readout)
    inputs = [Input(*map(np.array, one)) for one in Texts(folder, readout, rubric)(groups)]
    shape, distinct = Shape.read(folder), len(pack(inputs).ids) / len(inputs)
    widths = 2 * (shape.heads + shape.kv_heads) * shape.head_dim + 3 * shape.mlp
    flops = 2 * shape.layers * shape.hidden * widths * distinct
    return np.mean([len(one.ids) for one in inputs]), distinct, flops


def one(shape, problems, readout, scorer, scale=SCALE):
    """A step of gpu.py."""
    options = argparse.Namespace(shape=shape, problems=problems, scale=scale)
    make = {"winnow": ours, "winnow in FP8": ours_in_fp8, **PEERS}[scorer]
    start, rate, _ = run(make, options, readout)
    result = {"candidates/s": rate, "problems": problems, "start-up, s": start}
    if make is ours and readout == "critic":
        result["candidates/s at the matrix rate"] = matrix_rate() / layer_work(options, readout)[2]
    return result


def version(name):
    """By the module's name: a CPU build of vLLM is a distribution of another name."""
    return metadata.version(metadata.packages_distributions()[name.lower()][0])


def speed(options):
    versions = [f"{name} {version(name)}" for name in ("torch", *options.peers)]
    peak, rates, details = matrix_rate(), [], []
    for readout in options.readouts:
        start, rate, values = measure(ours, options, readout)
        tokens, distinct, flops = layer_work(options, readout)
        row = {"read-out": readout, "winnow, candidates/s": rate}
        detail = {"read-out": readout, "tokens": round(tokens), "distinct": round(distinct)}
        detail["winnow start-up, s"] = start
        for peer in options.peers:
            start, their_rate, theirs = measure(PEERS[peer], options, readout)
            row |= {f"{peer}, candidates/s": their_rate, f"winnow / {peer}": rate / their_rate}
            detail[f"{peer} start-up, s"] = start
            detail[f"largest difference from {peer}"] = float(np.abs(values - theirs).max())
        rates.append(row | {"share of the matrix rate": f"{rate * flops / peak:.0%}"})
        details.append(detail)
        print(rates[-1], flush=True)
    method = f"""{setup(options)}, from text to scores, one timed run after a warm-up. transformers
        runs batches sorted by length; vLLM has its prefix cache on and writes a one-token grade.
        The last column counts the layers' matrix products on the distinct tokens, against the
        {peak / 1e12:.3g} TFLOP/s of one large product. {", ".join(versions)}."""
    note = """Tokens are means for a candidate. The peers read a critic's grade from its first token
        alone, so its differences are larger than rounding."""
    report(options, "score", "Scoring speed", method, rates, details, note=note)


def fp8(options):
    rows = []
    for readout in options.readouts:
        _, rate, exact = measure(ours, options, readout)
        _, fp8_rate, rough = measure(ours_in_fp8, options, readout)
        ranks = zip(exact.argsort().argsort(), rough.argsort().argsort(), strict=True)
        row = {"read-out": readout}
        if ON_GPU:
            row |= {"FP8, candidates/s": fp8_rate, f"FP8 / {DTYPE}": fp8_rate / rate}
        row["Spearman in a problem"] = float(np.mean([np.corrcoef(*pair)[0, 1] for pair in ranks]))
        row["same best"] = f"{(exact.argmax(1) == rough.argmax(1)).sum()} of {len(exact)}"
        rows.append(row)
    note = (
        ""
        if ON_GPU
        else "A CPU emulates FP8: the rounding is real, and a speed would mean nothing."
    )
    method = f"{setup(options)}: how the ranking of each problem's candidates holds in FP8."
    report(options, "score-fp8", "Scoring in FP8", method, rows, note=note)


def peaks(counts):
    """Peak MiB after each count of candidates, scored in one call."""
    folder = workloads.checkpoint("tiny")
    rubric, groups = workloads.scoring_inputs(
        folder, "critic", max(counts) // workloads.N + 1, SCALE
    )
    score, rows = ours(folder, "critic", rubric), []
    for count in counts:
        scored = len(score(groups[: count // workloads.N + 1]))
        # Not getrusage, whose peak a process inherits from its parent.
        host = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
        rows.append({"candidates": scored, "peak host memory, MiB": host})
        if ON_GPU:
            rows[-1]["peak GPU memory, MiB"] = torch.cuda.max_memory_allocated() / 2**20
    return rows


def memory(options):
    method = "The critic read-out on a tiny random model, all candidates in one call."
    rows = harness.apart(peaks, [1_000, 10_000])
    harness.publish(f"score-memory-{'gpu' if ON_GPU else 'cpu'}", "Scoring memory", method, rows)


def setup(options):
    model = (
        "SmolLM2-135M" if options.shape == workloads.SMALL else f"A random {options.shape} model"
    )
    return f"""{model} in {DTYPE} (outcome and steps under a random head), {options.problems} x
        {workloads.N} candidates of {400 * options.scale:.0f} tokens on average"""


def report(options, name, title, method, *tables, note):
    if options.shape == "tiny":  # a trial of the script, not a figure to keep
        print(*map(harness.markdown, tables), sep="\n\n")
    else:
        name += f"-gpu-{options.shape}" if ON_GPU else "-cpu"
        if options.scale != SCALE:
            name, title = f"{name}-scaled", f"{title} at {400 * options.scale:.0f} tokens"
        harness.publish(name, f"{title}, {options.shape}", method, *tables, note=note)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, fp8, memory)}
    installed = [peer for peer in PEERS if util.find_spec(peer.lower())]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="speed, fp8 or memory [default: all]")
    shapes = [workloads.SMALL, *workloads.SHAPES]
    parser.add_argument("--shape", choices=shapes, default="1.5B" if ON_GPU else workloads.SMALL)
    parser.add_argument("--problems", type=int, default=96 if ON_GPU else 2)
    parser.add_argument("--scale", type=float, default=SCALE, help="of a candidate's 400 tokens")
    parser.add_argument("--readouts", nargs="+", choices=READOUTS, default=READOUTS)
    parser.add_argument("--peers", nargs="*", choices=installed, default=installed)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {min(unknown)}")
    for name in options.parts or parts:
        parts[name](options)
