"""`winnow doctor`: what this machine has, and whether our fast paths are right on it."""

import json
import os
import platform
from collections.abc import Iterator, Mapping
from typing import Any

import click

from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow_serving.cli.options import config_option, flags, json_option
from winnow_serving.cli.topics import TopicCommand

_PACKAGES = ("winnow", "torch", "transformers", "triton", "vllm", "flash-attn", "ray", "pyarrow")
_UNUSED = ("critique", "critique_tokens", "batch_tokens")
_NOT_OF_THE_SELF_TEST = tuple(EngineConfig().stored().keys() - {"model", "kv_cache_dtype"})


@click.command("doctor", cls=TopicCommand)
@flags(EngineConfig, "engine", skip=_NOT_OF_THE_SELF_TEST)
@flags(ScoringConfig, "scoring", skip=_UNUSED)
@flags(Precision, "precision")
@config_option
@json_option
def command(
    engine: EngineConfig, scoring: ScoringConfig, precision: Precision, as_json: bool
) -> None:
    """Show the devices, the versions, the sandbox and the results of the kernels' self-test.

    With --model or --critic, the self-test runs afresh at that model's widths. With --critic, a few
    texts are also scored both on winnow's packed pass and on transformers.
    """
    # So that a bad name is refused before anything is printed.
    if scoring.critic is not None:
        from winnow.scoring import describe

        describe(scoring, precision)
    if engine.model is not None:
        from winnow.model.checkpoint import locate

        locate(engine.model)
    report = {}
    for title, section in _sections(engine, scoring, precision):
        report[title] = section
        if not as_json:
            _show(title, section)
    if as_json:
        click.echo(json.dumps(report, indent=2))


def _sections(
    engine: EngineConfig, scoring: ScoringConfig, precision: Precision
) -> Iterator[tuple[str, dict[str, Any]]]:
    from winnow.remembered import version

    yield "devices", _devices()
    versions = {name: version(name) for name in _PACKAGES}
    yield "versions", {"python": platform.python_version()} | versions
    yield "sandbox", _sandbox()
    yield "ops", _ops(precision)
    yield "self-test", _self_test(engine, scoring, precision)
    if scoring.critic is not None:
        yield "critic", _critic(scoring, precision)


def _devices() -> dict[str, Any]:
    import psutil
    import torch

    memory = psutil.virtual_memory().total / 2**30
    found = {"cpu": f"{os.cpu_count()} cores, {platform.machine()}, {memory:.0f} GiB"}
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        size = gpu.total_memory / 2**30
        found[f"cuda:{index}"] = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {size:.0f} GiB"
    if len(found) == 1:
        found["cuda"] = "no GPU found" if torch.version.cuda else "not in this build of torch"
    return found


def _sandbox() -> dict[str, Any]:
    from winnow.tools.checkup import check_sandbox

    return check_sandbox()


def _ops(precision: Precision) -> dict[str, Any]:
    from winnow.model.weights import default_device, resolve_dtype
    from winnow_kernels.paths import op_paths

    device = default_device()
    dtype = resolve_dtype(precision, device)
    return {"dtype": str(dtype).removeprefix("torch."), **op_paths(device, dtype)}


def _self_test(
    engine: EngineConfig, scoring: ScoringConfig, precision: Precision
) -> dict[str, Any]:
    """Trial by trial for the models named; with none, a line for each result that is remembered."""
    from winnow.model import selftest, shape
    from winnow.model.checkpoint import locate
    from winnow.model.weights import default_device

    found: dict[str, Any] = {}
    parts: dict[selftest.Part, str | None] = {"sampler": engine.model, "scorer": scoring.critic}
    for part, model in parts.items():
        if model is None:
            continue
        if why := shape.unsupported(folder := locate(model)):
            found[part] = f"does not run on our kernels: {why}"
            continue
        fp8 = part == "sampler" and engine.kv_cache_dtype == "fp8"
        report = selftest.prove(
            part, folder, precision, default_device(), fp8_cache=fp8, afresh=True
        )
        found[part] = report.paths["self-test"]
        found |= {f"{part}, {name}": ": ".join(one) for name, one in report.results.items()}
    return (
        found
        or selftest.remembered()
        or {"none yet": "on a GPU, it runs when a model is first used"}
    )


def _critic(scoring: ScoringConfig, precision: Precision) -> dict[str, Any]:
    from winnow.scoring.compare import compare

    found = compare(scoring, precision)
    return {"model": scoring.critic, **vars(found), "largest_difference": found.largest_difference}


def _show(title: str, section: Mapping[str, Any]) -> None:
    def shown(value: Any) -> str:
        if isinstance(value, list):
            return "  ".join(f"{number:.5f}" for number in value)
        return f"{value:.2g}" if isinstance(value, float) else value or "not installed"

    if title == "critic":
        section = {key: value for key, value in section.items() if value not in (None, [])}
    width = max(map(len, section))
    lines = [f"  {key.replace('_', ' '):{width}}  {shown(value)}" for key, value in section.items()]
    click.echo("\n".join([title, *lines]))
