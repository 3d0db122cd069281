"""What one driver can carry: a million replayed candidates through Ray, checker and store."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import psutil

import replay
from harness import publish
from winnow.config.job import Job
from winnow.pipeline.run import run_job
from winnow.records import Candidate, Failure, Key
from winnow.stages import Request, SamplerInfo
from winnow.store import Status

N = 32
# An H100's limit on a 1.5B model, by arithmetic: 108,000 tokens a second, 500 a sample.
SAMPLES_A_GPU = 108_000 / 500


def digits(number: int) -> dict[int, int]:
    """Each problem permutes the digits of a stored one, so that no cache has seen its answers."""
    return str.maketrans("123456789", "".join(random.Random(number).sample("123456789", 9)))


class InstantSampler:
    info = SamplerInfo("replay", 512)

    def __init__(self, _memory: float) -> None:
        self._stored = replay.stored()
        self._done: list[Candidate | Failure] = []

    def submit(self, requests: Sequence[Request]) -> None:
        for request in requests:
            number = int(request.problem_id)
            samples, table = self._stored[number % len(self._stored)].samples, digits(number)
            for draw in request.draws:
                text, tokens = samples[draw.index % len(samples)]
                key = request.problem_id, draw.index
                self._done.append(replay.as_candidate(key, text.translate(table), tokens))

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        done, self._done = self._done, []
        return done

    def cancel(self, keys: Collection[Key]) -> None:
        pass

    def close(self) -> None:
        pass


def write_problems(path: Path, numbers: range) -> None:
    stored = replay.stored()
    with path.open("a") as file:
        for number in numbers:
            one, table = stored[number % len(stored)], digits(number)
            texts = {"problem": one.problem.translate(table), "answer": one.answer.translate(table)}
            texts["problem"] += f" ({number})"  # one with few digits would be skipped as a twin
            print(json.dumps({"id": number, **texts}), file=file)


def drive(folder: Path) -> None:
    """The job, in a process of its own. Prints a line each time that it reports progress."""
    me = psutil.Process()

    def note(status: Status) -> None:
        point = {"time": time.time(), "cpu": time.process_time(), "rss": me.memory_info().rss}
        print(json.dumps(point | status.done), flush=True)

    job, sampler = Job.from_values({"n": N}), replay.plan(InstantSampler)
    run_job(folder / "problems.jsonl", folder / "run", job, note, sampler)


def watch(*arguments: str | Path) -> tuple[float, float, int, str]:
    """Run Python on these: its start, its seconds, its peak memory in MB, and its output."""
    with tempfile.TemporaryFile("w+") as output:
        start, peak = time.time(), 0
        process = psutil.Popen([sys.executable, *arguments], stdout=output)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, arguments)
        output.seek(0)
        return start, time.time() - start, peak >> 20, output.read()


def measure(folder: Path, candidates: int) -> tuple[list[dict[str, Any]], str]:
    problems, total = candidates // N, candidates // N * N
    write_problems(folder / "problems.jsonl", range(problems))
    _, seconds, peak, lines = watch(__file__, "--drive", folder)
    points = [json.loads(line) for line in lines.splitlines()]
    cpu = 1e6 * points[-1]["cpu"] / total
    tenths = [next(p for p in points if p["check"] >= total * k / 10) for k in (1, 5, 9)]
    figures = {
        "candidates": f"{points[-1]['check']:,}",
        "candidates a second, with start-up and summary": f"{total / seconds:,.0f}",
        "driver CPU a candidate, all threads": f"{cpu:.0f} µs",
        "driver memory at 10%, 50% and 90%": ", ".join(f"{p['rss'] >> 20} MB" for p in tenths),
        "driver memory at its peak, the closing summary": f"{peak} MB",
    }

    write_problems(folder / "problems.jsonl", range(problems, problems + 100))
    start, _, peak, lines = watch(__file__, "--drive", folder)
    first = next(p for p in map(json.loads, lines.splitlines()) if p["sample"] > total)
    ready = json.loads(lines.splitlines()[0])
    figures["resuming: until Ray is up and the missing work is known"] = (
        f"{ready['time'] - start:.1f} s"
    )
    figures["resuming: until a worker has loaded and its first sample is stored"] = (
        f"{first['time'] - start:.1f} s, peak {peak} MB"
    )
    for name, *flags in (["export", "--out", folder / "sft.jsonl"], ["report", "--json"]):
        _, seconds, peak, _ = watch("-m", "winnow_serving.cli", name, folder / "run", *flags)
        figures[f"`winnow {name}`"] = f"{seconds:.0f} s, peak {peak} MB"
    note = f"""At that CPU time, a driver with a core to itself stores {1e6 / cpu:,.0f} candidates a
        second. That would feed {1e6 / cpu / SAMPLES_A_GPU:.0f} H100s sampling a 1.5B model at the
        GPU's arithmetic limit ({SAMPLES_A_GPU:.0f} samples of 500 tokens a second each). This is
        an upper bound: scores add a table to write, and more workers send smaller batches."""
    return [{"figure": name, "measured": value} for name, value in figures.items()], note


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=1_000_000)
    parser.add_argument("--drive", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.drive:
        sys.exit(drive(options.drive))
    with tempfile.TemporaryDirectory() as scratch:
        rows, note = measure(Path(scratch), options.candidates)
    publish(
        "driver",
        "A million candidates through one driver",
        f"""The real job on Ray, with its checker and store, and a sampler that at once replays real
        MATH-500 samples, {N} a problem. Each problem has the digits of a stored one permuted, so
        that problems, texts and answers are distinct. The resumed job has 100 problems more.""",
        rows,
        note=note,
    )
