"""`winnow generate --from`: a job whose samples are new problems, and the file of those to keep."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import chain
from pathlib import Path

import numpy as np

from winnow.config.job import Job
from winnow.data import read_problems, write_rows
from winnow.errors import BudgetSpent, InputError, WinnowError
from winnow.pipeline.estimate import Estimate, estimate
from winnow.pipeline.execute import OnProgress
from winnow.pipeline.run import run_job
from winnow.plan.resume import resumed
from winnow.records import MALFORMED, Candidate, Problem
from winnow.remote.ledger import Spend, read_spend
from winnow.reports.summary import summarise
from winnow.selection.exclusion import Exclusion
from winnow.selection.outputs import check_output
from winnow.selection.overlap.review import file_beside
from winnow.selection.overlap.twins import twin_keys
from winnow.store import Run
from winnow.store.mirror import writable
from winnow.urls import place_of

SEED_ID = "seed_id"


@dataclass
class Generated:
    out: str
    run: str  # the folder that holds every reply
    count: int = 0  # problems written
    left_out: dict[str, int] = field(default_factory=dict)  # replies, by why
    failures: dict[str, int] = field(default_factory=dict)
    spend: Spend | None = None
    stopped: str | None = None  # by a spending limit
    complete: bool = True

    def __str__(self) -> str:
        found = f"{self.count:,} new problems in" if self.count else "no new problem to write to"
        lines = [f"{found} {self.out}; every reply is in {self.run}"]
        lines += (f"left out: {count:,} ({why})" for why, count in self.left_out.items())
        lines += (f"failed: {count:,} ({what})" for what, count in self.failures.items())
        lines += [f"spent: {self.spend}" if self.spend else "", self.stopped or ""]
        return "\n".join(filter(None, lines))


def generate_from(
    seeds: str, out: str, job: Job, on_progress: OnProgress | None = None
) -> Generated:
    def rows(folder: Path, job: Job) -> Iterator[dict[str, str]]:
        try:
            run_job(_seeds(seeds, job), folder, job, on_progress, check=False)
        except BudgetSpent as error:  # what was paid for is written
            done.stopped = str(error)
        summary = summarise(run := Run(folder))
        done.failures, done.spend = summary.failures, next(iter(read_spend(folder).values()), None)
        done.complete = summary.complete and not done.stopped
        yield from _new_rows(run, job, done)
        if not done.count:
            raise WinnowError(f"{done}\n{summary.first_failure or ''}".rstrip())

    with _planned(seeds, out, job) as (folder, planned):
        done = Generated(out, f"{place_of(out)}.run")
        write_rows(out, rows(folder, planned))  # which refuses a bad name before it asks for a row
    return done


def estimate_generating(seeds: str, out: str, job: Job) -> Estimate:
    with _planned(seeds, out, job, dry_run=True) as (folder, job):
        return estimate(_seeds(seeds, job), folder, job)


@contextmanager
def _planned(
    seeds: str, out: str, job: Job, *, dry_run: bool = False
) -> Iterator[tuple[Path, Job]]:
    if not (place := place_of(out)).suffix:
        raise InputError(f"--out {out} must name a file, such as new.jsonl")
    check_output(place, [seeds, *job.excluding.exclude])
    prompt = (files("winnow.data.generate") / "new_problem.txt").read_text("utf-8").strip()
    with writable(place.with_name(f"{place.name}.run"), dry_run=dry_run) as folder:
        job = resumed(job, "run", folder)
        yield folder, job.updated(prompt=job.given.get("prompt", prompt))


def _seeds(source: str, job: Job) -> Iterator[Problem]:
    """Without their references, nor what tells a model how to solve them."""
    for seed in read_problems(source, job.data):
        turns = [turn.content for turn in seed.history if turn.role != "system"]
        yield Problem(seed.id, "\n\n".join([*turns, seed.text]))


def _new_rows(run: Run, job: Job, done: Generated) -> Iterator[dict[str, str]]:
    """A larger -n adds to the end of the file, and changes no row before it."""
    indices, left_out = run.index.slots & 0xFFFFFFFF, Counter[str]()
    rows = run.index.rows[np.argsort(indices, kind="stable")][: (indices < job.stopping.n).sum()]
    written = []
    for reply in run.iter_candidates(rows):
        if flaw := _flaw(reply):
            left_out[flaw] += 1
        else:
            name = f"{reply.problem_id}#{reply.index}"
            written.append(Problem(name, reply.text.strip(), extra={SEED_ID: reply.problem_id}))

    matches = file_beside(done.out)
    tests = Exclusion(job.excluding, job.data.encoding, [run], [matches])
    tests.search(written)
    tests.review.save(matches)
    tests.tell(f"in {matches}")
    test_seeds = {match["problem_id"] for match in run.manifest.excluded}
    seeds: dict[str, str] = {}  # their texts, as an id may be only a hash
    is_seed: dict[int, bool] = {}  # the first problem with each key
    for problem, key in twin_keys(chain(run.problems(), written), tests.review):
        if SEED_ID not in problem.extra:
            is_seed[key], seeds[problem.id] = True, problem.text
        elif tests.excludes(problem) or problem.extra[SEED_ID] in test_seeds:
            left_out["a test problem, or written from one"] += 1
        elif key in is_seed:
            left_out["the same as a seed" if is_seed[key] else "the same as another"] += 1
        else:
            is_seed[key] = False
            done.count += 1
            seed = problem.extra[SEED_ID]
            yield {"problem": problem.text, SEED_ID: seed, "seed_text": seeds[seed]}
    done.left_out = dict(left_out.most_common())


def _flaw(reply: Candidate) -> str | None:
    if reply.finish_reason in MALFORMED:
        return MALFORMED[reply.finish_reason][0]
    if reply.finish_reason != "stop":
        return "cut off"
    return None if reply.text.strip() else "empty"
