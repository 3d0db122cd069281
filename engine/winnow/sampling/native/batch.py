"""The running samples on the device."""

import numpy as np
import torch
from torch import Tensor

from winnow.sampling.native.pages import Ints
from winnow.sampling.native.slots import STATE, Floats, Index, States

Fields = dict[str, Tensor]


def fields_of(states: Tensor) -> Fields:
    """Views of the fields of [samples, bytes], which holds a `slots.STATE` in each row."""
    assert STATE.fields is not None
    views = {}
    for name, (kind, offset, *_) in STATE.fields.items():
        view = states[:, offset : offset + kind.itemsize].view(getattr(torch, kind.base.name))
        views[name] = view if kind.shape else view[:, 0]
    return views


def room(samples: Fields) -> Tensor:
    """The most tokens that a draft may have. The pass that verifies it draws one more."""
    return torch.where(samples["alive"], samples["end"] - samples["position"] - 1, 0)


class Batch:
    """Samples' states and page table, and the tokens that each has drawn since it was loaded."""

    def __init__(self, table: Tensor, most_tokens: int, top_logprobs: int = 0) -> None:
        self.table = table
        self.states = table.new_zeros(len(table), STATE.itemsize, dtype=torch.uint8)
        # The last column takes the tokens that are not kept.
        self.tokens = table.new_zeros(len(table), most_tokens + 1)
        self.logprobs = torch.zeros_like(self.tokens, dtype=torch.float32)
        self.top_logprobs = top_logprobs
        self.tops = table.new_zeros(*self.tokens.shape, top_logprobs, 2)  # as `likeliest` gives

    def samples(self, count: int) -> Fields:
        return fields_of(self.states[:count])

    def load(self, states: States, table: Ints) -> None:
        self.states[len(states) :] = 0
        self.states[: len(states)] = torch.from_numpy(states[:, None].view(np.uint8))
        pages = torch.from_numpy(np.ascontiguousarray(table)).to(self.table.device)
        self.table[: len(table), : table.shape[1]] = pages

    def read(self, count: int) -> tuple[States, Ints, Floats]:
        """Wait for the device: the first samples' states, and their tokens and logprobs."""
        states = self.states[:count].cpu().numpy().view(STATE)[:, 0]
        drawn = (slice(count), slice(int(states["fresh"].max())))
        return states, self.tokens[drawn].cpu().numpy(), self.logprobs[drawn].cpu().numpy()

    def read_tops(self, fresh: Index) -> list[bytes]:
        """For each sample, the top log-probabilities of its fresh tokens, packed."""
        tops = self.tops[: len(fresh), : fresh.max()].cpu().numpy()
        return [own[:count].tobytes() for own, count in zip(tops, fresh.tolist(), strict=True)]
