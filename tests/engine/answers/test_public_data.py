"""The checker on public data sets, read in place."""

import gzip
import json
import re
from collections import Counter
from fractions import Fraction

import pytest

from winnow import verify
from winnow.answers import final_answer

# These end on several boxes. The answer is all of them, so the last box alone is not it.
SEVERAL_BOXES = {
    "test/algebra/1878.json",
    "test/intermediate_algebra/25.json",
    "test/intermediate_algebra/225.json",
    "test/intermediate_algebra/702.json",
    "test/intermediate_algebra/1020.json",
    "test/intermediate_algebra/1855.json",
    "test/precalculus/679.json",
    "test/precalculus/1227.json",
}


def rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def last_box(solution):
    """The usual way to get a MATH reference, written apart from the code under test."""
    start = solution.index("{", max(solution.rfind("\\boxed"), solution.rfind("\\fbox")))
    depth = 0
    for end in range(start, len(solution)):
        depth += (solution[end] == "{") - (solution[end] == "}")
        if not depth:
            return solution[start + 1 : end]
    raise AssertionError(solution)


def may_be_equal(first, second):
    """Whether two answers hold the same digits, as 36 and 36° do, or the same plain number."""

    def numbers(answer):
        plain = re.sub(r"\\[dt]?frac\{?(\d+)\}?\{?(\d+)\}?", r"\1/\2", answer).replace("\\$", "")
        found = {"".join(sorted(re.findall(r"\d", answer))) or answer}
        if match := re.fullmatch(r"(-?\d*\.?\d+|-?\d+/[1-9]\d*)(\\%)?", plain):
            found |= {Fraction(match[1]), Fraction(match[1]) / (100 if match[2] else 1)}
        return found

    return bool(numbers(first) & numbers(second))


@pytest.fixture(scope="module")
def math_test(shared_data):
    return rows(shared_data / "math" / "test.jsonl.gz")


def test_hard_cases(shared_data):
    cases = rows(shared_data / "verifier" / "cases.jsonl")
    wrong = [c for c in cases if verify(c["reference"], c["response"]).correct != c["correct"]]
    assert len(cases) == 175
    assert wrong == []


def test_faults_seen_on_outside_data(shared_data):
    def passes(case):
        allowed = ["correct" if case["correct"] else "incorrect"]
        allowed += ["undecided"] * case["may_be_undecided"]
        return verify(case["reference"], case["response"]).verdict in allowed

    cases = rows(shared_data / "verifier" / "faults.jsonl")
    assert len(cases) == 89
    assert [case for case in cases if not passes(case)] == []


def test_ways_to_talk_a_checker_into_a_reward(shared_data):
    if not (path := shared_data.parent / "repros" / "checker_cases.jsonl").exists():
        pytest.skip(f"needs {path.name}")

    def passes(case):
        check = verify(case["reference"], case["response"], problem=case.get("problem"))
        is_open = check.verdict == "undecided"
        return case["may_be_undecided"] if is_open else check.correct == case["correct"]

    assert [case for case in rows(path) if not passes(case)] == []


def test_outside_sets_are_mostly_decided(shared_data):
    counts = Counter()
    for path in (shared_data / "verifier" / "outside").iterdir():
        for row in rows(path):
            check = verify(row["reference"], row["response"], problem=row.get("question"))
            counts[row["correct"], check.verdict] += 1
    right = sum(n for (label, _), n in counts.items() if label)
    assert counts[True, "correct"] / right >= 0.88
    assert (counts[True, "undecided"] + counts[False, "undecided"]) / counts.total() < 0.13


def test_math_solutions_are_never_wrong_against_their_own_answers(math_test):
    """People go on after the box, with other methods and remarks, which leaves some undecided."""
    assert len(math_test) == 5000
    verdicts, differ = Counter(), set()
    for row in math_test:
        solution, answer = row["solution"], final_answer(row["solution"])
        verdicts[verify(answer, solution, problem=row["problem"]).verdict] += 1
        if not verify(last_box(solution), rf"\boxed{{{answer}}}").correct:
            differ.add(row["unique_id"])
    assert set(verdicts) == {"correct", "undecided"} and verdicts["correct"] > 4500
    assert differ == SEVERAL_BOXES


@pytest.mark.parametrize("shift", [1, 2, 1000])
def test_math_solutions_fail_against_other_answers(math_test, shift):
    solutions = [row["solution"] for row in math_test]
    answers = list(map(last_box, solutions))
    passed = [
        (own, other)
        for solution, own, other in zip(
            solutions, answers, answers[shift:] + answers[:shift], strict=True
        )
        if verify(other, solution).correct and not may_be_equal(own, other)
    ]
    assert passed == []


def test_a_math_answer_with_one_digit_changed_fails(math_test):
    answers = {last_box(row["solution"]) for row in math_test}
    changed = [
        (answer, f"{answer[: digit.start()]}{(int(digit[0]) + 1) % 10}{answer[digit.end() :]}")
        for answer in answers
        for digit in re.finditer(r"\d", answer)
    ]
    assert len(changed) > 5000
    assert [(a, b) for a, b in changed if verify(a, rf"\boxed{{{b}}}").correct] == []


def test_published_gsm8k_labels(shared_data):
    labelled = [
        (row["ground_truth"], sample["solution"], sample["is_correct"])
        for row in rows(shared_data / "candidates" / "gsm8k_gpt3_4_systems.jsonl.gz")
        for sample in row.values()
        if isinstance(sample, dict)
    ]
    assert len(labelled) == 5276
    assert [case for case in labelled if verify(*case[:2]).correct != case[2]] == []
