"""The scheduler, against a cache that remembers which sequence was written to each place."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from winnow.config.sampling import Decoding
from winnow.sampling.native.admission import AdmissionLimit
from winnow.sampling.native.capacity import Capacity
from winnow.sampling.native.draft_policy import StepCosts
from winnow.sampling.native.pages import PAGE, SCRATCH
from winnow.sampling.native.scheduler import Scheduler
from winnow.sampling.native.slots import Sample, Slots
from winnow.sampling.text import resolve


def make_sample(number, prompt_length, variant, length):
    ids = [variant, *range(prompt_length - 1)]
    return Sample(ids, bytes(ids), number, resolve(Decoding()), length)


def whole_sequence(sample):
    had = sample.tokens.tolist()
    drawn = (1000 * sample.seed + 100 + i for i in range(len(had), sample.limit))
    return [*sample.prompt, *had, *drawn]


def next_turn(sample, number, dropped, added, length):
    """As after a tool call: its last tokens may go, and a result follows."""
    tokens = np.append(sample.tokens[: -dropped or None], [-number] * added).astype(np.int32)
    logprobs = np.zeros(len(tokens), np.float32)
    return replace(
        sample, seed=number, tokens=tokens, logprobs=logprobs, limit=len(tokens) + length
    )


class Device:
    def __init__(self):
        self.cache = {}  # place -> the sequence up to and with the token stored there

    def prefill(self, work):
        sequences, tokens = [], iter(zip(work.ids, work.places, strict=True))
        for segment, (length, parent) in enumerate(zip(work.lengths, work.parents, strict=True)):
            if segment in work.cached:
                places = [page * PAGE + at for page in work.cached[segment] for at in range(PAGE)]
                sequences.append(tuple(self.cache[place][-1] for place in places))
                continue
            sequence = sequences[parent] if parent >= 0 else ()
            for _ in range(length):
                token, place = next(tokens)
                self.cache[place] = sequence = (*sequence, token)
            sequences.append(sequence)
        for source, target in work.copies:
            for offset in range(PAGE):
                self.cache[target * PAGE + offset] = self.cache.get(source * PAGE + offset)

    def decode(self, slots, ahead):
        """As with drafts, each sample writes as far ahead as it may, and keeps only some."""
        running = slots.running()
        states, drawn = slots.state[running], np.zeros((len(running), ahead), np.int32)
        for row, (slot, state) in enumerate(zip(running, states, strict=True)):
            sequence, first = tuple(whole_sequence(slots.samples[slot])), state["position"]
            assert state["context"][0] == sequence[first]
            positions = range(first, min(first + ahead, state["end"]))
            state["fresh"] = fresh = max(1, len(positions) - row % 3)
            for position in positions:
                kept = position < first + fresh
                self.cache[self.place(slots, slot, position)] = kept and sequence[: position + 1]
            drawn[row, :fresh] = sequence[first + 1 :][:fresh]
            state["position"] += fresh
            state["context"][0] = drawn[row, fresh - 1]
        states["alive"] = states["position"] < states["end"]
        slots.record(running, states, drawn, np.zeros(drawn.shape, np.float32))
        for slot in running:  # after all the writes, so that one onto another's page shows
            sequence = tuple(whole_sequence(slots.samples[slot]))
            for position in range(slots.state["position"][slot]):
                assert self.cache[self.place(slots, slot, position)] == sequence[: position + 1]

    def place(self, slots, slot, position):
        assert position // PAGE < slots.state["pages"][slot]
        return int(slots.table[slot, position // PAGE]) * PAGE + position % PAGE


def check_every_page_has_one_owner(scheduler):
    slots, pages = scheduler.slots, scheduler.pages
    owned = [pages._stack[: pages.free], *(p.pages for p in scheduler._prompts.values())]
    owned += [kept for _, kept in scheduler._parked.values()]
    for slot, sample in slots.samples.items():
        shared, held = slots.state[["shared", "pages"]][slot]
        owned.append(slots.table[slot, shared:held])
        prompt = scheduler._prompts[sample.prompt_key]
        assert slots.table[slot, :shared].tolist() == prompt.pages[:shared].tolist()
    assert sorted(np.concatenate(owned)) == list(range(SCRATCH + 1, pages.count + 1))


requests = st.tuples(
    st.sampled_from([1, 2, 16, 17, 18, 33, 40]),
    st.integers(0, 1),
    st.lists(st.integers(1, 70), min_size=1, max_size=5),
)


@settings(max_examples=150)
@given(
    slots=st.integers(1, 17),
    pages=st.integers(1, 30),
    aheads=st.lists(st.sampled_from([3, 8, 20]), min_size=1, max_size=3),
    prefill_tokens=st.sampled_from([1, 50, 1000]),
    events=st.lists(st.lists(requests, max_size=3) | st.sets(st.integers(0, 20)), max_size=8),
    turns=st.lists(
        st.tuples(*(st.integers(low, 40) for low in (0, 1, 1))) | st.none(), max_size=12
    ),
)
def test_no_page_is_leaked_or_shared_wrongly(slots, pages, aheads, prefill_tokens, events, turns):
    """An event is a list of requests to submit, or a set of samples to cancel.

    `turns` says of each named sample that ends how it goes on, or that it never comes back.
    """
    scheduler, device = Scheduler(slots, pages, prefill_tokens), Device()
    submitted, finished, cancelled, paused = [], [], [], []
    for ahead in aheads * 3000:
        event = events.pop(0) if events else []
        if isinstance(event, set):
            cancelled += scheduler.remove(lambda s, event=event: s.seed in event)
        else:
            for prompt_length, variant, lengths in event:
                for length in lengths:
                    submitted.append(make_sample(len(submitted), prompt_length, variant, length))
                    submitted[-1].name = len(submitted) if length % 3 else None
                    scheduler.waiting.append(submitted[-1])
        scheduler.grow(ahead)
        for work in scheduler.refill(ahead):
            device.prefill(work)
        check_every_page_has_one_owner(scheduler)
        if not (events or scheduler.slots.samples or paused):
            break
        device.decode(scheduler.slots, ahead)
        if paused and turns and (turn := turns.pop()):
            submitted.append(next_turn(paused[0], len(submitted), *turn))
            scheduler.waiting.appendleft(submitted[-1])
            events.append([])
        ended = scheduler.retire()
        finished, paused = finished + ended, paused[1:] + [one for one in ended if one.name]

    for sample in submitted:
        scheduler.unpark(sample.name)
    scheduler.grow(1)
    assert scheduler.pages.free == pages
    assert sorted(map(id, finished + cancelled + scheduler.too_long)) == sorted(map(id, submitted))
    for sample in finished:
        last = 1000 * sample.seed + 100 + sample.limit - 1
        assert (len(sample.tokens), sample.tokens[-1]) == (sample.limit, last)
    for sample in scheduler.too_long:  # one page more holds the end of the prompt
        assert sample.end > (pages - 1) * PAGE


def test_a_parked_sample_keeps_its_pages_until_running_ones_need_them():
    scheduler, device, computed = Scheduler(2, 12, 1000), Device(), []

    def run(sample):
        scheduler.waiting.append(sample)
        while not scheduler.retire():
            scheduler.grow(8)
            for work in scheduler.refill(8):
                computed.append(len(work.ids))
                device.prefill(work)
            device.decode(scheduler.slots, 8)
        return sample

    first = run(replace(make_sample(0, 33, 0, 4 * PAGE), name="a"))
    assert scheduler.slots.free == 2
    second = run(next_turn(first, 1, 0, 5, 2 * PAGE - 5))
    run(make_sample(2, 1, 1, 6 * PAGE))  # four pages are free, so it takes the last two
    run(next_turn(second, 3, 0, 5, 1))
    assert computed == [32, 5, 0, 2 * PAGE + 5] and not scheduler.preemptions


def test_a_preempted_sample_waits_until_it_can_run_for_a_while():
    """Its 40 pages are costly to compute, so the running sample must have ten more to grow into."""
    for pages, restarts in ((51, False), (52, True)):
        scheduler, preempted = Scheduler(2, pages, 4096), make_sample(1, 1, 1, 2000)
        preempted.tokens, preempted.has_run = np.zeros(40 * PAGE, np.int32), True
        preempted.logprobs = np.zeros(40 * PAGE, np.float32)
        scheduler.waiting += [make_sample(0, 1, 0, 2000), preempted]
        list(scheduler.refill(1))
        assert (preempted in scheduler.slots.samples.values()) == restarts


def test_a_job_is_asked_for_as_many_samples_as_the_cache_holds():
    """Qwen3-8B on an H100, with a limit of 40,000 tokens."""
    capacity = Capacity(700, 23_000, 8, 16384, (8, 64, 256, 700))
    costs = StepCosts({8: 6e-3, 64: 6e-3, 256: 7e-3, 700: 17e-3}, cached_token=5.5e-8)
    admission = AdmissionLimit(capacity, costs, 40_000)
    assert (admission.slots, admission.cheap_slots) == (36, 24)
    short = make_sample(0, 2, 0, 2000)
    short.tokens = np.zeros(2000, np.int32)
    admission.ended(short)
    admission.update(Slots(1))
    assert (admission.slots, admission.cheap_slots) == (306, 169)
