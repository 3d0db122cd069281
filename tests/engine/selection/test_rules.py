import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import betabinom

from winnow.config.job import StoppingConfig
from winnow.selection.keeping import Bar, Outcome
from winnow.selection.rules import Stopping, StoppingPoint, UntilAgree, _chance_of_upset
from winnow.selection.voting import by_votes


def outcomes(answers):
    """One letter a sample: its answer, of which "a" is right. A capital is another wording."""
    return [
        Outcome(i, "stop", 1, letter, "correct" if letter in "aA" else "incorrect", letter.lower())
        for i, letter in enumerate(answers)
    ]


def stop(drawn, n=32, **rule):
    point = StoppingPoint(Stopping(StoppingConfig(n=n, **rule), Bar()))
    for outcome in drawn:
        point.add(outcome.index, outcome)
    return point.counted if point.reached else None


def test_until_correct_counts_distinct_solutions():
    assert stop(outcomes("baaaAa"), until_correct=2) == 5
    assert stop(outcomes("baaaaa"), until_correct=2) is None


def test_several_rules_must_all_be_met():
    assert stop(outcomes("aAab"), until_correct=2, until_pair=True) == 4


@given(st.text("aAbc", min_size=1, max_size=12), st.randoms())
def test_the_order_of_arrival_does_not_move_the_stopping_point(answers, rng):
    drawn = outcomes(answers)
    shuffled = rng.sample(drawn, len(drawn))
    for rule in {"until_correct": 2}, {"until_pair": True}, {"until_agree": 0.8}:
        assert stop(shuffled, 12, **rule) == stop(drawn, 12, **rule)


@given(st.text("abc", min_size=9, max_size=9))
def test_certain_agreement_is_the_full_vote(answers):
    drawn = outcomes(answers)
    early = drawn[: stop(drawn, 9, until_agree=1)]
    assert by_votes(early)[0][0].answer_key == by_votes(drawn)[0][0].answer_key


@given(st.text("aabc-", max_size=40), st.sampled_from([0.6, 0.8, 0.95, 0.999, 1]))
def test_the_votes_needed_are_the_fewest_that_would_do(answers, sureness):
    """Against trying every number in turn. A dash is a sample with no answer."""
    rule, drawn, met = UntilAgree(sureness, 40), outcomes(answers), []
    for seen, outcome in enumerate(drawn, 1):
        outcome.answer_key = outcome.answer_key.strip("-") or None
        rule.add(outcome)
        _, second, first = sorted(answers[:seen].count(letter) for letter in "abc")
        left = 40 - seen
        upsets = [_chance_of_upset(first + more, second, left - more) for more in range(left)]
        fewest = next((more for more, p in enumerate(upsets) if p <= 1 - sureness), left)
        assert (rule.needed(), rule.hits()) == (fewest, first)
        met += [seen] * (fewest == 0)
    assert stop(drawn, 40, until_agree=sureness) == min(met, default=None)


@pytest.mark.parametrize(("first", "second"), [(3, 0), (4, 0), (6, 2), (9, 5), (14, 9), (15, 14)])
def test_agreement_follows_the_beta_binomial(first, second):
    left = 32 - first - second
    upsets = [k for k in range(left + 1) if second + k >= first + left - k]
    sureness = 1 - betabinom.pmf(upsets, left, second + 1, first + 1).sum()
    for asked, met in (sureness - 1e-6, True), (sureness + 1e-6, False):
        rule = UntilAgree(asked, 32)
        for outcome in outcomes("a" * first + "b" * second):
            rule.add(outcome)
        assert (rule.needed() == 0) == met
