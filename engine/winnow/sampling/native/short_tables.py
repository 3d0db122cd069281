"""The pages that a draft pass reads: a short page table for each layer.

A table lists the pages that the sample's last full pass attended to most, its first page among
them, and then its latest pages. Until a full pass has chosen, it lists the first and the latest.
Attention masks by place in the table, so no page appears twice and only the last is part-filled.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from winnow.sampling.native.batch import Fields
from winnow.sampling.native.capacity import Capacity
from winnow.sampling.native.paged_model import CacheReader, cached_tokens
from winnow.sampling.native.pages import PAGE
from winnow.sampling.native.rows import Rows

_TIE_BREAK = 1e-9  # added to a page's score for each page before it, so that ties go to the latest


class ShortTables:
    def __init__(self, table: Tensor, windows: Sequence[int | None], capacity: Capacity) -> None:
        self._table, self._view, self._spare_slot = table, capacity.draft_view, capacity.slots
        (samples, width), layers = table.shape, len(windows)
        # A layer that sees few tokens has nothing to choose from, and reads its latest pages. The
        # others have a window longer than a short table, so the window hides none of its pages.
        spans = (min(window or math.inf, width * PAGE) for window in windows)
        self._chooses = [span > 2 * self._view.tokens for span in spans]
        with table.device:
            self._layer_chooses = torch.tensor(self._chooses)
            self._layer_has_window = torch.tensor([window is not None for window in windows])
        # Places in a sample's full table. They are kept by slot, as each poll reorders the batch.
        self._chosen = table.new_zeros(layers, capacity.slots + 1, self._view.chosen)
        self._tables = table.new_zeros(layers, samples, self._view.pages)
        self._skipped = table.new_zeros(samples)  # each sample's pages that its tables leave out

    def fill(self, samples: Fields) -> None:
        """Make the tables for the drafts that start at these samples' positions."""
        view, (layers, count, width) = self._view, self._tables.shape
        skipped = (samples["position"] // PAGE - view.latest - view.chosen).clamp_(min=0)
        columns = torch.arange(width, device=skipped.device)
        places = (columns + skipped[:, None]).repeat(layers, 1, 1)
        places[:, :, 0] *= self._layer_has_window[:, None]  # the first page, if the layer sees it
        has_chosen = (self._layer_chooses[:, None] & samples["has_chosen"])[:, :, None]
        older = places[:, :, : view.chosen]
        older.copy_(torch.where(has_chosen, self._chosen[:, samples["slot"]], older))
        places.clamp_(max=self._table.shape[1] - 1)
        self._tables.copy_(self._table.expand(layers, count, -1).gather(2, places))
        self._skipped.copy_(skipped)

    def reader(self, samples: Fields, rows: Rows) -> CacheReader:
        count = len(samples["alive"])
        cached = (samples["position"] - PAGE * self._skipped[:count]) * samples["alive"]
        attention = rows.attention(self._tables[0], cached)

        def read(layer: int, q: Tensor, k: Tensor, v: Tensor, window: int | None) -> Tensor:
            return attention.with_table(self._tables[layer, :count])(q, k, v, window)

        return read

    def choosing_reader(self, samples: Fields, rows: Rows) -> CacheReader:
        """It reads the whole cache, and keeps the best of the pages before the latest."""
        attention = rows.attention(self._table, cached_tokens(samples))
        candidates = cached_tokens(samples) // PAGE - self._view.latest
        samples["has_chosen"].copy_(candidates >= self._view.chosen)
        slots = torch.where(samples["has_chosen"], samples["slot"], self._spare_slot)
        places = torch.arange(self._table.shape[1], device=slots.device)
        # Pages outside a layer's window score 0, and so lose to every later page.
        bias = torch.where(places < candidates[:, None], _TIE_BREAK * places, -torch.inf)
        first_page_wins = bias.masked_fill(places == 0, torch.inf)

        def read(layer: int, q: Tensor, k: Tensor, v: Tensor, window: int | None) -> Tensor:
            if not self._chooses[layer]:
                return attention(q, k, v, window)
            out, scores = attention.scoring(q, k, v, window)
            scores += bias if window else first_page_wins
            best = scores.topk(self._view.chosen, sorted=False).indices
            self._chosen[layer].index_copy_(0, slots, best.int())
            return out

        return read
