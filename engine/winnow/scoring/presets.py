"""The input formats of public reward models, which presets.toml holds as data."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

from winnow.config.files import refuse_unknown
from winnow.config.scoring import Combine, Readout


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The defaults are the format of a model with no preset: one user and one assistant turn."""

    name: str = "none"
    names: str = ""  # a pattern in the model's name, in lower case with dashes
    signs: Sequence[str] = ()  # "architecture head" pairs that give it away under any name
    readout: Readout | None = None
    # reply: the steps are the assistant's turn. turns: each is a user's turn, answered by a label.
    # plain: no template. pieces: no template, and each step is tokenised apart.
    layout: Literal["reply", "turns", "plain", "pieces"] = "reply"
    system: str | None = None
    split: str = r"\n\n"  # the pattern that separates a response's steps; empty for one step
    numbered: bool = False  # each step starts with "Step n: "
    marker: str = ""  # written after each step; the model is read at its end
    joiner: str = "\n\n"  # written between a marker and the next step
    labels: Sequence[str] = ("-", "+")  # the LM-head rows, bad and good, of a model with no head
    combine: Combine = "min"
    max_len: int | None = None


@cache
def presets() -> dict[str, Preset]:
    tables = tomllib.loads(files("winnow.scoring").joinpath("presets.toml").read_text("utf-8"))
    return {"none": Preset()} | {name: Preset(name=name, **keys) for name, keys in tables.items()}


def named(name: str) -> Preset:
    refuse_unknown([name.lower()], presets(), f"--preset is one of {', '.join(presets())}, not")
    return presets()[name.lower()]


def recognised(names: Sequence[str], sign: str) -> Preset:
    """The preset of a model that goes by any of `names`, or else that has this sign."""
    spelled = " ".join(names).lower().replace("_", "-")
    by_name = [one for one in presets().values() if one.names and re.search(one.names, spelled)]
    by_sign = [one for one in presets().values() if sign in one.signs]
    return [*by_name, *by_sign, Preset()][0]
