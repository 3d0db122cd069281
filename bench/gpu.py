"""Run the GPU tests and then the benchmarks, most telling first, and keep what each finds.

DIR gets results.json and log.txt, which grow as each step ends. Called again with the same
results.json, on this machine or another of its kind, it goes on with the steps that are left.
It needs no network. To tell us how winnow does on your GPU, send us the folder.
"""

import argparse
import contextlib
import fnmatch
import importlib
import json
import multiprocessing
import os
import shutil
import signal
import sys
import time
import traceback
from importlib.util import find_spec
from pathlib import Path

import gpu_report
import harness
from gpu_steps import Step, in_runs, steps
from winnow.model.vllm.engine import set_environment
from winnow.remembered import software

_PATIENCE = 3  # a step is stopped after so many times its usual time


def _in_child(step: Step, log: Path, pipe) -> None:
    os.setsid()  # so that its engines can be stopped with it
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    try:
        module, function = step.function.split(".")
        result = getattr(importlib.import_module(module), function)(**step.arguments)
        outcome = {"status": "done", "result": result}
    except BaseException as error:
        traceback.print_exc()
        outcome = {"status": "failed", "why": f"{type(error).__name__}: {error}"[:500]}
    sys.stdout.flush()
    pipe.send(outcome)


def run_step(step: Step, log: Path, seconds: float) -> dict | None:
    """In a process of its own, which has the whole GPU. None if it did not end in time."""
    context = multiprocessing.get_context("forkserver")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_in_child, args=(step, log, theirs))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(seconds) else None
    except EOFError:
        process.join(5)
        return {"status": "failed", "why": f"its process ended with the code {process.exitcode}"}
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
        harness.wait_for_free_gpu()


def run(all_steps: list[Step], results: dict, out: Path, seconds: float) -> bool:
    """Run the steps that have no result and still fit in the time. False if one failed."""
    deadline, log, sound = time.monotonic() + seconds, out / "log.txt", True
    for step in all_steps:
        left, limit = deadline - time.monotonic(), _PATIENCE * step.seconds
        if results["steps"].get(step.name, {}).get("status", "skipped") != "skipped":
            continue
        if step.seconds > left:
            print(f"{step.name}: left for another call", flush=True)
            continue
        with log.open("a") as file:
            print(f"\n===== {step.name}", file=file)
        began = time.monotonic()
        if step.needs and not find_spec(step.needs):
            outcome = {"status": "skipped", "why": f"{step.needs} is not installed"}
        elif (outcome := run_step(step, log, min(limit, left))) is None:
            if left < limit:
                print(f"{step.name}: cut off by --minutes, and left for another call", flush=True)
                continue
            outcome = {"status": "failed", "why": f"it did not end in {limit:.0f} s"}
        results["steps"][step.name] = outcome | {"seconds": round(time.monotonic() - began, 1)}
        save(results, out)
        line = f"{step.name}: {json.dumps(results['steps'][step.name])}"
        with log.open("a") as file:
            print(line, file=file)
        print(line[:400], flush=True)
        sound &= outcome["status"] != "failed"
    return sound


def save(results: dict, out: Path) -> None:
    (out / "results.part").write_text(json.dumps(results, indent=1))
    (out / "results.part").replace(out / "results.json")


def opened(options: argparse.Namespace) -> dict:
    """The results so far. Figures from different machines or data must not meet in a ratio."""
    setting = {
        "machine": harness.machine(),
        "rehearsal": options.rehearse,
        "data": gpu_report.data(),
    }
    path = options.resume or options.out / "results.json"
    if not options.resume and not path.exists():
        return setting | {"software": software(), "steps": {}}
    results = read(path)
    if changed := [name for name, value in setting.items() if results.get(name) != value]:
        sys.exit(f"{path} has another {changed[0]} ({results.get(changed[0])}): use a new --out")
    return results


def read(path: Path) -> dict:
    try:
        results = json.loads(path.read_text())
        return results | {"steps": dict(results["steps"])}
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"{path} does not hold this script's results: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--minutes", type=float, default=120, help="start no step that would end later"
    )
    parser.add_argument("--resume", type=Path, metavar="FILE", help="a copy of a results.json")
    parser.add_argument("--only", nargs="+", metavar="PATTERN", help="run these steps, done or not")
    parser.add_argument("--rehearse", action="store_true", help="at toy sizes, on a CPU")
    parser.add_argument("--publish", action="store_true", help="put DIR's figures in the docs")
    options = parser.parse_args()
    if options.publish:
        gpu_report.publish(read(options.out / "results.json"))
        return
    if options.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not shutil.which("nvidia-smi"):
        sys.exit("there is no NVIDIA GPU here; --rehearse runs the steps on a CPU")
    set_environment(seeded=False)  # our own steps go on to set the rest
    os.environ |= {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    # Each step is forked from a process that has done the slow imports, and has not touched CUDA.
    multiprocessing.set_forkserver_preload(
        ["torch", *["transformers.modeling_utils"] * options.rehearse]
    )

    results, chosen = opened(options), steps(options.rehearse)
    if not options.rehearse:
        chosen = in_runs(chosen)
    if options.only:
        chosen = [s for s in chosen if any(fnmatch.fnmatch(s.name, one) for one in options.only)]
        if not chosen:
            sys.exit(f"no step matches; they are: {', '.join(s.name for s in steps(False))}")
        for step in chosen:
            results["steps"].pop(step.name, None)
    options.out.mkdir(parents=True, exist_ok=True)
    save(results, options.out)
    print(f"{results['machine']}; {results['data']}", flush=True)
    sound = run(chosen, results, options.out, options.minutes * 60)
    if ratios := gpu_report.ratios(results):
        print(harness.markdown(ratios))
    sys.exit(0 if sound else 1)


if __name__ == "__main__":
    main()
