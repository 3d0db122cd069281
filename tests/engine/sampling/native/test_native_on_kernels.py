"""The calls that a GPU gets, checked without one."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import BackendFailed
from winnow.model.backbone import Backbone
from winnow.sampling.native import NativeSampler
from winnow.sampling.native.capacity import Capacity, fit
from winnow.sampling.native.graphs import BEGIN, Pass
from winnow.sampling.native.pages import PAGE
from winnow.sampling.native.runner import Runner
from winnow.stages import Draw, Request
from winnow_kernels import switches

CAPACITY = Capacity(slots=3, pages=9, steps=2, prefill_tokens=99, batch_sizes=(3,))


def test_the_kernels_draw_the_same_samples(tiny_model, take_the_kernels):
    def samples():
        engine = EngineConfig(model=tiny_model("qwen3", num_hidden_layers=2), draft="off")
        sampler = NativeSampler(engine, Precision(), capacity=CAPACITY)
        decoding = Decoding(max_tokens=3, top_k=50, logprobs=True)
        sampler.submit([Request("p", "1" * 20, [Draw(0, 5), Draw(1, 6)], decoding)])
        return sampler.collect(600)

    twins = samples()
    launched = take_the_kernels()
    kernels = samples()
    assert [c.token_ids for c in kernels] == [c.token_ids for c in twins]
    assert kernels[0].logprobs == pytest.approx(twins[0].logprobs, abs=1e-4)
    assert {"_tree_kernel", "_paged_kernel", "_sample_kernel"} <= set(launched)


@pytest.mark.parametrize(("filtered", "tops"), [(False, 0), (True, 0), (False, 5)])
@pytest.mark.parametrize("quantization", [None, "fp8"])
def test_a_step_never_reads_a_value_so_a_graph_can_hold_it(
    tiny_model, take_the_kernels, filtered, tops, quantization
):
    """Tensors on the meta device have no values: to read one, or size anything by one, raises."""
    launches = take_the_kernels(run=False)
    precision = Precision(dtype="bfloat16", quantization=quantization)
    backbone = Backbone(Path(tiny_model("qwen2")), precision, torch.device("meta"))
    capacity = replace(CAPACITY, top_logprobs=tops)
    runner = Runner(backbone, capacity, 2048, [2], drafts="both", fp8_cache=bool(quantization))
    with torch.inference_mode():
        runner._run(Pass(8, "n-grams" if filtered else "plain", filtered))
    assert launches.count("_paged_kernel") == 2
    assert launches[-2:] == [
        "_sample_kernel" if filtered or tops else "_pick_kernel",
        "_lookup_kernel",
    ]
    assert ("_propose_kernel" in launches) == filtered
    launches.clear()
    with torch.inference_mode():
        for one in (BEGIN, Pass(8, "draft", filtered), Pass(32, "verify", filtered)):
            runner._run(one)
    assert (launches.count("_paged_kernel"), launches.count("_lookup_kernel")) == (4, 1)


@pytest.mark.parametrize(("share", "free"), [(0.9, 64), (0.45, 64), (0.9, 20), (0.2, 64)])
def test_the_cache_stays_within_its_share_of_a_gpu(tiny_model, monkeypatch, share, free):
    """A 7B model's shape, with 15 GiB of weights, on a GPU of 80."""
    backbone = Backbone(Path(tiny_model()), Precision(dtype="bfloat16"), torch.device("cpu"))
    sizes = {"hidden": 3584, "mlp": 18944, "layers": 28, "kv_heads": 4, "head_dim": 128}
    backbone.shape = replace(backbone.shape, vocabulary=152064, **sizes)
    backbone.device = torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free << 30, 80 << 30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 15 << 30)
    monkeypatch.setattr(switches, "_triton_starts", lambda _: True)
    room = min(free, share * 80 - 15)
    if room < 2:
        with pytest.raises(BackendFailed, match="no room"):
            fit(backbone, 32768, share, None)
        return
    capacity = fit(backbone, 32768, share, None)
    assert 0.75 * room < capacity.pages * PAGE * 28 * 2 * 4 * 128 * 2 / 2**30 < room - 2
    assert fit(backbone, 100, share, 4).pages == 4 * (7 + 3)  # no more than its slots can fill
    assert capacity.batch_sizes == (*sorted(set(capacity.batch_sizes[:-1])), capacity.slots)
