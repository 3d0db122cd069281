"""Samples that are still being drawn, as far as they have got, so that another job can go on.

They have the columns of `candidates`, but lie in a folder of their own, which nothing else reads.
"""

import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from winnow.records import Candidate, Key
from winnow.store import rows, segments
from winnow.store.view import TableView


class PartialSamples:
    """For the run's one writer. Each sample has a stamp, which says what it is being drawn for."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "partial" / "candidates"
        self._latest = self._open()

    def __bool__(self) -> bool:
        return bool(self._latest)

    def __contains__(self, key: Key) -> bool:
        return key in self._latest

    def get(self, key: Key, stamp: str) -> Candidate | None:
        row, own_stamp = self._latest[key]
        if own_stamp != stamp:
            return None
        one = rows.candidate_from(self._view.values([row], rows.CANDIDATE_FIELDS)[0])
        sent = zip(one.turns, one.extra.get("verbatim", ()), strict=True)
        turns = tuple(replace(turn, verbatim=verbatim) for turn, verbatim in sent)
        tops = self._view.take([row], ["top_logprobs"])[0][0].values
        return replace(one, turns=turns, top_logprobs=tops)

    def save(self, stamped: Sequence[tuple[Candidate, str]]) -> None:
        """In place of what was saved of them before."""
        new = []
        for one, stamp in stamped:
            if one.turns:  # a server wants them back as it gave them
                one = replace(one, extra={**one.extra, "verbatim": [t.verbatim for t in one.turns]})
            new.append(rows.candidate_row(one, (stamp, ""), None, None))
        table = pa.table(rows.to_batch("candidates", new))
        path = self._folder / f"{time.time_ns()}.parquet"  # no name is used twice
        with segments.writing_parquet(path, table.schema) as write:
            write(table)
        running = {*self._latest, *((one.problem_id, one.index) for one, _ in stamped)}
        self._latest = {key: place for key, place in self._open().items() if key in running}
        wanted = [row for row, _ in self._latest.values()]
        for part in self._view.parts:
            if not any(part.start <= row < part.stop for row in wanted):
                part.path.unlink()

    def forget(self, keys: Iterable[Key]) -> None:
        """These samples have ended. A file goes at the first `save` after all of its own have."""
        for key in keys:
            self._latest.pop(key, None)

    def clear(self) -> None:
        shutil.rmtree(self._folder.parent, ignore_errors=True)

    def _open(self) -> dict[Key, tuple[int, str]]:
        self._view = TableView(self._folder, {})
        problems, indices, stamps = self._view.read(["problem_id", "index", "text_hash"])
        keys = zip(problems.to_pylist(), indices.to_pylist(), strict=True)
        return dict(zip(keys, enumerate(stamps.to_pylist()), strict=True))  # each one's last row
