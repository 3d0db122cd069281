"""A group that imports a subcommand only to run it, so that its own `--help` is quick."""

from collections.abc import Callable, Mapping
from typing import Any

import click


class LazyGroup(click.Group):
    def __init__(
        self, *, summaries: Mapping[str, str], load: Callable[[str], click.Command], **keywords: Any
    ) -> None:
        super().__init__(**keywords)
        self._summaries, self._load = summaries, load

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._summaries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self._load(cmd_name) if cmd_name in self._summaries else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self._summaries.items()))
