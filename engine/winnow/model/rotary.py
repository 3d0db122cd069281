"""The rotary embedding's tables, with linear, Llama-3, YaRN and LongRoPE scaling."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from winnow.model.rope_config import rotary_gain
from winnow.model.shape import Shape


def rotary_tables(shape: Shape, device: torch.device) -> list[Tensor]:
    """For each layer, [positions, head_dim] in float32: the cosines, then the sines."""
    distinct = {repr(rotary): rotary for rotary in shape.rotaries}
    tables = {key: _table(rotary, shape).to(device) for key, rotary in distinct.items()}
    return [tables[repr(rotary)] for rotary in shape.rotaries]


def long_positions(shape: Shape, positions: Tensor, is_long: Tensor) -> Tensor:
    """The table's rows for tokens, of which some belong to sequences past `short_context`.

    A decode step needs none of this, as the table changes speeds at that position.
    """
    assert shape.short_context
    return positions + shape.max_positions * (is_long & (positions < shape.short_context))


def head_order(rotary: Mapping[str, Any] | None, head_dim: int) -> Tensor | None:
    """Our kernel pairs dimension i with i + head_dim / 2, but a partial rotary embedding pairs
    within its part. Queries and keys in this order suit the kernel, and attend as before."""
    if rotary is None or (turned := _turned(rotary, head_dim)) == head_dim:
        return None
    low, high = torch.arange(turned).chunk(2)
    still_low, still_high = torch.arange(turned, head_dim).chunk(2)
    return torch.cat([low, still_low, high, still_high])


def _turned(rotary: Mapping[str, Any], head_dim: int) -> int:
    return int(head_dim * rotary["partial_rotary_factor"])


def _table(rotary: Mapping[str, Any] | None, shape: Shape) -> Tensor:
    angles = torch.empty(shape.max_positions, 0) if rotary is None else _angles(rotary, shape)
    gain = 1.0 if rotary is None else rotary_gain(rotary)
    # MKL's first call of a function can lose half its digits if several threads make it at once
    # (pytorch/pytorch#188792), and this table would keep the error. So one thread goes first.
    torch.zeros(1).cos().sin()
    still = angles.new_zeros(len(angles), shape.head_dim // 2 - angles.shape[1])
    return torch.cat([angles.cos() * gain, still + 1, angles.sin() * gain, still], dim=1)


def _angles(rotary: Mapping[str, Any], shape: Shape) -> Tensor:
    """[positions, turned pairs]. LongRoPE has further rows, which `long_positions` names."""
    turned, kind = _turned(rotary, shape.head_dim), rotary["rope_type"]
    pairs = torch.arange(0, turned, 2, dtype=torch.float32)
    speeds = 1.0 / rotary["rope_theta"] ** (pairs / turned)  # radians a position
    positions = torch.arange(shape.max_positions, dtype=torch.float32)
    if kind == "longrope":
        early = shape.short_context
        short = torch.outer(positions[:early], speeds / torch.tensor(rotary["short_factor"]))
        long = torch.outer(positions, speeds / torch.tensor(rotary["long_factor"]))
        return torch.cat([short, long[early:], long[:early]])
    if kind != "default":
        # These scalings slow each pair by the factor, wholly (1), not at all (0) or in part.
        slowed = torch.ones_like(speeds)
        if kind == "llama3":
            slowed = _llama3_ramp(rotary, speeds)
        elif kind == "yarn":
            slowed = _yarn_ramp(rotary, turned)
        speeds = speeds * (1 - slowed) + speeds / rotary["factor"] * slowed
    return torch.outer(positions, speeds)


def _llama3_ramp(rotary: Mapping[str, Any], speeds: Tensor) -> Tensor:
    turns = speeds * (float(rotary["original_max_position_embeddings"]) / math.tau)
    low, high = float(rotary["low_freq_factor"]), float(rotary["high_freq_factor"])
    return ((high - turns) / (high - low)).clamp(0, 1)


def _yarn_ramp(rotary: Mapping[str, Any], head_dim: int) -> Tensor:
    def pair_making(turns: float) -> float:
        period = rotary["original_max_position_embeddings"] / (turns * math.tau)
        return head_dim / 2 * math.log(period, rotary["rope_theta"])

    first = pair_making(rotary.get("beta_fast") or 32)
    last = pair_making(rotary.get("beta_slow") or 1)
    if rotary.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_dim - 1)
    return ((torch.arange(head_dim // 2) - first) / (last - first or 1e-3)).clamp(0, 1)
