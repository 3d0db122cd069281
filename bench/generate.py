"""How fast `winnow generate` makes problems on one core, from start-up to the closed file."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import harness


def measure(count: int, split: str) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "problems.jsonl"
        flags = ["--count", str(count), "--split", split, "--out", str(out)]
        command = [sys.executable, "-m", "winnow_serving.cli", "generate", *flags]
        seconds, (_, status, usage) = harness.timed(
            lambda: os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
        )
        if status:
            sys.exit("winnow generate failed")
        with out.open("rb") as lines:
            written = sum(1 for _ in lines)
        return {
            "split": split,
            "problems": written,
            "seconds": seconds,
            "problems a second": written / seconds,
            "a CPU second": written / (usage.ru_utime + usage.ru_stime),
            "peak memory (MB)": usage.ru_maxrss // 1024,
            "file (MB)": out.stat().st_size // 2**20,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000, help="problems in the train split")
    count = parser.parse_args().count
    harness.publish(
        "generate",
        "Generating problems",
        """The whole command in one process, over every kind and level, written as JSON Lines.
        The target is 2,000 problems a second.""",
        [measure(count, "train"), measure(max(1, count // 50), "test")],
        note="""The test split is slower because nine in ten draws belong to the other split.
        Memory grows by one hash a problem, which is how repeats are ruled out.""",
    )
