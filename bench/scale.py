"""How each command's time and memory grow: at one size, and at ten times that."""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import markdown, publish

VOTE_PROBLEMS, LONG_PROBLEMS, SHARDS = 4, 64, 8
REFUSED = 2  # the exit code for bad input


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mb: int


Steps = Iterator[tuple[str, Cost]]


def python(folder: Path, *arguments: str, code: int = 0) -> Cost:
    """A child's peak memory starts at its parent's, so this process loads no data."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode, seconds = os.waitstatus_to_exitcode(status), time.perf_counter() - start
        if child.returncode != code:
            output.seek(0)
            sys.exit(f"{' '.join(arguments)} ended with {child.returncode}:\n{output.read()}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 // 10**6)


def winnow(folder: Path, command: str, code: int = 0) -> Cost:
    return python(folder, "-m", "winnow_serving.cli", *command.split(), code=code)


def make(folder: Path, function: str, path: str, *arguments: object) -> Cost:
    """Call a function of scale_inputs.py."""
    setup = f"import pathlib, sys; sys.path.insert(0, {str(Path(__file__).resolve().parent)!r})"
    call = f"scale_inputs.{function}(pathlib.Path({path!r}), *{arguments!r})"
    return python(folder, "-c", f"{setup}; import scale_inputs; {call}")


def votes(folder: Path, n: int) -> Steps:
    for sureness in None, 1, 0.99:
        rule, run = f"`--until-agree {sureness}`" if sureness else "no rule", f"run-{sureness}"
        yield f"`run`, {rule}", make(folder, "vote_job", run, VOTE_PROBLEMS, n, sureness)
        yield f"`export`, {rule}", winnow(folder, f"export {run} --out sft.jsonl")


def imported(folder: Path) -> Steps:
    yield "`check FILE`", winnow(folder, "check rows.jsonl")
    yield "`score FILE`", winnow(folder, "score rows.jsonl --out run")
    yield "`score FILE` again", winnow(folder, "score rows.jsonl --out run")


def read_back(folder: Path) -> Steps:
    yield "`export` to JSONL", winnow(folder, "export run --out sft.jsonl")
    every = "export run --format candidates --out all.parquet"
    yield "`export` of every candidate to Parquet", winnow(folder, every)
    yield "`report`", winnow(folder, "report run")
    yield "`status`", winnow(folder, "status run")


def short_file(folder: Path, problems: int) -> Steps:
    make(folder, "candidates_file", "rows.jsonl", problems, 1, False)
    yield from imported(folder)
    yield "`generate`", winnow(folder, f"generate --count {problems} --out made.jsonl")


def short_shards(folder: Path, problems: int) -> Steps:
    make(folder, "shards", "shards", SHARDS, problems)
    merge = "merge --out run " + " ".join(f"shards/{shard}" for shard in range(SHARDS))
    yield f"`merge` of {SHARDS} shards", winnow(folder, merge)
    yield "`merge` again", winnow(folder, merge)
    yield from read_back(folder)
    yield "`correct --drop`", winnow(folder, "correct run --drop 0")


def long_file(folder: Path, n: int) -> Steps:
    make(folder, "candidates_file", "rows.jsonl", LONG_PROBLEMS, n, True)
    yield from imported(folder)
    yield from read_back(folder)
    yield "`merge`", winnow(folder, "merge run --out copy")
    table = "import winnow; winnow.Run('run').table('candidates')"
    yield "`Run.table`, which holds all of it", python(folder, "-c", table)


def crowded(folder: Path, characters: int) -> Steps:
    for name, what in ("line.csv", "commas"), ("line.jsonl", "empty lists"):
        make(folder, "crowded_line", name, characters)
        yield f"refusing {what}", winnow(folder, f"score {name} --out run", REFUSED)


# Each with what its size counts, and the larger of its two sizes.
CASES: dict[str, tuple[Callable[[Path, int], Steps], str, int]] = {
    "votes": (votes, f"{VOTE_PROBLEMS} problems x {{:,}} samples", 4096),
    "file": (short_file, "{:,} problems x 1 short sample", 100_000),
    "shards": (short_shards, "{:,} problems x 1 short sample", 500_000),
    "long": (long_file, f"{LONG_PROBLEMS} problems x {{:,}} traces of 70 kB", 256),
    "line": (crowded, "a line of {:,} characters", 63_999_900),
}


def measure(name: str, share: float) -> list[dict[str, object]]:
    steps, unit, largest = CASES[name]
    sizes = [max(1, round(largest * share / times)) for times in (10, 1)]
    costs = []
    for size in sizes:
        folder = Path(tempfile.mkdtemp(prefix="winnow-scale-"))
        try:
            costs.append(dict(steps(folder, size)))
        finally:
            shutil.rmtree(folder)
    small, large = costs
    return [
        {
            unit.format(sizes[1]): command,
            "seconds at a tenth": small[command].seconds,
            "seconds": cost.seconds,
            "CPU seconds": cost.cpu_seconds,
            "CPU time grows": f"{cost.cpu_seconds / small[command].cpu_seconds:.1f}x",
            "peak MB at a tenth": small[command].peak_mb,
            "peak MB": cost.peak_mb,
        }
        for command, cost in large.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--share", type=float, default=1.0, help="of the full sizes")
    options = parser.parse_args()
    for root in "engine", "serving":  # as an installed package is
        compileall.compile_dir(Path(__file__).resolve().parents[1] / root, quiet=1)
    tables = []
    for name in options.only:
        tables.append(measure(name, options.share))
        print(markdown(tables[-1]), end="\n\n", flush=True)
    if options.share == 1 and len(tables) == len(CASES):
        publish(
            "scale",
            "How cost grows",
            """Each command in a process of its own, with its start-up, at the size named and at a
            tenth of it. Linear cost grows 10x at most. Memory is the largest process's. Short
            samples are real MATH-500 ones, and traces are stretches of gpt-oss-120b's thinking
            before such a sample. The votes come from a sampler that costs nothing, and are split
            evenly between two answers, so that a rule stops late.""",
            *tables,
        )
