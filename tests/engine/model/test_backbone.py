import json

import pytest
import torch
import transformers

from tiny import save_checkpoint
from winnow.config.models import Precision
from winnow.errors import InputError
from winnow.model.backbone import Backbone
from winnow.model.shape import Shape, unsupported
from winnow_kernels.tree import TreeLayout
from winnow_kernels.tree_attention import tree_attention

IDS = torch.randint(300, (150,), generator=torch.Generator().manual_seed(0))
STRETCH = {"factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCH}
YARN = {"type": "yarn", **STRETCH}
SLIDING = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}


def edit_config(folder, drop=(), **changes):
    path = folder / "config.json"
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in drop}
    path.write_text(json.dumps(kept | changes))


def load(folder):
    return Backbone(folder, Precision(), torch.device("cpu"))


def ours(folder, rows=None):
    backbone = load(folder)

    def attention(layer, q, k, v):
        layout = TreeLayout.build([len(IDS)], [-1], None if len(q) == len(k) else rows)
        return tree_attention(q, k, v, layout, window=backbone.shape.windows[layer])

    return backbone.forward(IDS, torch.arange(len(IDS)), attention, rows) @ backbone.lm_head.T


def theirs(folder):
    with torch.no_grad():
        return transformers.AutoModelForCausalLM.from_pretrained(folder)(IDS[None]).logits[0]


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
        ("qwen3", {"head_dim": 32, "attention_bias": True}),
    ],
    ids=str,
)
def test_other_weights(tmp_path, family, config):
    save_checkpoint(tmp_path, family, **config)
    torch.testing.assert_close(ours(tmp_path), theirs(tmp_path), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama", {"rope_scaling": LLAMA3, "rope_theta": 500000.0}),
        ("llama", {"rope_parameters": LLAMA3 | {"rope_theta": 500.0}}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 4.0}}),
        ("qwen2", {"rope_scaling": YARN, "rope_theta": 1e6}),
        ("qwen3", {"rope_scaling": YARN | {"attention_factor": 1.5, "beta_fast": 8}}),
        ("qwen3", {"rope_scaling": YARN | {"mscale": 2, "mscale_all_dim": 1, "truncate": False}}),
        ("mistral", {"sliding_window": 9}),
        ("qwen2", SLIDING),
        ("qwen3", SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}),
    ],
    ids=str,
)
def test_rotary_scaling_and_windows_as_published_configs_spell_them(tmp_path, family, config):
    plain = ours(save_checkpoint(tmp_path, family))
    edit_config(tmp_path, drop=["rope_parameters", "layer_types"], **config)
    expected, rows = theirs(tmp_path), torch.tensor([0, 7, 8, 149])
    torch.testing.assert_close(ours(tmp_path), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(ours(tmp_path, rows), expected[rows], atol=1e-4, rtol=0)
    assert (plain - expected).abs().max() > 0.01


def test_a_window_that_is_switched_off_and_the_reach_of_yarn(tmp_path):
    save_checkpoint(tmp_path, "qwen2")
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}
    edit_config(
        tmp_path, ["layer_types"], **SLIDING | {"use_sliding_window": False}, rope_scaling=yarn
    )
    shape = Shape.read(tmp_path)
    assert (shape.windows, shape.max_positions) == ((None, None), 16384)


def test_sharded_weights(tiny_model, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model())
    model.save_pretrained(tmp_path, max_shard_size="60KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 3
    torch.testing.assert_close(ours(tmp_path), theirs(tiny_model()), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("config", "why"),
    [
        ({"model_type": "gemma"}, "architecture gemma"),
        ({"architectures": ["LlamaBidirectionalModel"]}, "LlamaBidirectionalModel"),
        ({"hidden_act": "gelu"}, "activation gelu"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised"),
        ({"rope_scaling": {"type": "dynamic"}}, "dynamic"),
        ({"partial_rotary_factor": 0.5}, "partial"),
        ({"layer_types": ["linear_attention"]}, "linear_attention"),
        ({"is_causal": False}, "causal"),
    ],
)
def test_what_is_not_implemented_is_never_ignored(tmp_path, config, why):
    assert unsupported(save_checkpoint(tmp_path, "llama")) is None
    edit_config(tmp_path, **config)
    with pytest.raises(InputError, match=why):
        load(tmp_path)


@pytest.mark.parametrize(
    ("config", "why"),
    [
        ({"intermediate_size": 80}, r"config.json says \(80, 64\)"),
        ({"num_hidden_layers": 3}, "no layers.2"),
    ],
)
def test_weights_that_do_not_fit_the_config(tmp_path, config, why):
    edit_config(save_checkpoint(tmp_path, "llama"), **config)
    with pytest.raises(InputError, match=why):
        load(tmp_path)
