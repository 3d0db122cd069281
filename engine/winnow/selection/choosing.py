"""Which of a problem's good solutions an export takes, and why it leaves each of the others."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from winnow.config.export import ExportConfig
from winnow.errors import InputError
from winnow.records import Candidate
from winnow.selection.filters import Filters
from winnow.selection.keeping import Bar, Outcome, default_keep, flaw_before_scoring, ranked
from winnow.selection.pool import Pool, Pooled, Solution
from winnow.selection.prompts import reply_prefix
from winnow.selection.similarity import equation_chain, most_unlike_first
from winnow.selection.voting import by_votes

DUPLICATE, SURPLUS, UNPAIRED = "duplicate", "beyond --keep", "with no pair"
SPARE = "past a stopping point"


@dataclass(slots=True)
class Selected:
    kept: list[Solution]
    why_not: dict[int, str]  # for each of the problem's other candidates, by its row


class Chooser:
    def __init__(self, pool: Pool, config: ExportConfig, filters: Filters) -> None:
        self._pool, self._config, self._filters = pool, config, filters
        pool.check_comparable()
        if not pool.scored and (config.min_score is not None or config.min_gap):
            raise InputError(f"{pool} has no scores for --min-score or --min-gap to act on")
        threshold = config.min_score
        if threshold is None and config.format != "best":
            threshold = pool.threshold()
        self.bar = Bar(threshold, config.min_gap)
        usual = max(default_keep(member.run.manifest) for member in pool.members)
        self.keep = config.keep or (1 if config.format in ("dpo", "best") else usual)
        self._by_vote = config.format == "best" and not pool.scored
        self._thinks = config.thinking != "none"
        self._reads_text = filters.reads_text or config.dedupe != "text" or not self._thinks

    def choose(self, pooled: Pooled) -> Selected:
        outcomes = pooled.outcomes
        why_not: dict[int, str] = {}
        votes = self._by_vote and outcomes[0].verdict is None
        flaw_of, good = flaw_before_scoring if votes else self.bar.flaw, []
        for outcome in outcomes:
            if why := flaw_of(outcome) or self._filters.of_length(outcome):
                why_not[outcome.row] = why
            else:
                good.append(outcome)
        if votes:
            order = self._by_votes(outcomes, good, why_not)
        else:
            order = self._in_order(good) if len(good) > 1 else good
        room = self._room(outcomes) if self._config.favour_hard else self.keep
        if self._config.prefer != "diverse" or room == 1:
            return Selected(self._take(pooled, order, room, why_not), why_not)
        passed = self._take(pooled, order, len(order), why_not)
        chosen = most_unlike_first([self._text(pooled, one) for _, one in passed], room)
        why_not |= {one.row: SURPLUS for at, (one, _) in enumerate(passed) if at not in chosen}
        return Selected([passed[at] for at in chosen], why_not)

    def pairs(self, pooled: Pooled, choice: Selected) -> list[tuple[Solution, Solution]]:
        """The first choice with the worst, the second with the second worst, and so on.

        `choice` is brought into line: it then keeps both halves of each pair, and no other.
        """
        fitting = (one for one in pooled.outcomes if not self._filters.of_length(one))
        worst = self._pool.solutions(self.bar.worst(fitting), len(choice.kept))
        written = (solution for solution in worst if self._thinks or solution[1].solution.strip())
        pairs = []
        for chosen in choice.kept:
            rejected = next(written, None)
            if (
                rejected
                and self.bar.apart(chosen[0], rejected[0])
                and self._differ(chosen, rejected)
            ):
                pairs.append((chosen, rejected))
            else:
                choice.why_not[chosen[0].row] = UNPAIRED
        choice.kept = [half for pair in pairs for half in pair]
        for outcome, _ in choice.kept:
            choice.why_not.pop(outcome.row, None)
        return pairs

    def _differ(self, one: Solution, other: Solution) -> bool:
        return self._thinks or one[1].solution.split() != other[1].solution.split()

    def _room(self, outcomes: list[Outcome]) -> int:
        passed = sum(o.verdict == "correct" if o.verdict else self.bar.keeps(o) for o in outcomes)
        return max(1, math.ceil(self.keep * (len(outcomes) - passed) / len(outcomes)))

    def _by_votes(
        self, outcomes: list[Outcome], good: list[Outcome], why_not: dict[int, str]
    ) -> list[Outcome]:
        """Those of the `good` that have an answer, the commonest answer's first."""
        order = []
        for voters in by_votes(outcomes):
            order += self._in_order([one for one in voters if one.row not in why_not])
        for row in {one.row for one in good} - {one.row for one in order}:
            why_not[row] = "with no answer"
        return order

    def _in_order(self, good: list[Outcome]) -> list[Outcome]:
        """Equal lengths go by score. Without a token count for each, length is in characters."""
        order, prefer = ranked(good), self._config.prefer
        if prefer not in ("shortest", "longest"):
            return order
        if any(one.tokens is None for one in order):
            lengths = {one.row: text.characters for one, text in self._pool.solutions(order)}
        else:
            lengths = {one.row: one.tokens or 0 for one in order}
        return sorted(order, key=lambda one: lengths[one.row], reverse=prefer == "longest")

    def _take(
        self, pooled: Pooled, order: list[Outcome], room: int, why_not: dict[int, str]
    ) -> list[Solution]:
        """The first that pass the filters and repeat no other. Only those tried are read."""
        kept: list[Solution] = []
        seen: set[Hashable] = set()
        tried = 0
        while tried < len(order) and len(kept) < room:
            some = order[tried : tried + room - len(kept)]
            tried += len(some)
            for outcome, candidate in self._pool.solutions(some):
                why, key = None, None
                if self._reads_text:
                    why, key = self._read(pooled, outcome, candidate)
                if not why and (outcome.solution_hash in seen or (key and key in seen)):
                    why = DUPLICATE
                if why:
                    why_not[outcome.row] = why
                else:
                    seen.update((outcome.solution_hash, key))
                    kept.append((outcome, candidate))
        for outcome in order[tried:]:
            why_not[outcome.row] = DUPLICATE if outcome.solution_hash in seen else SURPLUS
        return kept

    def _read(
        self, pooled: Pooled, outcome: Outcome, candidate: Candidate
    ) -> tuple[str | None, Hashable]:
        """Why a filter refuses it, and what a duplicate would share with it."""
        text = self._text(pooled, candidate)
        if not (self._thinks or candidate.solution.strip()):
            return "blank", None
        chain = equation_chain(text) if self._config.dedupe == "equations" else ()
        key = chain or (None if self._thinks else "".join(text.split()))
        return self._filters.of_text(pooled, outcome, candidate, text), key

    def _text(self, pooled: Pooled, candidate: Candidate) -> str:
        written = candidate.full_text if self._thinks else candidate.solution
        return reply_prefix(pooled.problem) + written
