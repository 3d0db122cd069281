"""Having a critic score given responses, by the ordinary job on a run folder."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from winnow.config.base import settings_of
from winnow.config.data import DataConfig
from winnow.config.job import Job
from winnow.errors import WinnowError
from winnow.pipeline.run import score_run
from winnow.records import Candidate, Problem, digest
from winnow.selection.outcomes import counted
from winnow.store import Run, RunWriter

log = logging.getLogger(__name__)


def score_responses(
    groups: Iterable[tuple[Problem, Sequence[str]]], folder: Path, job: Job
) -> tuple[Run, pa.Table]:
    """The run, and the outcomes of these responses in the order given."""
    names = []
    with RunWriter(folder) as writer:
        held = set(writer.read().index.problem_ids.to_pylist())
        for problem, responses in groups:
            # Named by content, so that a folder from other data lends no score.
            names.append(name := digest(problem.text, problem.reference or "", *responses))
            if name not in held:
                held.add(name)
                writer.add_candidates([Candidate(name, *pair) for pair in enumerate(responses)])
                writer.add_problems([Problem(name, problem.text, problem.reference)])
    run, outcomes = score_folder(folder, job.without(settings_of(DataConfig)))
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(outcomes["problem_id"].to_pylist()):
        rows.setdefault(name, []).append(row)
    return run, outcomes.take([row for name in names for row in rows[name]])


def score_folder(folder: Path, job: Job) -> tuple[Run, pa.Table]:
    score_run(folder, job)
    run = Run(folder)
    outcomes = counted(run)
    if job.data.limit:
        outcomes = outcomes.filter(pc.field("problem") < job.data.limit)
    if (missing := outcomes["score"].null_count) == len(outcomes):
        causes = run.table("failures", ["message"])["message"].to_pylist()
        raise WinnowError(f"the critic scored nothing: {causes[0] if causes else 'no candidates'}")
    if missing:
        log.warning("%d of %d candidates got no score", missing, len(outcomes))
    return run, outcomes
