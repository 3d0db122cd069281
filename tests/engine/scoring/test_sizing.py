"""Which backend a scorer gets, and how much of how many GPUs."""

import pytest

from winnow.config.models import Precision
from winnow.config.scoring import ScoringConfig
from winnow.errors import BackendFailed, InputError
from winnow.model.vllm.settings import GIB, GpuTraits
from winnow.scoring import ModelScorer, footprint, load, plan, sizing

H100 = 80 * GIB


@pytest.fixture(params=[True, False], ids=["with-vllm", "without-vllm"])
def has_vllm(request, monkeypatch):
    monkeypatch.setattr(plan, "find_spec", lambda name: request.param or None)
    return request.param


@pytest.fixture
def weigh(monkeypatch):
    return lambda gib: monkeypatch.setattr(sizing, "weight_bytes", lambda *_: gib * GIB)


def placed(folder, gpu_bytes=H100, **settings):
    found = footprint(ScoringConfig(critic=folder, **settings), Precision(), gpu_bytes)
    return found.backend, found.gpus


def test_vllm_takes_what_we_do_not_cover_and_what_one_gpu_cannot_hold(tiny_model, has_vllm, weigh):
    covered, other = tiny_model(), tiny_model("gemma2")
    assert placed(covered) == placed(covered, None) == ("native", 1)
    assert placed(other) == placed(other, None) == ("vllm" if has_vllm else "transformers", 1)
    assert placed(covered, critic_backend="transformers") == ("transformers", 1)
    for gib, gpus in [(75, 1), (100, 2), (145, 4)]:
        weigh(gib)
        assert placed(covered) == (("vllm", gpus) if has_vllm and gpus > 1 else ("native", 1))
    assert placed(covered, critic_tensor_parallel_size=1) == ("native", 1)
    weigh(54)
    assert placed(other, critique="written")[1] == 1


@pytest.mark.parametrize("has_vllm", [True], indirect=True)
@pytest.mark.parametrize("readout", ["critic", "logprob"])
def test_its_footprint_is_room_for_the_longest_input(tiny_model, has_vllm, weigh, readout):
    weigh(14)
    folder = tiny_model("gemma2", head_dim=512, max_position_embeddings=30000, sliding_window=None)
    config = ScoringConfig(critic=folder, readout=readout)
    share = footprint(config, Precision(), H100).bytes / H100
    made = plan.make_plan(config, Precision())
    tight, free = (
        sizing.engine_arguments(made, Precision(), 1, m, GpuTraits(H100)) for m in (share, 0.9)
    )
    assert 30000 * 2 * 2 * 2 * 512 * 2 <= tight["kv_cache_memory_bytes"] < GIB
    assert free["gpu_memory_utilization"] < 0.25  # it takes no more than it can use


@pytest.mark.parametrize("has_vllm", [False], indirect=True)
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"critic_backend": "native"}, "the architecture gemma2"),
        ({"critic_backend": "vllm"}, "not installed"),
        ({"critic_tensor_parallel_size": 2}, "needs vLLM"),
        ({"quantization": "fp8"}, "cannot be scored in FP8"),
    ],
)
def test_a_backend_that_cannot_be_had_is_refused(tiny_model, has_vllm, settings, message):
    with pytest.raises(InputError, match=message):
        ModelScorer(tiny_model("gemma2"), **settings)


@pytest.mark.parametrize("has_vllm", [True], indirect=True)
def test_transformers_takes_over_only_where_it_gives_the_same_scores(
    tiny_model, has_vllm, monkeypatch, caplog
):
    def failing(*_):
        raise BackendFailed("no kernel image")

    monkeypatch.setattr(load, "VllmModel", failing)
    used = ModelScorer(tiny_model("gemma2"), dtype="float32").used
    assert used == {"backend": "transformers", "dtype": "float32"}
    assert caplog.text.count("runs on transformers, which is slower: no kernel image") == 1
    for settings in ({"critic_backend": "vllm"}, {"quantization": "fp8"}):
        with pytest.raises(BackendFailed, match="no kernel image"):
            ModelScorer(tiny_model("gemma2"), **settings)
