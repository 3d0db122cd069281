"""The answer checker against Math-Verify: responses a second on one core, and who is right."""

import argparse
import json
import logging
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from harness import publish, read_rows

SAMPLES = "candidates/math500_llama31_8b_n32.jsonl.gz"
CASES = "verifier/cases.jsonl"

Checker = Callable[[str, list[str]], list[bool]]


def winnow_checker() -> Checker:
    from winnow import verify

    return lambda reference, responses: [verify(reference, r).correct for r in responses]


def math_verify_checker() -> Checker:
    from math_verify import parse, verify

    logging.disable()  # it logs each of its time-outs

    def check(reference: str, responses: list[str]) -> list[bool]:
        gold = parse(f"${reference}$")  # once for a problem, and as LaTeX
        return [bool(verify(gold, parse(response))) for response in responses]

    return check


CHECKERS = {"winnow": winnow_checker, "Math-Verify": math_verify_checker}


def measure(name: str, groups: list[tuple[str, list[str]]]) -> tuple[float, float, list[bool]]:
    """Wall seconds, CPU seconds and verdicts, after the imports."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    check = CHECKERS[name]()
    wall, cpu = time.perf_counter(), time.process_time()
    verdicts = [verdict for group in groups for verdict in check(*group)]
    return time.perf_counter() - wall, time.process_time() - cpu, verdicts


def cold(name: str, groups: list[tuple[str, list[str]]]) -> tuple[float, float, list[bool]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(measure, name, groups).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--disagreements", help="write the responses they disagree on to this file")
    options = parser.parse_args()
    groups = [(row["answer"], row["completions"]) for row in read_rows(SAMPLES)]
    pairs = [(reference, response) for reference, responses in groups for response in responses]
    cases = read_rows(CASES)

    runs = [{name: cold(name, groups) for name in CHECKERS} for _ in range(options.repeats)]
    rows = []
    for name in CHECKERS:
        wall, cpu = (statistics.median(run[name][at] for run in runs) for at in (0, 1))
        *_, accepted = cold(name, [(case["reference"], [case["response"]]) for case in cases])
        labelled = list(zip(accepted, (case["correct"] for case in cases), strict=True))
        rows.append(
            {
                "checker": name,
                "responses/s": len(pairs) / wall,
                "responses/CPU s": len(pairs) / cpu,
                "accepted": sum(runs[0][name][2]),
                f"right of {len(cases)} hard cases": sum(a == b for a, b in labelled),
                "false accepts in them": sum(a and not b for a, b in labelled),
            }
        )
    disputed = [
        {"reference": reference, "response": response, "winnow": ours, "math_verify": theirs}
        for (reference, response), ours, theirs in zip(
            pairs, runs[0]["winnow"][2], runs[0]["Math-Verify"][2], strict=True
        )
        if ours != theirs
    ]
    if options.disagreements:
        with open(options.disagreements, "w", encoding="utf-8") as file:  # noqa: PTH123
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in disputed)
    ours, theirs = rows
    publish(
        "check",
        "Checking answers",
        f"""{len(pairs):,} responses of Llama-3.1-8B to {len(groups)} MATH-500 problems. Each run is
        a fresh process on one core, timed after its imports; the median of {options.repeats}.
        Math-Verify has its default settings, and parses each reference once. The hard cases are
        model-written and model-labelled, and winnow was developed against them.""",
        rows,
        note=f"""winnow is {ours["responses/s"] / theirs["responses/s"]:.0f} times as fast. They
        disagree on {len(disputed)} responses, which [checking.md](checking.md) goes through.""",
    )


if __name__ == "__main__":
    main()
