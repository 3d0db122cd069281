"""winnow eval"""

from importlib import import_module

import click

from winnow.config.evaluation import BENCHMARKS
from winnow_serving.cli.groups import LazyGroup

_MATHS = {name: f"{one.title}: {one.size:,} problems." for name, one in BENCHMARKS.items()}
_OTHERS = {
    "table": "Several models on several benchmarks, or on your own files.",
    "mathusereval": "Chinese questions from users, graded by a judge.",
    "critic": "How well a critic tells right from wrong.",
}


def _load(name: str) -> click.Command:
    module = import_module(f"winnow_serving.cli.eval_{'math' if name in BENCHMARKS else name}")
    command: click.Command = module.command_for(name) if name in BENCHMARKS else module.command
    return command


@click.group("eval", cls=LazyGroup, summaries=_MATHS | _OTHERS, load=_load)
def command() -> None:
    """Run a benchmark, or measure a critic."""
