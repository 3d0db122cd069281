"""`winnow doctor`: what this machine has, and whether our forward pass agrees with transformers."""

import json
import os
import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import click

from winnow.config.models import Precision
from winnow.config.scoring import ScoringConfig
from winnow_serving.cli.options import config_option, flags, json_option

_PACKAGES = ("winnow", "torch", "transformers", "triton", "vllm", "flash-attn", "ray", "pyarrow")
_UNUSED = ("critique", "critique_tokens", "cascade_margin", "cascade_top", "batch_tokens")


@click.command("doctor")
@flags(ScoringConfig, "scoring", skip=_UNUSED)
@flags(Precision, "precision")
@config_option
@json_option
def command(scoring: ScoringConfig, precision: Precision, as_json: bool) -> None:
    """Show the devices, the versions and the path that each op will take.

    With --critic, also score a few texts both on winnow's packed pass and on transformers, and
    show the largest difference.
    """
    if scoring.critic is not None:
        from winnow.scoring import describe

        describe(scoring, precision)  # so that a bad name is refused before anything is printed
    report = {"devices": _devices(), "versions": _versions(), "ops": _ops(precision)}
    if not as_json:
        for title, section in report.items():
            _show(title, section)
    if scoring.critic is not None:
        report["critic"] = critic = _critic(scoring, precision)
        if not as_json:
            _show(
                "critic", {key: value for key, value in critic.items() if value not in (None, [])}
            )
    if as_json:
        click.echo(json.dumps(report, indent=2))


def _devices() -> dict[str, Any]:
    import psutil
    import torch

    memory = psutil.virtual_memory().total / 2**30
    found = {"cpu": f"{os.cpu_count()} cores, {platform.machine()}, {memory:.0f} GiB"}
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        size = card.total_memory / 2**30
        found[f"cuda:{index}"] = f"{card.name}, sm_{card.major}{card.minor}, {size:.0f} GiB"
    if len(found) == 1:
        found["cuda"] = "no card found" if torch.version.cuda else "not in this build of torch"
    return found


def _versions() -> dict[str, Any]:
    def version(package: str) -> str | None:
        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:
            return None

    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def _ops(precision: Precision) -> dict[str, Any]:
    from winnow.model.weights import default_device, resolve_dtype
    from winnow_kernels.paths import op_paths

    device = default_device()
    dtype = resolve_dtype(precision, device)
    return {"dtype": str(dtype).removeprefix("torch."), **op_paths(device, dtype)}


def _critic(scoring: ScoringConfig, precision: Precision) -> dict[str, Any]:
    from winnow.scoring.compare import compare

    found = compare(scoring, precision)
    return {"model": scoring.critic, **vars(found), "largest_difference": found.largest_difference}


def _show(title: str, section: Mapping[str, Any]) -> None:
    def shown(value: Any) -> str:
        if isinstance(value, list):
            return "  ".join(f"{number:.5f}" for number in value)
        return f"{value:.2g}" if isinstance(value, float) else value or "not installed"

    width = max(map(len, section))
    lines = [f"  {key.replace('_', ' '):{width}}  {shown(value)}" for key, value in section.items()]
    click.echo("\n".join([title, *lines]))
