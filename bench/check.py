"""The answer checker against Math-Verify: responses a second on one core, and who is right."""

import argparse
import json
import logging
import multiprocessing
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from harness import add_run_options, in_turns, medians, publish, ratio, read_rows

SAMPLES = "candidates/math500_llama31_8b_n32.jsonl.gz"
CASES = "verifier/cases.jsonl"
MATHUSEREVAL = "mathusereval/model_answer/gpt-4-1106-preview.jsonl.gz"
OUR_LABELS = Path(__file__).with_name("check_labels.json")
OUTSIDE = {  # who labelled each set
    "gaokao_fill_gpt4": "gpt-4-1106-preview",
    "gaokao_mcq": "the answer key",
    "hardverify_math": "TinyV's authors",
    "long_traces_math": "GPT-4o",
    "odyssey_answers": "gpt-4-turbo",
    "odyssey_responses": "gpt-4-turbo",
    "omni_math_gpt4o": "GPT-4o",
}

Group = tuple[str, str | None, list[str]]  # a reference, its problem, and responses
Checker = Callable[[str, str | None, list[str]], list[str]]


def winnow_checker() -> Checker:
    from winnow import verify

    return lambda reference, problem, responses: [
        str(verify(reference, response, problem=problem).verdict) for response in responses
    ]


def math_verify_checker() -> Checker:
    from math_verify import StringExtractionConfig, parse, verify

    logging.disable()  # it logs each of its time-outs

    def check(reference: str, problem: str | None, responses: list[str]) -> list[str]:
        if re.fullmatch("[A-E]", reference.strip()):  # multiple choice, as its manual advises
            letters = [StringExtractionConfig(strings=tuple("ABCDE"))]
            gold, answers = parse(reference, letters), (parse(one, letters) for one in responses)
            return ["correct" if verify(gold, answer) else "incorrect" for answer in answers]
        # Once for a problem, and as LaTeX unless it is set as such already or is Chinese prose.
        as_it_is = re.search(r"(?<!\\)\$.*\$|[\u4e00-\u9fff]", reference)
        gold = parse(reference if as_it_is else f"${reference}$")
        return ["correct" if verify(gold, parse(one)) else "incorrect" for one in responses]

    return check


CHECKERS = {"winnow": winnow_checker, "Math-Verify": math_verify_checker}


def measure(name: str, groups: list[Group]) -> tuple[float, float, list[str]]:
    """Wall seconds, CPU seconds and verdicts, after the imports."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    check = CHECKERS[name]()
    wall, cpu = time.perf_counter(), time.process_time()
    verdicts = [verdict for group in groups for verdict in check(*group)]
    return time.perf_counter() - wall, time.process_time() - cpu, verdicts


def cold(name: str, groups: list[Group]) -> tuple[float, float, list[str]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(measure, name, groups).result()


def tally(name: str, rows: list[dict[str, Any]]) -> Counter[tuple[bool, str]]:
    """How many rows of each label get each verdict."""
    groups = [(row["reference"], row.get("question"), [row["response"]]) for row in rows]
    return Counter(zip((row["correct"] for row in rows), cold(name, groups)[2], strict=True))


def speed(options: argparse.Namespace) -> None:
    groups = [(row["answer"], row["problem"], row["completions"]) for row in read_rows(SAMPLES)]
    pairs = [(reference, one) for reference, _, responses in groups for one in responses]
    cases = read_rows(CASES)

    verdicts = {}

    def run(name: str, _: int) -> dict[str, float]:
        wall, cpu, verdicts[name] = cold(name, groups)
        return {"responses/s": len(pairs) / wall, "responses/CPU s": len(pairs) / cpu}

    runs = in_turns("check", {name: partial(run, name) for name in CHECKERS}, options)
    rows = []
    for name in CHECKERS:
        verdicts[name] = verdicts.get(name) or cold(name, groups)[2]  # if the runs were all kept
        counts = tally(name, cases)
        right = sum(n for (label, verdict), n in counts.items() if label == (verdict == "correct"))
        rows.append(
            {
                "checker": name,
                **medians(runs[name], "responses/s", "responses/CPU s"),
                "accepted": verdicts[name].count("correct"),
                "undecided": verdicts[name].count("undecided"),
                f"right of {len(cases)} hard cases": right,
                "false accepts in them": counts[False, "correct"],
            }
        )
    disputed = [
        {"reference": reference, "response": response, "winnow": ours, "math_verify": theirs}
        for (reference, response), ours, theirs in zip(
            pairs, verdicts["winnow"], verdicts["Math-Verify"], strict=True
        )
        if (ours == "correct") != (theirs == "correct")
    ]
    if options.disagreements:
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in disputed)
        options.disagreements.write_text("".join(lines), encoding="utf-8")
    speeds = ([one["responses/s"] for one in runs[name]] for name in CHECKERS)
    publish(
        "check",
        "Checking answers",
        f"""{len(pairs):,} responses of Llama-3.1-8B to {len(groups)} MATH-500 problems. Each run is
        a fresh process on one core, timed after its imports; the median of {options.runs}, taken
        in turns. winnow is given the problem. Math-Verify has its default settings, and parses each
        reference once. The hard cases are model-written and model-labelled, and winnow was
        developed against them.""",
        rows,
        note=f"""winnow against Math-Verify, with the lowest and highest of the runs:
        {ratio(*speeds)}. They disagree on {len(disputed)} responses, which
        [the evidence](#evidence-for-the-checker) goes through.""",
    )


def labelled_mathusereval() -> list[dict[str, Any]]:
    labels = json.loads(OUR_LABELS.read_text())
    return [
        row | {"response": row["answer"], "correct": label == "right"}
        for row in read_rows(MATHUSEREVAL)
        for label in ("right", "wrong")
        if row["question_id"] in labels[label].get(row["source"], ())
    ]


def agreement() -> None:
    sets = {name: read_rows(f"verifier/outside/{name}.jsonl.gz") for name in OUTSIDE}
    counts = {name: {one: tally(one, rows) for one in CHECKERS} for name, rows in sets.items()}
    counts["all seven"] = {
        one: sum((by_checker[one] for by_checker in counts.values()), Counter()) for one in CHECKERS
    }
    counts["MathUserEval"] = {one: tally(one, labelled_mathusereval()) for one in CHECKERS}
    labellers = OUTSIDE | {"MathUserEval": "a model, for winnow"}
    rows = []
    for name, by_checker in counts.items():
        for checker, count in by_checker.items():
            right = sum(n for (label, _), n in count.items() if label)
            undecided = count[True, "undecided"] + count[False, "undecided"]
            rows.append(
                {
                    "set": name,
                    "labelled by": labellers.get(name),
                    "rows": count.total(),
                    "right": right,
                    "checker": checker,
                    "right, accepted": f"{count[True, 'correct'] / right:.1%}",
                    "right, called wrong": (
                        f"{(count[True, 'incorrect'] + count[True, 'no_answer']) / right:.1%}"
                    ),
                    "rows undecided": f"{undecided / count.total():.1%}",
                    "wrong, accepted": count[False, "correct"],
                }
            )
    publish(
        "check-labels",
        "Checking answers against others' labels",
        """Rules alone, on parts of seven public sets and on 100 of GPT-4's MathUserEval answers,
        whose references are worked solutions. "Right" and "wrong" are the labels. Called wrong is
        `incorrect` or `no_answer`. winnow is given the problem where the row has one. Math-Verify
        takes none, has no undecided verdict, and uses its string extraction where the reference is
        an option's letter. The two Odyssey sets overlap.""",
        rows,
        note="[The evidence](#evidence-for-the-checker) explains the accepted wrong ones.",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "labels"])
    add_run_options(parser)
    parser.add_argument("--disagreements", type=Path, help="write the pool's disputed responses")
    options = parser.parse_args()
    if options.only != "labels":
        speed(options)
    if options.only != "speed":
        agreement()


if __name__ == "__main__":
    main()
