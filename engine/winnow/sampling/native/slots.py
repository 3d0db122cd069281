"""The host's copy of the running samples: one array a field, so that a poll has no loop."""

import zlib
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from winnow.sampling.native.pages import PAGE, Ints, pages_for
from winnow.sampling.text import Resolved
from winnow_kernels.ngrams import CONTEXT

Floats = NDArray[np.float32]
Index = NDArray[np.int64]
States = NDArray[np.void]
_Value = TypeVar("_Value", np.int32, np.float32)

# A running sample. It goes to the device and comes back whole, in one copy each way.
STATE = np.dtype(
    [
        ("context", np.int64, CONTEXT),  # its last tokens, latest first; that one is not yet cached
        ("position", np.int64),  # of the latest
        ("end", np.int64),  # the position of the last token allowed
        ("fresh", np.int64),  # tokens drawn since the last poll
        ("passes", np.int64),  # that it has been alive for, since the last poll
        ("rejections", np.int64),  # those of the passes that rejected a token of its draft
        ("slot", np.int64),
        ("seed", np.int64),
        ("prompt", np.int64),  # equal for the samples of one prompt
        ("top_k", np.int64),
        ("temperature", np.float32),
        ("min_p", np.float32),
        ("top_p", np.float32),
        ("heeds_end_tokens", np.bool_),
        ("alive", np.bool_),
        ("has_chosen", np.bool_),  # a full pass has chosen pages for its draft passes, in this slot
        # The device reads none of the rest.
        ("watched", np.bool_),
        ("taken", np.bool_),
        ("drawn", np.int64),  # tokens up to the last poll
        ("shared", np.int64),  # leading pages that belong to the prompt
        ("pages", np.int64),  # all its pages, those included
    ],
    align=True,
)


@dataclass(slots=True, eq=False)
class Sample:
    """A sequence to extend, with the tokens that it had when it last left a slot."""

    prompt: list[int]
    prompt_key: bytes  # equal for equal prompts, whichever request they came in
    seed: int
    sampling: Resolved
    limit: int  # the most tokens, with those that it has
    heeds_end_tokens: bool = True
    watched: bool = False  # its tokens are read as they come
    tokens: Ints = field(default_factory=lambda: np.empty(0, np.int32))
    logprobs: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    tops: bytearray = field(default_factory=bytearray)  # packed, of the tokens not yet read
    has_run: bool = False
    is_long: bool = False  # it is past the `short_context` of a model that has LongRoPE
    # With a name, its pages are kept when it ends, for a later sample of that name to go on from.
    name: Hashable | None = None

    @property
    def position(self) -> int:
        return len(self.prompt) - 1 + len(self.tokens)

    @property
    def end(self) -> int:
        return len(self.prompt) - 1 + self.limit

    @property
    def prompt_number(self) -> int:
        return zlib.crc32(self.prompt_key)


class Slots:
    def __init__(self, count: int) -> None:
        self.samples: dict[int, Sample] = {}
        self.state = np.zeros(count, STATE)
        # These widen on demand: a model's whole context, for every slot, would take gigabytes.
        self.table: Ints = np.zeros((count, 0), np.int32)
        self.tokens: Ints = np.zeros((count, 0), np.int32)
        self.logprobs: Floats = np.zeros((count, 0), np.float32)
        self._free = list(range(count))[::-1]

    @property
    def free(self) -> int:
        return len(self._free)

    def running(self) -> Index:
        """The slots taken, with a prompt's samples side by side: they read the same pages."""
        taken = np.flatnonzero(self.state["taken"])
        return taken[np.argsort(self.table[taken, 0], kind="stable")] if len(taken) else taken

    def occupy(self, sample: Sample, pages: Ints) -> None:
        slot, how, drawn = self._free.pop(), sample.sampling, len(sample.tokens)
        self.samples[slot], sample.has_run = sample, True
        self._widen(len(pages))
        self.table[slot, : len(pages)] = pages
        self.tokens[slot, :drawn], self.logprobs[slot, :drawn] = sample.tokens, sample.logprobs
        last = [*[0] * CONTEXT, *sample.prompt[-CONTEXT:], *sample.tokens[-CONTEXT:].tolist()]
        self.state[slot] = (
            *(last[::-1][:CONTEXT], sample.position, sample.end, 0, 0, 0),
            *(slot, sample.seed, sample.prompt_number),
            *(min(how.top_k, 2**31), how.temperature, how.min_p, how.top_p),
            *(sample.heeds_end_tokens, True, False, sample.watched, True),
            *(drawn, (len(sample.prompt) - 1) // PAGE, len(pages)),
        )

    def vacate(self, slot: int) -> tuple[Sample, Ints]:
        """The slot's sample, now holding its tokens, and the pages that were its own."""
        sample, state = self.samples.pop(slot), self.state[slot]
        sample.tokens = self.tokens[slot, : state["drawn"]].copy()
        sample.logprobs = self.logprobs[slot, : state["drawn"]].copy()
        self.state["taken"][slot] = False
        self._free.append(slot)
        return sample, self.table[slot, state["shared"] : state["pages"]]

    def record(self, slots: Index, after: States, tokens: Ints, logprobs: Floats) -> None:
        """Take in what the device did. Each row of `tokens` starts with its fresh ones."""
        state, fresh = self.state, after["fresh"]
        rows, columns = np.nonzero(np.arange(tokens.shape[1]) < fresh[:, None])
        places = slots[rows], after["drawn"][rows] + columns
        self.tokens[places], self.logprobs[places] = tokens[rows, columns], logprobs[rows, columns]
        state["drawn"][slots] += fresh
        state["position"][slots], state["context"][slots] = after["position"], after["context"]
        state["has_chosen"][slots] = after["has_chosen"]
        state["alive"][slots] &= after["alive"]

    def pages_short(self, slots: Index, tokens: int) -> Index:
        """How many more pages each needs for that many more tokens."""
        state = self.state
        wanted = pages_for(np.minimum(state["position"][slots] + tokens, state["end"][slots]))
        return np.asarray(np.maximum(wanted - state["pages"][slots], 0))

    def add_pages(self, slots: Index, counts: Index, pages: Ints) -> None:
        held = self.state["pages"][slots]
        self._widen(int((held + counts).max(initial=0)))
        columns = np.arange(len(pages)) + (held - (counts.cumsum() - counts)).repeat(counts)
        self.table[slots.repeat(counts), columns] = pages
        self.state["pages"][slots] += counts

    def _widen(self, pages: int) -> None:
        if pages > (before := self.table.shape[1]):
            pages, taken = max(pages, 2 * before), self.state["taken"]
            self.table = _widened(self.table, pages, taken)
            self.tokens = _widened(self.tokens, pages * PAGE, taken)
            self.logprobs = _widened(self.logprobs, pages * PAGE, taken)


def _widened(array: NDArray[_Value], columns: int, taken: NDArray[np.bool_]) -> NDArray[_Value]:
    """The free rows are left unwritten, and so take no memory."""
    wider = np.zeros((len(array), columns), array.dtype)
    wider[taken, : array.shape[1]] = array[taken]
    return wider
