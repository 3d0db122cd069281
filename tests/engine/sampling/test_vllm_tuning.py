import os

import pytest

from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.errors import InputError
from winnow.sampling import vllm_tuning
from winnow.sampling.vllm import set_environment

GIB = 1 << 30
H100 = 80 * GIB


@pytest.mark.parametrize(
    ("billions", "card", "replicas"), [(1.5, 80, 4), (3, 80, 2), (7.6, 80, 1), (1.5, 24, 1)]
)
def test_only_small_models_get_several_replicas(billions, card, replicas):
    assert vllm_tuning.replicas_per_gpu(int(2e9 * billions), card * GIB) == replicas


def test_a_replica_on_a_shared_card_gets_an_explicit_cache(tiny_model):
    def arguments(memory, **values):
        engine = EngineConfig(model=tiny_model(), **values)
        return vllm_tuning.engine_arguments(engine, Precision(), memory=memory, gpu_bytes=H100)

    assert "kv_cache_memory_bytes" not in arguments(0.9)
    assert 12 * GIB < arguments(0.2)["kv_cache_memory_bytes"] < 15 * GIB
    assert arguments(0.2, engine_args={"--max-num-seqs": 7})["max_num_seqs"] == 7
    with pytest.raises(InputError, match="no room for a cache"):
        arguments(0.02)


def test_a_multimodal_model_loads_only_its_language_model(tiny_model):
    def arguments(folder):
        engine = EngineConfig(model=folder)
        return vllm_tuning.engine_arguments(engine, Precision(), memory=0.9, gpu_bytes=H100)

    assert "language_model_only" not in arguments(tiny_model())
    assert arguments(tiny_model(vision_config=True))["language_model_only"]


@pytest.mark.parametrize("has_nvcc", [False, True])
def test_vllm_needs_no_nvcc_and_the_users_variables_stand(monkeypatch, tmp_path, has_nvcc):
    if has_nvcc:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin" / "nvcc").touch(0o755)
    own = {"PATH": str(tmp_path), "CUDA_HOME": str(tmp_path), "VLLM_LOGGING_LEVEL": "INFO"}
    monkeypatch.setattr(os, "environ", own)
    set_environment()
    assert (own["VLLM_USE_FLASHINFER_SAMPLER"], own["VLLM_LOGGING_LEVEL"]) == ("0", "INFO")
    assert own.get("VLLM_USE_DEEP_GEMM") == (None if has_nvcc else "0")
