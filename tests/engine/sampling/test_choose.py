import os
import subprocess
import sys

import pytest

from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError
from winnow.sampling import choose as choosing
from winnow.sampling import vllm_tuning
from winnow.sampling.vllm import set_environment

GIB = 1 << 30
H100 = 80 * GIB


def choose(gpu_bytes=None, **values):
    groups = (EngineConfig, Decoding, Precision, RemoteConfig)
    return choosing.choose(*(group.pick(values) for group in groups), gpu_bytes=gpu_bytes)


@pytest.fixture(params=[True, False], ids=["with-vllm", "without-vllm"])
def has_vllm(request, monkeypatch):
    monkeypatch.setattr(choosing, "find_spec", lambda name: request.param)
    return request.param


def test_a_cpu_gets_native_where_it_can(tiny_model):
    assert choose(model=tiny_model()).backend == "native"
    other = choose(model=tiny_model("gpt2"))
    assert (other.backend, other.why[:11]) == ("transformers", "not native:")


def test_a_gpu_never_gets_native_unasked(tiny_model, has_vllm):
    choice = choose(H100, model=tiny_model())
    expected = ("vllm", 4) if has_vllm else ("transformers", 1)
    assert (choice.backend, choice.replicas_per_gpu) == expected
    assert choose(H100, model=tiny_model(), tensor_parallel_size=1 + has_vllm).replicas_per_gpu == 1


def test_a_base_url_means_an_api_whatever_the_models_name():
    assert choose(model="llama3:latest", base_url="http://127.0.0.1:9/v1").backend == "openai"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model": None}, "--model"),
        ({"model": "/no/such/model"}, "no such folder"),
        ({"backend": "transformers", "quantization": "fp8"}, "--quantization"),
        ({"backend": "transformers", "replicas_per_gpu": 2}, "--replicas-per-gpu is for vLLM"),
        ({"tensor_parallel_size": 2}, "no backend can run this"),
        ({"reasoning_effort": "low"}, "--reasoning-effort"),
        ({"max_model_len": 10**6}, "--max-model-len"),
        ({"engine_args": {"max-model-len": 9}}, "not in --engine-args"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(tiny_model, values, message):
    with pytest.raises(InputError, match=message):
        choose(**{"model": tiny_model()} | values)


def test_choosing_loads_no_torch(tiny_model):
    script = f"""
import sys
from winnow.sampling.choose import *
engine = EngineConfig(model={tiny_model()!r})
choose(engine, Decoding(), Precision(), RemoteConfig(), gpu_bytes=None)
sys.exit("torch" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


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
