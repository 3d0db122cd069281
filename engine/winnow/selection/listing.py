"""A candidate as one row, with its problem and its labels."""

import pyarrow as pa

from winnow.records import Candidate
from winnow.selection.examples import Row
from winnow.selection.keeping import Outcome
from winnow.selection.names import PublicNames
from winnow.selection.pool import Pool, Pooled
from winnow.selection.prompts import reply_prefix

_TEXT = pa.large_string()
_COLUMNS = {
    "run": pa.string(),
    "problem_id": pa.string(),
    "index": pa.int32(),
    "model": pa.string(),
    "problem": _TEXT,
    "reference": _TEXT,
    "text": _TEXT,
    "reasoning": _TEXT,
    "finish_reason": pa.string(),
    "tokens": pa.int32(),
    "answer": pa.string(),
    "verdict": pa.string(),
    "decided_by": pa.string(),
    "score": pa.float64(),
    "text_hash": pa.string(),
}
_KEPT = {"kept": pa.bool_(), "why_not": pa.string()}


class Listing:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        names = dict.fromkeys(name for one in pool.members for name in one.run.scorer_names)
        public = PublicNames()
        shown = names if len(names) > pool.scored else ()
        self._scorers = {name: f"score_{public(name)}" for name in shown}  # with their columns

    @property
    def schema(self) -> pa.Schema:
        """Of `row`, with `kept` and `why_not`."""
        scores = dict.fromkeys(self._scorers.values(), pa.float64())
        return pa.schema(_COLUMNS | scores | _KEPT)

    def problem_row(self, pooled: Pooled) -> Row:
        problem = pooled.problem
        named = {"problem_id": problem.id, "problem": problem.text, "reference": problem.reference}
        return named | {"pass_rate": self._pool.pass_rate(pooled)}

    def row(self, pooled: Pooled, outcome: Outcome, candidate: Candidate) -> Row:
        member = self._pool.member_of(outcome)
        at, problem = outcome.row - member.start, pooled.problem_of(outcome)
        thoughts = [turn.reasoning for turn in candidate.whole_turns if turn.reasoning is not None]
        model = candidate.model and self._pool.model_name(candidate.model)
        values = (
            *(member.name, problem.id, outcome.index, model),
            *(problem.text, problem.reference, reply_prefix(problem) + candidate.solution),
            "\n\n".join(thoughts) if thoughts else None,
            *(outcome.finish_reason, outcome.tokens, member.answer(at)),
            *(outcome.verdict, outcome.decided_by, outcome.score, candidate.text_hash),
        )
        row: Row = dict(zip(_COLUMNS, values, strict=True))
        for name, column in self._scorers.items():
            row[column] = member.label(at, member.run.manifest.table_of(name), name, "score")
        return row
