"""Rows of one sort, gathered for a single notice at the end."""

import logging

from winnow.data.row import Row

log = logging.getLogger(__name__)


class RowNotice:
    """The notice names the first `named` rows."""

    def __init__(self, named: int = 5) -> None:
        self.count = 0
        self._named = named
        self._places: list[str] = []

    def add(self, row: Row) -> None:
        self.count += 1
        if len(self._places) < self._named and row.where not in self._places:
            self._places.append(row.where)

    def tell(self, level: int, what: str) -> None:
        if not self.count:
            return
        shown, before = [], None
        for place in self._places:
            file, _, line = place.rpartition(", ")
            shown.append(line if file == before else place)
            before = file
        more = ", ..." if self.count > len(self._places) else ""
        log.log(level, "%s: %d (%s%s)", what, self.count, ", ".join(shown), more)
