"""How well `--exclude` finds test problems, what it loses, and what it costs.

python bench/overlap.py copies | paraphrases | scale
"""

import argparse
import json
import random
import re
import resource
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import harness
from overlap_disguises import DISGUISES, in_template, sibling, with_instruction
from winnow.collecting import collecting_seldom
from winnow.config.job import Job
from winnow.config.overlap import DEFAULT_EMBEDDING_MODEL, ExcludeConfig
from winnow.data import read_problems, write_rows
from winnow.data.scratch import spooled
from winnow.ingest.intake import take_in
from winnow.ingest.reading import JobProblems
from winnow.records import Problem
from winnow.selection.exclusion import Exclusion
from winnow.selection.overlap.review import MatchRow
from winnow.store import RunWriter

MATH500, MATH_TRAIN = "math/math500.jsonl", "math/train_answers.jsonl.gz"
TEN_SETS = [
    *(MATH500, "gsm8k/test.jsonl", "aime24/test.jsonl", "amc23/test.jsonl"),
    *("benchmarks/aime25.jsonl.gz", "benchmarks/minerva.json.gz"),
    *("benchmarks/olympiadbench.jsonl.gz", "benchmarks/imo_answerbench.csv.gz"),
    *("benchmarks/college_math.jsonl.gz", "benchmarks/gaokao2023en.jsonl.gz"),
]


def texts_of(name: str) -> list[str]:
    return [problem.text for problem in read_problems(harness.data_file(name))]


def matched(texts: Sequence[str], tests: Sequence[str], **settings: object) -> list[MatchRow]:
    """The rows of the file of matches. Ids are places in the two lists."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "tests.jsonl"
        write_rows(path, ({"id": at, "problem": text} for at, text in enumerate(tests)))
        exclusion = Exclusion(ExcludeConfig.pick({"exclude": path, **settings}), None)
    exclusion.search(Problem(str(at), text) for at, text in enumerate(texts))
    return exclusion.review.pairs


def left_out(pairs: Sequence[MatchRow]) -> set[int]:
    return {int(pair.problem_id) for pair in pairs if pair.same}


def by_13_grams(texts: Sequence[str], tests: Sequence[str]) -> int:
    """How many share a run of 13 words with a test problem, or all of a shorter one's words."""

    def words(text: str) -> tuple[str, ...]:
        return tuple(re.findall(r"\w+", text.lower()))

    def grams(text: tuple[str, ...], size: int) -> Iterator[tuple[str, ...]]:
        return (text[start : start + size] for start in range(len(text) - size + 1))

    known = {gram for test in map(words, tests) for gram in grams(test, min(13, len(test))) if gram}
    sizes = set(map(len, known))
    return sum(
        any(g in known for size in sizes for g in grams(text, size)) for text in map(words, texts)
    )


def row(kind: str, case: str, texts: Sequence[str], tests: Sequence[str]) -> dict[str, object]:
    pairs = matched(texts, tests)
    ours = left_out(pairs)
    near = {int(pair.problem_id) for pair in pairs} - ours
    return {
        kind: case,
        "problems": len(texts),
        "left out": len(ours),
        "listed as siblings": len(near),
        "left out by 13-grams": by_13_grams(texts, tests),
    }


def copies() -> None:
    tests, rng = texts_of(MATH500), random.Random(0)
    templated = list(map(in_template, tests))
    disguised = [
        row("disguise", name, [disguise(test, rng) for test in tests], tests)
        for name, disguise in DISGUISES.items()
    ]
    disguised.append(row("disguise", "the test file has a template", tests, templated))
    instructed = list(map(with_instruction, tests))
    disguised.append(row("disguise", "each file has its own instruction", instructed, templated))

    train = texts_of(MATH_TRAIN)
    changed = {
        every: list(filter(None, (sibling(t, rng, every=every) for t in tests)))
        for every in (False, True)
    }
    others = [
        ("MATH's training split", train, tests),
        ("the same, with one template in both files", list(map(in_template, train)), templated),
        ("GSM8K's test split", texts_of("gsm8k/test.jsonl"), tests),
        ("OlympiadBench", texts_of("benchmarks/olympiadbench.jsonl.gz"), tests),
        ("MATH-500 with one number changed", changed[False], tests),
        ("MATH-500 with every number changed", changed[True], tests),
    ]
    harness.publish(
        "overlap",
        "Finding test problems",
        """MATH-500 is the test set, with default settings. In the first table every problem is a
        copy, and should be left out. In the second none should be. The peer leaves out a problem
        that shares 13 consecutive words with a test problem, or all words of a shorter one.""",
        disguised,
        [row("other problems", *case) for case in others],
        note="""The disguises are made by rule, in `bench/overlap_disguises.py`, and the matching
        rules were developed against them. MATH's training split holds some true near-copies of
        its test problems, which count here as losses.""",
    )


def paraphrases(model: str) -> None:
    problems = list(read_problems(harness.data_file(MATH500)))
    tests, places = [one.text for one in problems], {one.id: at for at, one in enumerate(problems)}
    lines = Path(__file__).with_name("overlap_paraphrases.jsonl").read_text("utf-8").splitlines()
    restated = list(map(json.loads, lines))
    unrelated = texts_of(MATH_TRAIN)[::5]
    texts = [one["problem"] for one in restated]
    pairs = matched([*texts, *unrelated], tests, exclude_paraphrases=True, embedding_model=model)
    by_rules = left_out(pairs)
    listed = {(int(pair.problem_id), int(pair.other_id)) for pair in pairs if pair.same is None}
    rows = []
    for name, in_english in ("paraphrases", True), ("translations", False):
        own = [at for at, one in enumerate(restated) if (one["language"] == "en") == in_english]
        found = [at for at in own if (at, places[restated[at]["of"]]) in listed]
        rows.append(
            {
                "problems": name,
                "count": len(own),
                "left out by rules": len(by_rules.intersection(own)),
                "sent to the verifier": len(found),
                "left out by 13-grams": by_13_grams([texts[at] for at in own], tests),
            }
        )
    rows.append(
        {
            "problems": "every fifth of MATH's training split",
            "count": len(unrelated),
            "left out by rules": sum(at >= len(texts) for at in by_rules),
            "sent to the verifier": len({at for at, _ in listed if at >= len(texts)}),
            "left out by 13-grams": by_13_grams(unrelated, tests),
        }
    )
    harness.publish(
        "overlap-paraphrases",
        "Finding paraphrases and translations",
        f"""Model-written restatements of every sixth short MATH-500 problem, and translations of
        half of those into Chinese, French, German, Russian or Spanish. `--exclude-paraphrases` runs
        with `{model}`. A restatement counts as sent only if it is paired with its own original.""",
        rows,
        note="""This measures what reaches the verifier or your review, and not a verifier's
        rulings. The default similarity was chosen on these same problems.""",
    )


def write_problems(path: Path, count: int) -> None:
    """MATH's training problems, each time with other numbers. One in 1,000 is from MATH-500."""
    train, tests, rng = texts_of(MATH_TRAIN), texts_of(MATH500), random.Random(0)
    pieces = [re.split(r"\d+", text) for text in train if re.search(r"\d", text)]
    with path.open("w") as file:
        for at in range(count):
            first, *rest = pieces[at % len(pieces)]
            text = first + "".join(f"{rng.randrange(1000)}{piece}" for piece in rest)
            text = tests[at // 1000 % len(tests)] if at % 1000 == 0 else text
            print(json.dumps({"id": at, "problem": with_instruction(text), "answer": 1}), file=file)


def take_in_problems(path: Path, out: Path) -> dict[str, object]:
    job = Job.from_values({"exclude": [harness.data_file(name) for name in TEN_SETS]})
    start = time.process_time()
    with (
        collecting_seldom(),
        spooled(source := JobProblems(path, job, out)) as spool,
        RunWriter(out) as writer,
    ):
        positions, _ = take_in(writer, job, source, spool, ("",))
    return {
        "test problems": sum(one["problems"] for one in source.exclusion.test_sets),
        "left out as test problems": len(source.exclusion.matches),
        "stored": len(positions),
        "CPU seconds": time.process_time() - start,
        "peak memory (MB)": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def scale(counts: Sequence[int]) -> None:
    """The published rows of other sizes stay, so that each size can be run by itself."""
    earlier = harness.RESULTS / "overlap-scale.json"
    rows = json.loads(earlier.read_text())["tables"][0] if earlier.exists() else []
    rows = [row for row in rows if row["problems"] not in counts]
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            write_problems(path := Path(folder) / "problems.jsonl", count)
            rows.append(
                {"problems": count} | harness.apart(take_in_problems, path, Path(folder) / "run")
            )
    harness.publish(
        "overlap-scale",
        "The cost of twins and test sets",
        """All that `winnow run` does before it samples, in one process: reading the file, finding
        twins, searching ten test sets, and storing the problems and their matches. The problems are
        MATH's training problems with random numbers and an instruction, and one in 1,000 is from
        MATH-500. Those that are neither left out nor stored are twins. One run of each size.""",
        sorted(rows, key=lambda row: row["problems"]),
        command="python bench/overlap.py scale",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["copies", "paraphrases", "scale"])
    parser.add_argument("--embedding-model", default=DEFAULT_EMBEDDING_MODEL)
    parser.add_argument("--problems", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    if arguments.part == "copies":
        copies()
    elif arguments.part == "paraphrases":
        paraphrases(arguments.embedding_model)
    else:
        scale(arguments.problems)
