"""How a problem is put to a model in the MATH paper's experiments, and what it should reply.

Training and evaluation both take their text from here, so that a model is tested as it was taught.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from winnow.data import worked_solution
from winnow.errors import InputError
from winnow.records import Problem

Style = Literal["steps", "answer"]

PROMPTS = Path(__file__).parent / "prompts"
NEXT_PROBLEM = "\nProblem:"  # where a base model, having answered, starts to invent another

_ANSWER_MARK = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])|####|^A:", re.M)
_PIECE = re.compile(r"\\[a-zA-Z]+|\\.|\d+(?:\.\d+)?|[a-zA-Z]+|\S")
_CALCULATOR_NOTE = re.compile(r"<<[^<>=\n]*=[^<>\n]*>>")  # GSM8K's <<2*9=18>>


def prompt_text(name: str) -> str:
    return (PROMPTS / f"{name}.txt").read_text(encoding="utf-8")


def template(style: Style, *, raw: bool = False, examples: Sequence[Problem] = ()) -> str:
    """A value for --prompt. A `raw` one is for a base model, with no chat template."""
    frame, shots = prompt_text(f"{style}_raw"), []
    for example in examples:
        reply = target(example, style)
        if reply is None:
            lacking = "worked solution" if style == "steps" else "reference"
            raise InputError(f"the example {example.id!r} has no {lacking}")
        shot = f"{frame.replace('{problem}', example.text)}{reply}\n\n"
        shots.append(shot.replace("{problem}", "{ problem}"))  # only the last slot is a slot
    if raw:
        return "".join(shots) + frame
    return "".join(shots) + "Problem:\n" * bool(shots) + prompt_text(style).rstrip("\n")


def target(problem: Problem, style: Style) -> str | None:
    """The reply to train on, with its answer boxed. None if the problem has nothing to give it."""
    box = None if problem.reference is None else f"\\boxed{{{problem.reference}}}"
    if style == "answer":
        return box
    solution = _solution(problem)
    if solution is None or box is None or "\\boxed" in solution or solution == problem.reference:
        return solution
    working = re.sub(r"\s*^(####|A:)[^\n]*\Z", "", solution, flags=re.M)
    return f"{working}\nAnswer: {box}"


def hint(problem: Problem, share: float) -> str:
    """The start of the worked solution: `share` of all that stands before its first box.

    From 0.99 on, as in the paper, that is everything. It is always the start of `target`.
    """
    solution = _solution(problem) or ""
    mark = _ANSWER_MARK.search(solution)
    if mark is None and problem.reference:  # an unmarked answer is withheld from its first mention
        mark = re.search(re.escape(problem.reference.lstrip("0") or "0"), solution)
    ends = [piece.end() for piece in _PIECE.finditer(solution, 0, mark.start() if mark else 0)]
    count = len(ends) if share >= 0.99 else int(share * len(ends))
    return solution[: ends[count - 1]] if count else ""


def _solution(problem: Problem) -> str | None:
    solution = worked_solution(problem)
    return solution and _CALCULATOR_NOTE.sub("", solution).strip()
