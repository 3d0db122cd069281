"""JSON Lines, and JSON documents: an array of rows is streamed, a row at a time.

The standard library parses, not orjson, which would round a 20-digit answer to a float.
"""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from winnow.data.columns import is_known, names_problems
from winnow.data.formats import text
from winnow.data.messages import is_message
from winnow.data.row import (
    MAX_COLUMNS,
    MAX_NESTING,
    MAX_ROW_CHARACTERS,
    BadRow,
    Row,
    Scanned,
    has_too_many_values,
    too_deep,
    too_long,
    too_many_values,
    too_wide,
)
from winnow.errors import InputError

_GAP = re.compile(r"(?:[\s\ufeff\x1a\x1e]+|(?://|#)[^\n]*\n|```\w*)*+")  # space, comments, fences
_BETWEEN = re.compile("[ \t,\ufeff]+")  # two rows of one line: files joined without a last line end
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        for key, value in pairs:
            if values[key] != value:
                raise ValueError(f"the key {key!r} is there twice, with different values")
    return values


def _decimal(digits: str) -> float | str:
    """A number stays text if a float would lose some of its digits."""
    exact = len(digits) < 18 or len(re.sub(r"[eE].*|\D", "", digits).strip("0")) <= 17
    return float(digits) if exact else digits


# Not strict, so that a tab typed into a string is a tab.
_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_decimal, strict=False)


def read(blocks: Iterator[str], name: str, start: str, suffix: str) -> Iterator[Scanned]:
    """`start` is the first of the blocks."""
    if suffix == ".json" or re.match(r"\s*(\[|\{[ \t]*\n)", start):
        return _Document(blocks, name).rows()
    return _lines(blocks, name)


def _lines(blocks: Iterator[str], name: str) -> Iterator[Scanned]:
    for number, line in enumerate(text.lines(blocks, name), 1):
        try:
            yield from _line(line.strip(" \t\ufeff\x1a\x1e\xa0"), f"{name}, line {number}")
        except BadRow as error:
            yield error


def _line(line: str, where: str) -> Iterator[Row]:
    if has_too_many_values(line):
        raise too_many_values(where)
    at = 0
    while at < len(line) and not line.startswith(("#", "//", "```"), at):
        try:
            value, at = _parse(line, at, where)
        except json.JSONDecodeError as error:
            raise _malformed(where, error) from None
        yield _row(value, where)
        if at < len(line) and (gap := _BETWEEN.match(line, at)):
            at = gap.end()


def _parse(source: str, start: int, where: str) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(source, start)
        if _SURROGATE.search(source, start, end):
            json.dumps(value, ensure_ascii=False).encode()
    except RecursionError:
        raise too_deep(where) from None
    except UnicodeEncodeError:
        raise BadRow(f"{where}: half a character (a lone \\ud800 to \\udfff escape)") from None
    except json.JSONDecodeError:
        raise
    except ValueError as error:
        raise BadRow(f"{where}: {str(error).split(';')[0]}") from None
    if source.count("[", start, end) + source.count("{", start, end) <= MAX_NESTING:
        return value, end
    level = [value]
    for _ in range(MAX_NESTING + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return value, end
        level = [item for v in level for item in (v.values() if isinstance(v, dict) else v)]
    raise too_deep(where)


def _malformed(where: str, error: json.JSONDecodeError) -> BadRow:
    hint = r". A backslash must be doubled, as in \\sqrt" if "escape" in error.msg else ""
    near = error.doc[max(0, error.pos - 15) : error.pos + 25]
    return BadRow(f"{where}: not valid JSON: {error.msg.removesuffix(' at')} near {near!r}{hint}")


def _row(value: Any, where: str) -> Row:
    if not isinstance(value, dict):
        shown = json.dumps(value, ensure_ascii=False)[:40]
        raise BadRow(f'{where}: a row must be an object such as {{"problem": ...}}, not {shown}')
    if len(value) > MAX_COLUMNS:
        raise too_wide(where)
    return Row(value, where)


class _Document:
    def __init__(self, blocks: Iterator[str], name: str) -> None:
        self._blocks, self._name = blocks, name
        self._text, self._at, self._line = "", 0, 1

    def rows(self) -> Iterator[Row]:
        first = True
        while character := self._peek():
            if character == "[":
                yield from self._array()
            else:
                value, where = self._value()
                if first and isinstance(value, dict) and not self._peek():
                    yield from _unwrapped(Row(value, where), self._name)
                else:
                    yield _row(value, where)
            first = False

    def _array(self) -> Iterator[Row]:
        self._advance(self._at + 1)
        while self._peek() not in ("]", ""):
            yield _row(*self._value())
            if self._peek() == ",":
                self._advance(self._at + 1)
        if not self._peek():
            raise InputError(f"{self._where()}: the file ends before its closing ]")
        self._advance(self._at + 1)

    def _value(self) -> tuple[Any, str]:
        where = self._where()
        while True:
            try:
                value, end = _parse(self._text, self._at, where)
            except json.JSONDecodeError as error:
                line = self._line + self._text.count("\n", self._at, error.pos)
                unfinished = "Unterminated" in error.msg or error.pos > len(self._text) - 16
                if not (unfinished and self._more()):
                    raise _malformed(f"{self._name}, line {line}", error) from None
            else:
                self._check_size(self._text[self._at : end])
                self._advance(end)
                return value, where

    def _peek(self) -> str:
        """The next character that is not space; empty at the end."""
        while True:
            gap = _GAP.match(self._text, self._at)
            self._advance(gap.end() if gap else self._at)
            character = self._text[self._at : self._at + 1]
            if character not in ("", "/", "#") or not self._more():
                return character

    def _more(self) -> bool:
        """Double the unread text, so that a long row is parsed only a few times."""
        rest = self._text[self._at :]
        self._check_size(rest)
        self._text = "".join(chain([rest], islice(self._blocks, 1 + (len(rest) >> 18))))
        self._at = 0
        return len(self._text) > len(rest)

    def _check_size(self, row: str) -> None:
        if len(row) > MAX_ROW_CHARACTERS:
            raise too_long(self._where())
        if has_too_many_values(row):
            raise too_many_values(self._where())

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _where(self) -> str:
        return f"{self._name}, line {self._line}"


def _unwrapped(whole: Row, name: str) -> Iterator[Row]:
    """A document of one object is one row, unless it is a table in one of the usual wrappings."""
    values = whole.values
    cells = list(values.values())
    problems = [value for key, value in values.items() if names_problems(key)]
    tables = [key for key, value in values.items() if _is_table(value)]
    if any(
        isinstance(p, str) or (isinstance(p, list) and any(map(is_message, p))) for p in problems
    ):
        rows: Any = None
    elif isinstance(values.get("columns"), list) and isinstance(values.get("data"), list):
        rows = _zipped(whole, values["columns"], values["data"])
    elif problems and all(isinstance(cell, list) for cell in cells) and not tables:
        if len(set(map(len, cells))) > 1:
            raise whole.error("the columns are lists of different lengths")
        rows = _zipped(whole, list(values), list(zip(*cells, strict=True)))
    elif len(tables) > 1:
        raise whole.error(f"{tables[0]!r} and {tables[1]!r} are both lists of rows: keep one")
    elif tables:
        rows = values[tables[0]]
    elif cells and all(isinstance(cell, dict) for cell in cells):
        if problems:  # pandas' default: column -> index -> value
            index = dict.fromkeys(key for cell in cells for key in cell)
            rows = [{column: cell.get(key) for column, cell in values.items()} for key in index]
        else:
            rows = [{"id": key} | cell for key, cell in values.items()]
    else:
        rows = None
    if rows is None:
        yield _row(values, whole.where)
    for number, row in enumerate(rows or (), 1):
        yield _row(row, f"{name}, row {number}")


def _is_table(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and not is_message(first) and any(map(is_known, first))


def _zipped(whole: Row, names: list[Any], rows: list[Any]) -> list[dict[str, Any]]:
    if not all(isinstance(row, list | tuple) and len(row) == len(names) for row in rows):
        raise whole.error("a row of 'data' does not have one value for each of 'columns'")
    return [dict(zip(map(str, names), row, strict=True)) for row in rows]
