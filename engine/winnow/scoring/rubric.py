"""What a critic reads and what it replies. Training and scoring both take them from here.

Both forms answer the same prompt. The start of the reply, which the scorer writes, picks one.
"""

import re
from functools import cache
from importlib.resources import files

from winnow.errors import InputError
from winnow.records import Message, Problem

GRADES = range(1, 11)
GRADE_CUE = "Grade: [["
ANALYSIS_CUE = "Analysis:"
NO_THINKING = {"enable_thinking": False}  # for the chat template: a critic answers at once

_FIELD = re.compile(r"\{(problem|reference|response)\}")
_BRACKETED = re.compile(r"\[\[\s*(-?\d{1,9}(?:\.\d+)?)\s*(?:/\s*10\s*)?\]\]")
_CLOSING = re.compile(
    r"grade[:：*\s]{1,8}(\d{1,9}(?:\.\d+)?)(?:\s?/\s?10)?[.*\s]*\Z", re.IGNORECASE
)


@cache
def default_rubric() -> str:
    return files("winnow.scoring").joinpath("rubric.txt").read_text("utf-8").removesuffix("\n")


def check_rubric(rubric: str) -> None:
    shown = _FIELD.findall(_without_reference(rubric))
    for name in ("problem", "response"):
        if f"{{{name}}}" not in rubric:
            raise InputError(
                f"--rubric has no {{{name}}} (to read a file, write @ before its path)"
            )
        if name not in shown:
            raise InputError(f"--rubric must have {{reference}} and {{{name}}} on separate lines")


def critic_messages(
    problem: str | Problem, response: str, reference: str | None = None, rubric: str | None = None
) -> tuple[Message, ...]:
    """The critic's prompt. With no reference, the rubric's lines that name it are left out."""
    template = default_rubric() if rubric is None else rubric
    values = {
        "problem": problem if isinstance(problem, str) else with_history(problem),
        "reference": reference or "",
        "response": response,
    }
    if not reference:
        template = _without_reference(template)
    return (Message("user", _FIELD.sub(lambda field: values[field[1]], template)),)


def with_history(problem: Problem) -> str:
    """The problem as one text, after the turns that led to it."""
    turns = [f"{turn.role}: {turn.content}" for turn in problem.history if turn.role != "system"]
    return "\n\n".join([*turns, f"user: {problem.text}"]) if turns else problem.text


def one_pass_reply(grade: int) -> str:
    return f"{GRADE_CUE}{grade}]]"


def written_reply(analysis: str, grade: int) -> str:
    return f"{ANALYSIS_CUE} {analysis.strip()}\n\n{one_pass_reply(grade)}"


def read_grade(reply: str) -> float | None:
    """A closing "Grade: n", or else the last [[n]]. None if there is none from 1 to 10."""
    found = _CLOSING.findall(reply) or _BRACKETED.findall(reply)
    return float(found[-1]) if found and GRADES[0] <= float(found[-1]) <= GRADES[-1] else None


@cache
def _without_reference(rubric: str) -> str:
    return re.sub(r"^.*\{reference\}.*\n{0,2}", "", rubric, flags=re.MULTILINE)
