"""winnow eval"""

from importlib import import_module

import click

from winnow.config.evaluation import BENCHMARKS

_OTHERS = {
    "table": "Several models on several benchmarks, or on your own files.",
    "mathusereval": "Chinese questions from users, graded by a judge.",
    "critic": "How well a critic tells right from wrong.",
}


class _Benchmarks(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*BENCHMARKS, *_OTHERS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in BENCHMARKS:
            from winnow_serving.cli.eval_math import command_for

            return command_for(cmd_name)
        if cmd_name not in _OTHERS:
            return None
        found: click.Command = import_module(f"winnow_serving.cli.eval_{cmd_name}").command
        return found

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        maths = {name: f"{b.title}: {b.size:,} problems." for name, b in BENCHMARKS.items()}
        with formatter.section("Commands"):
            formatter.write_dl(list((maths | _OTHERS).items()))


@click.group("eval", cls=_Benchmarks)
def command() -> None:
    """Run a benchmark, or measure a critic."""
