"""How many samples to ask a job for. The cache holds far fewer long samples than there are slots.

A sample that waits in one sampler cannot run on the job's other GPUs.
"""

from bisect import bisect_right

from winnow.sampling.native.capacity import Capacity
from winnow.sampling.native.draft_policy import StepCosts, cpu_cost
from winnow.sampling.native.pages import PAGE
from winnow.sampling.native.slots import Sample, Slots

# A running sample holds about 25% of --max-tokens (measured on recorded runs).
_LIMIT_HELD = 0.25
# It holds more than half of the mean length, since long samples stay in flight for longer.
_LENGTH_HELD = 0.6
# More samples are cheap until a step takes this many times as long as the step of one sample.
_CHEAP = 3


class AdmissionLimit:
    def __init__(self, capacity: Capacity, costs: StepCosts, longest: int) -> None:
        self._capacity, self._costs = capacity, costs
        self._guess = max(1.0, _LIMIT_HELD * longest)
        self._ended = self._tokens = 0
        self._fit(self._guess)

    def ended(self, sample: Sample) -> None:
        self._ended += 1
        self._tokens += len(sample.tokens)

    def update(self, slots: Slots) -> None:
        """Short samples end first, so the tokens of those still running count too."""
        running = int(slots.state["drawn"][slots.state["taken"]].sum())
        if self._ended:
            mean = (self._tokens + running) / self._ended
            self._fit(min(self._guess, max(1.0, _LENGTH_HELD * mean)))

    def _fit(self, held: float) -> None:
        """For samples that hold so many tokens of the cache on average."""
        capacity, costs = self._capacity, self._costs
        self.slots = max(1, min(capacity.slots, int(capacity.pages * PAGE / held)))

        def seconds(samples: int) -> float:
            if not costs.plain:
                return float(cpu_cost(samples))
            rows = min(size for size in costs.plain if size >= samples)
            return costs.plain[rows] + samples * held * costs.cached_token

        counts = range(1, self.slots + 1)
        self.cheap_slots = bisect_right(counts, _CHEAP * seconds(1), key=seconds)
