"""Tiny checkpoints in FP8."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

DOWN = "layers.0.mlp.down_proj.weight"  # [64, 96], which blocks of 48 by 40 do not divide


def save_fp8(original, folder, config, block, scale_name):
    """The checkpoint in FP8, and beside it a plain one with the very values that it stands for."""
    stored, exact = {}, {}
    for name, tensor in load_file(Path(original) / "model.safetensors").items():
        stored[name] = exact[name] = tensor.clone()
        if name.endswith("_proj.weight"):
            tiles = [list(rows.split(block[1], 1)) for rows in tensor.split(block[0])]
            scales = torch.tensor([[tile.abs().max() / 448 for tile in row] for row in tiles])
            spread = torch.kron(scales, torch.ones(block))[: len(tensor), : tensor.shape[1]]
            stored[name] = (tensor / spread).to(torch.float8_e4m3fn)
            exact[name] = stored[name].float() * spread
            stored[name.replace("weight", scale_name)] = scales[0, 0] if block[0] > 96 else scales
            stored[name.replace("weight", "input_scale")] = torch.tensor(0.5)
    for kind, tensors in {"fp8": stored, "exact": exact}.items():
        shutil.copytree(original, folder / kind)
        save_file(tensors, folder / kind / "model.safetensors")
    set_quantization(folder / "fp8", config)
    return folder / "fp8", folder / "exact"


def set_quantization(folder, config):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": config}))
