"""The steps of `gpu.py`, most telling first."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import harness
import workloads

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float  # usually, on an H100 with nothing compiled
    function: str  # module.function, in this folder; it returns the result as JSON values
    arguments: dict = field(default_factory=dict)
    needs: str | None = None  # a module


def steps(rehearse: bool) -> list[Step]:
    def size(shape: str, problems: int) -> dict:
        return (
            {"shape": "tiny", "problems": 1, "scale": 0.02}
            if rehearse
            else {"shape": shape, "problems": problems}
        )

    def sample(workload: str, shape: str, sampler: str, seconds: float) -> Step:
        arguments = size(shape, 8 if workload == "long" else 192)
        arguments |= {"workload": workload, "sampler": sampler}
        needs = "vllm" if "vLLM" in sampler else None
        return Step(f"{workload} {shape}: {sampler}", seconds, "sample.one", arguments, needs)

    def job(shape: str, way: str, seconds: float) -> Step:
        needs = "vllm" if way == "the script" else "ray"
        return Step(
            f"job {shape}: {way}", seconds, "job.one", size(shape, 192) | {"way": way}, needs
        )

    def score(readout: str, shape: str, scorer: str, seconds: float) -> Step:
        arguments = size(shape, 96 if shape == "1.5B" else 32) | {
            "readout": readout,
            "scorer": scorer,
        }
        needs = "vllm" if scorer == "vLLM" else None
        return Step(f"{readout} {shape}: {scorer}", seconds, "score.one", arguments, needs)

    def think(name: str, seconds: float, **arguments: str) -> Step:
        function, needs = ("think.stock_vllm", "vllm") if "vLLM" in name else ("think.native", None)
        return Step(f"think 8B: {name}", seconds, function, arguments | {"toy": rehearse}, needs)

    def scoring(readout: str, shape: str) -> list[Step]:
        seconds = {"winnow": 30, "vLLM": 70, "winnow in FP8": 35, "transformers": 60}
        return [score(readout, shape, scorer, usual) for scorer, usual in seconds.items()]

    return [
        # These five fit in ten minutes. While the tests run, they make what the others load.
        Step("tests", 180, "gpu_steps.tests", {"rehearse": rehearse}, "pytest"),
        job("1.5B", "fixed N", 65),
        think("drafts", 70, cache="auto"),
        think("stock vLLM", 70, cache="auto"),
        job("1.5B", "the script", 210),  # its first part is `sample` on stock vLLM
        sample("sample", "1.5B", "native", 60),
        job("1.5B", "--until-correct 4", 60),
        think("drafts, FP8 cache", 80, cache="fp8"),
        *scoring("critic", "1.5B"),
        think("vLLM, FP8 cache", 100, cache="fp8"),
        sample("sample", "1.5B", "tuned vLLM", 150),
        sample("sample", "7B", "native", 170),
        job("7B", "the script", 330),
        job("7B", "fixed N", 220),
        job("7B", "--until-correct 4", 170),
        *scoring("critic", "7B"),
        sample("sample", "7B", "tuned vLLM", 250),
        sample("long", "7B", "native", 200),
        sample("long", "7B", "tuned vLLM", 280),
        *(
            s
            for r in ("outcome", "steps", "logprob")
            for m in ("1.5B", "7B")
            for s in scoring(r, m)
        ),
        Step(
            "kernels", 90, "roofline.measure", {"shapes": ["tiny"] if rehearse else ["1.5B", "7B"]}
        ),
    ]


def name_in_run(name: str, run: int) -> str:
    return f"{name}, run {run + 1}" if run else name


def in_runs(first: list[Step]) -> list[Step]:
    """Every step once, and then the comparisons again, until each ratio has its spread."""
    compared = [step for step in first if ": " in step.name]
    runs = range(1, harness.LEAST_RUNS)
    return first + [replace(s, name=name_in_run(s.name, run)) for run in runs for s in compared]


def prepare(rehearse: bool) -> None:
    """Make the first steps' checkpoints, and run their self-tests, which compile our kernels."""
    from winnow.config.models import Precision
    from winnow.model import selftest
    from winnow.model.weights import default_device

    wanted = [("1.5B", "sampler"), ("1.5B", "scorer"), ("8B", "sampler")]
    for shape, part in [("tiny", "sampler")] if rehearse else wanted:
        selftest.prove(part, workloads.checkpoint(shape), Precision(), default_device())


def tests(rehearse: bool) -> dict:
    """Those marked `gpu`, `vllm` or `any_device`. They share the GPU: each takes only a little."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as meanwhile:
        meanwhile.submit(prepare, rehearse)  # should it fail, each step prepares its own
        report = Path(scratch) / "report.xml"
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--junitxml={report}"]
        if rehearse:  # they all skip, so those of one folder will do
            command += ["-m", "gpu", "tests/kernels"]
        else:
            command += ["-m", "gpu or vllm or any_device", *map(str, _files_for_a_gpu())]
            if find_spec("xdist"):
                command += ["-n", str(max(1, min(10, os.cpu_count() * 2 // 3))), "--dist=worksteal"]
        code = subprocess.run(
            command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}
        ).returncode
        cases = list(ElementTree.parse(report).iter("testcase"))
    failed = [
        c.get("name") for c in cases if c.find("failure") is not None or c.find("error") is not None
    ]
    if code:
        raise RuntimeError(f"{len(failed)} of {len(cases)} failed: {', '.join(failed)}")
    skipped = sum(case.find("skipped") is not None for case in cases)
    return {"passed": len(cases) - skipped, "skipped": skipped}


def _files_for_a_gpu() -> list[Path]:
    """Collecting the others would need packages, such as TRL, that a GPU machine may lack."""
    files = sorted((ROOT / "tests").rglob("test_*.py"))
    marked = ("mark.gpu", "mark.vllm", "mark.any_device")
    return [
        f for f in files if f.parent.name == "kernels" or any(m in f.read_text() for m in marked)
    ]
