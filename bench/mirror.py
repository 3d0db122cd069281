"""What --mirror costs the job of driver.py, against SeaweedFS (`weed` must be on PATH)."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import driver
import seaweed
from harness import add_run_options, how_often, in_turns, medians, publish, ratio
from winnow.store import Run
from winnow.store.mirror import writable

SECONDS, CPU = "seconds, with the last upload", "driver CPU a candidate until the summary, µs"


def measure(folder: Path, candidates: int, mirrored: bool, run: int) -> dict[str, float]:
    url = f"s3://{seaweed.BUCKET}/run-{run}"
    shutil.rmtree(folder / "run", ignore_errors=True)
    flags = ["--mirror", url] if mirrored else []
    _, seconds, peak, lines = driver.watch(__file__, "--drive", folder, *flags)
    held = len(Run(url if mirrored else folder / "run").table("checks", ["index"]))
    assert held == candidates, held
    cpu = json.loads(lines.splitlines()[-1])["cpu"]
    return {SECONDS: seconds, CPU: 1e6 * cpu / candidates, "peak MB": peak}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=1_000_000)
    parser.add_argument("--drive", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--mirror", help=argparse.SUPPRESS)
    add_run_options(parser)
    options = parser.parse_args()
    if options.drive:
        with writable(options.drive / "run", options.mirror):
            driver.drive(options.drive)
        sys.exit()
    problems = options.candidates // driver.N
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as store:
        driver.write_problems(Path(scratch, "problems.jsonl"), range(problems))
        server, job = seaweed.Seaweed(Path(store)), (Path(scratch), problems * driver.N)
        os.environ.update(server.environment, XDG_CACHE_HOME=scratch)
        server.start()
        try:
            sides = {"no mirror": False, "--mirror": True}
            found = in_turns(
                "job", {s: partial(measure, *job, on) for s, on in sides.items()}, options
            )
        finally:
            server.stop()
    plain, mirrored = ([one[SECONDS] for one in runs] for runs in found.values())
    publish(
        "mirror",
        "What a mirror costs",
        f"""The driver benchmark's job, with {problems * driver.N:,} candidates. The mirror is in
        SeaweedFS on loopback, which shares the job's cores. {how_often(options.runs)}""",
        [{"job": side} | medians(runs, SECONDS, CPU, "peak MB") for side, runs in found.items()],
        note=f"With a mirror, the job takes {ratio(mirrored, plain)} of the time.",
    )
