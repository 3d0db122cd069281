"""Replays the model's side of recorded transcripts from loopback, and runs their cells.

The recorded time-outs alone take 26 minutes of one core. Only whole transcripts are stored, and
all are begun at once. To run it in pieces, repeat it with the same --out and a growing --limit.
"""

import argparse
import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import winnow
from api_server import ApiServer, Body
from harness import Row, publish, read_rows
from winnow.records import Turn
from winnow.tools.runner import NO_OUTPUT

FILE = "long/aimo3_deepseek_reasoner_python.jsonl.gz"
EQUAL, _OTHER = "equal", "other"

_RECORDED_TIMEOUT = 30.0
_TIMED_OUT = "[ERROR] Execution timed out"
_SILENT = "[WARN] No output. Use print() to see results."
_CUT = "\n...[Output Truncated]"
_TRACEBACK = re.compile(r"-{30}|Traceback \(most recent call last\)| *(?:Cell In|File \"Cell)")
_DRAWN = re.compile("[─⋅⎛⎡╲]")
_FLOAT = re.compile(r"-?\d+\.\d+(?:e[-+]\d+)?")
_UNREPEATABLE = re.compile(r"\brandom\b|\btime\.(?:time|perf_counter)|\brand[a-z]+\(")


def replay(
    rows: Sequence[Row], out: Path, timeout: float = _RECORDED_TIMEOUT, cores: int | None = None
) -> winnow.Run:
    """Each transcript is a problem, known by its number."""

    def reply(body: Body) -> Body:
        recorded = rows[int(body["messages"][0]["content"])]["messages"]
        turns = [message for message in recorded if message["role"] == "assistant"]
        at = sum(message["role"] == "assistant" for message in body["messages"])
        return turns[at] if at < len(turns) else {"content": "", "finish_reason": "length"}

    problems = [{"id": n, "problem": str(n), "answer": r["answer"]} for n, r in enumerate(rows)]
    with ApiServer(reply) as server:
        settings = {"model": "replay", "base_url": server.url, "tool_timeout": timeout}
        return winnow.run(problems, out=out, tools="python", sandbox_concurrency=cores, **settings)


def compare(rows: Sequence[Row], run: winnow.Run) -> Iterator[tuple[str, str, str, str]]:
    """For each call: the kind of difference, the cell, and the recorded and the new output."""
    for sample in run.candidates(run.index.rows):
        messages = rows[int(sample.problem_id)]["messages"]
        recorded = [message["content"] for message in messages if message["role"] == "tool"]
        cells = [call.code or "" for turn in sample.turns for call in turn.tool_calls]
        results = [turn for turn in sample.turns if turn.role == "tool"]
        parted = False  # the two interpreters no longer hold the same variables
        for at, (theirs, ours) in enumerate(zip(recorded, results[: len(recorded)], strict=True)):
            kind = _kind(theirs, ours, cells[at])
            if (
                kind == _OTHER
                and _DRAWN.search(theirs)
                and "init_printing" in "".join(cells[: at + 1])
            ):
                kind = "IPython drew the formula, after init_printing"
            kind = "an earlier cell timed out on one side" if parted and kind == _OTHER else kind
            parted |= kind.startswith("a time-out only")
            yield kind, cells[at], theirs, ours.content


def _kind(theirs: str, turn: Turn, cell: str) -> str:
    theirs, ours = theirs.strip(), turn.content.replace("\u200b", "").strip()
    timed_out = theirs.startswith(_TIMED_OUT)
    if ours == theirs:
        return EQUAL
    if (theirs, ours) == (_SILENT, NO_OUTPUT):
        return "no output in both"
    if "No module named 'numpy'" in theirs:
        return "the recording had no numpy"
    if timed_out and turn.error == "timeout":
        return "a time-out in both"
    if timed_out or turn.error == "timeout":
        return "a time-out only in the recording" if timed_out else "a time-out only here"
    if "pip" in cell and "install" in cell:
        return "the cell calls pip"
    if "for integer string conversion" in theirs:
        return "the recording would not print over 4,300 digits"
    if turn.error and _TRACEBACK.search(theirs):
        printed = [_TRACEBACK.split(text)[0].strip() for text in (theirs, ours)]
        same_error = theirs.endswith(_CUT) or theirs.splitlines()[-1] == ours.splitlines()[-1]
        if printed[0] == printed[1] and same_error:
            return "the same exception, in a shorter traceback"
    if theirs.endswith(_CUT) and ours.startswith(theirs.removesuffix(_CUT)[:-1]):
        return "equal up to where the recording was cut"
    seen = _bare(theirs.removesuffix(_CUT))
    if _bare(ours) == seen or (theirs.endswith(_CUT) and _bare(ours).startswith(seen)):
        return "the same value, which IPython lays out otherwise"
    if _same_but_for_rounding(theirs, ours):
        return "floats that differ in their last digits"
    if _UNREPEATABLE.search(cell):
        return "the cell reads a clock or draws random numbers"
    return _OTHER


def _same_but_for_rounding(theirs: str, ours: str) -> bool:
    if _FLOAT.split(theirs) != _FLOAT.split(ours):
        return False
    pairs = zip(_FLOAT.findall(theirs), _FLOAT.findall(ours), strict=True)
    return all(math.isclose(float(a), float(b), rel_tol=1e-12, abs_tol=1e-14) for a, b in pairs)


def _bare(text: str) -> str:
    return "".join(text.split())


def _time_outs(row: Row) -> int:
    return sum(str(message["content"]).startswith(_TIMED_OUT) for message in row["messages"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a run folder to keep, or to go on with")
    parser.add_argument("--limit", type=int, help="only the quickest so many; publishes nothing")
    parser.add_argument("--sandbox-concurrency", type=int, help="calls at once")
    parser.add_argument("--tool-timeout", type=float, default=_RECORDED_TIMEOUT)
    options = parser.parse_args()
    rows: list[Any] = sorted(read_rows(FILE), key=_time_outs)[: options.limit]
    with tempfile.TemporaryDirectory() as scratch:
        out = options.out or Path(scratch)
        run = replay(rows, out, options.tool_timeout, options.sandbox_concurrency)
        kinds = Counter(kind for kind, *_ in compare(rows, run))
        failures = run.table("failures").num_rows
    table = [
        {"output": kind, "calls": count, "share": f"{count / kinds.total():.1%}"}
        for kind, count in kinds.most_common()
    ]
    if options.limit:
        print(*table, sep="\n")
        return
    publish(
        "tools-replay",
        "Recorded Python calls, run again",
        f"""A server on loopback replays the model's side of {len(rows)} transcripts of
        deepseek-reasoner on AIMO3's reference problems, through `winnow run --tools python` with
        {options.tool_timeout:g} s for a call. Each output is compared with the recorded one, but
        for white space at its ends. The recording was made with IPython, a limit of 30 s, and no
        numpy. A time-out goes by the clock, so a busy machine adds some.""",
        table,
        note=f"Failure rows: {failures}.",
        command=f"python bench/tools_replay.py --tool-timeout {options.tool_timeout:g}",
    )


if __name__ == "__main__":
    main()
