"""Flags made from the settings classes, and the `--config` file that can stand for any flag."""

import functools
import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from winnow.config.base import Declared, Settings, flag, settings_of
from winnow.config.files import read_settings_file, read_text, refuse_unknown
from winnow.config.job import Job
from winnow.config.models import flatten_tables
from winnow_serving.cli.topics import SettingOption, entry_for

Command = Callable[..., Any]

INCOMPLETE = 3  # the exit code of work that ended with something left to do

dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Only estimate the cost of the work that is left."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def flags(
    cls: type[Settings], name: str, *, skip: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Add a flag for each setting of `cls`. The command gets a `cls` as the argument `name`."""
    chosen = settings_of(cls, but=skip)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def grouped(**values: Any) -> Any:
            group = cls(**{setting: values.pop(setting) for setting in chosen})
            return command(**{name: group}, **values)

        return _with_options(grouped, chosen.values())

    return decorate


def job_flags(taken: Mapping[str, Declared]) -> Callable[[Command], Command]:
    """Add a flag for each of these settings. The command gets a `job` of those that were given."""
    chosen = {one.name: one for one in taken.values()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_job(**values: Any) -> Any:
            source = click.get_current_context().get_parameter_source
            own = {name: values.pop(name) for name in chosen}
            given = {n: value for n, value in own.items() if source(n) != ParameterSource.DEFAULT}
            return command(job=Job(given), **values)

        return _with_options(with_job, chosen.values())

    return decorate


def _with_options(command: Command, settings: Collection[Declared]) -> Command:
    for one in reversed(list(settings)):
        command = _option(one)(command)
    return command


def _option(one: Declared) -> Callable[[Command], Command]:
    names, default = [flag(one.name), *one.spec.aliases], one.default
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
    return click.option(*names, one.name, cls=SettingOption, entry=entry_for(one), **keywords)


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
    values = flatten_tables(values)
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
