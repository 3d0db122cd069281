"""Models run as their makers published them: rotary scaling, FP8 scales, and no damaging cache."""

import json
import math
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from fp8_checkpoints import DOWN, save_fp8
from native_runs import CAPACITIES, PROMPTS, drain, log_softmax_after, native, request
from scoring_oracle import PROBLEM, RESPONSES, Oracle
from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.errors import InputError
from winnow.model import backbone
from winnow.model.projections import Projections, WeightFormat
from winnow.model.shape import Shape
from winnow.model.vllm.settings import common_arguments
from winnow.model.weights import Weights
from winnow.sampling.transformers import TransformersSampler
from winnow.scoring import ModelScorer

CPU = torch.device("cpu")


def with_config(original, folder, drop=("rope_parameters",), **changes):
    shutil.copytree(original, folder)
    config = json.loads((folder / "config.json").read_text())
    kept = {key: value for key, value in config.items() if key not in drop}
    (folder / "config.json").write_text(json.dumps(kept | changes))
    return str(folder)


def with_longrope(original, folder, short_context):
    """Spelt as Phi-4-mini-reasoning's config spells it."""
    factors = {"short_factor": [1.0, 1.1, 1, 1, 1, 1], "long_factor": [1.0, 2, 4, 8, 16, 32]}
    return with_config(
        original,
        folder,
        rope_scaling={"type": "longrope", **factors},
        rope_theta=100.0,
        partial_rotary_factor=0.75,
        original_max_position_embeddings=short_context,
        sliding_window=262144,
    )


@pytest.mark.parametrize(("capacity", "draft"), [("full batch", "on"), ("preempts", "off")])
def test_a_sample_that_outgrows_longropes_short_context_goes_on_as_a_long_one(
    tiny_model, tmp_path, capacity, draft
):
    folder = with_longrope(tiny_model("phi3"), tmp_path / "phi", 24)
    sampler = native(folder, CAPACITIES[capacity], draft=draft)
    found = drain(sampler, [request(p, p, 2, max_tokens=30) for p in PROMPTS])
    assert max(len(candidate.token_ids) for candidate in found.values()) == 30
    for (prompt, _), candidate in found.items():
        ids = candidate.token_ids
        expected = [log_softmax_after(folder, prompt, ids[:at])[-1, t] for at, t in enumerate(ids)]
        assert candidate.logprobs == pytest.approx(list(map(float, expected)), abs=1e-4)


def test_short_and_long_inputs_that_share_a_prefix_are_scored_by_their_own_speeds(
    tiny_model, tmp_path
):
    folder = with_longrope(tiny_model("phi3"), tmp_path / "phi", 200)
    responses = ["1 + 1", "1 + 1" * 100, "1 + 2"]
    scores = ModelScorer(folder, readout="logprob").score(PROBLEM, responses)
    expected = [Oracle(folder).logprob(PROBLEM, response) for response in responses]
    assert [score.value for score in scores] == pytest.approx(expected, abs=1e-3)


def test_olmo_3_scales_only_its_layers_without_a_window(tiny_model, tmp_path):
    yarn = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
    spelt = {"rope_scaling": yarn | {"attention_factor": 1.2}, "rope_theta": 500000}
    folder = with_config(tiny_model("olmo3"), tmp_path / "olmo", **spelt)
    (score,) = ModelScorer(folder, readout="logprob").score(PROBLEM, RESPONSES[:1])
    assert score.value == pytest.approx(Oracle(folder).logprob(PROBLEM, RESPONSES[0]), abs=1e-4)


def test_yarns_attn_factor_is_honoured_on_every_backend(tiny_model, tmp_path):
    """transformers ignores that key, so it is given the gain of 1 that the makers meant."""
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
    published, meant, ignored = (
        with_config(tiny_model("qwen3"), tmp_path / name, rope_theta=1e6, rope_scaling=yarn | more)
        for name, more in {
            "published": {"attn_factor": 1 / (1 + 0.1 * math.log(4))},
            "meant": {"attention_factor": 1.0},
            "ignored": {},
        }.items()
    )
    expected = Oracle(meant).logprob(PROBLEM, RESPONSES[0])
    assert abs(Oracle(ignored).logprob(PROBLEM, RESPONSES[0]) - expected) > 1e-3
    for backend in ("native", "transformers"):
        scorer = ModelScorer(published, readout="logprob", critic_backend=backend)
        assert scorer.score(PROBLEM, RESPONSES[:1])[0].value == pytest.approx(expected, abs=1e-4)

    sampler = TransformersSampler(EngineConfig(model=published), Precision(dtype="float32"))
    sampler.submit([request("p", PROMPTS[-1], max_tokens=1)])
    (drawn,) = sampler.collect(60)
    wanted = log_softmax_after(meant, PROMPTS[-1])[-1, drawn.token_ids[0]]
    assert drawn.logprobs[0] == pytest.approx(float(wanted), abs=1e-4)

    told = common_arguments(tmp_path / "published", Precision(), 1, None, False)["hf_overrides"]
    assert told["rope_parameters"]["attention_factor"] == pytest.approx(1)
    assert told["rope_parameters"]["rope_theta"] == 1e6


@pytest.mark.parametrize("block", [(99, 99), (1, 99)], ids=["a tensor", "a row"])
def test_an_fp8_product_takes_the_checkpoints_own_values(tiny_model, tmp_path, block):
    fp8, exact = save_fp8(tiny_model(), tmp_path, {"quant_method": "fp8"}, block, "weight_scale")
    outputs, wanted = {DOWN.removesuffix(".weight"): 64}, WeightFormat(True, False, False)
    ours = Projections(Weights(fp8, CPU, torch.bfloat16), outputs, 96, wanted)
    assert ours.weight.dequantize().equal(Weights(exact, CPU, torch.float32).read(DOWN))
    # A layer that the makers left in 16 bits stays so.
    assert not Projections(Weights(exact, CPU, torch.bfloat16), outputs, 96, wanted).in_fp8


def test_block_fp8_is_rounded_again_only_when_asked(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(backbone, "supports_fp8", lambda device: True)
    config = {"quant_method": "fp8", "weight_block_size": [48, 40]}
    blocks, _ = save_fp8(tiny_model(), tmp_path / "b", config, (48, 40), "weight_scale_inv")
    rows, _ = save_fp8(
        tiny_model(), tmp_path / "r", {"quant_method": "fp8"}, (1, 99), "weight_scale"
    )
    gpu = torch.device("cuda")
    assert backbone.runs_in_fp8(Shape.read(rows), Precision(), gpu)
    assert not backbone.runs_in_fp8(Shape.read(blocks), Precision(), gpu)
    assert backbone.runs_in_fp8(Shape.read(blocks), Precision(quantization="fp8"), gpu)


def test_a_model_whose_keys_are_too_large_for_the_fp8_cache_is_stopped(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("qwen2", initializer_range=0.2), tmp_path / "large keys")
    tensors = load_file(folder / "model.safetensors")
    for name in tensors:  # the same model, as attention sees only the product of the two
        tensors[name] = tensors[name] * (4096 if ".k_proj" in name else 1)
        tensors[name] = tensors[name] / (4096 if ".q_proj" in name else 1)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    native(str(folder))
    with pytest.raises(InputError, match=r"fp8 damages .* KL divergence of [\d.]+ nats"):
        native(str(folder), kv_cache_dtype="fp8")


def test_a_real_model_that_bears_the_fp8_cache_has_its_figure_recorded(smollm):
    assert (
        "KL divergence of 0.0"
        in native(smollm, kv_cache_dtype="fp8").info.used["paths"]["FP8 cache"]
    )
