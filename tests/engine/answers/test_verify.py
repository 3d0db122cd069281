"""Verdicts on each kind of answer and response, and the options that change them."""

from decimal import Decimal
from fractions import Fraction

import pytest

from answer_cases import cases, responses_with
from winnow import WinnowError, verify
from winnow.answers import all_of, any_of, is_failure
from winnow.thinking import FORMATS

ANSWERS, RESPONSES = cases("answers.txt"), cases("responses.txt")
SEVERAL = "the closing sentence states several values"
GOES_ON = "what follows the answer may change it"
NOT_STATED = "the words around the answer may not state it"
NO_RESULT = "the reference has no clear result"


def mistakes(triples):
    checks = ((ref, text, right, verify(ref, text)) for ref, text, right in triples)
    return [
        (ref, text, check)
        for ref, text, right, check in checks
        if (check.verdict != "undecided" if right is None else check.correct != right)
    ]


@pytest.mark.parametrize("kind", ANSWERS)
def test_answers_are_compared(kind):
    triples = [
        (ref, response, right)
        for ref, answer, right in ANSWERS[kind]
        for response in responses_with(answer)
    ]
    assert mistakes(triples) == []


@pytest.mark.parametrize("kind", RESPONSES)
def test_answers_are_found(kind):
    assert mistakes(RESPONSES[kind]) == []


@pytest.mark.parametrize(
    ("reference", "response", "verdict", "answer", "reason"),
    [
        ("0.5", r"So \boxed{\frac12}.", "correct", r"\frac12", "same value"),
        ("7", "#### 8", "incorrect", "8", "different value"),
        ("7", r"\boxed{7} or \boxed{8}", "incorrect", "7 or 8", "several values for one"),
        ("7 cm", "The answer is 7 km.", "incorrect", "7 km", "different unit or form"),
        ("7", "It is 7, or maybe 8.", "undecided", "It is 7, or maybe 8.", GOES_ON),
        ("7", r"Not \boxed{7}.", "undecided", r"Not \boxed{7}.", NOT_STATED),
        ("-7", r"It is negative \boxed{7}.", "correct", "-(7)", "same value"),
        ("7000", r"\boxed{7} thousand", "correct", r"7 \text{ thousand}", "same value"),
        ("7", r"<think>\boxed{7}", "no_answer", None, "the reasoning block never closes"),
        ("7", r"It is \boxed{7", "no_answer", None, "the last box never closes"),
        ("7", r"\boxed{7}. That is wrong.", "undecided", r"\boxed{7}. That is wrong.", GOES_ON),
        ("7", "", "no_answer", None, "no final answer"),
        ("", r"\boxed{7}", "undecided", "7", "the reference is empty"),
        ("7", r"\boxed{\foo{7}}", "undecided", r"\foo{7}", "the answer did not parse"),
        (r"\foo{7}", "#### 7", "undecided", "7", "the reference did not parse"),
        ("3.33", "#### 10/3", "undecided", "10/3", "the answer rounds to the reference"),
        ("7", "Hi. Al is 7 and Bo is 9.", "undecided", "Al is 7 and Bo is 9", SEVERAL),
        ("Al is 7 years old and Bo is 9.", "#### 7", "undecided", "7", NO_RESULT),
        ("7", r"\boxed{\text{Cannot be determined}}", "no_answer", None, "it gives up"),
        (None, r"\boxed{7}", None, "7", "no reference"),
    ],
)
def test_a_check_says_what_it_read_and_why(reference, response, verdict, answer, reason):
    check = verify(reference, response)
    assert (check.verdict, check.answer, check.reason) == (verdict, answer, reason)


@pytest.mark.parametrize(
    ("option", "reference", "response", "by_default"),
    [
        ({"strict": True}, "13", "So she has 13 left.", True),
        ({"strict": True}, "13", "So she has **13** left.", True),
        ({"cut_off": True}, "13", "So she has 13 left.", True),
        ({"cut_off": True}, "13", "The answer is 13", True),
        ({"tolerance": 1e-3}, r"\pi", r"\boxed{3.1416}", False),
        ({"tolerance": 1e-2}, r"\frac13", r"\boxed{0.333}", False),
        ({"units": "required"}, r"5\text{ cm}", r"\boxed{5}", True),
        ({"units": "ignored"}, r"5\text{ cm}", r"\boxed{5\text{ km}}", False),
        ({"percent": "number"}, r"35\%", r"\boxed{0.35}", True),
        ({"percent": "fraction"}, r"35\%", r"\boxed{35}", True),
        ({"ordered_lists": True}, "1, 2", r"\boxed{2, 1}", True),
    ],
)
def test_an_option_turns_its_verdict(option, reference, response, by_default):
    assert verify(reference, response).correct is by_default
    assert verify(reference, response, **option).correct is not by_default


@pytest.mark.parametrize("option", [{"strict": True}, {"cut_off": True}])
@pytest.mark.parametrize("response", [r"\boxed{13}", "#### 13\n", "The answer is 13. Now we"])
def test_a_marked_answer_always_counts(option, response):
    assert verify("13", response, **option).correct


def test_tolerance_is_relative():
    assert not verify("10^{-30}", r"\boxed{0}", tolerance=1e-6).correct


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        (42, "42"),
        (1e-7, "10^{-7}"),
        (Fraction(1, 3), "2/6"),
        (Decimal("2.50"), "5/2"),
        ([1, 2], "2, 1"),
        pytest.param(10**5000, "10^{5000}", id="long"),
        ("She has 3 + 4 = 7.\n#### 7", "7"),
        (r"Halving gives $\boxed{\frac12}$.", "0.5"),
    ],
)
def test_a_reference_may_be_a_number_or_a_solution(reference, answer):
    assert verify(reference, rf"\boxed{{{answer}}}").correct


@pytest.mark.parametrize(
    "arguments",
    [{"response": None}, {"problem": 3}, {"units": "loose"}, {"timeout": 0}, {"tolerance": -1}],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(WinnowError):
        verify(**{"reference": "1", "response": "1", **arguments})


def test_a_reference_may_have_parts_or_alternatives():
    parts, either = all_of(["3", r"So \boxed{5}."]), any_of(["0.5", "50 cents"])
    assert [verify(parts, text).correct for text in ("3, 5", "3", "5")] == [True, False, False]
    assert [verify(either, text).correct for text in ("1/2", "50", "5")] == [True, True, False]


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("12", "13"), (r"\frac13", "0.333"), (r"\pi", "3.14"), ("x^2 - 1", "x^2 + 1"), ("B", "C"),
        ("y = 2x + 3", "2x - y = 4"), ("(1, 2)", "(2, 1)"), ("[1, 2)", "[1, 2]"), ("1, 2", "1"),
        ("1, 2", "1, 3"), ("x > 1", "x > 2"), ("5:7", "7:5"), ("3:45 pm", "3:45 am"), ("BD", "BC"),
        ("Yes", "No"), ("even", "odd"), ("x = 3", "y = 3"), ("25 cm", "25 km"), ("2 + i", "2 - i"),
        ("101_2", "110_2"), ("[[1, 2], [3, 4]]", "[[1, 2], [3, 5]]"), ("(1)(3)", "(1)(2)"),
        (r"\infty", "5"), ("2n", "7"), ("f(t) = t", "f(x) = x + 1"), ("7", r"\emptyset"),
    ],
)  # fmt: skip
def test_what_was_understood_and_differs_is_incorrect(reference, answer):
    assert verify(reference, rf"\boxed{{{answer}}}").verdict == "incorrect"


def test_an_undecided_check_can_be_settled_from_its_answer_and_key():
    working = "We try 6, then 8. " * 500
    first, second, other = (
        verify("isosceles", f"{lead}Two sides agree. Two angles agree. So it has {end}.")
        for lead, end in [(working, "symmetry"), ("", "symmetry"), ("", "no right angle")]
    )
    assert first.answer == "Two sides agree. Two angles agree. So it has symmetry"
    assert first.answer_key == second.answer_key != other.answer_key
    keys = [verify(r"\foo", f"#### {text}").answer_key for text in ("1/2 km", "0.5 km", "0.5 m")]
    assert keys[0] == keys[1] != keys[2]
    for pair in [("Yes, x = 3", "Yes, x = 4"), ("3, 5", "5, 3"), ("max = 5", "min = 5")]:
        assert len({verify(r"\foo", rf"\boxed{{{text}}}").answer_key for text in pair}) == 2


@pytest.mark.parametrize("family", FORMATS, ids=lambda family: family.name)
def test_a_box_in_unfinished_thinking_is_no_answer(family):
    thinking = family.open + r"We get \boxed{7}."
    assert verify("7", thinking, cut_off=True).verdict == "no_answer"
    assert verify("8", thinking + family.close + r"So \boxed{8}.").correct


def test_only_a_time_out_or_a_missing_reference_is_a_failure():
    tower = verify("9^{9^{9^9}}", r"\boxed{3^{2 \cdot 9^{9^9}}}", timeout=0.01)
    assert all(map(is_failure, [tower, verify("", "7"), verify(None, "7")]))
    assert not any(map(is_failure, [verify("7", "8"), verify("7", ""), verify("7 R 1", "7 R 2")]))


@pytest.mark.parametrize(
    ("reference", "response", "verdict"),
    [
        ("42", r"Solution 2: \boxed{42}", "correct"),
        ("42", r"7.25 \boxed{42}", "correct"),
        ("41", r"Attempt 3 \boxed{42}", "incorrect"),
        ("42", r"Example 1: \boxed{42}", "undecided"),
        ("1/2", r"2 \boxed{\frac12}", "undecided"),
    ],
)
def test_a_reply_may_open_with_its_own_number(reference, response, verdict):
    assert verify(reference, response).verdict == verdict
