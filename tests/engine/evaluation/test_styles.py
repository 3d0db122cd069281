import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow.config.generate import GenerateConfig
from winnow.data import read_problems
from winnow.data.generate import generate
from winnow.evaluation.confidence import answer_confidence
from winnow.evaluation.styles import hint, target, template
from winnow.records import Candidate, Problem


def solved(solution, reference, column="solution", text="q"):
    return Problem("p", text, reference, {column: solution})


def test_targets_end_in_a_box_without_calculator_notes():
    problem = solved("9 * 2 = <<9*2=18>>18 eggs.\n#### 18", "18", "answer")
    assert target(problem, "steps") == "9 * 2 = 18 eggs.\nAnswer: \\boxed{18}"
    assert target(problem, "answer") == "\\boxed{18}"
    assert target(Problem("p", "q", "18"), "steps") is None


def test_a_hint_is_a_share_of_what_stands_before_the_first_box():
    problem = solved("a b c d \\fbox{1} e f \\boxed{1}", "1")
    assert [hint(problem, share) for share in (0, 0.5, 0.99, 1)] == ["", "a b", *["a b c d"] * 2]
    assert hint(solved("Add up to 73, so 073.", "073"), 1) == "Add up to"


@given(seed=st.integers(0, 10**6), share=st.floats(0, 1))
def test_a_hint_starts_the_target_and_never_holds_the_box(seed, share):
    (row,) = generate(GenerateConfig(count=1, seed=seed))
    problem = solved(row["solution"], row["answer"])
    start = hint(problem, share)
    assert target(problem, "steps").startswith(start) and "\\boxed" not in start


@pytest.mark.parametrize("name", ["math/math500.jsonl", "gsm8k/test.jsonl", "aime24/test.jsonl"])
def test_no_full_hint_of_a_real_benchmark_holds_a_marked_answer(shared_data, name):
    hints = [hint(problem, 1) for problem in read_problems(shared_data / name)]
    assert sum(map(bool, hints)) > 0.9 * len(hints)
    assert not [
        h for h in hints if any(m in h for m in ("\\boxed", "\\fbox", "\\framebox", "####"))
    ]


def test_examples_come_first_and_leave_one_slot():
    examples = [solved("So \\boxed{2}.", "2", text="What is {problem}?")]
    assert template("answer", raw=True, examples=examples) == (
        "Problem:\nWhat is { problem}?\n\nAnswer:\n\\boxed{2}\n\nProblem:\n{problem}\n\nAnswer:\n"
    )


@pytest.mark.parametrize(("answer", "mean"), [("42", 0.6), ("2", 0.7), ("4, 2", 3.3 / 6)])
def test_confidence_is_the_mean_probability_of_the_answers_own_tokens(answer, mean):
    pieces, chances = ["42", " so \\boxed", "{4", "2", "}", "."], [0.1, 0.2, 0.5, 0.7, 0.9, 0.9]
    candidate = Candidate("p", 0, "", token_ids=range(6), logprobs=list(map(math.log, chances)))
    found = answer_confidence(candidate, answer, lambda ids: "".join(pieces[i] for i in ids))
    assert found == pytest.approx(mean)
