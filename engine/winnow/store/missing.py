"""Which of some incoming rows a run lacks, so that importing twice adds nothing."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from winnow.records import Subject
from winnow.store.index import Flags, Ints
from winnow.store.run import Run
from winnow.store.schemas import SCHEMAS


class Held:
    """Answers for the run as it stood when this was made."""

    def __init__(self, run: Run) -> None:
        self._index = run.index
        self._labelled: dict[tuple[str, str], Ints] = {}

    def candidates(self, subjects: Sequence[Subject]) -> tuple[Flags, Flags]:
        """Those whose key is free, and those whose key holds another text."""
        rows = _table(subjects)
        lacking = self._index.find(self._index.slots_of(rows)) < 0
        return lacking, ~lacking & (self._index.subjects(rows) < 0)

    def rows(self, subjects: Sequence[Subject]) -> Ints:
        """Where these, which must be held, lie among the candidates."""
        return self._index.rows[self._index.subjects(_table(subjects))]

    def labels(self, table: str, maker: str, subjects: Sequence[Subject]) -> Flags:
        """Those that have no label by this maker."""
        if (table, maker) not in self._labelled:
            self._labelled[table, maker] = np.append(self._index.label_rows(table, maker), -1)
        return self._labelled[table, maker][self._index.subjects(_table(subjects))] < 0


def _table(subjects: Sequence[Subject]) -> pa.Table:
    schema = pa.schema(list(SCHEMAS["checks"])[:3])
    return pa.table([[subject[i] for subject in subjects] for i in range(3)], schema=schema)
