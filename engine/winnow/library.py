"""The commands, as functions. Their keywords are the flags, with underscores.

Each imports its own work, so that an export does not wait for what a job needs.
"""

import atexit
import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from winnow.config.base import Settings, declared
from winnow.config.correcting import CorrectConfig
from winnow.config.data import CandidatesConfig, DataConfig
from winnow.config.evaluation import NOT_FOR_TABLES, EvalConfig, TableConfig
from winnow.config.export import ChoiceConfig, ExportConfig
from winnow.config.files import refuse_unknown
from winnow.config.hosting import HostConfig
from winnow.config.job import NOT_FOR_SCORING, SCORING_GROUPS, Job
from winnow.config.judging import JUDGE_DECODING, JudgeConfig, JudgeJob
from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.reports import ReportConfig
from winnow.config.sampling import EngineConfig
from winnow.config.training import CriticDataConfig
from winnow.errors import InputError
from winnow.store import Run, is_run

if TYPE_CHECKING:
    from winnow.evaluation.comparison import Evaluation
    from winnow.ingest.correct import Corrected
    from winnow.ingest.reading import Source
    from winnow.pipeline.judge import Estimate, JudgeSummary
    from winnow.reports.summary import Summary
    from winnow.selection.exported import Exported

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 256

Place = str | os.PathLike[str]
Runs = Run | Place | Sequence[Run | Place]
Candidates = Run | Place | Iterable[Mapping[str, Any]]


def run(problems: "Source", *, out: Place | None = None, **settings: Any) -> Run:
    """`winnow run`. `problems` is a file, or rows such as `{"problem": "1+1?", "answer": 2}`."""
    from winnow.pipeline.run import run_job

    job = Job.from_values(settings, read_files=True)
    return _finished(run_job(_rows(problems), _or_temporary(out), job))


def score(source: Candidates, *, out: Place | None = None, **settings: Any) -> Run:
    """`winnow score`. `source` is a run, a file of candidates, or such a file's rows."""
    from winnow.pipeline.score import score_source

    _refuse_others(settings, [*SCORING_GROUPS, CandidatesConfig], NOT_FOR_SCORING)
    job = Job.from_values(_but(settings, CandidatesConfig), read_files=True)
    return _finished(score_source(*_opened(source, out), job, CandidatesConfig.pick(settings)))


def judge(
    source: Candidates, *, out: Place | None = None, **settings: Any
) -> "JudgeSummary | Estimate":
    """`winnow judge`. With `dry_run`, it gives the estimate."""
    from winnow.evaluation.judge_source import judge_source

    groups = JudgeConfig, RemoteConfig, EngineConfig, Precision, HostConfig, DataConfig
    own = {name: value for name, value in settings.items() if name not in JUDGE_DECODING}
    _refuse_others(own, [*groups, CandidatesConfig], {"model"})
    data, reading = DataConfig.pick(settings), CandidatesConfig.pick(settings)
    return judge_source(*_opened(source, out), JudgeJob.from_values(settings), data, reading)


def correct(
    run: Run | Place, *, labels: Place | Iterable[Mapping[str, Any]] | None = None, **settings: Any
) -> "Corrected":
    """`winnow correct`. `labels` is a file, or its rows."""
    from winnow.ingest.correct import correct_run

    _refuse_others(settings, [CorrectConfig])
    if isinstance(labels, str | os.PathLike):
        return correct_run(_path(run), CorrectConfig.pick(settings | {"labels": labels}))
    return correct_run(_path(run), CorrectConfig.pick(settings), _rows(labels))


def export(runs: Runs, out: Place | None = None, **settings: Any) -> "Exported":
    """`winnow export`. `out` is a file, or a folder for Parquet shards and a data card."""
    from winnow.selection.export import export

    _refuse_others(settings, [ExportConfig, CriticDataConfig])
    config, critic_data = ExportConfig.pick(settings), CriticDataConfig.pick(settings)
    return export(_paths(runs), _or_temporary(out), config, critic_data)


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

    _refuse_others(settings, [TableConfig, EvalConfig, *Job.groups().values()], NOT_FOR_TABLES)
    table, config = TableConfig.pick(settings), EvalConfig.pick(settings)
    job = Job.from_values(_but(settings, TableConfig, EvalConfig), read_files=True)
    done = evaluate_all(Path(_or_temporary(out)), table, config, job)
    for warning in done.warnings:
        log.warning("%s", warning)
    return done


def _refuse_others(
    settings: Mapping[str, Any], groups: Iterable[type[Settings]], skip: Collection[str] = ()
) -> None:
    known = [one.name for group in groups for one in declared(group) if one.name not in skip]
    refuse_unknown(settings, known, "unknown setting")


def _but(settings: Mapping[str, Any], *groups: type[Settings]) -> dict[str, Any]:
    taken = {one.name for group in groups for one in declared(group)}
    return {name: value for name, value in settings.items() if name not in taken}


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


def _path(run: Run | Place) -> Path:
    """A `Run` is opened afresh, since it reads as it stood when it was first used."""
    if not isinstance(run, Run | str | os.PathLike):
        raise InputError(f"a run is a Run or its folder, not {type(run).__name__}")
    return run.path if isinstance(run, Run) else Path(run)


def _paths(runs: Runs) -> list[Path]:
    if isinstance(runs, str) or not isinstance(runs, Iterable):
        return [_path(runs)]
    return list(map(_path, runs))


def _opened(source: Candidates, out: Place | None) -> tuple[str, Path | None]:
    """A source as the command would get it, and where its candidates are to go."""
    from winnow.data import write_rows

    if isinstance(source, Run | str | os.PathLike):
        name = os.fspath(source.path if isinstance(source, Run) else source)
    else:
        write_rows(name := f"{_or_temporary(None)}/rows.jsonl", _rows(source))
    return name, None if out is None and is_run(name) else Path(_or_temporary(out))


def _finished(summary: "Summary") -> Run:
    if summary.failures:
        log.warning("%s has failures: %s", summary.run, summary.failures)
    return Run(summary.run)
