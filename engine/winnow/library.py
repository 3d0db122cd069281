"""The commands, as functions. Their keywords are the flags, with underscores.

Each imports its own work, so that an export does not wait for what a job needs.
"""

import atexit
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from winnow.config.base import Settings, settings_of
from winnow.config.commands import (
    EXPORT_SETTINGS,
    JUDGE_SETTINGS,
    RUN_SETTINGS,
    SCORE_SETTINGS,
    TABLE_SETTINGS,
    Taken,
)
from winnow.config.correcting import CorrectConfig
from winnow.config.evaluation import NOT_FOR_TABLES, EvalConfig, TableConfig
from winnow.config.export import ChoiceConfig, ExportConfig
from winnow.config.files import refuse_unknown
from winnow.config.job import Job
from winnow.config.models import flatten_tables
from winnow.config.reports import ReportConfig
from winnow.config.training import CriticDataConfig
from winnow.errors import InputError
from winnow.store import Run
from winnow.store.mirror import holds_run, labelling, writable

if TYPE_CHECKING:
    from winnow.evaluation.comparison import Evaluation
    from winnow.ingest.correct import Corrected
    from winnow.ingest.reading import Source
    from winnow.pipeline.estimate import Estimate
    from winnow.pipeline.judge import JudgeSummary
    from winnow.reports.summary import Summary
    from winnow.selection.exported import Exported

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 256

Place = str | os.PathLike[str]
Runs = Run | Place | Sequence[Run | Place]
Candidates = Run | Place | Iterable[Mapping[str, Any]]


def run(
    problems: "Source", *, out: Place | None = None, mirror: Place | None = None, **settings: Any
) -> Run:
    """`winnow run`. `problems` is one file or several, or rows like `{"problem": "1+1?"}`."""
    from winnow.pipeline.run import run_job

    job = _job(settings, RUN_SETTINGS)
    with writable(_or_new_folder(out), mirror) as folder:
        return _finished(run_job(_rows(problems), folder, job))


def score(
    source: Candidates, *, out: Place | None = None, mirror: Place | None = None, **settings: Any
) -> Run:
    """`winnow score`. `source` is a run, a file of candidates, or such a file's rows."""
    from winnow.pipeline.run import score_source

    job = _job(settings, SCORE_SETTINGS)
    with labelling(*_opened(source, out, keep=bool(job.roles)), mirror) as places:
        return _finished(score_source(*places, job))


def judge(
    source: Candidates,
    *,
    out: Place | None = None,
    mirror: Place | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> "JudgeSummary | Estimate":
    """`winnow judge`. With `dry_run`, it gives the estimate."""
    from winnow.evaluation.judge_source import judge_source

    job = _job(settings, JUDGE_SETTINGS)
    with labelling(*_opened(source, out, keep=not dry_run), mirror, dry_run=dry_run) as places:
        return judge_source(*places, job, dry_run=dry_run)


def correct(
    run: Run | Place, *, labels: Place | Iterable[Mapping[str, Any]] | None = None, **settings: Any
) -> "Corrected":
    """`winnow correct`. `labels` is a file, or its rows."""
    from winnow.ingest.correct import correct_run

    _refuse_others(settings, [CorrectConfig])
    if isinstance(labels, str | os.PathLike):
        settings, labels = settings | {"labels": labels}, None
    with writable(_path(run)) as folder:
        return correct_run(folder, CorrectConfig.pick(settings), _rows(labels))


def export(runs: Runs, out: Place | None = None, **settings: Any) -> "Exported":
    """`winnow export`. `out` is a file, or a folder for Parquet shards and a data card."""
    from winnow.pipeline.paraphrases import verifier_for_export
    from winnow.selection.export import export

    own = settings_of(ExportConfig, CriticDataConfig)
    job = _job({n: value for n, value in settings.items() if n not in own}, EXPORT_SETTINGS | own)
    config, critic_data = ExportConfig.pick(settings), CriticDataConfig.pick(settings)
    with verifier_for_export(job) as verifier:
        return export(_paths(runs), _or_temporary(out), config, critic_data, verifier)


def candidates(runs: Runs, **settings: Any) -> pa.RecordBatchReader:
    """Every candidate, with its labels and whether an SFT export with these settings keeps it.

    Iterate over it for batches, or call `read_all` or `read_pandas`.
    """
    from winnow.selection.export import Exporter

    _refuse_others(settings, [ChoiceConfig])
    return Exporter(_paths(runs), ExportConfig.pick(settings | {"format": "candidates"})).reader()


def report(runs: Runs, *, out: Place | Sequence[Place] = (), **settings: Any) -> dict[str, Any]:
    """`winnow report --json`. Each `out` is an .html, .xlsx or .json file."""
    from winnow.reports.saving import as_json, report_to

    _refuse_others(settings, [ReportConfig])
    if isinstance(threshold := settings.get("threshold"), int | float):
        settings["threshold"] = str(threshold)
    return as_json(report_to(_paths(out or ()), _paths(runs), ReportConfig.pick(settings)))


def evaluate(*, out: Place | None = None, **settings: Any) -> "Evaluation":
    """`winnow eval table`. `model` and `benchmark` are each one, or a list."""
    from winnow.evaluation.suite import evaluate_all

    own = settings_of(TableConfig, EvalConfig, but=NOT_FOR_TABLES)
    job = _job({name: v for name, v in settings.items() if name not in own}, TABLE_SETTINGS)
    table, config = TableConfig.pick(settings), EvalConfig.pick(settings)
    with writable(_or_new_folder(out)) as folder:
        done = evaluate_all(folder, table, config, job)
    for warning in done.warnings:
        log.warning("%s", warning)
    return done


def _refuse_others(settings: Mapping[str, Any], groups: Iterable[type[Settings]]) -> None:
    refuse_unknown(settings, settings_of(*groups), "unknown setting")


def _job(settings: Mapping[str, Any], taken: Taken) -> Job:
    refuse_unknown(values := flatten_tables(settings), taken, "unknown setting")
    return Job.from_values({taken[name].name: v for name, v in values.items()}, read_files=True)


def _or_new_folder(out: Place | None) -> Place:
    """For a model's work, which took time or money, and so outlasts this process."""
    if out is None:
        out = Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}").absolute()
        log.warning("no `out` is given, so the results go to %s", out)
    return out


def _or_temporary(out: Place | None) -> str:
    if out is not None:
        return os.fspath(out)
    folder = tempfile.mkdtemp(prefix="winnow-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _rows(given: Any) -> Any:
    """A data frame or an Arrow table, as its rows. Iterating over one would give its columns."""
    if isinstance(given, Mapping):
        raise InputError(f"give a list of rows, not one {type(given).__name__}")
    if isinstance(given, pa.Table):
        return (row for batch in given.to_batches(_ROWS_AT_ONCE) for row in batch.to_pylist())
    if hasattr(given, "iloc") and hasattr(given, "columns"):
        rows = given.astype(object).where(given.notna(), None).to_dict("records")
        return (
            {name: v.tolist() if hasattr(v, "tolist") else v for name, v in row.items()}
            for row in rows
        )
    return given


def _path(run: Run | Place) -> str:
    """A `Run` is opened afresh, since it reads as it stood when it was first used."""
    if not isinstance(run, Run | str | os.PathLike):
        raise InputError(f"a run is a Run or its folder, not {type(run).__name__}")
    return os.fspath(run.path if isinstance(run, Run) else run)


def _paths(runs: Runs) -> list[str]:
    if isinstance(runs, str) or not isinstance(runs, Iterable):
        return [_path(runs)]
    return list(map(_path, runs))


def _opened(source: Candidates, out: Place | None, *, keep: bool) -> tuple[str, Place | None]:
    """A source as the command would get it, and where its candidates are to go."""
    from winnow.data import write_rows

    if isinstance(source, Run | str | os.PathLike):
        name = _path(source)
    else:
        write_rows(name := f"{_or_temporary(None)}/rows.jsonl", _rows(source))
    if out is None and holds_run(name):
        return name, None
    return name, _or_new_folder(out) if keep else _or_temporary(out)


def _finished(summary: "Summary") -> Run:
    if summary.failures:
        log.warning("%s has failures: %s", summary.run, summary.failures)
    return Run(summary.run)
