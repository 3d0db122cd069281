"""The scheduler, against a cache that remembers which sequence was written to each place."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from winnow.config.sampling import Decoding
from winnow.sampling.native.pages import PAGE, SCRATCH
from winnow.sampling.native.scheduler import Scheduler
from winnow.sampling.native.slots import Sample
from winnow.sampling.text import Prompt, Reply, resolve
from winnow.stages import Draw, Request


def make_sample(number, prompt_length, variant, length):
    ids = [variant, *range(prompt_length - 1)]
    draw = Draw(number, seed=number, length=length)
    request = Request("p", "", [draw], Decoding())
    prompt = Prompt(request, ids, resolve(Decoding()), False, SimpleNamespace(context=1000))
    return Sample(Reply(prompt, draw), bytes(ids))


def whole_sequence(sample):
    draw = sample.reply.draw
    return sample.reply.prompt.ids + [1000 * draw.seed + 100 + i for i in range(draw.length)]


class Device:
    def __init__(self):
        self.cache = {}  # place -> the sequence up to and with the token stored there

    def prefill(self, work):
        sequences, tokens = [], iter(zip(work.ids, work.places, strict=True))
        for length, parent in zip(work.lengths, work.parents, strict=True):
            sequence = sequences[parent] if parent >= 0 else ()
            for _ in range(length):
                token, place = next(tokens)
                self.cache[place] = sequence = (*sequence, token)
            sequences.append(sequence)
        for source, target in work.copies:
            for offset in range(PAGE):
                self.cache[target * PAGE + offset] = self.cache.get(source * PAGE + offset)

    def decode(self, slots, steps):
        running = slots.running()
        drawn = np.full((steps, len(running)), -1)
        for row, slot in enumerate(running):
            state, sequence = slots.state[slot], tuple(whole_sequence(slots.samples[slot]))
            assert state["token"] == sequence[state["position"]]
            positions = range(state["position"], min(state["position"] + steps, state["end"]))
            for step, position in enumerate(positions):
                self.cache[self.place(slots, slot, position)] = sequence[: position + 1]
                drawn[step, row] = sequence[position + 1]
        alive = slots.state["position"][running] + steps < slots.state["end"][running]
        slots.record(running, drawn, np.zeros(drawn.shape, np.float32), alive)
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
    steps=st.sampled_from([3, 8, 20]),
    prefill_tokens=st.sampled_from([1, 50, 1000]),
    events=st.lists(st.lists(requests, max_size=3) | st.sets(st.integers(0, 20)), max_size=8),
)
def test_no_page_is_leaked_or_shared_wrongly(slots, pages, steps, prefill_tokens, events):
    """An event is a list of requests to submit, or a set of samples to cancel."""
    scheduler, device = Scheduler(slots, pages, steps, prefill_tokens), Device()
    submitted, finished, cancelled = [], [], []
    for _ in range(3000):
        event = events.pop(0) if events else []
        if isinstance(event, set):
            cancelled += scheduler.remove(lambda s, event=event: s.reply.draw.index in event)
        else:
            for prompt_length, variant, lengths in event:
                for length in lengths:
                    submitted.append(make_sample(len(submitted), prompt_length, variant, length))
                    scheduler.waiting.append(submitted[-1])
        scheduler.grow()
        for work in scheduler.refill():
            device.prefill(work)
        check_every_page_has_one_owner(scheduler)
        if not (events or scheduler.slots.samples):
            break
        device.decode(scheduler.slots, steps)
        finished += scheduler.retire()

    assert scheduler.pages.free == pages
    assert sorted(map(id, finished + cancelled + scheduler.too_long)) == sorted(map(id, submitted))
    for sample in finished:
        assert sample.reply.prompt.ids + sample.tokens.tolist() == whole_sequence(sample)
    for sample in scheduler.too_long:  # one page more holds the end of the prompt
        assert sample.end > (pages - 1) * PAGE
