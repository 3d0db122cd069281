"""A rubric: the text that a judge is sent, and what its grade means."""

import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from winnow.config.files import read_text
from winnow.errors import InputError
from winnow.judging.grades import OVERALL, Grade, read_grade, read_ruling
from winnow.records import Problem, digest

BUILT_IN = ("mathusereval", "critique", "select")
PASS_GRADE = 7

_NO_RULINGS = "a judge grades from 1 to 10; to settle undecided answers, use --verifier-model"
_SLOT = re.compile(r"\{(problem|reference|response|solutions)\}")


@dataclass(frozen=True, slots=True)
class Rubric:
    kind: str  # one of BUILT_IN, or equivalence for a verifier's
    text: str

    @classmethod
    def load(cls, name: str, encoding: str | None = None) -> "Rubric":
        """A built-in rubric, or a file. A file's kind is told by the reply that it asks for."""
        if name in BUILT_IN:
            return cls(name, _built_in(name))
        path = name.removeprefix("@")
        if name == "equivalence":
            raise InputError(_NO_RULINGS)
        if not Path(path).expanduser().exists():
            raise InputError(f"the rubric must be {', '.join(BUILT_IN)} or a file, not {name!r}")
        text = read_text(f"@{path}", encoding)
        if "{solutions}" in text and "{response}" not in text:
            if "{reference}" in text:
                raise InputError(f"{path}: a judge that compares is never shown the {{reference}}")
            return cls("select", text)
        if "{response}" not in text:
            raise InputError(f"{path}: a rubric needs {{response}}, where the candidate goes")
        if "[[yes]]" in text.lower():
            raise InputError(f"{path}: {_NO_RULINGS}")
        return cls("mathusereval" if OVERALL in text else "critique", text)

    @classmethod
    def to_verify(cls, text: str | None = None) -> "Rubric":
        """A verifier's: it is shown a final answer, and says yes or no."""
        return cls("equivalence", text or _built_in("verifier"))

    @classmethod
    def to_compare_problems(cls) -> "Rubric":
        """A verifier's: it is shown two problems, and says whether they are the same."""
        return cls("equivalence", _built_in("same_problem"))

    @property
    def settles(self) -> bool:
        """Whether it rules on undecided answers, instead of grading."""
        return self.kind == "equivalence"

    @property
    def selects(self) -> bool:
        """Whether it picks the best of a problem's answers, instead of grading."""
        return self.kind == "select"

    def identity(self) -> dict[str, Any]:
        if self.selects:
            return {"rubric": self.kind, "rubric_hash": digest(self.text), "hide_reference": True}
        return {
            "rubric": self.kind,
            "rubric_hash": digest(self.text),
            "scale": [0, 1] if self.settles else [1, 10],
            "threshold": 1 if self.settles else PASS_GRADE,
        }

    def prompt(self, problem: Problem, response: str) -> str:
        """Filled in one pass, so a slot's name inside a value stays text."""
        values = _values(problem, response)
        if self.selects:
            values["solutions"] = response
        return _SLOT.sub(lambda slot: values.get(slot[1], slot[0]), self.text)

    def read(self, reply: str, problem: Problem, response: str) -> Grade | None:
        shown = "\n".join(_values(problem, response).values())
        return (read_ruling if self.settles else read_grade)(reply, shown)


def _built_in(name: str) -> str:
    file = files("winnow.judging") / "rubrics" / f"{name}.txt"
    return file.read_text(encoding="utf-8").removesuffix("\n")


def _values(problem: Problem, response: str) -> dict[str, str]:
    earlier = [f"{turn.role}: {turn.content}" for turn in problem.history]
    return {
        "problem": "\n\n".join([*earlier, problem.text]),
        "reference": "(none)" if problem.reference is None else problem.reference,
        "response": response,
    }
