"""Where a row keeps its candidates, and how it splits into one row for each."""

from dataclasses import dataclass
from typing import Any, Literal

from winnow.config.data import CandidatesConfig, DataConfig
from winnow.data import columns
from winnow.data.cells import as_text, structured
from winnow.data.columns import Column, cell, find, label
from winnow.data.messages import read_conversation, read_messages, read_transcript
from winnow.data.row import MAX_ROW_VALUES, Row
from winnow.records import Turn
from winnow.tools.transcript import count_calls

_INNER_TEXT = (*columns.RESPONSE, "solution", "content", "message.content")
_TOKENS = ("completion_tokens", "num_tokens")
REASONING = ("reasoning_content", "reasoning", "thinking")
TURNS = "earlier turns"  # of a candidate that called tools, in its row
_MOST_CANDIDATES = 100_000  # in one row: a line of millions of empty ones would take gigabytes


@dataclass(frozen=True, slots=True)
class ResponseColumns:
    columns: tuple[Column, ...]  # several when each system has a column of its own
    form: Literal["text", "steps", "reply", "systems"] = "text"

    @classmethod
    def of(
        cls, row: Row, data: DataConfig, config: CandidatesConfig, earlier: "ResponseColumns | None"
    ) -> "ResponseColumns":
        if config.response_column:
            column = columns.named(row, config.response_column, "response_column")
        else:
            spoken_for = [name for name in (data.problem_column, data.reference_column) if name]
            taken = [find(row, [name]) for name in spoken_for]
            column = find(row, (*columns.RESPONSE, "steps"), taken)
        if column:
            return cls((column,), "steps" if column == find(row, ["steps"]) else "text")
        if systems := tuple((key,) for key, value in row.values.items() if _is_system(row, value)):
            return cls(systems, "systems")
        if earlier and all(column[0] in row.values for column in earlier.columns):
            return earlier
        if not earlier and (implied := cls._implied(row, data)):
            return implied
        raise row.error(
            "no column of candidates (response, completions, output and the like); "
            f"{columns.listing(row)}. Name one with --response-column"
        )

    @classmethod
    def _implied(cls, row: Row, data: DataConfig) -> "ResponseColumns | None":
        """The reply in a conversation, or an answer that stands beside a better reference."""
        column = find(row, ["messages", "conversations"])
        chat = read_conversation(row, cell(row, column))
        if column and chat and chat.reply is not None:
            return cls((column,), "reply")
        reference = find(
            row, [data.reference_column] if data.reference_column else columns.REFERENCE
        )
        column = find(row, ["solution", "answer"], [reference])
        return cls((column,)) if column else None

    def __str__(self) -> str:
        return "candidates: " + " ".join(map(label, self.columns))

    @property
    def taken(self) -> tuple[Column, ...]:
        """The columns that cannot also be the problem or its reference."""
        return () if self.form == "reply" else self.columns

    def used(self, row: Row) -> list[Column | None]:
        """The columns that the candidates hold in full, so that the problem need not."""
        first = cell(row, self.columns[0])
        copies = [
            (k,) for k, value in row.values.items() if isinstance(value, list) and value == first
        ]
        return [
            *self.columns,
            *copies,
            find(row, _TOKENS),
            find(row, REASONING),
        ]

    def split(self, row: Row) -> list[Row]:
        """One row a candidate: its "text", which may be None, and its share of other columns."""
        if self.form == "systems":
            return [_part(row, {"model": c[0]}, structured(cell(row, c))) for c in self.columns]
        written = cell(row, self.columns[0])
        value = structured(written)
        if self.form == "steps" and isinstance(value, list):
            return [_part(row, row.values, "\n\n".join(map(str, value)))]
        if not isinstance(value, list) or _is_one_reply(row, value):
            return [_part(row, row.values, value if isinstance(value, list) else written)]
        if isinstance(written, str) and not all(
            isinstance(item, str | dict | None) for item in value
        ):
            return [_part(row, row.values, written)]  # an answer such as [1, 2]
        if len(value) > _MOST_CANDIDATES:
            raise row.error(f"a row may hold {_MOST_CANDIDATES:,} candidates at most")
        if len(value) * len(row.values) > MAX_ROW_VALUES:  # each candidate gets every column
            raise row.error(f"a row's candidates x columns may be {MAX_ROW_VALUES:,} at most")
        lists = {key: structured(item) for key, item in row.values.items()}
        shares = {
            key: item
            if isinstance(item, list) and len(item) == len(value)
            else [Unshared(item)] * len(value)
            for key, item in lists.items()
        }
        return [
            _part(row, {key: share[i] for key, share in shares.items()}, item)
            for i, item in enumerate(value)
        ]


@dataclass(frozen=True, slots=True)
class Unshared:
    """A value of a whole row, in a row with a list of candidates: it belongs to none of them."""

    value: Any


def _is_system(row: Row, value: Any) -> bool:
    """Whether a cell is one system's result, such as {"solution": ..., "is_correct": ...}."""
    value = structured(value)
    return isinstance(value, dict) and bool(find(Row(value, row.where), _INNER_TEXT))


def _is_one_reply(row: Row, value: list[Any]) -> bool:
    messages = read_messages(row, value) or []
    roles = [message.role for message in messages]
    return "user" in roles or roles == ["assistant"] or bool(count_calls(messages))


def _part(row: Row, values: dict[str, Any], item: Any) -> Row:
    if isinstance(item, dict):
        inner = Row(item, row.where)
        column = find(inner, _INNER_TEXT)
        if column is None:
            raise row.error(f"a candidate has no text; inside it, {columns.listing(inner)}")
        beside = {key: value for key, value in item.items() if (key,) != column}
        values, item = values | beside, cell(inner, column)
    elif isinstance(item, list) and (messages := read_messages(row, item)):
        asked = max((at for at, one in enumerate(messages) if one.role == "user"), default=-1)
        if count_calls(messages[asked + 1 :]):
            *turns, last = read_transcript(row, messages[asked + 1 :])
            if last.role == "tool" or last.tool_calls:  # it never came to an answer
                turns, last = [*turns, last], Turn("assistant", "")
                values = values | {"finish_reason": "length"}
            values, messages = values | {TURNS: tuple(turns)}, [last]
        if messages[-1].reasoning:
            values = values | {REASONING[0]: messages[-1].reasoning}
        item = messages[-1].content if messages[-1].role == "assistant" else None
    if item is None or item != item:  # pandas writes NaN for null
        return Row(values | {"text": None}, row.where)
    if (text := as_text(item)) is None:
        raise row.error(f"a candidate must be text, not a {type(item).__name__}")
    return Row(values | {"text": text}, row.where)
