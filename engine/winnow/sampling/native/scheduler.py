"""Which samples run, and on which pages. It knows nothing of the model or the device.

The cache holds a sequence up to its last token, which the next step feeds in. So a prefill never
samples, and a new sample and a preempted one start alike. A prompt's whole pages are shared by its
samples; its last, part-filled page is copied for each, since each goes on writing there.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from winnow.sampling.native.pages import PAGE, SCRATCH, Ints, Pages, pages_for
from winnow.sampling.native.slots import Sample, Slots

_HEADROOM = 2  # free pages for each running sample, below which no other starts
_REFILL = 8  # refill when one slot in so many is free, so that prefills come few and large


@dataclass(slots=True)
class Prefill:
    """A prefix tree to compute and store, and then pages to copy."""

    samples: list[Sample] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # where in the cache each token goes
    lengths: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    copies: list[tuple[int, int]] = field(default_factory=list)  # (from, to)
    roots: dict[bytes, int] = field(default_factory=dict)  # the segment of each prompt in it
    # For drafts: samples whose text, from that position on, the model did not draw here.
    new_text: list[tuple[Sample, int]] = field(default_factory=list)

    def add(self, ids: Sequence[int], pages: Ints, parent: int) -> int:
        """Add a segment that starts on a page boundary, and return its number."""
        self.ids += ids
        self.places += (pages[:, None] * np.int64(PAGE) + np.arange(PAGE)).flat[: len(ids)].tolist()
        self.lengths.append(len(ids))
        self.parents.append(parent)
        return len(self.lengths) - 1


@dataclass(slots=True)
class _Prompt:
    pages: Ints
    running: int = 0


class Scheduler:
    def __init__(self, slots: int, pages: int, prefill_tokens: int) -> None:
        self.slots, self.pages = Slots(slots), Pages(pages)
        self.waiting: deque[Sample] = deque()
        self.too_long: list[Sample] = []  # even the whole cache cannot hold them
        self.preemptions = 0
        self._prompts: dict[bytes, _Prompt] = {}
        self._prefill_tokens = prefill_tokens

    def retire(self) -> list[Sample]:
        """Take out the samples that have ended."""
        state = self.slots.state
        return [self._evict(s) for s in np.flatnonzero(state["taken"] & ~state["alive"]).tolist()]

    def remove(self, unwanted: Callable[[Sample], bool]) -> list[Sample]:
        """Take out these samples, running or waiting. No steps may be in flight."""
        removed = [self._evict(slot) for slot, s in list(self.slots.samples.items()) if unwanted(s)]
        queued, self.waiting = self.waiting, deque()
        for sample in queued:
            (removed if unwanted(sample) else self.waiting).append(sample)
        self._forget_prompts(keep_next=False)
        return removed

    def grow(self, ahead: int) -> None:
        """Give each running sample pages for so many more tokens, or preempt some."""
        self._forget_prompts()
        running = self.slots.running()
        short = self.slots.pages_short(running, ahead)
        if short.sum() > self.pages.free:
            # Those with the fewest tokens go first: they are the cheapest to compute again.
            order = np.argsort(-self.slots.state["drawn"][running], kind="stable")
            running, short = running[order], short[order]
            while short.sum() > self.pages.free:
                self.waiting.appendleft(self._evict(int(running[-1])))
                self._forget_prompts()
                self.preemptions += 1
                running, short = running[:-1], short[:-1]
        self.slots.add_pages(running, short, self.pages.take(int(short.sum())))

    def refill(self, ahead: int) -> Iterator[Prefill]:
        """Admit waiting samples, in order. Run each prefill before asking for the next."""
        if self.slots.free < min(len(self.waiting), len(self.slots.state) // _REFILL):
            return
        prefill = Prefill()
        while self.waiting and self.slots.free:
            sample = self.waiting[0]
            if prefill.samples and self._overfills(prefill, sample):
                yield prefill
                prefill = Prefill()
            elif self._fits(sample, ahead):
                self._admit(self.waiting.popleft(), ahead, prefill)
            elif self.slots.samples:
                break
            else:
                self.too_long.append(self.waiting.popleft())
                self._forget_prompts()
        if prefill.samples:
            yield prefill

    def _overfills(self, prefill: Prefill, sample: Sample) -> bool:
        new = not len(sample.tokens)
        if new and sample.prompt_key in prefill.roots:
            return False
        added = 0 if new and sample.prompt_key in self._prompts else sample.position
        return len(prefill.ids) + added > self._prefill_tokens

    def _fits(self, sample: Sample, ahead: int) -> bool:
        for_prompt = 0 if sample.prompt_key in self._prompts else pages_for(len(sample.prompt) - 1)
        headroom = _HEADROOM * len(self.slots.samples)
        return for_prompt + self._own_pages(sample, ahead) + headroom <= self.pages.free

    def _own_pages(self, sample: Sample, ahead: int) -> int:
        shared = (len(sample.prompt) - 1) // PAGE
        return pages_for(min(sample.position + ahead, sample.end)) - shared

    def _admit(self, sample: Sample, ahead: int, prefill: Prefill) -> None:
        key, ids = sample.prompt_key, sample.prompt
        shared, rest = divmod(len(ids) - 1, PAGE)
        if not sample.has_run and (key not in self._prompts or len(sample.tokens)):
            prefill.new_text.append((sample, len(ids) if key in self._prompts else 0))
        if key not in self._prompts:
            pages = self.pages.take(pages_for(len(ids) - 1))
            self._prompts[key] = _Prompt(pages)
            prefill.roots[key] = prefill.add(ids[: shared * PAGE], pages, -1)
            prefill.add(ids[shared * PAGE : -1], pages[shared:], prefill.roots[key])
        prompt, own = self._prompts[key], self.pages.take(self._own_pages(sample, ahead))
        if len(sample.tokens):
            if key not in prefill.roots:  # computed again to be attended to, but not stored again
                nowhere = np.full(shared, SCRATCH, np.int32)
                prefill.roots[key] = prefill.add(ids[: shared * PAGE], nowhere, -1)
            prefill.add(ids[shared * PAGE :] + sample.tokens[:-1].tolist(), own, prefill.roots[key])
        elif rest:
            prefill.copies.append((int(prompt.pages[-1]), int(own[0])))
        prompt.running += 1
        prefill.samples.append(sample)
        self.slots.occupy(sample, np.concatenate([prompt.pages[:shared], own]))

    def _evict(self, slot: int) -> Sample:
        sample, pages = self.slots.vacate(slot)
        self.pages.give_back(pages)
        self._prompts[sample.prompt_key].running -= 1
        return sample

    def _forget_prompts(self, keep_next: bool = True) -> None:
        """Free the prompts that no sample is running on, but for the one that is next in line."""
        kept = self.waiting[0].prompt_key if keep_next and self.waiting else None
        for key in [k for k, prompt in self._prompts.items() if not prompt.running and k != kept]:
            self.pages.give_back(self._prompts.pop(key).pages)
