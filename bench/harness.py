"""What the benchmarks share: the data folder, a clock, and the results that the docs show."""

import argparse
import datetime
import gzip
import json
import multiprocessing
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

RESULTS = Path(__file__).parent / "results"
DATA = Path(os.environ.get("WINNOW_BENCH_DATA", Path(__file__).parents[2] / "shared" / "data"))
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEAST_RUNS = 3  # of each side, for a ratio to be published
CPU_WEIGHTS = """Both sides multiply in float32, but winnow reads the checkpoint's 16-bit weights
    and widens them as it goes, where the peers read 32-bit copies."""

T = TypeVar("T")
Row = Mapping[str, Any]

_residents: dict[str, ProcessPoolExecutor] = {}


def has(*names: str) -> bool:
    return all((DATA / name).exists() for name in names)


def data_file(name: str) -> Path:
    path = DATA / name
    if not path.exists():
        sys.exit(f"{path} is missing: set WINNOW_BENCH_DATA to the folder that holds {name}")
    return path


def read_rows(name: str) -> list[dict[str, Any]]:
    path = data_file(name)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def timed(work: Callable[[], T]) -> tuple[float, T]:
    """Wall seconds and the result. GPU work must be finished when `work` returns."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    cpu = f"{os.cpu_count()} cores of {names[0] if names else platform.processor()}"
    if not shutil.which("nvidia-smi"):
        return f"{cpu}, no GPU"
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    gpus = subprocess.check_output(query, text=True).splitlines()
    return f"{len(gpus)} x {gpus[0]}, {cpu}"


def wait_for_free_gpu(seconds: float = 15) -> None:
    """A process that was killed holds its GPU's memory for a moment."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    deadline = time.monotonic() + seconds
    while shutil.which("nvidia-smi") and time.monotonic() < deadline:
        used = subprocess.check_output(query, text=True).split()[0]
        if not used.isdigit() or int(used) < 1024:
            return
        time.sleep(0.2)


def apart(work: Callable[..., T], *arguments: Any) -> T:
    """In a process of its own, which has the whole GPU and leaves nothing on it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def resident(name: str, work: Callable[..., T], *arguments: Any) -> T:
    """In the one process of that name, until `in_turns` ends, so its caches serve each run.

    vLLM's CPU build compiles for minutes at each start. A GPU cannot hold two sides at once, so
    there each run has a process of its own.
    """
    if shutil.which("nvidia-smi"):
        return apart(work, *arguments)
    if name not in _residents:
        _residents[name] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    return _residents[name].submit(work, *arguments).result()


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runs", type=int, default=LEAST_RUNS, help="of each side, in turn")
    parser.add_argument(
        "--keep", type=Path, metavar="FILE", help="save each run here, and go on from those saved"
    )


def in_turns(
    name: str, sides: Mapping[str, Callable[[int], dict]], options: argparse.Namespace
) -> dict[str, list[dict]]:
    """Each side's results. They alternate, so that a machine that drifts favours none of them.

    A side is given the number of the run.
    """
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    results = {side: kept.setdefault(f"{name}: {side}", []) for side in sides}
    for run in range(options.runs):
        for side, measure in sides.items():
            if len(results[side]) == run:
                results[side].append(measure(run))
                print(f"{name}: {side}: {results[side][-1]}"[:300], flush=True)
                if options.keep:
                    options.keep.write_text(json.dumps(kept))
    while _residents:
        _residents.popitem()[1].shutdown()
    return results


def how_often(runs: int) -> str:
    return f"Medians of {runs} runs of each, in turn." if runs > 1 else "One run of each."


def medians(results: Sequence[dict], *columns: str) -> dict:
    return {column: median(result[column] for result in results) for column in columns}


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The median of the runs' ratios, with the lowest and the highest."""
    ratios = [own / peer for own, peer in zip(ours, theirs, strict=False)]
    if len(ratios) < LEAST_RUNS:
        return f"needs {LEAST_RUNS} runs"
    text = f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    return f"{text}, a tie" if min(ratios) <= 1 <= max(ratios) else text


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def markdown(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns), *([cell(r.get(c)) for c in columns] for r in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _command() -> str:
    """This script's, less `--keep`, which changes no figure."""
    return re.sub(
        r" --keep[ =]\S+",
        "",
        " ".join(["python", f"bench/{Path(sys.argv[0]).name}", *sys.argv[1:]]),
    )


def publish(
    name: str,
    title: str,
    method: str,
    *tables: Sequence[Row],
    note: str = "",
    ran_on: str = "",
    command: str = "",
) -> None:
    """Print the tables, and keep them as the current figures of `name`. See `tables.py`."""
    result = {
        "title": title,
        "method": " ".join(method.split()),
        "command": command or _command(),
        "machine": ran_on or machine(),
        "date": datetime.date.today().isoformat(),
        "tables": tables,
        "note": " ".join(note.split()),
    }
    (RESULTS / f"{name}.json").write_text(json.dumps(result, indent=1, ensure_ascii=False) + "\n")
    print("\n\n".join([title, *map(markdown, tables), result["note"]]))
