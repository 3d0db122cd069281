"""The check stage: extract a response's final answer, parse it, and compare it."""

from winnow.answers.checker import checker_name, make_checker
from winnow.answers.references import all_of, any_of, final_answer
from winnow.answers.verdicts import TIME_OUT_REASONS, is_failure, verify
from winnow.answers.voting import Vote, vote

__all__ = [
    "TIME_OUT_REASONS", "Vote", "all_of", "any_of", "checker_name", "final_answer", "is_failure",
    "make_checker", "verify", "vote",
]  # fmt: skip
