"""The device's side of drafting: propose tokens, give rows to the likeliest, and learn."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from winnow.sampling.native.draft_policy import CHANCES, DEPTH
from winnow.sampling.native.rows import Fields, Rows
from winnow_kernels import ngrams
from winnow_kernels.ngrams import CONTEXT, Ngrams

_READ_AT_ONCE = 512  # tokens of given text; repeats within one piece count once


class Drafter:
    """Nothing but `chances_seen`, and `rows` without padding, waits for the device."""

    def __init__(self, entries: int, device: torch.device) -> None:
        self._ngrams = Ngrams.empty(entries, device)
        self._bounds = torch.tensor(CHANCES[::-1].copy(), dtype=torch.float32, device=device)
        self._seen = self._bounds.new_zeros(len(CHANCES) + 1)  # first, those below every bound
        self._least, self._least_on_device = 1.0, self._bounds.new_ones(())

    def require(self, least_chance: float) -> None:
        """Of each token that is drafted from now on."""
        self._least = least_chance
        self._least_on_device.fill_(least_chance)

    def rows(self, samples: Fields, padded: bool) -> Rows:
        """Padded, there are as many rows as samples: drafts take those of the idle samples."""
        alive, contexts = samples["alive"], samples["context"]
        known = (self._ngrams, contexts, scopes_of(samples))
        drafts, chances = ngrams.propose(*known, DEPTH, self._least)
        room = torch.where(alive, samples["end"] - samples["position"], 0)
        chances *= torch.arange(1, DEPTH + 1, device=room.device) < room[:, None]
        bins = torch.bucketize(chances, self._bounds, right=True).flatten()
        self._seen.index_add_(0, bins, alive[:, None].expand_as(chances).flatten().float())
        chosen = chances >= self._least_on_device
        if not padded:
            counts = 1 + chosen.sum(1)
            return Rows.drafted(contexts, drafts, counts, int(counts.sum()))
        order = chances.flatten().argsort(descending=True, stable=True)
        ranks = torch.empty_like(order).scatter_(
            0, order, torch.arange(len(order), device=room.device)
        )
        chosen &= ranks.view_as(chosen) < len(alive) - alive.sum()
        counts = alive + chosen.sum(1)
        counts += ~alive & ((~alive).cumsum(0) <= len(alive) - counts.sum())
        return Rows.drafted(contexts, drafts, counts, len(alive))

    def learn(self, rows: Rows, scopes: Tensor, drawn: Tensor, kept: Tensor) -> None:
        ngrams.learn(self._ngrams, rows.contexts, scopes, drawn, kept)

    def read(self, text: Sequence[int], start: int, seed: int, prompt: int) -> None:
        """Learn the tokens of `text` from `start` on, as that sample's."""
        device = self._seen.device
        tokens = torch.tensor([*[0] * CONTEXT, *text], device=device)
        windows = tokens.unfold(0, CONTEXT + 1, 1)[start:]
        own = {"seed": tokens.new_full((1,), seed), "prompt": tokens.new_full((1,), prompt)}
        for piece in windows.split(_READ_AT_ONCE):
            scopes = scopes_of(own).expand(len(piece), -1)
            ngrams.learn(self._ngrams, piece[:, :-1].flip(1), scopes, piece[:, -1])

    @torch.inference_mode()
    def chances_seen(self) -> NDArray[np.float64]:
        """The tokens proposed for a sample in a step, by bin of `CHANCES`, since the last call."""
        seen = self._seen.double().cpu().numpy()
        self._seen.zero_()
        return np.asarray(seen[:0:-1] * DEPTH / max(seen.sum(), 1))

    def forget(self) -> None:
        """In place, since the CUDA graphs hold these tensors."""
        self._ngrams.entries.zero_()
        self._ngrams.weights.copy_(Ngrams.empty(1, self._seen.device).weights)
        self._seen.zero_()


def scopes_of(samples: Fields) -> Tensor:
    """[samples, 3]: a number for the sample, one for its prompt, and one that all share."""
    prompts = samples["prompt"]
    return torch.stack([samples["seed"] ^ prompts, prompts, torch.zeros_like(prompts)], 1)
