"""Flags made from the settings classes, and the `--config` file that can stand for any flag."""

import functools
import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import click

from winnow.config.base import Declared, Settings, declared, flag
from winnow.config.files import read_settings_file, read_text, refuse_unknown
from winnow_serving.cli.topics import SettingOption, entry_for

Command = Callable[..., Any]

INCOMPLETE = 3  # the exit code of work that ended with something left to do

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def flags(
    cls: type[Settings],
    name: str | None = None,
    *,
    skip: Collection[str] = (),
    defaults: Mapping[str, Any] | None = None,
    aliases: Mapping[str, str] | None = None,
) -> Callable[[Command], Command]:
    """Add a flag for each setting of `cls`.

    With a `name`, the command gets one argument of that name, a `cls`. Without, it gets each
    setting as a keyword of its own.
    """
    chosen = [one for one in declared(cls) if one.name not in skip]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def grouped(**values: Any) -> Any:
            group = cls(**{one.name: values.pop(one.name) for one in chosen})
            return command(**{str(name): group}, **values)

        decorated: Command = grouped if name else command
        for one in reversed(chosen):
            default = (defaults or {}).get(one.name, one.default)
            alias = (aliases or {}).get(one.name)
            decorated = _option(one, default, alias, entry_for(cls, one.name))(decorated)
        return decorated

    return decorate


def _option(
    one: Declared, default: Any, alias: str | None, entry: str
) -> Callable[[Command], Command]:
    names = [flag(one.name), *one.spec.aliases, *([alias] if alias else [])]
    keywords: dict[str, Any] = {"help": one.spec.help, "default": default}
    if one.kind is bool:
        keywords["is_flag"] = True
        if default is not False:
            names[0] += f"/--no-{names[0][2:]}"
    elif one.kind is tuple:
        keywords["multiple"] = True
    elif one.kind is dict:
        keywords["type"] = _JsonObject()
    else:
        keywords["type"] = click.Choice(one.choices) if one.choices else one.kind
        keywords["show_default"] = default is not None
    if one.spec.from_file:
        keywords["callback"] = _read_file
    keywords["is_eager"] = one.name == "encoding"  # `_read_file` needs it
    return click.option(*names, one.name, cls=SettingOption, entry=entry, **keywords)


def _read_file(ctx: click.Context, _param: click.Parameter, text: str | None) -> str | None:
    return text and read_text(text, ctx.params.get("encoding"))


class _JsonObject(click.ParamType):  # type: ignore[type-arg]
    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return json.loads(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(f"not JSON: {error}", param, ctx)


def apply_config(ctx: click.Context, values: Mapping[str, Any], origin: Path) -> None:
    """Make `values` the defaults of the command's flags, so that the command line wins."""
    params = {
        spelling.lstrip("-").replace("-", "_"): param
        for param in ctx.command.params
        for spelling in param.opts
        if param.expose_value
    }
    refuse_unknown(values, params, f"{origin}: unknown key")
    ctx.default_map = dict(ctx.default_map or {})
    for key, value in values.items():
        param = params[key]
        if (param.multiple or param.nargs == -1) and not isinstance(value, list):
            value = [value]
        elif isinstance(value, int | float) and not getattr(param, "is_flag", False):
            value = str(value)  # so that 2.5 for a whole number is refused, not rounded
        ctx.default_map[str(param.name)] = value


def _load_config(ctx: click.Context, _param: click.Parameter, path: Path | None) -> None:
    if path is not None:
        apply_config(ctx, read_settings_file(path), path)


config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    is_eager=True,
    expose_value=False,
    callback=_load_config,
    help="A TOML, YAML or JSON file of flags. The command line wins.",
)
