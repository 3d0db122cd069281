"""How a reference with several parts, or with alternatives, is written as one text."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

from winnow.answers.extract.response import marked_answer

_ANY_OF = "any of: "


def all_of(parts: Sequence[str] | Mapping[str, str]) -> str:
    """A reference that only all of the parts together meet."""
    if isinstance(parts, Mapping):
        return "; ".join(f"{name} = {_result(part)}" for name, part in parts.items())
    return "; ".join(map(_result, parts))


def any_of(choices: Sequence[str]) -> str:
    """A reference that any one of the choices meets."""
    results = list(dict.fromkeys(map(_result, choices)))
    return _ANY_OF + json.dumps(results, ensure_ascii=False) if results[1:] else "".join(results)


def alternatives(reference: str) -> list[str]:
    """The choices of `any_of`, or the reference alone."""
    if reference.startswith(_ANY_OF):
        with suppress(ValueError, RecursionError):
            choices = json.loads(reference.removeprefix(_ANY_OF))
            if isinstance(choices, list) and choices:
                return list(map(str, choices))
    return [reference]


def final_answer(solution: str) -> str | None:
    """The marked answer of a worked solution: its last box, `#### x` or `A: x`."""
    return None if solution.startswith(_ANY_OF) else marked_answer(solution)


def _result(text: str) -> str:
    return (final_answer(text) or text).strip()
