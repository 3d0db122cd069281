"""winnow eval critic"""

import dataclasses
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from winnow.config.commands import CRITIC_EVAL_SETTINGS
from winnow.config.job import Job
from winnow.errors import InputError
from winnow_serving.cli.options import INCOMPLETE, config_option, job_flags, json_option
from winnow_serving.cli.places import source_and_folder
from winnow_serving.cli.topics import TopicCommand

if TYPE_CHECKING:
    from winnow.reports.statistics import Interval
    from winnow.training.critic_quality import Quality
    from winnow.training.first_error import FirstError


@click.command("critic", cls=TopicCommand)
@click.argument("source")
@job_flags(CRITIC_EVAL_SETTINGS)
@click.option(
    "--threshold",
    type=float,
    help="Minimum score that counts as right. [default: 5.5 for a critic, 0.5 for steps]",
)
@click.option("--out", help="Keep a file's scores in this run, to resume.")
@config_option
@json_option
def command(source: str, threshold: float | None, out: str | None, as_json: bool, job: Job) -> int:
    """Measure a critic on problems that it was not trained on.

    SOURCE is a critic export (its test split), a run, a file of candidates with references, or a
    ProcessBench file.
    """
    job = job.updated(hide_reference=job.given.get("hide_reference", True))
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"--threshold must be a finite number, not {threshold}")

    from winnow.store import is_run
    from winnow.training.critic_quality import Quality, measure_critic

    source, folder = source_and_folder(source, out)
    if out and is_run(source):
        raise InputError(f"{source} is a run, and keeps the scores itself: leave out --out")
    with tempfile.TemporaryDirectory(prefix="winnow-") as scratch:
        found = measure_critic(source, folder or Path(scratch), job, threshold)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(found), indent=1))
    else:
        for name, figure in _quality(found) if isinstance(found, Quality) else _first_error(found):
            click.echo(f"{name:<24}{figure}")
    return INCOMPLETE if found.unscored else 0


def _quality(found: "Quality") -> Iterator[tuple[str, str]]:
    share = f"{found.right:.1%} right"
    yield "candidates", f"{found.candidates:,} of {found.problems:,} problems, {share}"
    if found.threshold is None:
        yield "accuracy", "needs --threshold"
    else:
        yield f"accuracy at {found.threshold:g}", _interval(found.accuracy, ".1%")
    yield "AUROC", _interval(found.auroc, ".3f")
    yield "AUROC within a problem", _interval(found.auroc_within, ".3f")
    if found.calibration.error is not None:
        yield "calibration error", f"{found.calibration.error:.3f}"
        yield "Brier score", f"{found.calibration.brier:.3f}"
    for one in found.calibration.bins:
        yield f"  predicted {one.score:.2f}", f"{one.accuracy:.1%} right of {one.count:,}"
    if choice := found.choice:
        yield "one at random", f"{choice.random:.1%}"
        yield "vote", f"{choice.vote:.1%}"
        yield f"best of {choice.n:.3g}", f"{choice.best_of_n:.1%}"
        yield "any right", f"{choice.oracle:.1%}"
        yield "gain over the vote", _interval(choice.gain_over_vote, "+.1%")
    else:
        yield "best of N", "needs several candidates a problem, drawn with no stopping rule"


def _first_error(found: "FirstError") -> Iterator[tuple[str, str]]:
    yield "solutions", f"{found.solutions:,}"
    if found.threshold is not None:
        for name, share in (
            ("first wrong step found", found.found),
            ("sound cleared", found.cleared),
        ):
            yield name, "undefined" if share is None else f"{share:.1%}"
        yield f"F1 at {found.threshold:g}", _interval(found.f1, ".1%")
    yield "best F1", f"{found.best_f1:.1%} at {found.best_threshold:.4g}, tuned on these solutions"


def _interval(found: "Interval | None", form: str) -> str:
    if found is None:
        return "undefined"
    return f"{found.value:{form}} (95%: {found.low:{form}} to {found.high:{form}})"
