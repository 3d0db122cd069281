"""`winnow score`."""

from typing import Any

import click

from winnow.config.base import declared
from winnow.config.checking import CheckConfig
from winnow.config.data import CandidatesConfig, DataConfig
from winnow.config.job import Job, JobConfig
from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.verifying import MajorityConfig, VerifierConfig
from winnow_serving.cli.options import config_option, flags, json_option
from winnow_serving.cli.progress import showing_progress
from winnow_serving.cli.summary import finish

_SAMPLERS_OWN = {one.name for one in declared(EngineConfig)} - {"gpu_memory_utilization"}


@click.command()
@click.argument("source")
@click.option("--out", help="The run folder for a file's candidates. [default: SOURCE, a run]")
@flags(ScoringConfig, aliases={"critic_max_len": "--max-model-len"})
@flags(Precision)
@flags(DataConfig)
@flags(CandidatesConfig, "candidates")
@flags(CheckConfig)
@flags(VerifierConfig)
@flags(MajorityConfig)
@flags(EngineConfig, skip=_SAMPLERS_OWN)
@flags(JobConfig, skip=["shard"])
@config_option
@json_option
def command(
    source: str, out: str | None, candidates: CandidatesConfig, as_json: bool, **values: Any
) -> None:
    """Check and score the candidates of SOURCE: a run, or a file with one or a list a row.

    With no --critic, a file is imported and checked, with any scores that it holds.
    """
    from winnow.answers import checker_name
    from winnow.jobs.imports import open_source
    from winnow.jobs.score import score_run
    from winnow.jobs.settling import verifier_of
    from winnow.scoring import describe

    job = Job.from_values(values)
    checker_name(job.checking)  # bad settings are refused before a long import
    verifier_of(job)
    if job.scoring.critic is not None:
        describe(job.scoring, job.precision)
    with showing_progress() as show:
        run = open_source(source, out, job.data, candidates, drop_missing=job.work.drop_missing)
        summary = score_run(run, job, show)
    finish(summary, as_json)
