"""Which samples run, and on which pages. It knows nothing of the model or the device.

The cache holds a sequence up to its last token, which the next step feeds in. So a prefill never
samples, and a new sample and a preempted one start alike. A prompt's whole pages are shared by its
samples; its last, part-filled page is copied for each, since each goes on writing there.

A sample that ends with a tool call is parked: it leaves its slot, and keeps its pages until the
running samples need them.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from winnow.sampling.native.pages import PAGE, SCRATCH, Ints, Pages, pages_for
from winnow.sampling.native.slots import Sample, Slots

_HEADROOM = 2  # free pages for each running sample, below which no other starts
# A preempted sample starts again only when every running sample has room to grow by this share of
# its tokens. Otherwise it would soon be preempted again, and computed again, many times over.
_RESTART_HEADROOM = 0.25
_REFILL = 8  # refill when one slot in so many is free, so that prefills come few and large
_READ_COST = 1 / 8  # of a prefill's memory for a token that it reads from the cache, not computes


@dataclass(slots=True)
class Prefill:
    """A prefix tree to compute and store, and then pages to copy."""

    samples: list[Sample] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # where in the cache each token goes
    lengths: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    is_long: list[bool] = field(default_factory=list)  # for each segment, as for its samples
    copies: list[tuple[int, int]] = field(default_factory=list)  # (from, to)
    roots: dict[bytes, int] = field(default_factory=dict)  # the segment of each prompt in it
    # For drafts: samples whose text, from that position on, the model did not draw here.
    new_text: list[tuple[Sample, int]] = field(default_factory=list)
    # The pages of each segment that is only read from the cache.
    cached: dict[int, Ints] = field(default_factory=dict)

    def read(self, pages: Ints) -> int:
        """Add a root of whole pages that the cache already holds, and return its number."""
        self.cached[len(self.lengths)] = pages
        self.lengths.append(len(pages) * PAGE)
        self.parents.append(-1)
        return len(self.lengths) - 1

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
    running: int = 0  # or parked


class Scheduler:
    def __init__(self, slots: int, pages: int, prefill_tokens: int) -> None:
        self.slots, self.pages = Slots(slots), Pages(pages)
        self.waiting: deque[Sample] = deque()
        self.too_long: list[Sample] = []  # even the whole cache cannot hold them
        self.preemptions = 0
        self._prompts: dict[bytes, _Prompt] = {}
        self._parked: dict[Hashable, tuple[Sample, Ints]] = {}  # with their own pages, oldest first
        self._prefill_tokens = prefill_tokens

    def count_tokens(self) -> int:
        """Drawn by the running samples, and by those that wait to go on, which lead the queue."""
        state = self.slots.state
        begun = takewhile(len, (sample.tokens for sample in self.waiting))
        return int(state["drawn"][state["taken"]].sum()) + sum(map(len, begun))

    def retire(self) -> list[Sample]:
        """Take out the samples that have ended."""
        state = self.slots.state
        ended = np.flatnonzero(state["taken"] & ~state["alive"]).tolist()
        return [self._evict(slot, park=True) for slot in ended]

    def unpark(self, name: Hashable) -> None:
        """Free what is kept for this name, if anything is."""
        if name in self._parked:
            self._free(*self._parked.pop(name))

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
        self._reclaim(int(short.sum()))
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
                prefill.is_long += [sample.is_long] * (len(prefill.lengths) - len(prefill.is_long))
            elif self.slots.samples:
                break
            else:
                self.too_long.append(self.waiting.popleft())
                self.unpark(sample.name)
                self._forget_prompts()
        if prefill.samples:
            yield prefill

    def _overfills(self, prefill: Prefill, sample: Sample) -> bool:
        new = not len(sample.tokens)
        if new and sample.prompt_key in prefill.roots:
            return False
        added = 0 if new and sample.prompt_key in self._prompts else sample.position
        kept = self._kept_pages(sample)
        cached = 0 if kept is None else ((len(sample.prompt) - 1) // PAGE + len(kept)) * PAGE
        read = cached + PAGE * sum(map(len, prefill.cached.values()))
        return len(prefill.ids) + added - cached + _READ_COST * read > self._prefill_tokens

    def _fits(self, sample: Sample, ahead: int) -> bool:
        """A new sample takes no parked pages while others run: those are soon wanted again."""
        kept = self._kept_pages(sample)
        wanted = self._own_pages(sample, ahead) - (0 if kept is None else len(kept))
        recomputed = len(sample.tokens) / PAGE if sample.has_run else 0
        wanted += int(max(_HEADROOM, _RESTART_HEADROOM * recomputed) * len(self.slots.samples))
        if sample.prompt_key not in self._prompts:
            wanted += pages_for(len(sample.prompt) - 1)
        if kept is not None or not self.slots.samples:
            self._reclaim(wanted, spared=sample.name)
        return wanted <= self.pages.free

    def _kept_pages(self, sample: Sample) -> Ints | None:
        """The parked pages that hold this sample's first tokens. Those that do not are freed."""
        if sample.name not in self._parked:
            return None
        earlier, pages = self._parked[sample.name]
        if earlier.prompt_key != sample.prompt_key or not len(sample.tokens):
            self.unpark(sample.name)
            return None
        both = min(len(earlier.tokens), len(sample.tokens))
        differing = np.flatnonzero(earlier.tokens[:both] != sample.tokens[:both])
        length = len(sample.prompt) - 1 + int(differing.min(initial=both))
        self._trim(sample.name, len(pages) - (length // PAGE - (len(sample.prompt) - 1) // PAGE))
        return self._parked[sample.name][1]

    def _reclaim(self, wanted: int, spared: Hashable = None) -> None:
        """Free parked pages until so many are free. A sample loses its last ones first."""
        for name in list(self._parked) if wanted > self.pages.free else ():
            if name != spared and wanted > self.pages.free:
                self._trim(name, wanted - self.pages.free)
                if wanted > self.pages.free:
                    self.unpark(name)
                    self._forget_prompts()

    def _trim(self, name: Hashable, count: int) -> None:
        sample, pages = self._parked[name]
        left = max(0, len(pages) - max(0, count))
        self.pages.give_back(pages[left:])
        self._parked[name] = sample, pages[:left]

    def _own_pages(self, sample: Sample, ahead: int) -> int:
        shared = (len(sample.prompt) - 1) // PAGE
        return pages_for(min(sample.position + ahead, sample.end)) - shared

    def _admit(self, sample: Sample, ahead: int, prefill: Prefill) -> None:
        key, ids = sample.prompt_key, sample.prompt
        shared, rest = divmod(len(ids) - 1, PAGE)
        if sample.name in self._parked:
            self._resume(sample, ahead, prefill)
            return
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

    def _resume(self, sample: Sample, ahead: int, prefill: Prefill) -> None:
        earlier, kept = self._parked.pop(sample.name)
        shared = self._prompts[sample.prompt_key].pages[: (len(sample.prompt) - 1) // PAGE]
        cached = np.concatenate([shared, kept])
        new = self.pages.take(self._own_pages(sample, ahead) - len(kept))
        ids = (sample.prompt + sample.tokens.tolist())[len(cached) * PAGE : -1]
        prefill.add(ids, new, prefill.read(cached))
        prefill.new_text.append((sample, min(earlier.position, sample.position)))
        prefill.samples.append(sample)
        self.slots.occupy(sample, np.concatenate([cached, new]))

    def _evict(self, slot: int, park: bool = False) -> Sample:
        sample, pages = self.slots.vacate(slot)
        if park and sample.name is not None:
            self._parked[sample.name] = sample, pages.copy()
        else:
            self._free(sample, pages)
        return sample

    def _free(self, sample: Sample, pages: Ints) -> None:
        self.pages.give_back(pages)
        self._prompts[sample.prompt_key].running -= 1

    def _forget_prompts(self, keep_next: bool = True) -> None:
        """Free the prompts that no sample is running on, but for the one that is next in line."""
        kept = self.waiting[0].prompt_key if keep_next and self.waiting else None
        for key in [k for k, prompt in self._prompts.items() if not prompt.running and k != kept]:
            self.pages.give_back(self._prompts.pop(key).pages)
