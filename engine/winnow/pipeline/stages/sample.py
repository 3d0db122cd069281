"""The sample stage."""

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

log = logging.getLogger(__name__)

# Cut-off samples end last, so their share early in a job is less than it will be.
_MANY_CUT_OFF, _LEAST_CUT_OFF = 0.2, 4


def sample_seed(run_seed: int, problem_id: str, index: int) -> int:
    """So that a resumed or grown run never repeats a sample. It must never change."""
    return int(digest(str(run_seed), problem_id, str(index)), 16) >> 1


class SampleStage(Stage[Request, Drawn]):
    name = "sample"

    def __init__(self, plan: Plan, run: Run) -> None:
        super().__init__(plan, run)
        assert plan.sampler
        self.backends, self._job = plan.sampler.backends(sample_worker), (job := plan.job)
        again = job.work.retry_failed or job.work.redraw_cut_off
        self.cut_off = CutOff(run, job.decoding.max_tokens, retry_failed=again)
        self.whole_groups = job.search.search == "beam"  # a problem's beams are one request
        self._continues = plan.sampler.needs.kind == "model" and not self.whole_groups
        self._served = plan.sampler.needs.kind == "api"
        self._drawn = self._at_limit = 0
        self._warned = False

    @classmethod
    def is_in(cls, plan: Plan) -> bool:
        return plan.sampler is not None

    def pack(self, samples: list[Sample]) -> Request:
        problem, config = samples[0].state.problem, self._job.prompt
        draws = []
        for sample in samples:
            draw = Draw(sample.index, sample_seed(config.seed, problem.id, sample.index))
            earlier = self._earlier(sample)
            if had := sample.paused or (earlier and self._goes_on_from(earlier) and earlier):
                ids, logprobs = had.token_ids or (), had.logprobs or ()
                draw = replace(draw, token_ids=ids, logprobs=logprobs, turns=had.turns)
                draw = replace(draw, top_logprobs=had.top_logprobs)
            elif earlier and self._served:
                draw = replace(draw, cut_off=earlier)
            draws.append(draw)
        prompt = prompt_for(problem, config)
        decoding, redraw = self._job.decoding, self._job.work.redraw_cut_off
        return Request(problem.id, prompt, draws, decoding, reply_prefix(problem), redraw=redraw)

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
                new.append((sample, one, hashes))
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
                "%d of the first %d samples reached the token limit, and cannot be kept. The same "
                "command with a higher --max-tokens %s them%s, and touches no other",
                *(self._at_limit, self._drawn, action, condition),
            )
