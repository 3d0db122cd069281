"""The ratios that `gpu.py`'s results give, beside their targets."""

from statistics import median

import harness
import traces
import workloads
from gpu_steps import name_in_run, steps

SHAPES = ("1.5B", "7B")
_SIDES = ("winnow", "peer")
REPLAYED_DRAFTS = "tokens a read, the better of its n-gram and suffix drafts in a replay"


def data() -> str:
    short = "recorded" if harness.has(workloads.REPLAYED) else "made-up"
    long = (
        "recorded" if harness.has(traces.OUTCOMES, traces.GPT_OSS, traces.DEEPSEEK) else "made-up"
    )
    return f"{short} short samples, {long} long ones in {traces.TOKENIZER}"


def ratios(results: dict) -> list[dict]:
    """A row for each target, as far as both of its steps have run."""
    runs = [_comparisons(results, run) for run in range(harness.LEAST_RUNS)]
    rows = []
    for key, first in runs[0].items():
        ours, theirs = ([run[key][side] for run in runs if key in run] for side in _SIDES)
        ratio = f"{ours[0] / theirs[0]:.2f}x in its first run"
        if len(ours) == harness.LEAST_RUNS:
            ratio = harness.ratio(ours, theirs)
        figures = {"winnow": median(ours), "peer": median(theirs), "ratio": ratio}
        rows.append(first | figures | {"runs": len(ours)})
    return rows


def _comparisons(results: dict, run: int) -> dict[tuple[str, str], dict]:
    rows = {}

    def figure(step: str, name: str) -> float | None:
        return results["steps"].get(name_in_run(step, run), {}).get("result", {}).get(name)

    def add(
        workload: str, unit: str, ours: str, peer: str, target: float, theirs: float | None
    ) -> None:
        if (own := figure(step := f"{workload}: {ours}", unit)) and theirs:
            row = {"workload": step, "unit": unit, "winnow": own, "against": peer}
            rows[step, peer] = row | {"peer": theirs, "target": f"{target:g}x"}

    def against(workload: str, unit: str, ours: str, peer: str, target: float) -> None:
        add(workload, unit, ours, peer, target, figure(f"{workload}: {peer}", unit))

    for at, shape in enumerate(SHAPES):
        stock = figure(f"job {shape}: the script", "sampled tokens/s")
        add(f"sample {shape}", "tokens/s", "native", "stock vLLM", (3, 1.3)[at], stock)
        against(f"sample {shape}", "tokens/s", "native", "tuned vLLM", (1.5, 1.15)[at])
        against(f"job {shape}", "kept/s", "fixed N", "the script", (2.5, 1.3)[at])
        against(f"job {shape}", "kept/s", "--until-correct 4", "the script", (4, 2)[at])
    against("long 7B", "tokens/s", "native", "tuned vLLM", 1)
    against("think 8B", "tokens/s", "drafts", "stock vLLM", 3)
    against("think 8B", "tokens/s", "drafts, FP8 cache", "stock vLLM", 5.5)
    rate, drafts = (
        figure("think 8B: vLLM, FP8 cache", name) for name in ("tokens/s", REPLAYED_DRAFTS)
    )
    peer = "vLLM with an FP8 cache, and its drafts for free"
    add("think 8B", "tokens/s", "drafts, FP8 cache", peer, 1.8, rate and rate * drafts)
    for readout in ("critic", "outcome", "steps", "logprob"):
        over_vllm = (1.35, 1.15) if readout in ("critic", "outcome") else (1.8, 1.4)
        for at, shape in enumerate(SHAPES):
            workload = f"{readout} {shape}"
            against(workload, "candidates/s", "winnow", "vLLM", over_vllm[at])
            against(workload, "candidates/s", "winnow", "transformers", 5)
            against(workload, "candidates/s", "winnow in FP8", "winnow", (1.5, 1.6)[at])
            if readout == "critic":
                limit = figure(f"{workload}: winnow", "candidates/s at the matrix rate")
                add(
                    workload,
                    "candidates/s",
                    "winnow",
                    "the GPU's matrix rate",
                    (0.75, 0.85)[at],
                    limit,
                )
    return rows


def publish(results: dict) -> None:
    if results["rehearsal"]:
        raise SystemExit("a rehearsal's figures mean nothing")
    done = {name: s["result"] for name, s in results["steps"].items() if s["status"] == "done"}
    details = [
        {
            "step": name,
            "figures": "; ".join(
                f"{k}: {harness.cell(v)}" for k, v in result.items() if v is not None
            ),
        }
        for name, result in done.items()
        if name != "kernels"
    ]
    left = [step.name for step in steps(False) if step.name not in done]
    versions = ", ".join(f"{name} {v}" for name, v in results["software"].items() if v)
    harness.publish(
        "gpu",
        "On a GPU",
        f"""Random bfloat16 weights in the shapes of Qwen2.5 (1.5B, 7B) and Qwen3 (8B), with
        {results["data"]}. A ratio is given once both sides have run {harness.LEAST_RUNS} times, in
        turn. {versions}.""",
        [row for row in ratios(results) if row["runs"] == harness.LEAST_RUNS],
        details,
        note=f"{len(left)} of the {len(steps(False))} steps have not run." if left else "",
        ran_on=results["machine"],
        command="python bench/gpu.py --out DIR",
    )
