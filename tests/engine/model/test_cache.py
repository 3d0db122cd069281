import pytest
import torch
import transformers

from winnow.config.models import Precision
from winnow.model.cache import CacheSize, cache_size, cache_size_of

QWEN3_8B = {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
QWEN3_8B |= {"hidden_size": 4096, "sliding_window": 4096, "use_sliding_window": False}
HYBRID_27B = {"num_hidden_layers": 64, "full_attention_interval": 4, "mamba_ssm_dtype": "float32"}
HYBRID_27B |= {"num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256}
HYBRID_27B |= {"linear_num_key_heads": 16, "linear_num_value_heads": 48}
HYBRID_27B |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
LINEAR = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
LINEAR |= {"linear_key_head_dim": 8, "linear_value_head_dim": 16}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}


def defaults(family):
    return transformers.AutoConfig.for_model(family).to_dict()


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("qwen3", {}),
        ("gpt2", {}),
        ("qwen3_5_text", {"layer_types": ["linear_attention", "full_attention"], **LINEAR}),
        ("bamba", {"attn_layer_indices": [1], **MAMBA}),
    ],
)
def test_the_bytes_are_those_of_the_cache_that_transformers_fills(family, shape):
    small = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 16}
    small |= {"num_attention_heads": 4, "vocab_size": 32}
    small |= {} if family == "gpt2" else {"num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(family, **small | shape)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        cache = model(torch.ones(1, 11, dtype=torch.long), use_cache=True).past_key_values

    held = 0
    for layer in cache.layers:
        for name, value in vars(layer).items():
            for tensor in value.values() if isinstance(value, dict) else [value]:
                if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
                    # vLLM leaves out the newest input of the convolution.
                    held += (tensor[..., 1:] if "conv" in name else tensor).nbytes
    assert cache_size_of(config.to_dict(), Precision(dtype="float32")).sequence_bytes(11) == held


def test_a_dense_models_bytes_follow_the_type_and_the_gpus(tiny_model):
    assert cache_size_of(QWEN3_8B, Precision()) == CacheSize(147_456)
    assert cache_size_of(QWEN3_8B, Precision(), "fp8").full == 147_456 // 2
    assert cache_size_of(QWEN3_8B, Precision(), "auto", 4).full == 147_456 // 4
    assert cache_size_of(QWEN3_8B, Precision(), "auto", 16).full == 147_456 // 8  # a head a GPU
    assert cache_size(tiny_model(), Precision()).full == 2 * 2 * 2 * 16 * 2


def test_a_hybrid_holds_a_state_for_each_sequence():
    size = cache_size_of(HYBRID_27B, Precision())
    assert (size.full, size.state) == (65_536, 48 * (48 * 128 * 128 * 4 + 10_240 * 3 * 2))
    assert cache_size_of(HYBRID_27B, Precision(), "fp8").state == size.state


def test_latent_attention_is_not_split_over_gpus():
    sizes = {cache_size_of(defaults("deepseek_v3"), Precision(), "auto", n) for n in (1, 8)}
    assert sizes == {CacheSize(61 * (512 + 64) * 2)}


def test_a_window_holds_only_its_last_tokens():
    size = cache_size_of(defaults("gpt_oss"), Precision())
    half = 18 * 8 * 2 * 64 * 2
    assert (size.sequence_bytes(100), size.sequence_bytes(1000)) == (200 * half, 1128 * half)


@pytest.mark.parametrize("family", ["gemma2", "gemma3_text", "cohere2", "qwen3_next"])
def test_an_older_config_reads_like_one_that_lists_its_layers(family):
    listed = defaults(family)
    older = {name: value for name, value in listed.items() if name != "layer_types"}
    older |= {"cohere2": {"sliding_window_pattern": 4}}.get(family, {})
    older |= {"qwen3_next": {"full_attention_interval": 4}}.get(family, {})
    assert cache_size_of(older, Precision()) == cache_size_of(listed, Precision())
