"""A source's columns, so that an export can give a problem back as the row that it was."""

import base64
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from winnow.data.cells import as_text
from winnow.data.columns import Column
from winnow.data.layout import ProblemColumns
from winnow.data.messages import is_message
from winnow.data.row import Row
from winnow.records import Problem

if TYPE_CHECKING:
    import pyarrow as pa

_NUMBERS = {"int": int, "float": float}


@dataclass
class SourceColumns:
    """It is stored in the manifest."""

    names: list[str] = field(default_factory=list)  # in order
    # The columns that a problem holds apart from the others. By name: which of id, text and
    # reference it is, and the type of its values.
    taken: dict[str, list[str]] = field(default_factory=dict)
    schema: str | None = None  # a Parquet source's, serialised

    def learn(self, row: Row, layout: ProblemColumns) -> None:
        self.names += [name for name in row.values if name not in self.names]
        parts: dict[str, Column | None] = {
            "id": layout.id,
            "text": layout.problem,
            "reference": layout.reference,
        }
        for part, column in parts.items():
            if column and len(column) == 1:
                value = row.values[column[0]]
                chat = isinstance(value, list) and any(map(is_message, value))
                self.taken.setdefault(column[0], [part, "chat" if chat else type(value).__name__])

    @property
    def types(self) -> "pa.Schema | None":
        import pyarrow as pa

        if self.schema is None:
            return None
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self.schema)))

    @types.setter
    def types(self, schema: "pa.Schema | None") -> None:
        packed = schema and schema.remove_metadata().serialize()
        self.schema = base64.b64encode(packed).decode() if packed else None

    def row(self, problem: Problem) -> dict[str, Any]:
        """The problem's columns, under their own names and in their own order."""
        row = {}
        for name in self.names:
            if name in problem.extra:
                row[name] = problem.extra[name]
            elif name in self.taken:
                row[name] = _as_written(problem, *self.taken[name])
        return row | dict(problem.extra)


def _as_written(problem: Problem, part: str, kind: str) -> Any:
    value = getattr(problem, part)
    if kind == "chat":
        turns = [(turn.role, turn.content) for turn in problem.history] + [("user", value)]
        return [{"role": role, "content": content} for role, content in turns]
    if value is not None and kind == "list":
        return [value]
    try:
        number = _NUMBERS[kind](value)
    except (KeyError, TypeError, ValueError):
        return value
    return number if as_text(number) == value else value
