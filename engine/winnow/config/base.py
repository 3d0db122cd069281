"""How a group of settings is declared and checked."""

import dataclasses
import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from inspect import get_annotations
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

from winnow.config.functions import Function
from winnow.errors import InputError


@dataclass(frozen=True)
class Spec:
    """What a setting's flag and check need, beside its type."""

    help: str
    least: float | None = None
    most: float | None = None
    above: float | None = None
    aliases: tuple[str, ...] = ()  # other spellings of the flag, which the manual shows
    from_file: bool = False  # `@path` stands for that file's text
    secret: bool = False  # never stored or printed
    function: bool = False  # from Python, the function itself may stand for module:function


def setting(default: Any, help: str, **spec: Any) -> Any:
    """A field of a `Settings` class. `spec` takes the other fields of `Spec`."""
    about = Spec(help, **spec)
    keywords: dict[str, Any] = {"metadata": {"spec": about}, "repr": not about.secret}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, hash=False, **keywords)
    return dataclasses.field(default=default, **keywords)


def flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Declared:
    """One setting: a bool, int, float, str, Literal, tuple of str or dict, perhaps optional."""

    name: str
    kind: type
    choices: tuple[str, ...]
    optional: bool
    default: Any
    spec: Spec
    group: str  # the name of the class that declares it

    def checked(self, value: Any) -> Any:
        if value is None and self.optional:
            return None
        value = self._converted(value)
        if not isinstance(value, self.kind) or (self.kind is int and isinstance(value, bool)):
            raise self._refusal(_KIND_NAMES[self.kind], value)
        if self.choices and value not in self.choices:
            raise self._refusal("one of " + ", ".join(self.choices), value)
        if isinstance(value, int | float):
            self._check_range(value)
        return value

    def _converted(self, value: Any) -> Any:
        if self.kind is float and type(value) is int:
            return float(value)
        if self.kind is str and isinstance(value, os.PathLike):
            return os.fspath(value)
        if self.kind is tuple and isinstance(value, str | os.PathLike | list | tuple):
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(os.fspath(one) if isinstance(one, os.PathLike) else one for one in items)
        if self.spec.function and callable(value):
            return Function.of(value)
        return value

    def _check_range(self, value: float) -> None:
        spec = self.spec
        if not math.isfinite(value):
            raise self._refusal("a finite number", value)
        if spec.least is not None and value < spec.least:
            raise self._refusal(f"at least {spec.least}", value)
        if spec.above is not None and value <= spec.above:
            raise self._refusal(f"more than {spec.above}", value)
        if spec.most is not None and value > spec.most:
            raise self._refusal(f"at most {spec.most}", value)

    def _refusal(self, wanted: str, value: Any) -> InputError:
        got = "" if self.spec.secret else f", not {value!r}"
        return InputError(f"{flag(self.name)} must be {wanted}{got}")


_KIND_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    tuple: "a list",
    dict: "a JSON object",
}


def declared(cls: type["Settings"]) -> tuple[Declared, ...]:
    key: Any = cls  # mypy does not take a dataclass's type for hashable
    return _declared(key)


@cache
def _declared(cls: Any) -> tuple[Declared, ...]:
    hints, found = get_type_hints(cls), []
    for field in dataclasses.fields(cls):
        if "spec" not in field.metadata:
            continue
        hint = hints[field.name]
        options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        hint = next(option for option in options if option is not NoneType)
        choices = get_args(hint) if get_origin(hint) is Literal else ()
        kind = str if choices else get_origin(hint) or hint
        factory = field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        spec, optional = field.metadata["spec"], NoneType in options
        owner = next(base for base in cls.__mro__ if field.name in get_annotations(base))
        found.append(Declared(field.name, kind, choices, optional, default, spec, owner.__name__))
    return tuple(found)


def settings_of(*groups: type["Settings"], but: Collection[str] = ()) -> dict[str, Declared]:
    """The settings of these groups, by name."""
    return {one.name: one for group in groups for one in declared(group) if one.name not in but}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings. Each field is made by `setting`, and is checked on construction."""

    def __post_init__(self) -> None:
        for one in declared(type(self)):
            object.__setattr__(self, one.name, one.checked(getattr(self, one.name)))

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Build the group from those of `values` that belong to it."""
        return cls(**{one.name: values[one.name] for one in declared(cls) if one.name in values})

    def stored(self) -> dict[str, Any]:
        """The settings as JSON values, without secrets."""
        values = {o.name: getattr(self, o.name) for o in declared(type(self)) if not o.spec.secret}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
