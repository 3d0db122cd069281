"""Finding a sample that has begun to repeat itself.

Real loops are seldom exact: a step's number goes up, or a word changes. So a sample loops when
nearly all of its latest phrases are ones that it keeps using.
"""

from collections.abc import Sequence

import numpy as np

_EVERY = 64  # lengths at which a sample is tested; fixed, so that it ends the same anywhere
_PHRASE = 8  # tokens
_LATEST = 512
_MEMORY = 2048
_USES = 3  # twice is no loop: a final answer often copies from the thinking before it
_STALE_SHARE = 0.7


def first_loop(ids: Sequence[int], seen: int = 0) -> int | None:
    """The first tested length above `seen` at which the sample is in a loop."""
    lengths = range(max(_LATEST, (seen // _EVERY + 1) * _EVERY), len(ids) + 1, _EVERY)
    return next((n for n in lengths if _stale(ids[max(0, n - _MEMORY) : n]) >= _STALE_SHARE), None)


def _stale(ids: Sequence[int]) -> float:
    tokens = np.array(ids, dtype=np.uint64)
    phrases = np.zeros(len(tokens) - _PHRASE + 1, dtype=np.uint64)  # a hash of each
    for offset in range(_PHRASE):
        phrases = phrases * np.uint64(1_000_003) + tokens[offset : offset + len(phrases)]
    _, which, uses = np.unique(phrases, return_inverse=True, return_counts=True)
    return float((uses[which[-_LATEST:]] >= _USES).mean())
