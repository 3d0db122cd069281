"""How much the sampler takes on at once, worked out from the memory that it may use."""

from dataclasses import dataclass

import psutil
import torch

from winnow.errors import InputError
from winnow.model.backbone import Backbone
from winnow.sampling.native.pages import PAGE, pages_for

_MOST_SLOTS = 4096
_TOKENS_A_SLOT = 512  # what a running sample holds on average, for want of knowing better
_CARD_PREFILL = 16384


@dataclass(frozen=True, slots=True)
class Capacity:
    slots: int
    pages: int
    steps: int  # between the host's looks
    prefill_tokens: int
    batch_sizes: tuple[int, ...]  # a batch is padded to one of these; with none, it is not padded


def cache_dtype(backbone: Backbone) -> torch.dtype:
    """A CPU's attention reads float32 pages in place."""
    return backbone.dtype if backbone.device.type == "cuda" else torch.float32


def fit(backbone: Backbone, context: int, memory: float, slots: int | None) -> Capacity:
    shape = backbone.shape
    token_bytes = (
        2 * shape.layers * shape.kv_heads * shape.head_dim * cache_dtype(backbone).itemsize
    )
    if backbone.device.type != "cuda":
        slots = slots or 128
        # Pages cost nothing until they are written, but other stages need memory too.
        room = int(psutil.virtual_memory().available * memory / 2) // (token_bytes * PAGE)
        pages = min(room, _most_pages(slots, context))
        # A look is free beside a CPU's step, and an idle row is not.
        return Capacity(slots, pages, steps=1, prefill_tokens=2048, batch_sizes=())

    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(backbone.device)
    room = min(free, int(total * memory) - torch.cuda.memory_reserved(backbone.device))
    row_bytes = (3 * shape.mlp + 8 * shape.hidden) * backbone.dtype.itemsize
    room -= _CARD_PREFILL * row_bytes + (512 << 20)
    # A step's activations and logits are held twice: by the graphs, and by a step run outside them.
    slot_bytes = 2 * (row_bytes + shape.vocabulary * backbone.dtype.itemsize)
    slot_bytes += 4 * pages_for(context)
    slots = slots or min(max(room // (slot_bytes + _TOKENS_A_SLOT * token_bytes), 8), _MOST_SLOTS)
    pages = min((room - slots * slot_bytes) // (token_bytes * PAGE), _most_pages(slots, context))
    if pages < pages_for(min(context, _TOKENS_A_SLOT)):
        raise InputError(
            "the model leaves no room on the card for samples: raise --gpu-memory-utilization, "
            "lower --max-num-seqs, or use --quantization fp8"
        )
    sizes = [8, 16, 32, 64, *range(128, 1024, 128), *range(1024, slots, 256)]
    return Capacity(slots, pages, 8, _CARD_PREFILL, (*(s for s in sizes if s < slots), slots))


def _most_pages(slots: int, context: int) -> int:
    """With every slot at the end of the context, its prompt's last page, and the headroom."""
    return slots * (pages_for(context) + 3)
