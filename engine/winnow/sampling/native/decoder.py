"""The loop over tokens: poll what the device drew, and set it going again. It knows no text."""

import math
import time
from collections.abc import Callable

import torch

from winnow.config.sampling import DraftMode
from winnow.sampling.native.capacity import Capacity
from winnow.sampling.native.draft_policy import DraftPolicy, StepPlan
from winnow.sampling.native.pages import PAGE
from winnow.sampling.native.runner import Runner
from winnow.sampling.native.scheduler import Prefill, Scheduler
from winnow.sampling.native.slots import Index, Sample


class Decoder:
    """Add samples to `scheduler.waiting`, and take them from `ended` and `unfit`."""

    def __init__(self, runner: Runner, capacity: Capacity, draft: DraftMode) -> None:
        self.scheduler = Scheduler(capacity.slots, capacity.pages, capacity.prefill_tokens)
        self.ended: list[Sample] = []
        self.unfit: list[tuple[Sample, str]] = []  # too long for the memory, and why
        # In all: the tokens drawn, and the times that a sample's whole cache was read for them.
        self.tokens = self.full_reads = 0
        self._runner, self._steps = runner, capacity.steps
        self.top_logprobs = capacity.top_logprobs
        self._policy = DraftPolicy(draft, runner.costs, capacity.draft_view.tokens)
        self._in_flight: tuple[Index, StepPlan] | None = None

    @property
    def busy(self) -> bool:
        return self._in_flight is not None

    def poll(self) -> None:
        """Wait for the steps in flight, if there are any."""
        if self._in_flight is None:
            return
        (running, plan), self._in_flight = self._in_flight, None
        states, tokens, logprobs = self._runner.finish(len(running))
        self.scheduler.slots.record(running, states, tokens, logprobs)
        if self.top_logprobs:
            for slot, tops in zip(running, self._runner.tops(states["fresh"]), strict=True):
                self.scheduler.slots.samples[slot].tops += tops
        drawn, reads = int(states["fresh"].sum()), int(states["passes"].sum())
        self.tokens, self.full_reads = self.tokens + drawn, self.full_reads + reads
        if self._runner.ngrams and plan.least_chance is not None:
            self._policy.saw_chances(self._runner.ngrams.chances_seen())
        if plan.draft_passes:  # each read draws one token that was not drafted
            self._policy.saw_verified(drawn - reads, int(states["rejections"].sum()))
        self.ended += self.scheduler.retire()

    def launch(self, deadline: float = math.inf) -> None:
        """Fill the slots, and start the next steps. Past the deadline, no more prefills start."""
        scheduler, slots = self.scheduler, self.scheduler.slots
        cached = int(slots.state["position"][slots.state["taken"]].sum())
        depth = self._policy.depth(len(slots.samples), cached)
        ahead = self._steps * (1 + depth)
        scheduler.grow(ahead)
        for work in scheduler.refill(ahead):
            self._prefill(work)
            if time.monotonic() >= deadline:  # on a CPU, a queue of long prompts takes minutes
                break
        room = f"the {scheduler.pages.count * PAGE} tokens that there is memory for"
        self.unfit += [(s, f"the prompt and the sample outgrew {room}") for s in scheduler.too_long]
        scheduler.too_long.clear()
        if len(running := slots.running()):
            states = slots.state.take(running)
            plan = self._policy.plan(len(running), int(states["position"].sum()), depth)
            steps = min(self._steps, int((states["end"] - states["position"]).max()))
            self._runner.start(states, slots.table[running, : states["pages"].max()], steps, plan)
            self._in_flight = running, plan

    def remove(self, unwanted: Callable[[Sample], bool]) -> list[Sample]:
        self.poll()
        return self.scheduler.remove(unwanted)

    def _prefill(self, work: Prefill) -> None:
        try:
            self._runner.prefill(work)
        except torch.OutOfMemoryError:  # one prompt far longer than a prefill is meant to be
            why = f"no memory to compute {len(work.ids)} tokens at once"
            lost = self.scheduler.remove(set(work.samples).__contains__)
            self.unfit += [(sample, why) for sample in lost]
