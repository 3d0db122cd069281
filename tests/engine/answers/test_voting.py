import pytest

from winnow import Failure, Score, WinnowError, verify, vote


def boxed(*answers):
    return [rf"\boxed{{{answer}}}" for answer in answers]


@pytest.mark.parametrize(
    "same",
    [
        (r"\frac12", "0.5", "2/4", r"\sin\frac{\pi}{6}", "x = 1/2"),
        (r"2\sqrt3", r"\sqrt{12}", r"\frac{6}{\sqrt3}"),
        ("x^2 - 1", "(x-1)(x+1)"),
        ("1, -1", r"\pm 1", r"\{-1, 1\}"),
        (r"x \ge 5", r"[5, \infty)"),
        ("(1, 2)", "y = 2, x = 1"),
        ("2x - y = 3", "2y - 4x + 6 = 0"),
        ("1000", "1,000", "10^3", r"\$1000"),
        ("B", r"\text{(B)}"),
    ],
)
def test_equal_answers_are_one_vote(same):
    winner = vote(boxed("77", *same))
    assert (winner.answer, winner.weight) == (same[0], len(same))
    assert winner.indices == tuple(range(1, len(same) + 1))


@pytest.mark.parametrize(
    "different",
    [
        (r"\frac13", "0.333333"),
        ("10^{-50}", "10^{-51}"),
        ("2^{300}", "2^{300} + 1"),
        ("(1, 2)", "(2, 1)"),
        ("[1, 2)", "(1, 2)"),
        ("x", "|x|"),
        ("x < 3", "x > 3"),
        ("9^{9^{9^9}}", "8^{9^{9^9}}"),
    ],
)
def test_different_answers_are_not(different):
    assert vote(boxed(*different)).indices == (0,)


def test_weights_can_beat_the_count():
    responses = boxed("3", "3", "1/2")
    assert vote(responses).answer == "3"
    assert vote(responses, [0.2, 0.3, Score(0.9)]).answer == "1/2"


def test_a_missing_answer_or_score_casts_no_vote():
    assert vote(["I give up", "I give up", *boxed("4")]).indices == (2,)
    weights = [None, Failure("error", "no score"), float("nan"), -1.0]
    assert vote(boxed("1", "1", "1", "2"), weights).answer == "2"
    assert vote([]) is vote([""]) is vote(["So it is 4."], strict=True) is None


def test_checks_can_vote():
    assert vote(verify("9", response) for response in boxed("2", "4", "2^2")).answer == "4"


def test_weights_must_match_the_responses():
    with pytest.raises(WinnowError, match="2 weights"):
        vote(boxed("1", "2"), [1.0])
