"""The endpoint's logic where a real server cannot be steered: its models."""

from pathlib import Path

import pytest

from winnow.config.commands import SERVE_SETTINGS
from winnow.config.job import Job
from winnow.config.serving import ServeConfig
from winnow.errors import InputError
from winnow.plan.build import build_plan, open_plan
from winnow.runtime.placement import Node, plan
from winnow_serving.http.layout import lay_out


def layout(gpu_bytes=80 << 30, **values):
    config = ServeConfig.pick(values)
    job = Job({name: value for name, value in values.items() if name in SERVE_SETTINGS})
    return lay_out(
        config, build_plan("serve", job, Path("unused"), gpu_bytes, scorers=config.replicas)
    )


@pytest.mark.parametrize(("gpus", "replicas"), [(1, None), (8, None), (2, 4)])
def test_every_gpu_gets_each_model_within_its_memory(tiny_model, gpus, replicas):
    laid = layout(critic=tiny_model(), model=tiny_model("qwen3"), replicas=replicas)
    needs = {name: one[0].needs for name, one in (laid.writers | {"scorer": laid.scorer}).items()}
    slots = plan([Node("a", 16, gpus)], needs, laid.memory)
    assert len(slots) == 2 * gpus + (replicas or gpus)
    assert len({(slot.pool, slot.block) for slot in slots}) == 3 * gpus
    assert sum(slot.memory for slot in slots) == pytest.approx(0.9 * gpus)


def test_a_model_is_loaded_no_more_often_than_needed(tiny_model):
    assert len(layout(critic=tiny_model(), model=tiny_model() + "/").writers) == 1
    assert layout(critic=tiny_model(), no_chat=True).writers == {}


@pytest.mark.parametrize("values", [{"model": "m", "backend": "openai"}, {"model": "own.py:Model"}])
def test_only_a_local_model_is_served(values):
    refused = pytest.raises(InputError, match="only local models")
    with refused, open_plan("serve", Job(values), Path("unused")):
        pass
