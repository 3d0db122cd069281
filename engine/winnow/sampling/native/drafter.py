"""What a step asks of a source of drafts. `ngram_drafter.py` and `self_drafter.py` implement it."""

from typing import NamedTuple, Protocol

from torch import Tensor

from winnow.sampling.native.batch import Fields


class Draft(NamedTuple):
    """Guesses at each sample's next tokens. Both tensors are [samples, depth]."""

    tokens: Tensor
    # Never rises along a sample's draft, and is 0 past its end. Where a step has too few rows for
    # all the drafted tokens, those with the highest priority get them.
    priorities: Tensor


class Drafter(Protocol):
    def propose(self, samples: Fields) -> Draft:
        """It must not wait for the device, and must draft only tokens that fit: see `room`."""
