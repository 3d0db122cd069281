"""The self-test at first use: no path runs on a GPU before it has matched its twin there.

The trials are in `winnow.trials`. They run in a subprocess, since a bad kernel poisons its process.
"""

import json
import logging
import os
import select
import signal
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import torch

import winnow_kernels
from winnow.config.models import Precision
from winnow.model.backbone import runs_in_fp8
from winnow.model.checkpoint import tensor_names
from winnow.model.shape import Shape
from winnow.model.weights import resolve_dtype
from winnow.records import digest
from winnow.remembered import Remembered, all_of, software
from winnow_kernels import switches

_log = logging.getLogger(__name__)

Part = Literal["scorer", "sampler"]
WHOLE: dict[Part, str] = {"scorer": "the whole scorer", "sampler": "the whole sampler"}
SPEED = "the sampler's speed"

_KIND = "self-test"
_TRIAL_SECONDS = 300  # compiling included
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
_told: set[str] = set()


class Result(NamedTuple):
    # unfit: the GPU lacks what it needs. unknown: it may pass another time, so it is tried again.
    verdict: Literal["passed", "failed", "unfit", "unknown"]
    detail: str


@dataclass(frozen=True)
class Subject:
    """What the subprocess is to test."""

    part: Part
    folder: str
    device: str
    dtype: str
    quantization: Literal["fp8"] | None
    fp8_cache: bool


@dataclass(frozen=True)
class SelfTest:
    results: dict[str, Result] = field(default_factory=dict)  # by trial; a path's is "op: way"
    wrong: str | None = None  # why the part as a whole cannot be trusted
    slow: str | None = None
    not_run: str | None = None  # why there are no results

    @property
    def paths(self) -> dict[str, str]:
        """For the manifest: by op, the ways that may run. Of several, the fastest does."""
        ways: dict[str, list[str]] = {}
        for name, result in self.results.items():
            op, _, way = name.partition(": ")
            if way:
                passed = result.verdict == "passed" and not self.wrong
                ways.setdefault(op, []).extend([way] if passed else [])
        outcome = self.not_run or (f"failed: {self.wrong}" if self.wrong else "passed")
        return {"self-test": outcome} | {op: "; ".join(on) or "torch" for op, on in ways.items()}


def prove(
    part: Part,
    folder: Path,
    precision: Precision,
    device: torch.device,
    *,
    fp8_cache: bool = False,
    afresh: bool = False,
) -> SelfTest:
    """Run the trials that are not remembered, and turn off in this process the paths that fail."""
    if not switches.has_kernels(device):
        return SelfTest(not_run="not needed: no GPU kernels are in use")
    if os.environ.get("WINNOW_SELF_TEST") == "0" and not afresh:
        return SelfTest(not_run="skipped by WINNOW_SELF_TEST=0")
    dtype = str(resolve_dtype(precision, device)).removeprefix("torch.")
    fp8 = runs_in_fp8(Shape.read(folder), precision, device)
    subject = Subject(part, str(folder), str(device), dtype, "fp8" if fp8 else None, fp8_cache)
    memory = Remembered(_KIND, _key(subject))
    with memory.locked():
        stored = {} if afresh else memory.read() or {}
        results = {name: Result(*one) for name, one in stored.items() if one[0] != "unknown"}
        if len(results) < len(stored) or WHOLE[part] not in results:
            _log.info("testing the kernels on this GPU, once for each shape of model")
            while not _run_trials(subject, results):
                pass
            memory.write(results)
    faults = {name: result for name, result in results.items() if result.verdict != "passed"}
    _turn_off({name: fault for name, fault in faults.items() if ": " in name})
    wrong, slow = faults.get(WHOLE[part]), faults.get(SPEED) if part == "sampler" else None
    return SelfTest(results, wrong and wrong.detail, slow and slow.detail)


def remembered() -> dict[str, str]:
    """A line for each GPU, shape and type that was tested with this software: what did not pass."""
    lines = {}
    for key, stored in all_of(_KIND):
        if (key["software"], key["source"]) == (software(), _source_digest()):
            widths = "/".join(map(str, key["shape"].values()))
            types = key["dtype"] + (", FP8" if key["quantization"] else "")
            types += ", FP8 cache" if key["fp8_cache"] else ""
            faults = [f"{name} ({one[1]})" for name, one in stored.items() if one[0] != "passed"]
            passed = f"{len(stored) - len(faults)} of {len(stored)} trials passed"
            lines[f"{key['gpu']}, {widths}, {types}"] = "; not ".join([passed, *faults])
    return lines


def _turn_off(faults: dict[str, Result]) -> None:
    switches.turn_off(faults)
    for path, (verdict, detail) in faults.items():
        if verdict != "unfit" and path not in _told:
            _told.add(path)
            _log.warning(
                "a kernel failed the self-test (%s), so another implementation is used: %s",
                path,
                detail,
            )


def _key(subject: Subject) -> dict[str, Any]:
    folder, on_gpu = Path(subject.folder), subject.device.startswith("cuda")
    shape = Shape.read(folder)
    sizes = ("hidden", "mlp", "heads", "kv_heads", "head_dim", "vocabulary")
    return {
        "gpu": torch.cuda.get_device_name(subject.device) if on_gpu else "Triton's interpreter",
        "software": software(),
        "source": _source_digest(),
        "shape": {name: getattr(shape, name) for name in sizes},
        "windows": sorted({window or 0 for window in shape.windows}),
        "tensors": sorted(name for name in tensor_names(folder) if name.startswith("layers.0.")),
        **{name: getattr(subject, name) for name in ("dtype", "quantization", "fp8_cache")},
    }


@cache
def _source_digest() -> str:
    """A checkout changes without a new version number."""
    engine = Path(__file__).parents[1]
    folders = (Path(winnow_kernels.__file__).parent, engine / "trials", engine / "sampling/native")
    files = sorted(file for folder in folders for file in folder.glob("*.py"))
    return digest(*(file.read_text("utf-8") for file in files))


def _run_trials(subject: Subject, results: dict[str, Result]) -> bool:
    """Add the missing results. False if a trial ended the process: another must do the rest."""
    order = json.dumps({"subject": asdict(subject), "known": results})
    command = [sys.executable, "-P", "-m", "winnow.trials", order]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        # With no buffer, so that `select` sees every line that is still to be read.
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": log, "bufsize": 0}
        with subprocess.Popen(command, env=environment, **pipes) as process:
            try:
                running, hung = _follow(process, results)
            except BaseException:
                process.kill()
                raise
        if process.returncode == 0:
            return running is None
        if hung:
            fault = Result("unknown", f"it did not end in {_TRIAL_SECONDS} s")
        else:
            verdict: Any = "unknown" if -process.returncode in _FROM_OUTSIDE else "failed"
            fault = Result(
                verdict, f"it ended its process ({_last_words(process.returncode, log)})"
            )
    if running is None:  # outside any trial, so another process would do no better
        results[WHOLE[subject.part]] = Result("unknown", f"the trials cannot run: {fault.detail}")
        return True
    results[running] = fault
    return False


def _follow(process: subprocess.Popen[Any], results: dict[str, Result]) -> tuple[str | None, bool]:
    """Read until it ends. Gives the trial after which it stopped early, and whether it hung."""
    assert process.stdout is not None
    running = None
    while select.select([process.stdout], [], [], _TRIAL_SECONDS)[0]:
        if not (line := process.stdout.readline()).endswith(b"\n"):
            return running, False
        event = json.loads(line)
        running = event.get("running")
        if "result" in event:
            results[event["trial"]] = Result(*event["result"])
    process.kill()
    return running, True


def _last_words(code: int, log: IO[str]) -> str:
    if code < 0:
        return signal.Signals(-code).name
    log.seek(0)
    return next(reversed(log.read().strip().splitlines()), f"exit code {code}")[:200]
