import subprocess
import sys

import pytest

from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError
from winnow.sampling import choose as choosing

GIB = 1 << 30
H100 = 80 * GIB


def choose(gpu_bytes=None, last=None, **values):
    groups = (EngineConfig, Decoding, Precision)
    settings = (group.pick(values) for group in groups)
    return choosing.choose(*settings, gpu_bytes=gpu_bytes, last_backend=last)


@pytest.fixture(params=[True, False], ids=["with-vllm", "without-vllm"])
def has_vllm(request, monkeypatch):
    monkeypatch.setattr(choosing, "find_spec", lambda name: request.param)
    return request.param


def test_a_cpu_gets_native_where_it_can(tiny_model):
    assert choose(model=tiny_model()).backend == "native"
    other = choose(model=tiny_model("gpt2"))
    assert (other.backend, other.why[:11]) == ("transformers", "not native:")


def test_a_gpu_gets_native_with_a_fallback(tiny_model, has_vllm):
    choice = choose(H100, model=tiny_model())
    assert (choice.backend, choice.replicas_per_gpu) == ("native", 1)
    expected = ("vllm", 4) if has_vllm else ("transformers", 1)
    assert (choice.fallback.backend, choice.fallback.replicas_per_gpu) == expected
    assert choice.fallback.fallback is None
    assert choose(H100, model=tiny_model(), tensor_parallel_size=1 + has_vllm).replicas_per_gpu == 1


def test_auto_resumes_on_the_last_backend_and_a_named_one_wins(tiny_model, has_vllm):
    assert choose(H100, "vllm", model=tiny_model()).backend == ("vllm" if has_vllm else "native")
    named = choose(H100, "vllm", model=tiny_model(), backend="native")
    assert (named.backend, named.fallback) == ("native", None)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model": "/no/such/model"}, "no such folder"),
        ({"backend": "transformers", "quantization": "fp8"}, "--quantization"),
        ({"backend": "transformers", "replicas_per_gpu": 2}, "--replicas-per-gpu is for vLLM"),
        ({"backend": "transformers", "kv_cache_dtype": "fp8"}, "no --kv-cache-dtype"),
        ({"backend": "transformers", "draft": "self"}, "only the native backend has --draft self"),
        ({"backend": "native", "presence_penalty": 1.5}, "no --presence-penalty"),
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
choose(engine, Decoding(), Precision(), gpu_bytes=None)
sys.exit("torch" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
