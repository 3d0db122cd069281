"""Twins: problems that are equal whole, but for instructions, numbering, white space and LaTeX."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from winnow.answers import verify
from winnow.answers.references import alternatives
from winnow.data.columns import folded
from winnow.data.layout import IMAGE
from winnow.records import Problem
from winnow.selection.overlap.instructions import with_instructions
from winnow.selection.overlap.review import Review, text_key
from winnow.selection.overlap.spelling import squeezed
from winnow.store import Run
from winnow.store.identity import plain_number
from winnow.store.index import Ints

# The column in which a run's problem lists the references of its twins that disagree with its own.
DISPUTED_REFERENCES = "disputed_references"

# Other columns that are part of what is asked.
_POSING = frozenset(map(folded, (*IMAGE, "reply_prefix")))


class PoolTwins:
    """The problems of some runs, numbered so that twins share a number.

    Ids cannot tell: two files may number different problems alike.
    """

    def __init__(self, runs: Sequence[Run], review: Review) -> None:
        self.numbers: dict[Run, Ints] = {}  # by a problem's position
        self.first_ids: list[str] = []  # by number
        self.disputed: set[int] = set()
        known: dict[int, int] = {}
        references: list[str | None] = []
        for run in runs:
            own = []
            for problem, key in twin_keys(run.problems(), review):
                own.append(number := known.setdefault(key, len(known)))
                if number == len(references):
                    references.append(problem.reference)
                    self.first_ids.append(problem.id)
                elif not references_agree(references[number], problem.reference):
                    self.disputed.add(number)
                if problem.extra.get(DISPUTED_REFERENCES):
                    self.disputed.add(number)
            self.numbers[run] = np.array(own, np.int64)


def twin_keys(problems: Iterable[Problem], review: Review) -> Iterator[tuple[Problem, int]]:
    """Each problem with a key that its twins share. Keys hold only within one process."""
    # The keys of the texts that the user has said are no twins.
    apart = {pair.keys[0] for pair in review.rulings.values() if pair.is_of_twins and not pair.same}
    for batch in with_instructions(problems):
        for problem, instructions in batch:
            parts: list[object] = [squeezed(instructions.removed_from(problem.text))]
            parts += [(turn.role, squeezed(turn.content)) for turn in problem.history]
            posing = (problem.extra[name] for name in _posing_columns(tuple(problem.extra)))
            parts += map(str, filter(None, posing))
            if apart and text_key(problem) in apart:
                parts += [problem.text, problem.id]
            yield problem, hash(tuple(parts))


def references_agree(one: str | None, other: str | None) -> bool:
    if one is None or other is None:
        return one is other
    if plain_number(one) == plain_number(other) or squeezed(one) == squeezed(other):
        return True
    return _accepts(one, other) or _accepts(other, one)


def _accepts(reference: str, answer: str) -> bool:
    return any(verify(reference, f"\\boxed{{{one}}}").correct for one in alternatives(answer))


@lru_cache(maxsize=256)
def _posing_columns(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if folded(name) in _POSING]
