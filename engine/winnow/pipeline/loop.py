"""The job loop. Every result is stored before anything else is done with it."""

from collections.abc import Iterable
from typing import Literal

from winnow.config.job import Job
from winnow.pipeline.backlog import Backlog, Wants
from winnow.pipeline.fleet import Event, Fleet, Returned, Started
from winnow.pipeline.inputs import Inputs
from winnow.pipeline.lanes import LabelLane, Lane, Results, SampleLane, by_owner
from winnow.pipeline.meter import Meter
from winnow.pipeline.progress import Item, Progress
from winnow.pipeline.scheduler import Scheduler
from winnow.pipeline.station import Stage
from winnow.records import Candidate, Check, Failure, Score
from winnow.selection.keeping import Outcome, flaw_before_scoring
from winnow.store import RunWriter

# Sampling pauses when so many bytes of candidates wait for labels. It also ends a turn.
_WAITING_BYTES = 32 << 20
_TURN_BYTES = 400 << 20


class JobLoop:
    def __init__(
        self,
        job: Job,
        wants: Wants,
        backlog: Backlog,
        scheduler: Scheduler,
        fleet: Fleet,
        writer: RunWriter,
        meter: Meter,
    ) -> None:
        self._job, self._wants, self._backlog, self._scheduler = job, wants, backlog, scheduler
        self._fleet, self._writer, self._meter = fleet, writer, meter
        inputs = Inputs(job)
        self._sample = SampleLane(fleet, inputs.to_sample)
        self._check = LabelLane("check", fleet, inputs.to_check)
        self._score = LabelLane("score", fleet, inputs.to_score)
        self._lanes: dict[Stage, Lane] = {
            lane.stage: lane for lane in (self._sample, self._check, self._score)
        }
        self._staffed: set[Stage] = set()

    def run(self) -> None:
        while self._admit():
            self._fleet.staff(self._stages_to_staff())
            for lane in self._lanes.values():
                lane.dispatch()
            for event in self._fleet.wait(0.2):
                self._handle(event)
            self._meter.tick(self._scheduler.finished)

    def _admit(self) -> bool:
        """Take on work while there is room for it. False when none is left anywhere."""
        n = self._job.stopping.n
        limit = _TURN_BYTES if self._fleet.takes_turns else _WAITING_BYTES
        room = self._sample.room((self._backlog.unopened + 1) * n)
        # A problem's beams must be one request. Other samples are split only to fit a worker.
        most = n if self._job.search.search == "beam" else self._sample.slots or 1
        while room > 0 and self._check.size + self._score.size < limit:
            if not (items := self._scheduler.next(most)):
                break
            if items[0].candidate is None:
                self._sample.put(items)
                room -= len(items)
            else:
                self._advance(items)
        return any(lane.pending for lane in self._lanes.values())

    def _stages_to_staff(self) -> set[Stage]:
        """A model is loaded once it has work, or as soon as it is sure to get some."""
        staffed = self._staffed
        if not self._fleet.takes_turns:
            staffed |= {stage for stage, lane in self._lanes.items() if lane.pending}
            if "sample" in staffed and self._wants.scorer:
                staffed.add("score")
        elif self._sample.pending and not ("score" in staffed and self._score.pending):
            staffed = (staffed - {"score"}) | {"sample"}
        elif self._score.pending and not self._check.pending:
            staffed = (staffed - {"sample"}) | {"score"}
        # Checkers start quickly, so they wait for a sampler and leave it the cores until then.
        if self._wants.checker and (self._sample.slots or self._check.pending):
            staffed.add("check")
        self._staffed = staffed
        return set(staffed)

    def _handle(self, event: Event) -> None:
        if isinstance(event, Started):
            self._meter.started(event.stage, event.info)
        elif isinstance(event, Returned):
            self._meter.busy[event.stage] += event.seconds
        if results := self._lanes[event.stage].handle(event):
            if event.stage == "sample":
                self._sampled(results)
            else:
                self._labelled(event.stage, results)
            self._advance(item for item, _ in results)

    def _sampled(self, results: Results) -> None:
        returned = [(item, one) for item, one in results if isinstance(one, Candidate)]
        drawn = [(item, one) for item, one in returned if one.finish_reason != "cancelled"]
        failures = [one for _, one in results if isinstance(one, Failure)]
        hashes = [(item.text_hash, item.solution_hash) for item, _ in drawn]
        self._writer.add_candidates([candidate for _, candidate in drawn], hashes)
        self._writer.add_sample_failures(failures)

        checked, scored = self._wants.checker is not None, self._wants.scorer is not None
        for item, one in drawn:
            item.candidate, item.strikes = one, 0
            item.needs_check, item.needs_score = checked, scored
            item.outcome = Outcome(one.index, one.finish_reason, one.tokens, item.solution_hash)
            if item.owner.problem.reference is not None:
                item.outcome.verdict = "undecided"
        for item, _ in results:
            item.owner.drawing.remove(item.index)
        tokens = sum(candidate.tokens or 0 for _, candidate in returned)
        self._scheduler.spent(len(results), tokens)
        self._meter.cancelled_tokens += tokens - sum(one.tokens or 0 for _, one in drawn)
        self._meter.count("sample", len(drawn), len(failures), tokens)

    def _labelled(self, stage: Literal["check", "score"], results: Results) -> None:
        maker = self._wants.checker if stage == "check" else self._wants.scorer
        labels = [((i.owner.problem.id, i.index, i.text_hash), label) for i, label in results]
        self._writer.add_labels(stage, str(maker), labels)

        failures = 0
        for item, label in results:
            item.strikes = 0
            if stage == "check":
                item.needs_check = False
                item.owner.checking -= 1
            else:
                item.needs_score = False
            if isinstance(label, Check) and item.outcome:
                item.outcome.answer_key = label.answer_key
                if item.outcome.verdict is not None:
                    item.outcome.verdict = label.verdict or "undecided"
            elif isinstance(label, Score) and item.outcome:
                item.outcome.score = label.value
            else:
                failures += 1
        self._meter.count(stage, len(results) - failures, failures)

    def _advance(self, items: Iterable[Item]) -> None:
        """Send each item on to the next stage that it needs."""
        for progress, group in by_owner(items).items():
            was_stopped = progress.stopped
            if unchecked := [item for item in group if item.needs_check]:
                progress.checking += len(unchecked)
                self._check.put(unchecked)
            for item in group:
                if not item.needs_check:
                    self._after_check(progress, item)
            if progress.stopped and not was_stopped:
                self._sample.cancel(progress)
            if progress.to_score and not progress.drawing and not progress.checking:
                self._release_for_scoring(progress)
            if len(unchecked) < len(group):
                self._scheduler.changed(progress)

    def _after_check(self, progress: Progress, item: Item) -> None:
        outcome = item.outcome
        if outcome and self._wants.score_only_correct and flaw_before_scoring(outcome):
            item.needs_score = False
        if not item.told and not (
            outcome and item.needs_score and progress.waits_for_score(outcome)
        ):
            item.told = True
            progress.untold -= 1
            progress.tell(item.index, outcome)
        if item.needs_score:
            progress.to_score.append(item)
        else:
            progress.live -= 1

    def _release_for_scoring(self, progress: Progress) -> None:
        held, progress.to_score = progress.to_score, []
        wanted = sorted((i for i in held if progress.counts(i.index)), key=lambda i: i.index)
        progress.live -= len(held) - len(wanted)
        if wanted:
            self._score.put(wanted)
