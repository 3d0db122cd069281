import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from fp8_checkpoints import DOWN, save_fp8, set_quantization
from scoring_oracle import PROBLEM, RESPONSES
from winnow.errors import InputError
from winnow.model.shape import Shape, unsupported
from winnow.model.weights import Weights
from winnow.scoring import ModelScorer


def compressed(strategy, **more):
    weights = {"type": "float", "num_bits": 8, "strategy": strategy, **more}
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": groups,
    }


@pytest.mark.parametrize(
    ("config", "block", "scale_name"),
    [
        ({"quant_method": "fp8"}, (99, 99), "weight_scale"),
        ({"quant_method": "fp8", "weight_block_size": [48, 40]}, (48, 40), "weight_scale_inv"),
        ({"quant_method": "fbgemm_fp8"}, (1, 99), "weight_scale"),
        (compressed("tensor"), (99, 99), "weight_scale"),
        (compressed("channel"), (1, 99), "weight_scale"),
        (compressed("block", block_structure=[48, 40]), (48, 40), "weight_scale"),
    ],
)
def test_an_fp8_checkpoint_scores_as_the_values_that_it_stands_for(
    tiny_model, tmp_path, config, block, scale_name
):
    fp8, exact = save_fp8(tiny_model("qwen2"), tmp_path, config, block, scale_name)
    assert (Shape.read(fp8).fp8, Shape.read(exact).fp8) == (
        "blocks" if block[1] < 99 else "rows",
        None,
    )
    read = [Weights(f, torch.device("cpu"), torch.float32).read(DOWN, 64, 96) for f in (fp8, exact)]
    assert torch.equal(*read)
    ours, theirs = (ModelScorer(folder, readout="logprob") for folder in (fp8, exact))
    assert ours.used["backend"] == "native"
    values = [[s.value for s in scorer.score(PROBLEM, RESPONSES[:2])] for scorer in (ours, theirs)]
    assert values[0] == pytest.approx(values[1], rel=0.02 if torch.cuda.is_available() else 1e-6)


def test_scales_that_do_not_fit_or_are_missing_are_refused(tiny_model, tmp_path):
    fp8, _ = save_fp8(tiny_model(), tmp_path, {"quant_method": "fp8"}, (48, 40), "weight_scale")
    with pytest.raises(InputError, match=r"weight_scale is \(2, 3\), which does not fit"):
        Weights(fp8, torch.device("cpu"), torch.float32).read(DOWN)
    tensors = load_file(fp8 / "model.safetensors")
    save_file(
        {n: t.clone() for n, t in tensors.items() if "scale" not in n}, fp8 / "model.safetensors"
    )
    with pytest.raises(InputError, match="is in FP8, and has no"):
        Weights(fp8, torch.device("cpu"), torch.float32).read(DOWN)


@pytest.mark.parametrize(
    "config",
    [
        compressed("channel", type="int"),
        compressed("group", group_size=32),
        compressed("channel") | {"transform_config": {"config_groups": {"R1": {}}}},
        compressed("channel") | {"format": "pack-quantized"},
    ],
)
def test_other_compressed_tensors_are_left_to_other_backends(tiny_model, tmp_path, config):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    set_quantization(folder, config)
    assert "other than to FP8" in unsupported(folder)
