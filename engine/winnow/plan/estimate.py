"""What a job would draw and cost, without doing it."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from winnow.config.job import Job
from winnow.ingest.held import HeldProblems
from winnow.ingest.reading import JobProblems, Source, spooled
from winnow.pipeline.cut_off import CutOff
from winnow.plan.limits import assumed_limit, with_token_limit
from winnow.records import Problem
from winnow.remote.calls import guess_tokens
from winnow.selection.overlap.review import FILE
from winnow.selection.prompts import prompt_for
from winnow.store import Run, is_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Estimate:
    """Upper bounds, but for the prompts' tokens, which are guessed from their length."""

    samples: int
    input_tokens: int
    output_tokens: int
    cost: float | None


def estimate(problems: Source, out: str | Path, job: Job) -> Estimate:
    job, drawn = with_token_limit(job, Path(out)), Counter[str]()
    if is_run(out):
        run = Run(out)
        cut_off = CutOff(run, job.decoding.max_tokens, retry_failed=job.work.retry_failed).flags
        held = run.table("candidates", ["problem_id", "index"])
        held = held if cut_off is None else held.filter(~cut_off)
        drawn.update(held.filter(pc.field("index") < job.stopping.n)["problem_id"].to_pylist())
    samples = input_tokens = 0
    for problem in _wanted(JobProblems(problems, job, out), out):
        prompt, missing = prompt_for(problem, job.prompt), job.stopping.n - drawn[problem.id]
        texts = [prompt] if isinstance(prompt, str) else [turn.content for turn in prompt]
        samples += missing
        input_tokens += missing * sum(map(guess_tokens, texts))
    if job.tools.tools:
        log.warning("an API reads a sample again after each tool call: that is not counted here")
    if (limit := job.decoding.max_tokens) is None:
        limit = assumed_limit(job)
        log.warning("with no --max-tokens, a sample is counted at %s tokens", f"{limit:,}")
    output_tokens = samples * limit
    output_tokens = min(output_tokens, job.stopping.token_budget or output_tokens)
    cost = job.remote.cost(input_tokens, output_tokens)
    return Estimate(samples, input_tokens, output_tokens, cost)


def _wanted(source: JobProblems, out: str | Path) -> Iterator[Problem]:
    """Under the ids that the run knows them by."""
    held = HeldProblems(Run(out) if is_run(out) else None)
    with spooled(source) as spool:
        source.choose(spool, held)
        for batch in source.chosen(spool, held):
            yield from (one for one, wanted in batch if wanted and one.id not in held.dropped)
    source.tell(f"by the job, in {Path(out) / FILE}")
