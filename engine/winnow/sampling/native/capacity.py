"""How much the sampler takes on at once, worked out from the memory that it may use."""

from dataclasses import dataclass, field
from typing import NamedTuple

import psutil
import torch

from winnow.errors import BackendFailed
from winnow.model.backbone import Backbone
from winnow.sampling.native.draft_policy import NGRAM_DEPTH, SELF_DEPTH
from winnow.sampling.native.pages import PAGE, pages_for
from winnow_kernels.switches import has_kernels

MOST_SLOTS = 4096
_TOKENS_A_SLOT = 512  # what a running sample holds on average, for want of knowing better
_GPU_PREFILL = 16384
_GPU_STEPS = 8
_GPU_SPARE_BYTES = 640 << 20  # for cuBLAS, attention's partial results and the n-gram table
# The rows of a step that drafts. Past the last, a GPU has no arithmetic to spare.
_DRAFT_SIZES = (8, 16, 32, 64, 96, 128, 192, 256, 384, 512)
# The rows of a pass that verifies the model's own drafts.
_VERIFYING_SIZES = (16, 32, *range(64, 512, 64), *range(512, 1024, 128), *range(1024, 2049, 256))
# Such a pass has room for one sample, live or idle, in this many rows. Attention's buffers and the
# page scores grow with the samples.
VERIFYING_ROWS_A_SAMPLE = 4
_ENTRIES_A_TOKEN = 32  # of the n-gram table, for each token of the cache
MOST_ENTRIES = 1 << 24  # 128 MiB, which remember about two million tokens


class DraftView(NamedTuple):
    """The whole pages of a sample that a draft pass reads, besides those that it writes to."""

    chosen: int = 33  # by the last full pass's attention
    latest: int = 8

    @property
    def pages(self) -> int:
        return self.chosen + self.latest + pages_for(PAGE - 1 + SELF_DEPTH)

    @property
    def tokens(self) -> int:
        """At most."""
        return (self.chosen + self.latest) * PAGE + PAGE - 1 + SELF_DEPTH


@dataclass(frozen=True, slots=True)
class Capacity:
    slots: int
    pages: int
    steps: int  # between the host's polls
    prefill_tokens: int
    batch_sizes: tuple[int, ...]  # a batch is padded to one of these; with none, it is not padded
    draft_view: DraftView = field(default_factory=DraftView)
    top_logprobs: int = 0  # that it keeps at each position, for every sample

    @property
    def draft_sizes(self) -> tuple[int, ...]:
        """Of a full pass with n-gram drafts, and of a draft pass."""
        most = self.slots * (NGRAM_DEPTH + 1) if self.batch_sizes else 0
        return tuple(size for size in _DRAFT_SIZES if size <= most)

    @property
    def verifying_sizes(self) -> tuple[int, ...]:
        most = _most_rows(self.slots) if self.batch_sizes else 0
        return tuple(size for size in _VERIFYING_SIZES if size <= most)

    @property
    def ngram_entries(self) -> int:
        return min(1 << (self.pages * PAGE * _ENTRIES_A_TOKEN).bit_length(), MOST_ENTRIES)


def cache_dtype(backbone: Backbone, fp8: bool) -> torch.dtype:
    """Without kernels, attention reads float32 pages in place."""
    if not has_kernels(backbone.device):
        return torch.float32
    return torch.float8_e4m3fn if fp8 else backbone.dtype


def fit(
    backbone: Backbone,
    context: int,
    memory: float,
    slots: int | None,
    fp8_cache: bool = False,
    top_logprobs: int = 0,
) -> Capacity:
    shape, itemsize = backbone.shape, cache_dtype(backbone, fp8_cache).itemsize
    token_bytes = 2 * shape.layers * shape.kv_heads * shape.head_dim * itemsize
    if backbone.device.type != "cuda":
        slots = slots or 128
        # Pages cost nothing until they are written, but other stages need memory too.
        room = int(psutil.virtual_memory().available * memory / 2) // (token_bytes * PAGE)
        pages = min(room, _most_pages(slots, context))
        # A poll is free beside a CPU's step, and an idle row is not.
        return Capacity(
            slots, pages, steps=1, prefill_tokens=2048, batch_sizes=(), top_logprobs=top_logprobs
        )

    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(backbone.device)
    room = min(free, int(total * memory) - torch.cuda.memory_reserved(backbone.device))
    row_bytes = (3 * shape.mlp + 8 * shape.hidden) * backbone.dtype.itemsize
    room -= _GPU_PREFILL * row_bytes + _GPU_SPARE_BYTES
    # A step's activations and logits are held twice: by the graphs, and by a step run outside them.
    slot_bytes = 2 * (row_bytes + shape.vocabulary * backbone.dtype.itemsize)
    slot_bytes += 4 * pages_for(context) + _GPU_STEPS * (SELF_DEPTH + 1) * top_logprobs * 8
    slots = slots or min(max(room // (slot_bytes + _TOKENS_A_SLOT * token_bytes), 8), MOST_SLOTS)
    room -= _most_rows(slots) * slot_bytes
    pages = min(room // (token_bytes * PAGE), _most_pages(slots, context))
    if pages < pages_for(min(context, _TOKENS_A_SLOT)):
        raise BackendFailed(
            "the model leaves no room on the GPU for samples: raise --gpu-memory-utilization, "
            "lower --max-num-seqs, or use --quantization fp8"
        )
    sizes = [8, 16, 32, 64, *range(128, 1024, 128), *range(1024, slots, 256)]
    batch_sizes = (*(size for size in sizes if size < slots), slots)
    return Capacity(slots, pages, _GPU_STEPS, _GPU_PREFILL, batch_sizes, top_logprobs=top_logprobs)


def _most_rows(slots: int) -> int:
    """Of any pass. Memory is set aside for so many."""
    return max(slots, min(slots * (SELF_DEPTH + 1), _DRAFT_SIZES[-1]))


def _most_pages(slots: int, context: int) -> int:
    """With every slot at the end of the context, its prompt's last page, and the headroom."""
    return slots * (pages_for(context) + 3)
