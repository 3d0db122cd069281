"""One row of any table, and the limits on what a row may hold."""

from dataclasses import dataclass
from typing import Any

from winnow.errors import InputError

MAX_ROW_CHARACTERS = 64_000_000
# However short its text, a parsed value takes about 30 bytes, and a list or an object up to 200.
MAX_ROW_VALUES = 5_000_000
MAX_ROW_CONTAINERS = 1_000_000
MAX_COLUMNS = 16_384  # as in Excel
MAX_NESTING = 64

_CHUNK = 1 << 20


class BadRow(InputError):
    """One row cannot be used, though the rows after it may."""

    rows = 1  # more, where it has taken its neighbours with it


@dataclass(frozen=True, slots=True)
class Row:
    values: dict[str, Any]
    where: str  # "file, line 3"
    # What split the cells: "" in a workbook, None in a typed format. It hints at what 0,5 means.
    separator: str | None = None

    def error(self, cause: str) -> BadRow:
        return BadRow(f"{self.where}: {cause}")

    def ambiguity(self, cause: str) -> InputError:
        """A question about the whole file, which skipping this row would not answer."""
        return InputError(f"{self.where}: {cause}")


Scanned = Row | BadRow  # a reader yields a bad row's error in its place, so that it can go on


def too_long(where: str) -> InputError:
    return InputError(f"{where}: a line or row may hold {MAX_ROW_CHARACTERS:,} characters at most")


def too_deep(where: str) -> BadRow:
    return BadRow(f"{where}: values may be nested {MAX_NESTING} deep at most")


def too_many_values(where: str) -> BadRow:
    return BadRow(
        f"{where}: a line or row may hold {MAX_ROW_VALUES:,} values at most, "
        f"and {MAX_ROW_CONTAINERS:,} lists and objects"
    )


def too_wide(where: str) -> InputError:
    return InputError(f"{where}: a row may have {MAX_COLUMNS:,} columns at most")


def has_too_many_values(*texts: str) -> bool:
    """Whether these pieces of JSON are over the limit, found without parsing them."""
    size = sum(map(len, texts))
    for marks, most in ("[{", MAX_ROW_CONTAINERS), (",", MAX_ROW_VALUES):
        if size > most and sum(text.count(mark) for text in texts for mark in marks) > most:
            unescaped = (text.replace("\\\\", "").replace('\\"', "") for text in texts)
            if sum(count_unquoted(text, marks, most) for text in unescaped) > most:
                return True
    return False


def count_unquoted(text: str, marks: str, enough: int, *, in_quotes: bool = False) -> int:
    """How many of the characters `marks` stand outside double quotes. Stops once past `enough`."""
    count = 0
    for start in range(0, len(text), _CHUNK):
        pieces = text[start : start + _CHUNK].split('"')
        count += sum(map("".join(pieces[in_quotes::2]).count, marks))
        in_quotes ^= len(pieces) % 2 == 0
        if count > enough:
            break
    return count
