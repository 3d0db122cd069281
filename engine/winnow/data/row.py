"""One row of any table, and the limits on what a row may hold."""

from dataclasses import dataclass
from typing import Any

from winnow.errors import InputError

MAX_ROW_CHARACTERS = 64_000_000
MAX_NESTING = 64


@dataclass(frozen=True, slots=True)
class Row:
    values: dict[str, Any]
    where: str  # "file, line 3"
    # What split the cells: "" in a workbook, None in a typed format. It hints at what 0,5 means.
    separator: str | None = None

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")


def too_long(where: str) -> InputError:
    return InputError(f"{where}: a line or row may hold {MAX_ROW_CHARACTERS:,} characters at most")


def too_deep(where: str) -> InputError:
    return InputError(f"{where}: values may be nested {MAX_NESTING} deep at most")
