"""The sample stage."""

import json
import logging
from dataclasses import replace

from winnow.pipeline.cut_off import CutOff
from winnow.pipeline.stages.base import Stage, StoredCounts
from winnow.pipeline.state import Sample
from winnow.plan.build import Plan
from winnow.records import Candidate, Failure, Hashes, digest
from winnow.runtime.adapters import Drawn, sample_worker
from winnow.runtime.pool import CANCELLED
from winnow.selection.keeping import Outcome
from winnow.selection.prompts import prompt_for, reply_prefix
from winnow.selection.verdicts import verdict_of
from winnow.stages import Draw, Request
from winnow.store import Run, RunWriter
from winnow.store.partial import PartialSamples

log = logging.getLogger(__name__)

# In the manifest's notes: the settings as they stood before a limit was raised or the model's
# weights moved. Unfinished samples are stamped with these, so that they outlast such a change.
FIRST_SAMPLING = "first_sampling"
# Cut-off samples end last, so their share early in a job is less than it will be.
_MANY_CUT_OFF, _LEAST_CUT_OFF = 0.2, 4


def sample_seed(run_seed: int, problem_id: str, index: int) -> int:
    """So that a resumed or grown run never repeats a sample. It must never change."""
    return int(digest(str(run_seed), problem_id, str(index)), 16) >> 1


def _progress(sample: Candidate | None) -> tuple[int, int]:
    return (len(sample.turns), sample.tokens or 0) if sample else (0, 0)


class SampleStage(Stage[Request, Drawn]):
    name = "sample"

    def __init__(self, plan: Plan, run: Run) -> None:
        super().__init__(plan, run)
        assert plan.sampler
        self.backends, self._job = plan.sampler.backends(sample_worker), (job := plan.job)
        again = job.work.retry_failed or job.work.redraw_cut_off
        self.cut_off = CutOff(run, job.decoding.max_tokens, retry_failed=again)
        self.partial = PartialSamples(run.path)
        identity = run.manifest.notes.get(FIRST_SAMPLING, plan.sampler.identity)
        self._identity = json.dumps(identity | {"max_tokens": None}, sort_keys=True)
        self.whole_groups = job.search.search == "beam"  # a problem's beams are one request
        self._continues = plan.sampler.needs.kind == "model" and not self.whole_groups
        self._served = plan.sampler.needs.kind == "api"
        self._drawn = self._at_limit = 0
        self._warned = False

    @classmethod
    def is_in(cls, plan: Plan) -> bool:
        return plan.sampler is not None

    def screen(
        self, samples: list[Sample]
    ) -> tuple[list[Sample], list[tuple[Sample, Drawn | Failure]]]:
        for sample in samples if self._job.tools.tools else ():
            if (saved := self._saved(sample)) and saved.turns:
                sample.paused = saved
        return samples, []

    def pack(self, samples: list[Sample]) -> Request:
        problem, draws = samples[0].state.problem, list(map(self._draw, samples))
        prompt = prompt_for(problem, self._job.prompt)
        return Request(problem.id, prompt, draws, self._job.decoding, reply_prefix(problem))

    def save(self, unfinished: list[tuple[Sample, Candidate]]) -> None:
        """Store these as far as they have got. They count for nothing until they are whole."""
        stamped = []
        for sample, one in unfinished:
            if sample.paused:
                one = replace(one, thinking_format=sample.paused.thinking_format)
            saved = self._saved(sample) if one.turns else None
            if saved is None or _progress(one) > _progress(saved):
                stamped.append((one, self._stamp(sample)))
        if stamped:
            self.partial.save(stamped)

    def store(
        self, writer: RunWriter, results: list[tuple[Sample, Drawn | Failure]]
    ) -> StoredCounts:
        new: list[tuple[Sample, Candidate, Hashes]] = []
        longer: list[tuple[Sample, Candidate, Hashes]] = []
        failures, unfinished = [], []
        tokens = unstored = 0  # drawn by this job; and paid for, but in no stored sample
        for sample, result in results:
            earlier = self._earlier(sample)
            if isinstance(result, Failure):
                if result is CANCELLED:
                    continue
                failure = replace(result, problem_id=sample.state.problem.id, index=sample.index)
                if earlier:
                    unfinished.append((earlier.subject, failure))
                else:
                    failures.append(failure)
                continue
            one, hashes = result
            continued = earlier is not None and (
                self._goes_on_from(earlier) or one.origin == "continued"
            )
            had = (earlier.tokens or 0) if earlier else 0
            drawn = max(0, (one.tokens or 0) - had * continued)
            tokens += drawn
            if one.finish_reason == "cancelled":
                unstored += drawn
            elif earlier is None:
                new.append(
                    (sample, one if one.origin == "drawn" else replace(one, origin="drawn"), hashes)
                )
            else:
                unstored += 0 if continued else had
                unbroken = continued and earlier.origin != "redrawn"
                one = replace(one, origin="continued" if unbroken else "redrawn")
                longer.append((sample, one, hashes))
        writer.add_candidates([one for _, one, _ in new], [hashes for *_, hashes in new])
        writer.add_sample_failures(failures)
        if longer:
            writer.replace_candidates([one for _, one, _ in longer], [h for *_, h in longer])
        if unfinished:
            writer.add_continuation_failures(unfinished)
        if self.partial:
            self.partial.forget((sample.state.problem.id, sample.index) for sample, _ in results)

        for sample, one, (text_hash, solution_hash) in new + longer:
            verdict = verdict_of(None, graded=sample.state.problem.reference is not None)
            outcome = Outcome(one.index, one.finish_reason, one.tokens, solution_hash, verdict)
            if one.top_logprobs is not None:  # no later stage reads them, and they are large
                one = replace(one, top_logprobs=None)
            sample.fill(one, text_hash, outcome)
        self._warn_of_cut_offs([one for _, one, _ in new])
        return StoredCounts(
            len(new) + len(longer), len(failures) + len(unfinished), tokens, unstored
        )

    def finish(self, problems: int) -> None:
        """The job has ended. If it had only some of the run's problems, others may need theirs."""
        if not self.partial or problems == len(self.run.index.problem_ids):
            self.partial.clear()

    def _draw(self, sample: Sample) -> Draw:
        """It goes on from the furthest point that the sample has reached."""
        index, earlier = sample.index, self._earlier(sample)
        seed = sample_seed(self._job.prompt.seed, sample.state.problem.id, index)
        had = sample.paused
        if (saved := self._saved(sample)) and _progress(saved) > _progress(had or earlier):
            had = saved
        if had is None and earlier and (self._served or self._goes_on_from(earlier)):
            had = earlier
        if had is None:
            return Draw(index, seed)
        if self._served and not sample.paused:
            redraw = self._job.work.redraw_cut_off or earlier is None
            return Draw(index, seed, cut_off=had, redraw=redraw)
        return Draw(
            index,
            seed,
            token_ids=had.token_ids or (),
            logprobs=had.logprobs or (),
            top_logprobs=had.top_logprobs,
            start=had.extra.get("start", 0) if had.turns else 0,
            turns=had.turns,
        )

    def _saved(self, sample: Sample) -> Candidate | None:
        if (key := (sample.state.problem.id, sample.index)) not in self.partial:
            return None
        saved, limit = self.partial.get(key, self._stamp(sample)), self._job.decoding.max_tokens
        return None if saved and limit and (saved.tokens or 0) >= limit else saved

    def _stamp(self, sample: Sample) -> str:
        """A run with no candidates yet may be given another model, or other problems."""
        problem = sample.state.problem
        return digest(
            self._identity, repr(prompt_for(problem, self._job.prompt)), reply_prefix(problem)
        )

    def _earlier(self, sample: Sample) -> Candidate | None:
        """What the run holds of this sample, if a lower limit cut it off."""
        return self.cut_off.stored(sample.state.position, sample.index)

    def _goes_on_from(self, earlier: Candidate) -> bool:
        """Not after a call, since its interpreter is gone."""
        return self._continues and bool(earlier.token_ids) and not earlier.turns

    def _warn_of_cut_offs(self, candidates: list[Candidate]) -> None:
        self._drawn += len(candidates)
        self._at_limit += sum(one.finish_reason == "length" for one in candidates)
        many = self._at_limit >= max(_LEAST_CUT_OFF, _MANY_CUT_OFF * self._drawn)
        if many and not self._warned:
            self._warned = True
            continues = (self._continues or self._served) and not self._job.tools.tools
            action = "continues" if continues else "redraws"
            condition = " if the server can" if self._served and continues else ""
            log.warning(
                "%d of the first %d samples reached the token limit, and cannot be kept. The "
                "same command with a higher --max-tokens %s them%s, and leaves the other samples "
                "as they are",
                *(self._at_limit, self._drawn, action, condition),
            )
