"""A run's tool calls: how many, how many went wrong, and how long they took."""

from collections import Counter

import numpy as np
import pyarrow.compute as pc

from winnow.reports.arrays import CandidateArrays
from winnow.reports.figures import ToolUse
from winnow.store import Run


def tool_use(run: Run, arrays: CandidateArrays) -> list[ToolUse]:
    ran = bool((run.manifest.sampling or {}).get("tools"))
    if run.manifest.sampling and not ran:  # only an import can have calls that were not run here
        return []
    view = run.view("candidates")
    calls, seconds = np.zeros(len(view), np.int64), np.zeros(len(view))
    at_limit = np.zeros(len(view), np.bool_)
    errors: list[tuple[int, str]] = []  # by row
    first = 0
    for batch in view.batches(["turns", "finish_reason"]):  # a batch at a time: turns hold text
        lists = batch["turns"].combine_chunks()
        turns = pc.list_flatten(lists)
        if len(turns):
            rows = first + np.asarray(pc.list_parent_indices(lists))
            np.add.at(calls, rows, pc.list_value_length(turns.field("tool_calls")).fill_null(0))
            np.add.at(seconds, rows, turns.field("seconds").fill_null(0))
            kinds = zip(rows.tolist(), turns.field("error").to_pylist(), strict=True)
            errors += [(row, kind) for row, kind in kinds if kind]
            at_limit[first : first + len(batch)] = pc.equal(batch["finish_reason"], "tool_limit")
        first += len(batch)
    if not (ran or calls.any()):
        return []
    return [
        ToolUse(
            kind,
            count=len(rows),
            with_calls=int((calls[rows] > 0).sum()),
            at_limit=int(at_limit[rows].sum()),
            calls=int(calls[rows].sum()),
            most_calls=int(calls[rows].max()),
            errors=_by_kind(errors, set(rows.tolist())) if ran else None,
            seconds=float(seconds[rows].sum()) if ran else None,
        )
        for kind, chosen in arrays.kinds.items()
        if len(rows := arrays.row[chosen])
    ]


def _by_kind(errors: list[tuple[int, str]], rows: set[int]) -> dict[str, int]:
    return dict(Counter(kind for row, kind in errors if row in rows).most_common())
