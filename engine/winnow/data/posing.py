"""A problem's whole text from its columns, and a reference that names its options by letter."""

import re
from string import ascii_uppercase
from typing import Any

from winnow.data.cells import as_text, is_missing, structured
from winnow.data.columns import cell, label
from winnow.data.layout import ProblemColumns
from winnow.data.options import FIRST_INDEX, Options, read_options
from winnow.data.row import Row

_IMAGE = re.compile(
    r"\.(png|jpe?g|gif|svg|webp|bmp|tiff?|pdf)\b|\A(https?:|data:image|iVBOR|/9j/)", re.I
)
_NUMBERS = re.compile(r"\[\s*[-\d]")  # text such as [1, 2] is no list of lines
_TABLE_HEADER, _TABLE_BODY = ("header", "columns"), ("rows", "table", "data")
_BY_CHANCE = 12


def posed(
    row: Row, layout: ProblemColumns, question: str, reference: str | None
) -> tuple[str, str | None]:
    """What the question already holds is not joined to it again."""
    before = (_as_lines(cell(row, column)) for column in layout.context)
    parts = [part for part in before if _adds_to(question, part)]
    details = _as_lines(cell(row, layout.details))
    parts += [question, details] if _adds_to(question, details) else [question]
    text = "\n\n".join(part.strip() for part in parts) if parts[1:] else question

    options = read_options(row, layout.options)
    if not isinstance(options, Options):
        joined = options and _adds_to(text, options)
        return f"{text.rstrip()}\n{options}" if joined else text, reference
    places = _places(row, layout, options, reference) if reference else None
    if options.are_shown_in(text):
        return text, ", ".join(options.labels[place] for place in places) if places else reference
    if places:
        reference = ", ".join(ascii_uppercase[place] for place in places)
    elif reference:
        reference = options.letters(reference) or reference
    return f"{text.rstrip()}\n{options.lines()}", reference


def needs_image(row: Row, layout: ProblemColumns) -> bool:
    return layout.image is not None and _is_image(cell(row, layout.image))


def _is_image(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_is_image, value.values() if isinstance(value, dict) else value))
    return bool(
        _IMAGE.search(value) if isinstance(value, str) else isinstance(value, bytes) and value
    )


def _places(row: Row, layout: ProblemColumns, options: Options, reference: str) -> list[int]:
    """Of the options that the reference gives by index. Empty if it gives them another way."""
    first = FIRST_INDEX.get(layout.numbering)
    numbers = [options.index_in(part.strip()) for part in reference.split(";")]
    places = [n - first for n in numbers if n is not None and first is not None]
    if len(places) < len(numbers):
        return []
    if not all(0 <= place < len(options.texts) for place in places):
        raise row.error(
            f"{label(layout.reference)} is {reference}, which as an {layout.numbering} is none of "
            f"the {len(options.texts)} options (see --option-reference)"
        )
    return places


def _adds_to(question: str, part: str) -> bool:
    """False for a part that the question holds, and for another copy of the whole problem."""
    asked, given = " ".join(question.split()), " ".join(part.split())
    # A few characters, such as an instruction's input of 12, may be in the question by chance.
    return bool(given) and (given not in asked or len(given) < _BY_CHANCE) and asked not in given


def _list_under(values: dict[str, Any], keys: tuple[str, ...]) -> list[Any]:
    return next((values[key] for key in keys if isinstance(values.get(key), list)), [])


def _as_lines(value: Any) -> str:
    """Text as it is, a list of texts as lines, and a list of lists as a table."""
    if is_missing(value):
        return ""
    rows = structured(value)
    if isinstance(rows, dict):  # a table's header and rows, or a paragraph's number and text
        if isinstance(text := rows.get("text"), str):
            return text
        header, body = _list_under(rows, _TABLE_HEADER), _list_under(rows, _TABLE_BODY)
        rows = ([header, *body] if header else body) or rows
    if not isinstance(rows, list) or (isinstance(value, str) and _NUMBERS.match(value)):
        return as_text(value) or ""
    rows = [row.get("text") if isinstance(row, dict) else row for row in rows]
    cells = [[as_text(one) for one in (row if isinstance(row, list) else [row])] for row in rows]
    if any(None in row for row in cells):  # such as chat messages
        return ""
    return "\n".join(" | ".join(map(str, row)) for row in cells)
