"""The model as its own drafter: draft passes, which read only a few pages of each sample's cache.

A draft pass advances a copy of the running samples, with their own seeds and filters, and with
n-gram drafts of its own. It writes rough keys and values from each sample's latest token on. The
full pass that verifies the draft writes the true ones over those before it reads them.
"""

import torch

from winnow.sampling.native.batch import Batch, Fields, room
from winnow.sampling.native.capacity import Capacity
from winnow.sampling.native.draft_policy import SELF_DEPTH
from winnow.sampling.native.drafter import Draft, Drafter
from winnow.sampling.native.paged_model import CacheReader, PagedModel
from winnow.sampling.native.rows import Rows
from winnow.sampling.native.short_tables import ShortTables


class SelfDrafter:
    """Call `begin`, then `extend` once for each draft pass, and then `propose`."""

    def __init__(
        self, model: PagedModel, batch: Batch, ngrams: Drafter, capacity: Capacity
    ) -> None:
        self._model, self._batch, self._ngrams = model, batch, ngrams
        self._padded = bool(capacity.batch_sizes)
        samples = max(capacity.draft_sizes, default=capacity.slots)
        self._copy = Batch(batch.table[:samples], SELF_DEPTH)
        self._tables = ShortTables(self._copy.table, model.shape.windows, capacity)

    def begin(self) -> None:
        count = len(self._copy.states)
        self._copy.states.copy_(self._batch.states[:count])
        samples = self._copy.samples(count)
        depths = room(samples).clamp_(max=SELF_DEPTH)
        samples["end"].copy_(samples["position"] + depths)
        samples["alive"].copy_(depths > 0)
        samples["fresh"].zero_()
        self._tables.fill(samples)

    def extend(self, size: int, filtered: bool) -> None:
        samples = self._copy.samples(size)
        if self._padded or samples["alive"].any():
            draft = self._ngrams.propose(samples)
            rows = Rows.drafted(samples, draft, size if self._padded else None)
            self._model.advance(self._copy, rows, self._tables.reader(samples, rows), filtered)

    def propose(self, samples: Fields) -> Draft:
        """Where rows are short, the longest drafts lose their last tokens."""
        count = len(samples["alive"])
        tokens = self._copy.tokens[:count, :SELF_DEPTH].long()
        depths = torch.arange(1, SELF_DEPTH + 1, device=tokens.device)
        return Draft(tokens, (depths <= self._copy.samples(count)["fresh"][:, None]) / depths)

    def whole_cache(self, samples: Fields, rows: Rows) -> CacheReader:
        """For the pass that verifies a draft. It also chooses the pages for the next one."""
        return self._tables.choosing_reader(samples, rows)
