"""How far our FP8 cache, which has no scales, moves a model's distribution of the next token.

Some models' keys are too large for it. Only their real weights can show that.
"""

from importlib.resources import files

import torch
from torch import Tensor

from winnow.errors import InputError
from winnow.model.backbone import Backbone
from winnow_kernels.rotary import CacheWrite
from winnow_kernels.switches import twins_only
from winnow_kernels.tree import TreeLayout
from winnow_kernels.tree_attention import tree_attention

# In nats a token, which is about 5% on perplexity. An unharmed model moves by about 0.01.
MOST_KL = 0.05


def probe_text() -> str:
    """A few hundred tokens of worked mathematics."""
    return (files("winnow.model") / "fp8_probe.txt").read_text("utf-8")


@torch.inference_mode()
def hidden_states(model: Backbone, ids: Tensor, fp8: bool) -> Tensor:
    """A pass that writes an FP8 cache attends to the rounded keys and values, as decoding does."""
    layout, shape = TreeLayout.build([len(ids)], [-1]), model.shape
    positions = torch.arange(len(ids), device=ids.device)
    cache = torch.empty(2, len(ids), 1, shape.kv_heads, shape.head_dim, device=ids.device)

    def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return tree_attention(q, k, v, layout, window=shape.windows[layer])

    def write(layer: int, values: Tensor) -> CacheWrite:
        return CacheWrite(values, cache, positions, fp8)

    with twins_only():
        return model.forward(ids, positions, attend, None, write)


@torch.inference_mode()
def check_fp8_cache(model: Backbone, name: str, ids: list[int]) -> float:
    """The mean KL divergence that the cache causes on these tokens. Raises if it is harmful."""
    tokens = torch.tensor(ids, device=model.device)
    exact, rounded = (
        (hidden_states(model, tokens, fp8) @ model.lm_head.T).float().log_softmax(-1)
        for fp8 in (False, True)
    )
    kl = float((exact.exp() * (exact - rounded)).sum(-1).mean())
    if not kl <= MOST_KL:  # NaN fails too
        changed = float((exact.argmax(-1) != rounded.argmax(-1)).float().mean())
        raise InputError(
            f"--kv-cache-dtype fp8 damages {name}: over {len(ids)} tokens its predictions move by "
            f"a mean KL divergence of {kl:.3g} nats, where {MOST_KL} is allowed, and the likeliest "
            f"token changes {changed:.0%} of the time. Run it without --kv-cache-dtype fp8"
        )
    return kl
