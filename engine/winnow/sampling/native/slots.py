"""The host's copy of the running samples: one array a field, so that a look has no loop."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from winnow.sampling.native.pages import PAGE, Ints, pages_for
from winnow.sampling.text import Reply

Floats = NDArray[np.float32]
Index = NDArray[np.int64]

# What the device needs to go on with a sample.
DEVICE_STATE = [
    ("token", np.int64),  # the last one; its key and value are not in the cache yet
    ("position", np.int64),  # of that token
    ("end", np.int64),  # the position of the last token allowed
    ("heeds_end_tokens", np.bool_),
    ("alive", np.bool_),
    ("seed", np.int64),
    ("temperature", np.float32),
    ("min_p", np.float32),
    ("top_k", np.int64),
    ("top_p", np.float32),
]
_HOST_STATE = [
    ("drawn", np.int64),  # tokens so far
    ("shared", np.int64),  # leading pages that belong to the prompt
    ("pages", np.int64),  # all its pages, those included
    ("watched", np.bool_),
    ("taken", np.bool_),
]


@dataclass(slots=True, eq=False)
class Sample:
    """A draw, with the tokens that it had when it last left a slot."""

    reply: Reply
    prompt_key: bytes  # equal for equal prompts, whichever request they came in
    tokens: Ints = field(default_factory=lambda: np.empty(0, np.int32))
    logprobs: Floats = field(default_factory=lambda: np.empty(0, np.float32))

    @property
    def position(self) -> int:
        return len(self.reply.prompt.ids) - 1 + len(self.tokens)

    @property
    def end(self) -> int:
        return len(self.reply.prompt.ids) - 1 + self.reply.prompt.limit(self.reply.draw)


class Slots:
    def __init__(self, count: int) -> None:
        self.samples: dict[int, Sample] = {}
        self.state = np.zeros(count, DEVICE_STATE + _HOST_STATE)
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

    def seat(self, sample: Sample, pages: Ints) -> None:
        prompt, draw, drawn = sample.reply.prompt, sample.reply.draw, len(sample.tokens)
        slot, how = self._free.pop(), prompt.sampling
        self.samples[slot] = sample
        self.widen(len(pages))
        self.table[slot, : len(pages)] = pages
        self.tokens[slot, :drawn], self.logprobs[slot, :drawn] = sample.tokens, sample.logprobs
        last = sample.tokens[-1] if drawn else prompt.ids[-1]
        self.state[slot] = (
            *(last, sample.position, sample.end, not draw.length, True),
            *(draw.seed, how.temperature, how.min_p, min(how.top_k, 2**31), how.top_p),
            *(drawn, (len(prompt.ids) - 1) // PAGE, len(pages), prompt.watched, True),
        )

    def vacate(self, slot: int) -> tuple[Sample, Ints]:
        """The slot's sample, now holding its tokens, and the pages that were its own."""
        sample, state = self.samples.pop(slot), self.state[slot]
        sample.tokens = self.tokens[slot, : state["drawn"]].copy()
        sample.logprobs = self.logprobs[slot, : state["drawn"]].copy()
        self.state["taken"][slot] = False
        self._free.append(slot)
        return sample, self.table[slot, state["shared"] : state["pages"]]

    def record(
        self, slots: Index, tokens: Index, logprobs: Floats, alive: NDArray[np.bool_]
    ) -> None:
        """Add what some steps drew: [steps, len(slots)], with -1 after a sample's last token."""
        state, real = self.state, tokens >= 0
        steps, rows = np.nonzero(real)
        places = slots[rows], state["drawn"][slots[rows]] + steps
        self.tokens[places], self.logprobs[places] = tokens[real], logprobs[real]
        state["drawn"][slots] += real.sum(0)
        state["position"][slots] += real.sum(0)
        state["token"][slots] = self.tokens[slots, state["drawn"][slots] - 1]
        state["alive"][slots] &= alive

    def pages_short(self, slots: Index, steps: int) -> Index:
        """How many more pages each needs for that many steps."""
        state = self.state[slots]
        wanted = pages_for(np.minimum(state["position"] + steps, state["end"]))
        return np.asarray(wanted - state["pages"])

    def add_pages(self, slots: Index, counts: Index, pages: Ints) -> None:
        held = self.state["pages"][slots]
        self.widen(int((held + counts).max(initial=0)))
        columns = np.arange(len(pages)) + (held - (counts.cumsum() - counts)).repeat(counts)
        self.table[slots.repeat(counts), columns] = pages
        self.state["pages"][slots] += counts

    def widen(self, pages: int) -> None:
        if pages > self.table.shape[1]:
            more = max(pages - self.table.shape[1], self.table.shape[1])
            self.table = np.pad(self.table, ((0, 0), (0, more)))
            self.tokens = np.pad(self.tokens, ((0, 0), (0, more * PAGE)))
            self.logprobs = np.pad(self.logprobs, ((0, 0), (0, more * PAGE)))
