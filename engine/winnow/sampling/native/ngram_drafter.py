"""Drafts from n-grams: what followed the same few tokens before, in this job."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from winnow.sampling.native.batch import Fields, room
from winnow.sampling.native.draft_policy import CHANCES, NGRAM_DEPTH
from winnow.sampling.native.drafter import Draft
from winnow.sampling.native.rows import Rows
from winnow_kernels import ngrams
from winnow_kernels.ngrams import CONTEXT, Ngrams

_READ_AT_ONCE = 512  # tokens of given text; repeats within one piece count once


class NgramDrafter:
    """Only `chances_seen` waits for the device."""

    def __init__(self, entries: int, device: torch.device) -> None:
        self._ngrams = Ngrams.empty(entries, device)
        self._bounds = torch.tensor(CHANCES[::-1].copy(), dtype=torch.float32, device=device)
        self._seen = self._bounds.new_zeros(len(CHANCES) + 1)  # first, those below every bound
        self._least, self._least_on_device = 1.0, self._bounds.new_ones(())

    def require(self, least_chance: float) -> None:
        """Of each token that is drafted from now on."""
        self._least = least_chance
        self._least_on_device.fill_(least_chance)

    def propose(self, samples: Fields) -> Draft:
        """A token's priority is the chance that it and all before it are right."""
        known = (self._ngrams, samples["context"], _scopes(samples))
        tokens, chances = ngrams.propose(*known, NGRAM_DEPTH, self._least)
        chances *= torch.arange(NGRAM_DEPTH, device=tokens.device) < room(samples)[:, None]
        bins = torch.bucketize(chances, self._bounds, right=True).flatten()
        alive = samples["alive"][:, None].expand_as(chances)
        self._seen.index_add_(0, bins, alive.flatten().float())
        return Draft(tokens, chances * (chances >= self._least_on_device))

    def learn(self, samples: Fields, rows: Rows, drawn: Tensor, kept: Tensor) -> None:
        """Only from a full pass: a draft pass's tokens are not yet confirmed."""
        ngrams.learn(self._ngrams, rows.contexts, _scopes(samples)[rows.owners], drawn, kept)

    def read(self, text: Sequence[int], start: int, seed: int, prompt: int) -> None:
        """Learn the tokens of `text` from `start` on, as that sample's."""
        device = self._seen.device
        tokens = torch.tensor([*[0] * CONTEXT, *text], device=device)
        windows = tokens.unfold(0, CONTEXT + 1, 1)[start:]
        own = {"seed": tokens.new_full((1,), seed), "prompt": tokens.new_full((1,), prompt)}
        for piece in windows.split(_READ_AT_ONCE):
            scopes = _scopes(own).expand(len(piece), -1)
            ngrams.learn(self._ngrams, piece[:, :-1].flip(1), scopes, piece[:, -1])

    @torch.inference_mode()
    def chances_seen(self) -> NDArray[np.float64]:
        """The tokens proposed for a sample in a pass, by bin of `CHANCES`, since the last call."""
        seen = self._seen.double().cpu().numpy()
        self._seen.zero_()
        return np.asarray(seen[:0:-1] * NGRAM_DEPTH / max(seen.sum(), 1))

    def forget(self) -> None:
        """In place, since the CUDA graphs hold these tensors."""
        self._ngrams.entries.zero_()
        self._ngrams.weights.copy_(Ngrams.empty(1, self._seen.device).weights)
        self._seen.zero_()


def _scopes(samples: Fields) -> Tensor:
    """[samples, 3]: a number for the sample, one for its prompt, and one that all share."""
    prompts = samples["prompt"]
    return torch.stack([samples["seed"] ^ prompts, prompts, torch.zeros_like(prompts)], 1)
