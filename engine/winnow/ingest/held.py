"""The problems that a run holds, and which of them a source's row stands for."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from winnow.records import Problem
from winnow.store import Run
from winnow.store.identity import asked_hash, plain_number, posed_hash, text_hash

_HASH_ID = re.compile(r"(.*/)?[0-9a-f]{16}")  # of a row with no id, perhaps after its benchmark


class HeldProblem(NamedTuple):
    position: int
    asked: int  # these two are hashes
    columns: int
    reference: str | None


class HeldProblems:
    def __init__(self, run: Run) -> None:
        self.by_id: dict[str, HeldProblem] = {}
        self.aliases = dict(run.manifest.aliases)
        self.dropped = set(run.manifest.dropped)
        # Not `Run.problems`, which would first index every candidate.
        for batch in run.view("problems").batches():
            columns = batch.drop_columns("corrected_at").to_pydict().values()
            for name, text, reference, history, extra in zip(*columns, strict=True):
                turns = [(turn["role"], turn["content"]) for turn in history]
                prefix = json.loads(extra).get("reply_prefix") if "reply_prefix" in extra else None
                asked = posed_hash(text, turns, prefix)
                self.by_id.setdefault(
                    name, HeldProblem(len(self.by_id), asked, text_hash(extra), reference)
                )

    def match(self, source: Iterable[Problem]) -> None:
        """A row with no id gets a new one with a new reference. It keeps the old one if the run
        holds exactly one problem that asks the same, and that the source no longer has."""
        if not self.by_id:
            return
        given, unknown = set(), defaultdict(list)
        for problem in source:
            given.add(problem.id)
            if problem.id not in self.by_id and (hashed := _HASH_ID.fullmatch(problem.id)):
                unknown[hashed[1], asked_hash(problem)].append((problem.id, problem.reference))
        # The aliases of this source's rows are found afresh. A dropped problem has only its alias.
        self.aliases = {
            new: old
            for new, old in self.aliases.items()
            if old in self.dropped or (old in self.by_id and new not in given)
        }
        lost = defaultdict(list)
        for name, held in self.by_id.items() if unknown else ():
            if name not in given and (hashed := _HASH_ID.fullmatch(name)):
                lost[hashed[1], held.asked].append((name, held.reference))
        for key in lost.keys() & unknown.keys():
            rows = [row for row in unknown[key] if not self._is_dropped(row[0])]
            self._pair(rows, lost[key])

    def _pair(self, rows: list[tuple[str, str | None]], lost: list[tuple[str, str | None]]) -> None:
        """Each is an id and a reference. Those that an earlier job corrected agree in the last."""
        names = {plain_number(reference): name for name, reference in lost}
        left = []
        for name, reference in rows:
            if old := names.pop(plain_number(reference), None):
                self.aliases[name] = old
            else:
                left.append(name)
        if len(left) == len(names) == 1:
            self.aliases[left[0]] = names.popitem()[1]

    def _is_dropped(self, name: str) -> bool:
        return self.aliases.get(name, name) in self.dropped

    def as_held(self, problem: Problem) -> Problem:
        """Under the id that the run knows it by."""
        if problem.id in self.aliases and problem.id not in self.by_id:
            return replace(problem, id=self.aliases[problem.id])
        return problem
