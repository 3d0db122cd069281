"""A sampler that hands back stored samples, so that the rest of a job is measured alone."""

import heapq
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from harness import read_rows
from winnow.plan.samplers import SamplerPlan
from winnow.records import Candidate, Failure, Key
from winnow.runtime.placement import Needs
from winnow.stages import Request, Sampler, SamplerInfo

HEADER = "<|start_header_id|>assistant<|end_header_id|>\n\n"
LONGEST = 2048  # where the stored samples were cut off


@dataclass(frozen=True)
class Stored:
    id: str
    problem: str
    answer: str
    samples: list[tuple[str, int]]  # (text, tokens)


def stored(name: str = "math500_llama31_8b_n32") -> list[Stored]:
    return [
        Stored(row["unique_id"], row["problem"], row["answer"], list(samples))
        for row in read_rows(f"candidates/{name}.jsonl.gz")
        for texts in [(text.removeprefix(HEADER) for text in row["completions"])]
        for samples in [zip(texts, row["completion_tokens"], strict=True)]
    ]


def as_candidate(key: Key, text: str, tokens: int) -> Candidate:
    return Candidate(*key, text, "length" if tokens >= LONGEST else "stop", tokens)


def plan(recipe: Callable[[float], Sampler]) -> SamplerPlan:
    return SamplerPlan(
        recipe, {"model": {"name": "replay"}}, "replay", "a benchmark", Needs("model")
    )


@dataclass
class SlotSampler:
    """An engine with so many slots, each drawing a token a step, on a clock of its own."""

    source: Callable[[Key], Candidate | Failure]
    slots: int
    steps_a_call: int = 16
    step: int = 0
    busy: list[int] = field(default_factory=list)  # slots in use, at each step
    begun: dict[str, int] = field(default_factory=dict)  # the step of each problem's first token
    _waiting: deque[Key] = field(default_factory=deque)
    _running: list[tuple[int, Key, int]] = field(default_factory=list)  # (end, key, start)
    _done: list[Candidate | Failure] = field(default_factory=list)

    @property
    def info(self) -> SamplerInfo:
        return SamplerInfo("replay", self.slots)

    def submit(self, requests: Sequence[Request]) -> None:
        self._waiting.extend((r.problem_id, draw.index) for r in requests for draw in r.draws)

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        for _ in range(self.steps_a_call):
            while self._waiting and len(self._running) < self.slots:
                key = self._waiting.popleft()
                self.begun.setdefault(key[0], self.step)
                tokens = getattr(self.source(key), "tokens", 1)
                heapq.heappush(self._running, (self.step + tokens, key, self.step))
            self.busy.append(len(self._running))
            self.step += 1
            while self._running and self._running[0][0] <= self.step:
                self._done.append(self.source(heapq.heappop(self._running)[1]))
        done, self._done = self._done, []
        return done

    def cancel(self, keys: Collection[Key]) -> None:
        spent = {key: 0 for key in self._waiting if key in keys}
        spent |= {key: self.step - start for _, key, start in self._running if key in keys}
        self._waiting = deque(key for key in self._waiting if key not in spent)
        self._running = sorted(entry for entry in self._running if entry[1] not in spent)
        self._done += [Candidate(*key, "", "cancelled", tokens) for key, tokens in spent.items()]

    def close(self) -> None:
        pass
