import json
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError
from winnow.model.cache import cache_size
from winnow.model.vllm import settings
from winnow.model.vllm.settings import GIB, GpuTraits
from winnow.sampling import vllm_tuning
from winnow.sampling.support import unhonoured

H100 = GpuTraits(80 * GIB)
QWEN_1_5B = {"num_hidden_layers": 28, "num_attention_heads": 12, "num_key_value_heads": 2}
QWEN_1_5B |= {"hidden_size": 1536, "intermediate_size": 8960, "gigabytes": 3.1}
QWEN3_8B = {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
QWEN3_8B |= {"hidden_size": 4096, "intermediate_size": 12288, "gigabytes": 16.4}
HYBRID_27B = {"num_hidden_layers": 64, "full_attention_interval": 4, "mamba_ssm_dtype": "float32"}
HYBRID_27B |= {"num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256}
HYBRID_27B |= {"linear_num_key_heads": 16, "linear_num_value_heads": 48, "vocab_size": 248_320}
HYBRID_27B |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
HYBRID_27B |= {"hidden_size": 5120, "intermediate_size": 17408, "gigabytes": 55.6}
SHORT = {"max_tokens": 2048}
THINKING = {"max_tokens": 38_000}


@pytest.fixture(autouse=True)
def release(monkeypatch):
    """Sets the release of vLLM that seems to be installed: 0.26, unless a test names another."""

    def release(version):
        installed = SimpleNamespace(version=lambda name: version)
        monkeypatch.setattr(settings, "metadata", installed)

    release("0.26.0")
    return release


@pytest.fixture
def size(tmp_path, monkeypatch):
    """The sizing of a model that has a real config, and a stated weight."""

    def size(config, memory=0.9, gpu=H100, tensor="norm.weight", **values):
        config = {"max_position_embeddings": 40960, "vocab_size": 152_000} | config
        (tmp_path / "config.json").write_text(json.dumps(config))
        save_file({tensor: torch.ones(1)}, tmp_path / "model.safetensors")
        monkeypatch.setattr(vllm_tuning, "weight_bytes", lambda *_: int(config["gigabytes"] * 1e9))
        engine = EngineConfig.pick(values | {"model": tmp_path})
        decoding, precision = Decoding.pick(SHORT | values), Precision.pick(values)
        return vllm_tuning.size_engine(engine, precision, decoding, memory, gpu).arguments

    return size


@pytest.mark.parametrize(
    ("billions", "gib", "replicas"), [(1.5, 80, 4), (3, 80, 2), (7.6, 80, 1), (1.5, 24, 1)]
)
def test_only_small_models_get_several_replicas(billions, gib, replicas):
    assert vllm_tuning.replicas_per_gpu(int(2e9 * billions), gib * GIB) == replicas


def test_long_samples_get_one_replica(size, tmp_path):
    size(QWEN_1_5B)
    for decoding, replicas in [(SHORT, 4), (THINKING, 1)]:
        engine = EngineConfig(model=tmp_path)
        each = vllm_tuning.sample_bytes(engine, Precision(), Decoding(**decoding))
        assert vllm_tuning.replicas_per_gpu(int(3.1e9), H100.bytes, each) == replicas


def test_the_batch_follows_the_samples_lengths_and_the_caches_type(size):
    short, long = (size(QWEN3_8B, **decoding)["max_num_seqs"] for decoding in ({}, THINKING))
    halved = size(QWEN3_8B, kv_cache_dtype="fp8", **THINKING)
    assert short >= 512 and 96 <= long <= 192
    assert halved["max_num_seqs"] >= 1.5 * long and halved["kv_cache_dtype"] == "fp8"
    assert size(QWEN3_8B, max_num_seqs=7)["max_num_seqs"] == 7


def test_the_batch_gives_way_to_the_context_that_was_asked_for(size, tmp_path):
    free = size(QWEN3_8B, 0.28)
    tokens = free["kv_cache_memory_bytes"] // cache_size(tmp_path, Precision()).full + 1000
    asked = size(QWEN3_8B, 0.28, max_model_len=tokens)
    assert asked["max_num_seqs"] < free["max_num_seqs"]
    assert asked["kv_cache_memory_bytes"] >= cache_size(tmp_path, Precision()).full * tokens


@pytest.mark.parametrize("max_tokens", [16, 2048, 38_000])
@pytest.mark.parametrize("draft", ["on", "off"])
def test_every_sequence_of_a_hybrid_has_room_for_its_state(size, tmp_path, max_tokens, draft):
    arguments = size(HYBRID_27B, 0.89, max_tokens=max_tokens, draft=draft)
    rows = 2 + arguments.get("speculative_config", {}).get("num_speculative_tokens", 0)
    states = arguments["max_num_seqs"] * rows * cache_size(tmp_path, Precision()).state
    assert arguments["kv_cache_memory_bytes"] / 8 < states < arguments["kv_cache_memory_bytes"]


def test_a_replica_on_a_shared_gpu_gets_an_explicit_cache(size):
    assert "kv_cache_memory_bytes" not in size(QWEN_1_5B)
    assert 6 * GIB < size(QWEN_1_5B, 0.2)["kv_cache_memory_bytes"] < 11 * GIB
    with pytest.raises(InputError, match="no room for a cache"):
        size(QWEN_1_5B, 0.05)


def test_auto_drafts_only_where_the_cache_is_the_limit(size):
    def method(config=QWEN3_8B, **values):
        return size(config, **values).get("speculative_config", {}).get("method")

    assert [method(), method(draft="off", **THINKING), method(min_p=0.1, **THINKING)] == [None] * 3
    assert method(**THINKING) == method(draft="on") == "ngram_gpu"
    assert (method(gpu=None, **THINKING), method(gpu=None, draft="on")) == (None, "ngram")
    with_head = HYBRID_27B | {"mtp_num_hidden_layers": 1}
    assert method(with_head, tensor="mtp.fc.weight", **THINKING) == "mtp"
    assert method(with_head, **THINKING) == "ngram_gpu"  # a fine-tune without the head's tensors


def test_drafts_that_were_asked_for_are_not_dropped_for_min_p():
    assert "--min-p" in unhonoured("vllm", EngineConfig(draft="on"), Decoding(min_p=0.1))
    assert unhonoured("vllm", EngineConfig(), Decoding(min_p=0.1, presence_penalty=1)) is None


def test_a_multimodal_model_loads_only_its_language_model(size):
    assert "language_model_only" not in size(QWEN3_8B)
    nested = size({"text_config": QWEN3_8B, "vision_config": {}, "gigabytes": 16.4})
    assert nested == size(QWEN3_8B) | {"language_model_only": True}


def test_without_nvcc_no_kernel_is_one_that_must_be_built(size):
    def kernels(config, generation, builds=False, **values):
        arguments = size(config, gpu=GpuTraits(80 * GIB, generation, builds), **values)
        return arguments.get("gdn_prefill_backend"), arguments.get("attention_backend")

    assert kernels(HYBRID_27B, 10, builds=True) == kernels(QWEN3_8B, 8) == (None, None)
    assert kernels(HYBRID_27B, 9, kv_cache_dtype="fp8") == ("triton", None)
    assert kernels(QWEN3_8B, 10) == kernels(QWEN3_8B, 8, kv_cache_dtype="fp8")
    assert kernels(QWEN3_8B, 10) == (None, "TRITON_ATTN")


def test_weights_are_quantised_only_once(size):
    assert size(QWEN3_8B, quantization="fp8")["quantization"] == "fp8_per_tensor"
    quantised = QWEN3_8B | {"quantization_config": {"quant_method": "fp8"}}
    assert "quantization" not in size(quantised, quantization="fp8")


@pytest.mark.parametrize(
    ("layers", "hidden", "mlp", "gigabytes", "gpus"),
    [(64, 5120, 27648, 65.5, 2), (80, 8192, 28672, 141.1, 4)],
    ids=["32B", "70B"],
)
def test_a_long_limit_does_not_shrink_the_batch_below_what_the_cache_holds(
    size, tmp_path, layers, hidden, mlp, gigabytes, gpus
):
    config = {"num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": mlp}
    config |= {"num_attention_heads": hidden // 128, "num_key_value_heads": 8}
    config |= {"max_position_embeddings": 131_072, "gigabytes": gigabytes}
    arguments = size(config, 0.89, max_tokens=131_072, tensor_parallel_size=gpus)
    each = cache_size(tmp_path, Precision(), tensor_parallel=gpus).sequence_bytes(4096)
    assert arguments["max_num_seqs"] >= arguments["kv_cache_memory_bytes"] // each >= 64


def test_a_release_with_its_own_suffix_drafts_uses_them_with_min_p_too(size, release):
    release("0.35.0+cu130")
    assert size(QWEN3_8B, min_p=0.1, **THINKING)["speculative_config"]["method"] == "suffix"
    assert size(QWEN3_8B, gpu=None, draft="on")["speculative_config"]["method"] == "ngram"
    assert unhonoured("vllm", EngineConfig(draft="on"), Decoding(min_p=0.1)) is None


def test_experts_are_placed_whole_where_a_split_would_cut_their_fp8_blocks(size):
    experts = QWEN3_8B | {"num_experts": 128, "moe_intermediate_size": 1536}
    blocks = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    assert size(experts | blocks, tensor_parallel_size=8)["enable_expert_parallel"]
    assert "enable_expert_parallel" not in size(experts | blocks, tensor_parallel_size=4)
    assert "enable_expert_parallel" not in size(experts, tensor_parallel_size=8)


def test_deepseek_v4_gets_the_only_cache_that_it_has(size):
    assert size(QWEN3_8B | {"model_type": "deepseek_v4"})["kv_cache_dtype"] == "fp8"


def test_nemotron_h_has_two_float32_states_a_sequence(size, tmp_path):
    config = QWEN3_8B | {"model_type": "nemotron_h", "hybrid_override_pattern": "M-M*" * 13}
    config |= {"mamba_num_heads": 128, "mamba_head_dim": 80, "ssm_state_size": 128, "n_groups": 8}
    arguments = size(config, 0.89)
    state = 26 * (128 * 80 * 128 * 4 + (128 * 80 + 2 * 8 * 128) * 3 * 2)
    assert cache_size(tmp_path, Precision()).state == state
    assert arguments["mamba_cache_mode"] == "align"
    assert 2 * state * arguments["max_num_seqs"] <= arguments["kv_cache_memory_bytes"]
