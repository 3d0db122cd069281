"""Counting a job's work, for its progress bar, its status file and its summary."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable

from winnow.pipeline.backlog import Backlog
from winnow.pipeline.station import Stage
from winnow.stages import SamplerInfo
from winnow.store import Status

_SHOW_SECONDS = 0.5


class Meter:
    def __init__(self, backlog: Backlog, show: Callable[[Status], None], start: float) -> None:
        """`start` is when the job began, by `time.monotonic`."""
        self.status = Status(
            problems=backlog.problems,
            planned=backlog.planned,
            done=dict(backlog.done),
            tokens=backlog.tokens,
        )
        self.busy: dict[str, float] = defaultdict(float)  # workers' seconds, by stage
        self.start_up = 0.0  # seconds until the first worker of the last stage was ready
        self.cancelled_tokens = 0
        self.sampler: SamplerInfo | None = None
        self._already_finished = backlog.problems - backlog.unopened
        self._earlier_tokens = backlog.tokens
        self._counts: Counter[str] = Counter()
        self._ready: dict[str, float] = {}
        self._show = show
        self._start = start
        self._shown = -_SHOW_SECONDS

    def started(self, stage: Stage, info: SamplerInfo | None) -> None:
        self.sampler = self.sampler or info
        if stage not in self._ready:
            self.start_up = self._ready[stage] = time.monotonic() - self._start

    def count(self, stage: Stage, results: int, failures: int, tokens: int = 0) -> None:
        self._counts[stage] += results
        self.status.done[stage] += results
        self.status.failures += failures
        self.status.tokens += tokens

    def tick(self, finished: int, *, force: bool = False) -> None:
        status, now = self.status, time.monotonic() - self._start
        if force or now - self._shown >= _SHOW_SECONDS:
            self._shown = status.seconds = now
            status.problems_done = min(status.problems, self._already_finished + finished)
            spans = {stage: max(now - ready, 1e-3) for stage, ready in self._ready.items()}
            status.rates = {stage: self._counts[stage] / span for stage, span in spans.items()}
            if "sample" in spans:
                status.tokens_per_second = (status.tokens - self._earlier_tokens) / spans["sample"]
            self._show(status)
