"""The options of a multiple-choice problem, however a file lays them out."""

import ast
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any, Literal

from winnow.data.cells import as_text, is_blank, is_missing, structured
from winnow.data.columns import Column, cell, find
from winnow.data.row import Row

Numbering = Literal["value", "index-from-0", "index-from-1"]  # what a reference such as 2 means
FIRST_INDEX: dict[Numbering, int] = {"index-from-0": 0, "index-from-1": 1}

_NAMES = (
    *("options", "choices", "answer_choices", "answer_option_list", "option", "选项"),
    *("question.choices", "answer_options", "mcq_options", "multiple_choice_targets"),
)
_PREFIXES = ("option", "choice", "op", "选项")  # of a column for each option: option_a, choice 1
_NUMBERS = [str(number) for number in range(len(ascii_uppercase) + 1)]
_LABEL_RUNS = (ascii_uppercase, ascii_lowercase, _NUMBERS[1:], "FGHJK")  # the last is the ACT's
_LABEL_KEYS, _TEXT_KEYS = (
    ("label", "key", "letter", "aoVal", "id", "identifier"),
    ("text", "content", "value"),
)
# A point or a colon needs a space after it, as 1.5 and a:b have no label.
_LABELLED = re.compile(r"\s*[(（]?([A-Za-z]|\d\d?)(?: ?[)）]|[．、]|[.:]\s|(?<=[A-Z])\.)\s*")
_FIRST_LABEL = re.compile(r"(?<![^\s$,;])([(（]?)([Aa])( ?[)）.:．、])")
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NUMPY_LIST = re.compile(rf"\[(?:(?:{_QUOTED})\s*+){{2,26}}\]")


@dataclass(frozen=True, slots=True)
class Options:
    labels: Sequence[str]  # the file's own; A, B, C where it has none
    texts: Sequence[str]

    def lines(self) -> str:
        """As the checker reads them."""
        pairs = zip(ascii_uppercase, self.texts, strict=False)
        return "\n".join(f"({letter}) {text}" for letter, text in pairs)

    def are_shown_in(self, problem: str) -> bool:
        """Whether the problem lists them already, if perhaps with some spelt another way."""
        bare = _squeezed(problem)
        shown = sum(_squeezed(text) in bare for text in self.texts)
        labelled = (rf"(?<![A-Za-z]){re.escape(label)} ?[)）.:．、]" for label in self.labels)
        return 2 * shown > len(self.texts) and all(
            re.search(one, problem, re.I) for one in labelled
        )

    def index_in(self, reference: str) -> int | None:
        """A reference that is a whole number and not a label."""
        whole = re.fullmatch(r"(\d{1,9})(?:\.0)?", reference)
        return int(whole[1]) if whole and reference not in self.labels else None

    def meanings(self, reference: str) -> dict[Numbering, int | None]:
        """If the reference is a whole number, the place of the option that each meaning picks."""
        if (number := self.index_in(reference)) is None:
            return {}
        places: dict[Numbering, int | None] = {"value": self.place_of_value(reference)}
        for name, first in FIRST_INDEX.items():
            places[name] = number - first if 0 <= number - first < len(self.texts) else None
        return places

    def place_of_value(self, reference: str) -> int | None:
        wanted = _squeezed(reference)
        places = [place for place, text in enumerate(self.texts) if _squeezed(text) == wanted]
        return places[0] if len(places) == 1 else None

    def letters(self, reference: str) -> str | None:
        """The letters of the options that a reference names by label or by value."""
        labels = [label.upper() for label in self.labels]
        if reference in labels:
            return ascii_uppercase[labels.index(reference)]
        if (place := self.place_of_value(reference)) is not None:
            return ascii_uppercase[place]
        labelled = _LABELLED.match(reference)
        if labelled and labelled[1].upper() in labels:
            place, rest = labels.index(labelled[1].upper()), reference[labelled.end() :]
            if _squeezed(rest) in ("", _squeezed(self.texts[place])):
                return ascii_uppercase[place]
        named = re.findall(r"[^\s,;、，()（）]+", reference.upper())
        if reference.isupper() and reference.isalpha():
            named = list(reference)  # AC
        if named and len(set(named)) == len(named) and set(named) <= set(labels):
            return ", ".join(ascii_uppercase[labels.index(label)] for label in named)
        return None


def find_columns(
    row: Row, taken: Sequence[Column | None], without_responses: bool
) -> tuple[Column, ...]:
    """One column of all the options, or a column for each."""
    if column := find(row, _NAMES, taken):
        return (column,)
    if without_responses:  # beside those, these names are the responses' own
        listed, label = find(row, ["answers"], taken), find(row, ["label"])
        if listed and type(cell(row, label)) is int and isinstance(cell(row, listed), list):
            return (listed,)
        if len(found := _leading(find(row, [f"answer{x}"], taken) for x in ascii_lowercase)) > 2:
            return found
    for prefix in _PREFIXES:
        for labels in ascii_lowercase, _NUMBERS, _NUMBERS[1:]:
            if len(found := _leading(find(row, [prefix + one], taken) for one in labels)) > 1:
                return found
    return ()


def letter_columns(row: Row) -> tuple[Column, ...]:
    """Columns named A, B, C and so on. They may as well be a problem's coefficients."""
    keys = {key.strip().upper(): key for key in row.values}
    found = _leading((key,) if (key := keys.get(letter)) else None for letter in ascii_uppercase)
    return found if len(found) > 1 else ()


def read_options(row: Row, columns: Sequence[Column]) -> Options | str | None:
    """Text that cannot be split into options comes back as it is."""
    values = [cell(row, column) for column in columns]
    while values and is_blank(values[-1]):
        values.pop()
    if not values or (len(columns) == 1 and is_missing(values[0])):
        return None
    value = _listed(values[0]) if len(columns) == 1 else values
    if isinstance(value, str):
        return _split(value) or (value.strip() if re.search(r"[\s,]", value.strip()) else None)
    labels, items = _labels_and_items(value)
    texts = [as_text(item) for item in items]
    if len(texts) < 2 or None in texts:
        return None
    if len(texts) > len(ascii_uppercase):
        raise row.error(f"{len(texts)} options are more than there are letters")
    options = Options(labels or ascii_uppercase[: len(texts)], [str(t).strip() for t in texts])
    while unlabelled := _without_labels(options.texts):  # some files label each option twice
        options = unlabelled
    return Options(list(options.labels), options.texts)


def _leading(columns: Iterable[Column | None]) -> tuple[Column, ...]:
    return tuple(filter(None, takewhile(bool, columns)))


def _listed(value: Any) -> Any:
    if isinstance(value, str) and _NUMPY_LIST.fullmatch(value):
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, value)]
    return structured(value)


def _labels_and_items(value: Any) -> tuple[list[str] | None, list[Any]]:
    if isinstance(value, dict):
        labels, texts = _part(value, _LABEL_KEYS), _part(value, _TEXT_KEYS)
        if isinstance(labels, list) and isinstance(texts, list) and len(labels) == len(texts):
            return list(map(str, labels)), texts
        filled = {key: item for key, item in value.items() if item is not None}
        if all(len(key) <= 2 for key in filled):
            return list(filled), list(filled.values())
    elif isinstance(value, list):
        items = [one[0] if isinstance(one, list) and len(one) == 1 else one for one in value]
        if not all(isinstance(item, dict) for item in items):
            return None, items
        labels = [_part(item, _LABEL_KEYS) for item in items]
        if None not in labels:  # without them, these may be the `choices` of an API's reply
            return list(map(str, labels)), [_part(item, _TEXT_KEYS) for item in items]
    return None, []


def _part(value: dict[str, Any], keys: Sequence[str]) -> Any:
    return next((value[key] for key in keys if key in value), None)


def _without_labels(texts: Sequence[str]) -> Options | None:
    found = [match for text in texts if (match := _LABELLED.match(text)) and text[match.end() :]]
    labels = [match[1] for match in found]
    if len(found) == len(texts) and any(labels == list(run[: len(texts)]) for run in _LABEL_RUNS):
        return Options(labels, [match.string[match.end() :] for match in found])
    return None


def _split(text: str) -> Options | None:
    """Options in one text: `A) 1 B) 2`, `a ) 1 , b ) 2`, or one to a line."""
    text, starts = text.strip(), []
    if first := _FIRST_LABEL.match(text):
        starts = [first]
        for letter in (ascii_uppercase if first[2] == "A" else ascii_lowercase)[1:]:
            label = re.escape(first[1] + letter + first[3])
            # A label after a comma or on a new line is surer than one after a space.
            leads = r"[,;\n]\s{0,9}", r"(?<=[\s$])", *[""] * bool(first[1])
            found = (re.compile(lead + label).search(text, starts[-1].end()) for lead in leads)
            if not (start := next(filter(None, found), None)):
                break
            starts.append(start)
    if len(starts) > 1:
        ends = [*(start.start() for start in starts[1:]), len(text)]
        texts = [text[start.end() : end].strip() for start, end in zip(starts, ends, strict=True)]
    else:
        pieces = (text.split(mark, len(ascii_uppercase)) for mark in ("\n", " | ", ";"))
        texts = next(([t.strip() for t in some if t.strip()] for some in pieces if some[1:]), [])
    if not 1 < len(texts) <= len(ascii_uppercase):
        return None
    return _without_labels(texts) or Options(list(ascii_uppercase[: len(texts)]), texts)


def _squeezed(text: str) -> str:
    return "".join(text.replace("$", "").split())
