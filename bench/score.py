"""Scoring from text to scores: speed beside transformers and vLLM, FP8, and peak memory.

python bench/score.py [speed] [fp8] [memory] [--shape 1.5B|7B]
"""

import argparse
from functools import partial
from importlib import metadata, util
from pathlib import Path

import numpy as np
import torch

import gpu_profile
import harness
import winnow
import workloads
from score_peers import DTYPE, MARKER, ON_GPU, Texts, padded_transformers, stock_vllm
from winnow.model.shape import Shape
from winnow.records import Group
from winnow.scoring.pack import Input, pack

READOUTS = ("critic", "outcome", "steps", "logprob")
SCALE = 1.0 if ON_GPU else workloads.CPU_SCALE


def ours(folder, readout, rubric, **settings):
    settings |= {"critic": {"rubric": rubric}, "steps": {"step_marker": MARKER}}.get(readout, {})
    scorer = winnow.Scorer(folder, readout=readout, **settings)

    def value(score):  # as the peers count it: 10 as 1
        return score.value - 9 * score.distribution[-1] if readout == "critic" else score.value

    return lambda groups: [value(s) for group in scorer.score_groups(groups) for s in group]


def ours_in_fp8(*arguments):
    return ours(*arguments, quantization="fp8")


PEERS = {"transformers": padded_transformers, "vLLM": stock_vllm}


_started = {}  # this process's scorers, with the seconds that each took to start and warm up


def workload(options, readout, run=0):
    """The model, the rubric, the groups to warm up on, and those that are timed.

    Each run has problems of its own, which no prefix cache has seen.
    """
    folder = workloads.checkpoint(options.shape, reward=readout in ("outcome", "steps"))
    spare = 4 if ON_GPU else 1
    count = spare + (run + 1) * options.problems
    rubric, groups = workloads.scoring_inputs(folder, readout, count, options.scale)
    warm = groups[:spare] if ON_GPU else [Group(groups[0].problem, groups[0].responses[:8])]
    return folder, rubric, warm, groups[-options.problems :]


def timed(make, options, readout, run=0):
    folder, rubric, warm, groups = workload(options, readout, run)
    if (make, readout) not in _started:
        loading, score = harness.timed(lambda: make(folder, readout, rubric))
        _started[make, readout] = score, loading + harness.timed(lambda: score(warm))[0]
    score, start_up = _started[make, readout]
    with gpu_profile.busy_share() as profile:
        seconds, values = harness.timed(lambda: score(groups))
    rate = len(values) / seconds
    return {"candidates/s": rate, "start-up, s": start_up, "scores": values} | profile


def in_turns(makers, options, readout):
    sides = {
        name: partial(harness.resident, name, timed, make, options, readout)
        for name, make in makers.items()
    }
    return harness.in_turns(readout, sides, options)


def rates(results):
    return [result["candidates/s"] for result in results]


def scores(results):
    """[problems of all the runs, N]"""
    return np.reshape([result["scores"] for result in results], (-1, workloads.N))


def matrix_rate():
    """FLOP/s on one large product: the best of several."""
    size, device, repeats = (8192, "cuda", 20) if ON_GPU else (256, "cpu", 1)  # or a rehearsal
    matrix = torch.randn(size, size, dtype=getattr(torch, DTYPE), device=device)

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
    result = timed(make, options, readout) | {"problems": problems}
    del result["scores"]
    if scorer not in PEERS:
        (score, _), (*_, groups) = _started[make, readout], workload(options, readout)
        result |= gpu_profile.costliest_kernels(lambda: score(groups[:8]))
    if make is ours and readout == "critic":
        result["candidates/s at the matrix rate"] = matrix_rate() / layer_work(options, readout)[2]
    return result


def version(name):
    """By the module's name: a CPU build of vLLM is a distribution of another name."""
    return metadata.version(metadata.packages_distributions()[name.lower()][0])


def speed(options):
    versions = [f"{name} {version(name)}" for name in ("torch", *options.peers)]
    rows, details = [], []
    makers = {"winnow": ours} | {peer: PEERS[peer] for peer in options.peers}
    for readout in options.readouts:
        found = in_turns(makers, options, readout)
        tokens, distinct, flops = layer_work(options, readout)
        row = {"read-out": readout}
        detail = {"read-out": readout, "tokens": round(tokens), "distinct": round(distinct)}
        for name, results in found.items():
            row[f"{name}, candidates/s"] = float(np.median(rates(results)))
            detail[f"{name} start-up, s"] = results[0]["start-up, s"]
            if name in PEERS:
                row[f"winnow / {name}"] = harness.ratio(rates(found["winnow"]), rates(results))
                difference = np.abs(scores(found["winnow"]) - scores(results)).max()
                detail[f"largest difference from {name}"] = float(difference)
        if ON_GPU:  # on a CPU, torch's product is slower than ours, and so is no ceiling
            share = row["winnow, candidates/s"] * flops / matrix_rate()
            row["share of the matrix rate, on distinct tokens"] = f"{share:.0%}"
        rows.append(row)
        details.append(detail)
    method = f"""{setup(options)}, from text to scores, after a warm-up. Rubric, problem and
        reference are {options.scale:g} of their usual 300, 100 and 200 tokens, as the candidates
        are of theirs. {harness.how_often(options.runs)} Each run has new problems.
        transformers runs batches sorted by length. vLLM is compiled, has its prefix cache on and
        writes a one-token grade. {", ".join(versions)}."""
    note = """Tokens are means for a candidate. The peers read a critic's grade from its first token
        alone, so its differences are larger than rounding. """
    note += "" if ON_GPU else harness.CPU_WEIGHTS
    report(options, "score", "Scoring speed", method, rows, details, note=note)


def fp8(options):
    rows = []
    for readout in options.readouts:
        found = in_turns({DTYPE: ours, "FP8": ours_in_fp8}, options, readout)
        exact, rough = scores(found[DTYPE]), scores(found["FP8"])
        ranks = zip(exact.argsort().argsort(), rough.argsort().argsort(), strict=True)
        row = {"read-out": readout}
        if ON_GPU:
            row[f"FP8 / {DTYPE}"] = harness.ratio(rates(found["FP8"]), rates(found[DTYPE]))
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


def main():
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
    harness.add_run_options(parser)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {min(unknown)}")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
