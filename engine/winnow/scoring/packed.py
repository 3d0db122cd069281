"""A batch on our own backbone: one prefix tree, no padding, and only the rows that are read."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import psutil
import torch
from torch import Tensor

from winnow.config.models import Precision
from winnow.model import selftest
from winnow.model.backbone import Backbone
from winnow.model.rotary import long_positions
from winnow.scoring.base import Reads, upload
from winnow.scoring.head import RewardHead
from winnow.scoring.pack import Input, Ints, pack
from winnow.scoring.plan import ScorerSpec
from winnow_kernels.label_head import label_logits
from winnow_kernels.logprob import token_logprobs
from winnow_kernels.tree import TreeLayout
from winnow_kernels.tree_attention import tree_attention

_log = logging.getLogger(__name__)

# Past these, the matrix products are no faster, and a first result only comes later.
_MOST_TOKENS = {"cuda": 32768, "cpu": 8192}
_LEAST_TOKENS = 512


class PackedModel:
    def __init__(self, plan: ScorerSpec, precision: Precision, device: torch.device) -> None:
        report = selftest.prove("scorer", plan.folder, precision, device)
        if report.wrong:
            _log.warning(
                "the scorer failed its self-test, so it runs on plain PyTorch: %s", report.wrong
            )
        self.used, self.kernels_failed = {"paths": report.paths}, bool(report.wrong)
        before = _allocated(device)
        self._backbone = backbone = Backbone(plan.folder, precision, device)
        self.device, self.vocabulary = device, backbone.shape.vocabulary
        self._head = (
            backbone.lm_head if plan.reads_words else RewardHead(plan, device, backbone.dtype)
        )
        self._weight_bytes = _allocated(device) - before

    def batch_tokens(self, memory: float) -> int:
        if self.device.type == "cuda":
            torch.cuda.empty_cache()  # loading leaves blocks behind that would count as used
            free, total = torch.cuda.mem_get_info(self.device)
            room = min(free, memory * total - self._weight_bytes)
        else:
            room = psutil.virtual_memory().available // 2
        shape = self._backbone.shape
        # What is alive at once in a layer. The allocator's gaps take the rest of the room.
        values = (
            3 * shape.mlp + 6 * shape.hidden + 2 * (shape.heads + shape.kv_heads) * shape.head_dim
        )
        fitting = int(0.6 * room / (values * self._backbone.dtype.itemsize))
        return max(_LEAST_TOKENS, min(fitting, _MOST_TOKENS[self.device.type]))

    def run(self, inputs: Sequence[Input]) -> Reads:
        return run_packed(self._backbone, self._head, inputs)


def run_packed(backbone: Backbone, top: Tensor | RewardHead, inputs: Sequence[Input]) -> Reads:
    shape = backbone.shape
    if short := shape.short_context:
        # A long input shares no keys with a short one, so its tokens are numbered apart.
        inputs = [
            replace(one, ids=one.ids + shape.vocabulary) if len(one.ids) > short else one
            for one in inputs
        ]
    tree = pack(inputs)
    every = TreeLayout.build(tree.lengths, tree.parents)
    asking = TreeLayout.build(tree.lengths, tree.parents, tree.rows)

    def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        layout = asking if layer == shape.layers - 1 else every
        return tree_attention(q, k, v, layout, window=shape.windows[layer])

    ids, positions, rows = (
        upload(x, backbone.device) for x in (tree.ids, every.positions, tree.rows)
    )
    if short:
        positions = long_positions(shape, positions, ids >= shape.vocabulary)
        ids = ids % shape.vocabulary
    return _PackedReads(backbone.forward(ids, positions, attention, rows), tree.order, top)


@dataclass(frozen=True)
class _PackedReads:
    hidden: Tensor  # [rows, hidden]: inputs that share a prefix share its rows
    order: Ints  # [R] each read's row
    top: Tensor | RewardHead

    def head(self) -> Tensor:
        assert isinstance(self.top, RewardHead)
        return self._take(self.top(self.hidden), self.order)

    def label_logits(self, labels: Tensor) -> Tensor:
        assert isinstance(self.top, Tensor)
        return self._take(label_logits(self.hidden, self.top, labels), self.order)

    def logprobs(self, targets: Ints) -> Tensor:
        assert isinstance(self.top, Tensor)
        pairs, order = np.unique(self.order * len(self.top) + targets, return_inverse=True)
        rows, tokens = np.divmod(pairs, len(self.top))
        hidden = self._take(self.hidden, rows)
        return self._take(token_logprobs(hidden, self.top, upload(tokens, hidden.device)), order)

    @staticmethod
    def _take(values: Tensor, rows: Ints) -> Tensor:
        return values.index_select(0, upload(rows, values.device))


def _allocated(device: torch.device) -> int:
    return torch.cuda.memory_allocated(device) if device.type == "cuda" else 0
