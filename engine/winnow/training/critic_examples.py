"""Graded solutions as a critic's examples, with the very prompt that the scorer will send."""

import random
import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from winnow.answers import verify
from winnow.config.training import CriticConfig
from winnow.data import Row, read_rows
from winnow.data.cells import as_text
from winnow.scoring.rubric import ANALYSIS_CUE, critic_messages, one_pass_reply, written_reply
from winnow.selection.critic import WRONG_GRADE, Label, read_label
from winnow.training.tokens import Example

_CITES_REFERENCE = re.compile(r"reference|参考答案|标准答案", re.IGNORECASE)
_GRADE = re.compile(
    r"[*#]*((final |overall )?(grade|score|rating)|评分|得分)?[:：* ]*\[\[[^\]\n]*\]\][.。*]*", re.I
)


@dataclass(frozen=True, slots=True)
class GradedSolution:
    """A row of `winnow export --format critic`, or of the user's own making."""

    problem: str
    reference: str | None
    response: str
    extracted: str | None  # the response's final answer
    label: Label
    held_out: bool

    @classmethod
    def of(cls, row: Row) -> "GradedSolution":
        names = "problem", "reference", "response", "extracted", "split"
        problem, reference, response, extracted, split = (as_text(row.values.get(n)) for n in names)
        if not problem or response is None:
            raise row.error("a critic's row needs a problem and a response, as text")
        if split not in (None, "", "train", "test"):
            raise row.error(f"split must be train or test, not {split!r}")
        return cls(
            problem, reference or None, response, extracted, read_label(row), split == "test"
        )


def critic_examples(
    sources: Sequence[str], config: CriticConfig, rubric: str | None, encoding: str | None = None
) -> Iterator[Example]:
    met: list[str] = []  # the references so far
    draw = random.Random(0)
    for row in (row for source in sources for row in read_rows(source, encoding)):
        graded = GradedSolution.of(row)
        if graded.held_out:
            continue
        views = {"both": (graded.reference, None), "shown": (graded.reference,), "hidden": (None,)}
        cases = [
            (graded, reference) for reference in dict.fromkeys(views[config.critic_references])
        ]
        if config.swap_references and graded.reference:
            met.append(graded.reference)
            cases += _swapped(graded, draw.choice(met))
        for case, reference in cases:
            prompt = critic_messages(case.problem, case.response, reference, rubric)
            if config.critic_forms != "written":
                yield Example(prompt, (one_pass_reply(case.label.grade),), row.where)
            if config.critic_forms != "one-pass":
                analysis = _analysis(case, shown=reference is not None)
                yield Example(prompt, (written_reply(analysis, case.label.grade),), row.where)


def _swapped(graded: GradedSolution, other: str) -> list[tuple[GradedSolution, str | None]]:
    """A right solution under a reference that it misses, and again under its own, for balance.

    Only the reference tells the two apart, so the critic cannot go by how a solution looks.
    """
    if not graded.label.correct or other == graded.reference:
        return []
    if verify(other, graded.response, problem=graded.problem).verdict != "incorrect":
        return []
    missed = replace(graded, reference=other, label=Label(WRONG_GRADE))
    return [(missed, other), (graded, graded.reference)]


def _analysis(graded: GradedSolution, *, shown: bool) -> str:
    """The label's own words, unless they would teach citing a reference that is not there."""
    words = _GRADE.sub("", graded.label.critique or "").strip().removeprefix(ANALYSIS_CUE)
    if words.strip() and (shown or not _CITES_REFERENCE.search(words)):
        return words
    say = _sentences()
    results = ("answer", graded.extracted), ("shown" if shown else "hidden", graded.reference)
    found = [say[name].replace("{}", result) for name, result in results if result]
    return " ".join([*found, say["right" if graded.label.correct else "wrong"]])


@cache
def _sentences() -> dict[str, str]:
    return tomllib.loads(files("winnow.training").joinpath("analyses.toml").read_text("utf-8"))
