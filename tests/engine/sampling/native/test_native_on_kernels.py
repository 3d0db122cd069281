"""The calls that a card gets, checked without one."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError
from winnow.model.backbone import Backbone
from winnow.sampling.native import NativeSampler
from winnow.sampling.native.capacity import Capacity, fit
from winnow.sampling.native.pages import PAGE
from winnow.sampling.native.runner import Runner
from winnow.stages import Draw, Request

CAPACITY = Capacity(slots=3, pages=9, steps=2, prefill_tokens=99, batch_sizes=(3,))
interpreted = pytest.mark.skipif(
    os.environ.get("TRITON_INTERPRET") != "1", reason="the interpreter is off where there is a card"
)


def last_way(shape, ways, slack=0):
    return [*ways.values()][-1]()


def take_the_kernels(monkeypatch):
    pytest.importorskip("triton")
    for name, module in list(sys.modules.items()):
        if name.startswith("winnow_kernels."):
            monkeypatch.setattr(module, "runs_kernels", lambda _: True, raising=False)
            monkeypatch.setattr(module, "fastest", last_way, raising=False)


@interpreted
def test_the_kernels_draw_the_same_samples(tiny_model, monkeypatch):
    def samples():
        engine = EngineConfig(model=tiny_model("qwen3", num_hidden_layers=2))
        sampler = NativeSampler(engine, Precision(), capacity=CAPACITY)
        decoding = Decoding(max_tokens=3, top_k=50, logprobs=True)
        sampler.submit([Request("p", "1" * 20, [Draw(0, 5), Draw(1, 6)], decoding)])
        return sampler.collect(600)

    twins = samples()
    take_the_kernels(monkeypatch)
    kernels = samples()
    assert [c.token_ids for c in kernels] == [c.token_ids for c in twins]
    assert kernels[0].logprobs == pytest.approx(twins[0].logprobs, abs=1e-4)
    assert [c.logprobs for c in kernels] != [c.logprobs for c in twins]


@interpreted
@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize("quantization", [None, "fp8"])
def test_a_step_never_reads_a_value_so_a_graph_can_hold_it(
    tiny_model, monkeypatch, filtered, quantization
):
    """Tensors on the meta device have no values: to read one, or size anything by one, raises."""
    take_the_kernels(monkeypatch)
    launches = []
    launch = "triton.runtime.interpreter.GridExecutor.__call__"
    monkeypatch.setattr(launch, lambda grid, *_, **__: launches.append(grid.fn.__name__))
    precision = Precision(dtype="bfloat16", quantization=quantization)
    backbone = Backbone(Path(tiny_model("qwen2")), precision, torch.device("meta"))
    runner = Runner(backbone, CAPACITY, 64, [2])
    with torch.inference_mode():
        runner._step(3, filtered)
    assert launches.count("_paged_kernel") == 2
    assert launches[-1] == ("_sample_kernel" if filtered else "_pick_kernel")


@pytest.mark.parametrize(("share", "free"), [(0.9, 64), (0.45, 64), (0.9, 20), (0.2, 64)])
def test_the_cache_stays_within_its_share_of_a_card(tiny_model, monkeypatch, share, free):
    """A 7B model's shape, with 15 GiB of weights, on a card of 80."""
    backbone = Backbone(Path(tiny_model()), Precision(dtype="bfloat16"), torch.device("cpu"))
    sizes = {"hidden": 3584, "mlp": 18944, "layers": 28, "kv_heads": 4, "head_dim": 128}
    backbone.shape = replace(backbone.shape, vocabulary=152064, **sizes)
    backbone.device = torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free << 30, 80 << 30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 15 << 30)
    room = min(free, share * 80 - 15)
    if room < 2:
        with pytest.raises(InputError, match="no room"):
            fit(backbone, 32768, share, None)
        return
    capacity = fit(backbone, 32768, share, None)
    assert 0.75 * room < capacity.pages * PAGE * 28 * 2 * 4 * 128 * 2 / 2**30 < room - 2
    assert fit(backbone, 100, share, 4).pages == 4 * (7 + 3)  # no more than its slots can fill
    assert capacity.batch_sizes == (*sorted(set(capacity.batch_sizes[:-1])), capacity.slots)
