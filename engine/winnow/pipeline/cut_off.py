"""The stored samples that a lower --max-tokens cut off. A job draws the rest of each."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.records import Candidate
from winnow.selection.outcomes import failed_indices
from winnow.selection.verdicts import Bools
from winnow.store import Run

_COLUMNS = ["finish_reason", "token_limit", "tokens"]


class CutOff:
    def __init__(self, run: Run, max_tokens: int | None, *, retry_failed: bool = False) -> None:
        self._run = run
        self._rows: dict[int, int] = {}  # by slot
        self.flags: Bools | None = None  # for each of the run's outcomes, if there are any to flag
        # Most jobs have none, and the files show that without the seconds that an index takes.
        if not (max_tokens and _cut_below(run.view("candidates").read(_COLUMNS), max_tokens).any()):
            return
        flags = _cut_below(run.table("candidates", _COLUMNS), max_tokens)
        if not retry_failed:
            failed = failed_indices(run, "continue").items()
            slots = [_slot(position, index) for position, indices in failed for index in indices]
            flags &= ~np.isin(run.index.slots, slots)
        found = run.index.slots[flags].tolist(), run.index.rows[flags].tolist()
        self.flags, self._rows = flags, dict(zip(*found, strict=True))

    def stored(self, position: int, index: int) -> Candidate | None:
        row = self._rows.get(_slot(position, index))
        if row is None:
            return None
        tops = self._run.tokens(row)["top_logprobs"]
        return replace(self._run.candidates([row])[0], top_logprobs=tops)


def _cut_below(candidates: pa.Table, max_tokens: int) -> Bools:
    # Where a server set the limit itself, the run does not know it.
    limits = pc.coalesce(candidates["token_limit"], candidates["tokens"]).fill_null(0)
    was_cut = pc.equal(candidates["finish_reason"], "length").fill_null(False)
    return np.asarray(pc.and_(was_cut, pc.less(limits, max_tokens))).astype(np.bool_)


def _slot(position: int, index: int) -> int:
    return (position << 32) + index
