"""The problems that a run holds, and which of them a source's row stands for."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from winnow.data.problems import has_hash_id
from winnow.records import Problem
from winnow.store import Run
from winnow.store.identity import asked_hash, plain_number, posed_hash, text_hash

_Asked = tuple[str, int]  # the benchmark that a hash id names, if any, and what is asked


class HeldProblem(NamedTuple):
    position: int
    asked: int  # these two are hashes
    columns: int
    reference: str | None


class HeldProblems:
    def __init__(self, run: Run | None) -> None:
        self.by_id: dict[str, HeldProblem] = {}
        self.aliases = dict(run.manifest.aliases if run else {})
        self.dropped = set(run.manifest.dropped if run else ())
        # Not `Run.problems`, which would first index every candidate.
        for batch in run.view("problems").batches() if run else ():
            columns = batch.drop_columns("corrected_at").to_pydict().values()
            for name, text, reference, history, extra in zip(*columns, strict=True):
                turns = [(turn["role"], turn["content"]) for turn in history]
                prefix = json.loads(extra).get("reply_prefix") if "reply_prefix" in extra else None
                asked = posed_hash(text, turns, prefix)
                self.by_id.setdefault(
                    name, HeldProblem(len(self.by_id), asked, text_hash(extra), reference)
                )

    def match(self, source: Iterable[Problem], *, renamed: bool = False) -> None:
        """Find the rows that stand for a held problem whose id the source no longer has.

        A row with no id gets a new hash when its reference is corrected. With `renamed`, a row may
        also have a new id of its own, if it has the same reference.
        """
        if not self.by_id:
            return
        given, unknown = set(), defaultdict[_Asked, dict[str, str | None]](dict)
        for problem in source:
            given.add(problem.id)
            if problem.id not in self.by_id and (renamed or has_hash_id(problem.id)):
                unknown[_asked(problem.id, asked_hash(problem))][problem.id] = problem.reference
        # The aliases of this source's rows are found afresh. A dropped problem has only its alias.
        self.aliases = {
            new: old
            for new, old in self.aliases.items()
            if old in self.dropped or (old in self.by_id and new not in given)
        }
        lost = defaultdict[_Asked, dict[str, str | None]](dict)
        for name, held in self.by_id.items() if unknown else ():
            if name not in given:
                lost[_asked(name, held.asked)][name] = held.reference
        for key in lost.keys() & unknown.keys():
            rows = {name: one for name, one in unknown[key].items() if not self._is_dropped(name)}
            self._pair(rows, lost[key])

    def _pair(self, rows: dict[str, str | None], lost: dict[str, str | None]) -> None:
        """Both map ids to references. All ask the same, so the samples of any will do for any."""
        names = {plain_number(reference): name for name, reference in lost.items()}
        left = []
        for name, reference in rows.items():
            if old := names.pop(plain_number(reference), None):
                self.aliases[name] = old
            elif has_hash_id(name):
                left.append(name)
        self.aliases.update(zip(left, filter(has_hash_id, names.values()), strict=False))

    def _is_dropped(self, name: str) -> bool:
        return self.aliases.get(name, name) in self.dropped

    def as_held(self, problem: Problem) -> Problem:
        """Under the id that the run knows it by."""
        if problem.id in self.aliases and problem.id not in self.by_id:
            return replace(problem, id=self.aliases[problem.id])
        return problem


def _asked(name: str, asked: int) -> _Asked:
    return name.rpartition("/")[0] if has_hash_id(name) else "", asked
