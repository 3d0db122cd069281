"""Counting a job's work, for its progress bar, its summary and its session in the manifest."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from winnow.pipeline.backlog import Backlog
from winnow.pipeline.stages.base import StoredCounts
from winnow.store import RunWriter, Status

_SHOW_SECONDS = 0.5


@dataclass
class _BackendUse:
    stage: str
    backend: str
    workers: int = 0  # that started, with replacements
    results: int = 0
    used: list[dict[str, Any]] = field(default_factory=list)  # each distinct report of theirs


class Meter:
    def __init__(
        self, backlog: Backlog, writer: RunWriter, show: Callable[[Status], None], start: float
    ) -> None:
        """`start` is when the job began, by `time.monotonic`."""
        self.status = Status(
            problems=backlog.problems,
            planned=backlog.planned,
            done=dict(backlog.done),
            tokens=backlog.tokens,
        )
        self.busy: dict[str, float] = defaultdict(float)  # workers' seconds, by stage
        self.tokens_a_full_read: float | None = None  # if the sampler counts them
        self._writer, self._show, self._start = writer, show, start
        self._began = datetime.fromtimestamp(time.time() - time.monotonic() + start, UTC)
        self._session = len(writer.manifest.sessions)  # its place there
        self._already_finished = backlog.problems - backlog.unopened
        self._earlier_tokens = backlog.tokens
        self._cancelled_tokens = self._gpus = 0
        self._uses: dict[tuple[str, str], _BackendUse] = {}
        self._counts: Counter[str] = Counter()
        self._ready: dict[str, float] = {}  # when each stage got its first worker
        self._shown = -_SHOW_SECONDS

    @property
    def seconds(self) -> dict[str, float]:
        start_up = max(self._ready.values(), default=0.0)
        return {"all": time.monotonic() - self._start, "start-up": start_up, **self.busy}

    def started(self, stage: str, backend: str, used: Mapping[str, Any]) -> None:
        self._ready.setdefault(stage, time.monotonic() - self._start)
        use = self._uses.setdefault((stage, backend), _BackendUse(stage, backend))
        use.workers += 1
        if used and used not in use.used:
            use.used.append(dict(used))

    def count(self, stage: str, backend: str, counts: StoredCounts) -> None:
        self._counts[stage] += counts.stored
        self._cancelled_tokens += counts.cancelled_tokens
        self.status.done[stage] += counts.stored
        self.status.failures += counts.failures
        self.status.tokens += counts.tokens
        if counts.stored and (use := self._uses.get((stage, backend))):
            use.results += counts.stored
            if use.results == counts.stored:  # so that a killed job still says what made its rows
                self.save_session()

    def tick(self, finished: int, gpus: int = 0, *, force: bool = False) -> None:
        status, now = self.status, time.monotonic() - self._start
        self._gpus = max(self._gpus, gpus)
        if force or now - self._shown >= _SHOW_SECONDS:
            self._shown = status.seconds = now
            status.problems_done = min(status.problems, self._already_finished + finished)
            spans = {stage: max(now - ready, 1e-3) for stage, ready in self._ready.items()}
            status.rates = {stage: self._counts[stage] / span for stage, span in spans.items()}
            if "sample" in spans:
                drawn = status.tokens + status.tokens_in_flight - self._earlier_tokens
                status.tokens_per_second = drawn / spans["sample"]
            self._show(status)

    def save_session(self) -> None:
        """A job whose workers did nothing leaves none."""
        if not self.busy:
            return
        drew = [use for use in self._uses.values() if use.stage == "sample" and use.results]
        session = {
            "started": self._began.isoformat(timespec="seconds"),
            "seconds": {name: round(value, 3) for name, value in self.seconds.items()},
            "gpus": self._gpus,
            "cancelled_tokens": self._cancelled_tokens,
            "tokens_a_full_read": self.tokens_a_full_read,
            "sampler": {"backend": drew[-1].backend, **(drew[-1].used or [{}])[0]}
            if drew
            else None,
            "workers": [asdict(use) for use in self._uses.values()],
        }
        self._writer.manifest.sessions[self._session :] = [session]
        self._writer.save_manifest()
