"""`winnow score`."""

from typing import Any

import click

from winnow.config.checking import CheckConfig
from winnow.config.data import CandidatesConfig, DataConfig
from winnow.config.job import NOT_FOR_SCORING, Job, JobConfig
from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.verifying import MajorityConfig, VerifierConfig
from winnow_serving.cli.options import config_option, flags, json_option
from winnow_serving.cli.progress import showing_progress
from winnow_serving.cli.summary import finish
from winnow_serving.cli.topics import TopicCommand


@click.command(cls=TopicCommand)
@click.argument("source")
@click.option("--out", help="The run folder for a file's candidates. [default: SOURCE, a run]")
@flags(ScoringConfig, aliases={"critic_max_len": "--max-model-len"})
@flags(Precision)
@flags(DataConfig)
@flags(CandidatesConfig, "candidates")
@flags(CheckConfig)
@flags(VerifierConfig)
@flags(MajorityConfig)
@flags(EngineConfig, skip=NOT_FOR_SCORING)
@flags(JobConfig, skip=NOT_FOR_SCORING)
@config_option
@json_option
def command(
    source: str, out: str | None, candidates: CandidatesConfig, as_json: bool, **values: Any
) -> None:
    """Check and score the candidates of SOURCE: a run, or a file with one or a list a row.

    With no --critic, a file is imported and checked, with any scores that it holds.
    """
    from winnow.pipeline.score import score_source

    job = Job.from_values(values)
    with showing_progress() as show:
        summary = score_source(source, out, job, candidates, show)
    finish(summary, as_json)
