"""What each stage is handed for a problem's items."""

from collections.abc import Sequence
from dataclasses import replace

from winnow.config.job import Job
from winnow.pipeline.progress import Item, Progress
from winnow.records import Group, digest
from winnow.selection.prompts import prompt_for, reply_prefix
from winnow.stages import Draw, Request


def sample_seed(run_seed: int, problem_id: str, index: int) -> int:
    """So that a resumed or grown run never repeats a sample. It must never change."""
    return int(digest(str(run_seed), problem_id, str(index)), 16) >> 1


class Inputs:
    def __init__(self, job: Job) -> None:
        self._job = job

    def to_sample(self, progress: Progress, indices: list[int]) -> Request:
        problem, config = progress.problem, self._job.prompt
        draws = [Draw(index, sample_seed(config.seed, problem.id, index)) for index in indices]
        prompt = prompt_for(problem, config)
        return Request(problem.id, prompt, draws, self._job.decoding, reply_prefix(problem))

    def to_check(self, items: Sequence[Item]) -> Group:
        problem = items[0].owner.problem
        candidates = [item.candidate for item in items if item.candidate]
        prefix = reply_prefix(problem)
        cut_off = [candidate.finish_reason != "stop" for candidate in candidates]
        return Group(problem, [prefix + candidate.text for candidate in candidates], cut_off)

    def to_score(self, items: Sequence[Item]) -> Group:
        problem = items[0].owner.problem
        candidates = [item.candidate for item in items if item.candidate]
        whole, prefix = self._job.work.score_reasoning, reply_prefix(problem)
        texts = [prefix + (one.full_text if whole else one.text) for one in candidates]
        return Group(replace(problem, extra={}), texts)
