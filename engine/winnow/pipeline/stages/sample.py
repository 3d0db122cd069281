"""The sample stage."""

from collections.abc import Sequence
from dataclasses import replace

from winnow.config.job import Job
from winnow.pipeline.stages.base import Stage, Tally
from winnow.pipeline.state import Sample
from winnow.records import Candidate, Failure, Hashes, digest
from winnow.runtime.adapters import SamplerWorker
from winnow.runtime.pool import CANCELLED
from winnow.runtime.worker import Backend, Recipe
from winnow.selection.keeping import Outcome
from winnow.selection.prompts import prompt_for, reply_prefix
from winnow.selection.verdicts import verdict_of
from winnow.stages import Draw, Request, Sampler
from winnow.store import RunWriter

Drawn = tuple[Candidate, Hashes]


def sample_seed(run_seed: int, problem_id: str, index: int) -> int:
    """So that a resumed or grown run never repeats a sample. It must never change."""
    return int(digest(str(run_seed), problem_id, str(index)), 16) >> 1


def sample_worker(recipe: Recipe[Sampler], memory: float) -> SamplerWorker[Drawn]:
    return SamplerWorker(recipe(memory), lambda candidate: (candidate, candidate.hashes))


class SampleStage(Stage[Request, Drawn]):
    name = "sample"

    def __init__(self, backends: Sequence[Backend[Request, Drawn]], job: Job) -> None:
        super().__init__(backends)
        self._job = job
        self.whole_groups = job.search.search == "beam"  # a problem's beams are one request

    def pack(self, samples: list[Sample]) -> Request:
        problem, config = samples[0].state.problem, self._job.prompt
        draws = [Draw(s.index, sample_seed(config.seed, problem.id, s.index)) for s in samples]
        prompt = prompt_for(problem, config)
        return Request(problem.id, prompt, draws, self._job.decoding, reply_prefix(problem))

    def store(self, writer: RunWriter, results: list[tuple[Sample, Drawn | Failure]]) -> Tally:
        drawn, failures, cancelled = [], [], 0
        for sample, result in results:
            if isinstance(result, Failure):
                if result is not CANCELLED:
                    problem_id = sample.state.problem.id
                    failures.append(replace(result, problem_id=problem_id, index=sample.index))
            elif result[0].finish_reason == "cancelled":
                cancelled += result[0].tokens or 0
            else:
                drawn.append((sample, *result))
        writer.add_candidates([one for _, one, _ in drawn], [hashes for _, _, hashes in drawn])
        writer.add_sample_failures(failures)

        for sample, one, (text_hash, solution_hash) in drawn:
            verdict = verdict_of(None, graded=sample.state.problem.reference is not None)
            outcome = Outcome(one.index, one.finish_reason, one.tokens, solution_hash, verdict)
            sample.fill(one, text_hash, outcome)
        tokens = sum(one.tokens or 0 for _, one, _ in drawn)
        return Tally(len(drawn), len(failures), tokens + cancelled, cancelled)
