"""What a page's address asks for, and the addresses that lead on from it."""

from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlencode

from starlette.requests import Request

from winnow.errors import InputError
from winnow.reports.statistics import Ints

_LONGEST_QUERY = 300
_NEARBY_PAGES = 2
_OF_A_LIST = ("q", "show", "scorer", "raw")


@dataclass(frozen=True)
class Page:
    items: Ints
    number: int
    last: int

    @property
    def nearby(self) -> list[int]:
        """The pages to link to: these next to it, the first and the last."""
        around = range(self.number - _NEARBY_PAGES, self.number + _NEARBY_PAGES + 1)
        return sorted({1, self.last, *(n for n in around if 1 <= n <= self.last)})


class Address:
    def __init__(self, request: Request) -> None:
        self.values = dict(request.query_params)

    @property
    def query(self) -> str:
        return self.values.get("q", "").strip()[:_LONGEST_QUERY]

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        value = self.values.get(name) or default
        if value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}")
        return value

    def number(self, name: str) -> int | None:
        asked = self.values.get(name, "")
        return int(asked[:12]) if asked.isdecimal() else None

    def page(self, items: Ints, size: int, holding: int | None = None) -> Page:
        """The page asked for, or the one `holding` an item."""
        asked, last = self.number("page") or 1, max(1, -(-len(items) // size))
        if holding is not None and holding in items:
            asked = items.tolist().index(holding) // size + 1
        number = min(asked, last)
        return Page(items[(number - 1) * size : number * size], number, last)

    def here(self, **changes: object) -> str:
        """This page with other settings, from its start."""
        return _address("", {**self.values, "page": None, "candidate": None, **changes})

    def to(self, path: str, **changes: object) -> str:
        """Another page, with the search and filter of the list that led here."""
        return _address(path, {name: self.values.get(name) for name in _OF_A_LIST} | changes)

    def problem(self, list_path: str, problem_id: str, **changes: object) -> str:
        """A problem goes by its id: a position would name another once one is dropped."""
        return self.to(f"{list_path}/problem", id=problem_id, **changes)


def _address(path: str, values: dict[str, object]) -> str:
    return f"{path}?{urlencode({name: v for name, v in values.items() if v not in (None, '')})}"
