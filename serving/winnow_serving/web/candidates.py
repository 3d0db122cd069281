"""One problem's candidates in one run: their order, their vote, and their cards."""

import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import numpy as np

from winnow.reports.arrays import CORRECT, DECIDERS, VERDICTS
from winnow.reports.statistics import Bools, Ints
from winnow.store.rows import turn_from
from winnow_serving.web.cards import ENDINGS, Card, Opinion
from winnow_serving.web.snapshot import Snapshot

KINDS = {
    "all": "All",
    "kept": "Kept",
    "correct": "Correct",
    "incorrect": "Incorrect",
    "no_answer": "No answer",
    "undecided": "Undecided",
    "cut_off": "Cut off",
    "malformed": "Malformed",
    "disagree": "Disagreements",
    "failed": "Failed",
}
ORDERS = {"score": "Highest score", "disagree": "Disagreements first", "index": "As drawn"}

_AGREEMENT = {"correct": "Agree", "incorrect": "Differ"}
_DECIDERS = {"majority": "the majority", "model": "the verifier", "user": "your verdict"}
_COLUMNS = ["index", "text", "reasoning", "tokens", "finish_reason", "turns", "model", "extra"]


@dataclass(frozen=True)
class AnswerVotes:
    answer: str
    verdict: str | None  # None where its voters have different ones
    count: int
    first: int  # the index of its first voter


class Candidates:
    """Methods take and give places in the snapshot's arrays."""

    def __init__(self, snapshot: Snapshot, run: int, position: int, scorer: str | None) -> None:
        self._snapshot, self._arrays = snapshot, snapshot.arrays
        self._all = snapshot.places(position)
        self.name, self.scorer, self.path = snapshot.name, scorer, f"/runs/{run}"
        [self.entry] = snapshot.entries(np.array([position]), scorer)
        self.failures = snapshot.failures(position)
        self.chooser = snapshot.export(scorer)[1]
        self._why_not = snapshot.why_not(position, scorer)
        self._kinds = self._of_each_kind()

    def _of_each_kind(self) -> dict[str, Bools]:
        arrays, own = self._arrays, self._all
        disagrees = self._snapshot.disagrees.get(self.scorer or "")
        return {name: arrays.verdict[own] == code for code, name in enumerate(VERDICTS)} | {
            "all": np.ones(len(own), bool),
            "kept": ~np.isin(arrays.row[own], list(self._why_not)),
            "cut_off": arrays.cut_off[own] | arrays.looped[own],
            "malformed": arrays.malformed[own],
            "disagree": np.zeros(len(own), bool) if disagrees is None else disagrees[own],
            "failed": np.isin(arrays.index[own], [failure["index"] for failure in self.failures]),
        }

    @property
    def kinds(self) -> list[tuple[str, str, int]]:
        """Each filter that some candidate passes, with its label and count."""
        labels = KINDS | (_AGREEMENT if self.entry.stand_in else {})
        counts = {name: int(self._kinds[name].sum()) for name in KINDS}
        return [(one, labels[one], n) for one, n in counts.items() if n or one in ("all", "kept")]

    def place(self, index: int | None) -> int | None:
        return next(iter(self._all[self._arrays.index[self._all] == index].tolist()), None)

    def ranked(self, order: str, kind: str = "all", like: int | None = None) -> Ints:
        """With `like`, only those that vote with the candidate at that place."""
        arrays, own, chosen = self._arrays, self._all, self._kinds[kind]
        if like is not None:
            chosen = chosen & (arrays.answer[own] == arrays.answer[like]) & arrays.counted[own]
        keys: list[Any] = [arrays.index[own]]
        if self.scorer and order != "index":
            keys.append(-arrays.scores[self.scorer].values[own])
        if order == "disagree":
            keys.append(~self._kinds["disagree"])
        ranks = np.lexsort(keys)
        return np.asarray(own[ranks[chosen[ranks]]])

    def speaker(self) -> int | None:
        """The candidate to show of them all: the best with the commonest answer."""
        groups = self._snapshot.voters(self.entry.position)
        winner = int(groups[0][0]) if groups else None
        return next(iter(self.ranked("score", like=winner).tolist()), None)

    @property
    def vote(self) -> list[AnswerVotes]:
        """Every answer, the commonest first."""
        arrays, groups = self._arrays, self._snapshot.voters(self.entry.position)
        answers = self._snapshot.answers(np.array([group[0] for group in groups], np.int64))
        found = []
        for answer, group in zip(answers, groups, strict=True):
            verdict, *others = set(arrays.verdict[group].tolist())
            shared = None if others else VERDICTS[verdict]
            found.append(AnswerVotes(answer, shared, len(group), int(arrays.index[group[0]])))
        return found

    @property
    def marks(self) -> list[tuple[int, str, bool]]:
        """Each candidate's index, its verdict, and whether an export keeps it."""
        verdicts = [VERDICTS[verdict] for verdict in self._arrays.verdict[self._all]]
        indices = self._arrays.index[self._all].tolist()
        return list(zip(indices, verdicts, self._kinds["kept"].tolist(), strict=True))

    def cards(self, places: Ints) -> list[Card]:
        snapshot, arrays, cards = self._snapshot, self._arrays, []
        makers = sorted(snapshot.label_rows, key=lambda name: name != self.scorer)
        opinions = [self._opinions(name, places) for name in makers]
        rows = snapshot.run.view("candidates").take(arrays.row[places], _COLUMNS).to_pylist()
        checks = snapshot.rows("checks", arrays.check_row[places])
        for place, one, check, *own in zip(places, rows, checks, *opinions, strict=True):
            facts = [
                one["tokens"] is not None and f"{one['tokens']:,} tokens",
                one["model"] != snapshot.run.manifest.model and one["model"],
                _decided_by(self._decider(place), check.get("verifier")),
            ]
            score = arrays.scores[self.scorer].values[place] if self.scorer else np.nan
            why_not = self._why_not.get(arrays.row[place])
            text_hash = snapshot.run.index.hashes[place].as_py()
            subject = {"id": self.entry.problem.id, "candidate": one["index"], "text": text_hash}
            cards.append(
                Card(
                    f"#{one['index']}",
                    one["text"],
                    one["reasoning"],
                    VERDICTS[arrays.verdict[place]],
                    check.get("answer"),
                    check.get("reason"),
                    [fact for fact in facts if isinstance(fact, str)],
                    list(filter(None, own)),
                    [_failure_text(f) for f in self.failures if f["index"] == one["index"]],
                    list(map(turn_from, one["turns"] or ())),
                    ending=ENDINGS.get(one["finish_reason"]),
                    source=f"{self.path}/card?{urlencode(subject)}",
                    queue=f"{self.path}/queue?{urlencode({'id': self.entry.problem.id})}",
                    score=None if np.isnan(score) else float(score),
                    kept=why_not is None,
                    why_not=why_not,
                    by_majority=self._decider(place) == "majority",
                    columns=json.loads(one["extra"] or "{}"),
                )
            )
        return cards

    def _opinions(self, maker: str, places: Ints) -> list[Opinion | None]:
        snapshot = self._snapshot
        table = snapshot.run.manifest.table_of(maker)
        rows = snapshot.rows(table, snapshot.label_rows[maker][places])
        return [
            Opinion.of(maker, row, self._disagreement(maker, place)) if row else None
            for row, place in zip(rows, places, strict=True)
        ]

    def _disagreement(self, maker: str, place: int) -> str | None:
        if maker not in self._snapshot.disagrees or not self._snapshot.disagrees[maker][place]:
            return None
        mark, correct = self._snapshot.pass_marks[maker], self._arrays.verdict[place] == CORRECT
        side = f"below {mark:g}" if correct else f"{mark:g} or more"
        return f"disagrees with {_DECIDERS.get(self._decider(place), 'the checker')}: {side}"

    def _decider(self, place: int) -> str:
        code = self._arrays.decider[place]
        return str(DECIDERS[code]) if code >= 0 else "rules"


def _decided_by(who: str, verifier: str | None) -> str | None:
    """The rules go without saying."""
    if who == "majority":
        return "checked against the majority's answer" + (f", by {verifier}" if verifier else "")
    return None if who == "rules" else f"verdict by {verifier or f'the {who}'}"


def _failure_text(row: dict[str, Any]) -> str:
    text = f"{row['maker'] or row['stage']} failed ({row['kind']}): {row['message']}"
    return f"{text}\n{row['reply']}" if row["reply"] else text
