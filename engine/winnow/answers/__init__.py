"""The check stage: extract a response's final answer, parse it, and compare it."""

from winnow.answers.checker import checker_name, make_checker
from winnow.answers.extract import final_answer
from winnow.answers.verdicts import verify
from winnow.answers.voting import Vote, vote

__all__ = ["Vote", "checker_name", "final_answer", "make_checker", "verify", "vote"]
