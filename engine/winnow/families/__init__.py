"""What winnow knows of each model family, read from `table.toml`.

Rewards run inside a trainer, so this package imports only the standard library.
"""

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from winnow.families.entries import CallFormat, Family, Format, TurnFormat

__all__ = ["CallFormat", "Family", "Format", "TurnFormat"]

_TABLE = tomllib.loads(Path(__file__).with_name("table.toml").read_text("utf-8"))

FORMATS = {
    name: Format(name, **{"cues": (entry["open"], entry["close"])} | entry)
    for name, entry in _TABLE["thinking"].items()
}
THINK = FORMATS["think"]  # the commonest, and the one that winnow writes where it has a choice
TURNS = {name: TurnFormat(name, **entry) for name, entry in _TABLE["turns"].items()}
CALLS = {name: CallFormat(name, **entry) for name, entry in _TABLE["calls"].items()}
HARMONY: Mapping[str, str] = _TABLE["harmony"]
ROLES: Mapping[str, str] = _TABLE["roles"]  # templates' own names for the four roles
SWITCHES: tuple[str, ...] = tuple(_TABLE["switches"])  # keywords that turn thinking on or off


def _family(name: str, entry: dict[str, Any]) -> Family:
    thinking = FORMATS.get(entry.get("thinking", ""))
    if thinking and "spacing" in entry:
        thinking = replace(thinking, spacing=entry.pop("spacing"))
    entry |= {"thinking": thinking, "turns": TURNS.get(entry.get("turns", ""))}
    return Family(name, **entry)


FAMILIES = {name: _family(name, entry) for name, entry in _TABLE["family"].items()}


@cache
def pattern(name: str) -> re.Pattern[str]:
    """One of the table's patterns over all families."""
    return re.compile(_TABLE["markers"][name])


def family_of(name: str, template: str = "", architectures: Collection[str] = ()) -> Family | None:
    """A model's family. Its chat template says more than its name, since tuning keeps only that."""
    families = FAMILIES.values()
    if template:
        known = (f for f in families if f.template and all(cue in template for cue in f.template))
    else:
        known = (f for f in families if f.encoders.keys() & set(architectures))
    named = (family for family in families if re.search(family.names, _last_part(name)))
    return next(known, None) or next(named, None)


def name_says_it_thinks(name: str) -> bool:
    """Whether the name has a word such as "thinking" or "reasoner" in it."""
    says, denies = (pattern(one).search(_last_part(name)) for one in ("thinks", "does_not_think"))
    return bool(says and not denies)


def known_to_think(name: str) -> bool:
    """Whether a model of this name thinks by default. The table cannot know every model."""
    family = family_of(name)
    listed = family and family.thinks and re.search(family.thinks, _last_part(name))
    return bool(listed) or name_says_it_thinks(name)


def _last_part(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].lower()
