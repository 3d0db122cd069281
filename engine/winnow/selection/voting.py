"""The vote among a problem's candidates. Reports estimate the same vote over subsets of them."""

from collections.abc import Hashable, Sequence
from statistics import fmean

from winnow.answers.voting import tally
from winnow.selection.keeping import Outcome


def ballot(outcome: Outcome) -> Hashable | None:
    """Its answer. One that a user's checker accepts without naming it is an answer of its own."""
    if outcome.answer_key is None and outcome.verdict == "correct":
        return outcome.index
    return outcome.answer_key


def by_votes(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """The candidates with each answer, the commonest first. In a tie, the one drawn first leads."""
    return [[outcomes[at] for at in voters] for _, voters in tally(map(ballot, outcomes))]


def vote_accuracy(outcomes: Sequence[Outcome]) -> float:
    """The chance that the vote picks a correct candidate, with a tie split evenly."""
    answers = by_votes(outcomes)
    winners = [voters for voters in answers if len(voters) == len(answers[0])]
    return fmean(map(share_correct, winners)) if winners else 0.0


def share_correct(outcomes: Sequence[Outcome]) -> float:
    return sum([outcome.verdict == "correct" for outcome in outcomes]) / len(outcomes)
