"""Test problems, and the search for their copies, edits and siblings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from winnow.config.overlap import ExcludeConfig
from winnow.records import Problem
from winnow.selection.overlap.index import GRAM, GramIndex, encode
from winnow.selection.overlap.instructions import Instructions, with_instructions
from winnow.selection.overlap.wording import Likeness, Wording, compare, token_of, words_of

# The share of indexed n-grams from which two problems are compared, and how many a problem gets.
_LEAST_SHARED, _MOST_COMPARED = 0.25, 4
_LEAST_SHARED_SHAPE, _MOST_COMPARED_SHAPES = 0.7, 2
_BEST_FIRST = ("copy", "edit", "sibling")


class Alike(NamedTuple):
    place: int  # of the problem in its batch
    test: int
    likeness: Likeness
    overlap: float


class CopyFinder:
    def __init__(self, texts: Sequence[str], thresholds: Sequence[float]) -> None:
        """`texts` are the test problems without their instructions, and each has a threshold."""
        self._tests, self._thresholds = [Wording(text) for text in texts], thresholds
        self._exact = GramIndex(encode([test.tokens for test in self._tests])[0])
        # Generated test sets have thousands of problems of one shape, and any will do as a sibling.
        first_of_shape: dict[tuple[str, ...], int] = {}
        for number, test in enumerate(self._tests):
            first_of_shape.setdefault(tuple(test.shape), number)
        self._shaped = list(first_of_shape.values())
        self._shapes = GramIndex(encode([self._tests[at].tokens for at in self._shaped])[1])
        # A problem with no whole n-gram may still end a sentence of a test problem.
        self._short = {
            tuple(test.tokens[end - size : end]): number
            for number, test in enumerate(self._tests)
            for end in test.stops
            for size in range(1, min(GRAM, end + 1))
        }

    def search(self, batch: Sequence[tuple[Problem, Instructions]]) -> Iterator[Alike]:
        """For each problem, every test problem that it is the same as, or else one sibling."""
        prompts = [shown_text(problem) for problem, _ in batch]
        words = list(map(words_of, prompts))
        exact, shapes = encode(words)
        candidates, may_hold_one = defaultdict(list), set()
        for place in np.flatnonzero(exact.lengths < GRAM).tolist():
            if (tokens := tuple(map(token_of, words[place]))) in self._short:
                candidates[place].append(self._short[tokens])
        for place, test, is_whole in self._exact.search(exact, _LEAST_SHARED, _MOST_COMPARED):
            if is_whole:
                may_hold_one.add(place)
            candidates[place].append(test)
        for place, at, _ in self._shapes.search(shapes, _LEAST_SHARED_SHAPE, _MOST_COMPARED_SHAPES):
            candidates[place].append(self._shaped[at])
        for place in sorted(candidates):
            problem, instructions = batch[place]
            core = prompt = Wording(instructions.removed_from(problem.text))
            if place in may_hold_one:
                prompt = Wording(prompts[place], keep_options=True)
            found = [
                Alike(place, test, *likeness)
                for test in dict.fromkeys(candidates[place])
                if (likeness := compare(self._tests[test], prompt, core, self._thresholds[test]))
            ]
            found.sort(key=lambda one: (_BEST_FIRST.index(one.likeness), -one.overlap))
            yield from [one for one in found if one.likeness != "sibling"] or found[:1]


def without_instructions(tests: Iterable[Problem]) -> list[str]:
    batches = with_instructions(tests, whole_templates=True)
    return [own.removed_from(test.text) for batch in batches for test, own in batch]


def copies_among(problems: Iterable[Problem], tests: Sequence[Problem]) -> Iterator[Problem]:
    """Those that `--exclude` would leave out, with its default settings."""
    threshold = ExcludeConfig().exclude_threshold
    finder = CopyFinder(without_instructions(tests), [threshold] * len(tests))
    for batch in with_instructions(problems, whole_templates=True):
        places = {one.place for one in finder.search(batch) if one.likeness != "sibling"}
        yield from (batch[place][0] for place in sorted(places))


def shown_text(problem: Problem) -> str:
    """With its earlier turns, in which a test problem may stand as an example."""
    if not problem.history:
        return problem.text
    return "\n\n".join([*(turn.content for turn in problem.history), problem.text])
