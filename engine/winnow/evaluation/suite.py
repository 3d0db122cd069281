"""Several models on several benchmarks. Each model gets one run that holds them all, so it loads
once, and one benchmark's long samples end while the next one's fill the GPU."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from winnow.config.data import DataConfig
from winnow.config.evaluation import BENCHMARKS, EvalConfig, TableConfig
from winnow.config.job import Job
from winnow.data.benchmarks import locate_tests
from winnow.errors import InputError
from winnow.evaluation.benchmark import NOTE, SEVERAL, Experiment, experiment_on, read_benchmark
from winnow.evaluation.comparison import Evaluation, compare_runs, runs_in
from winnow.evaluation.paper import save_tables
from winnow.pipeline.run import run_job
from winnow.records import Problem
from winnow.reports.summary import Summary
from winnow.store import Manifest, is_run

log = logging.getLogger(__name__)

Runner = Callable[..., Summary]


def evaluate_all(
    out: Path, table: TableConfig, config: EvalConfig, job: Job, runner: Runner = run_job
) -> Evaluation:
    """Do what `out` lacks, and write the table of all that it holds."""
    if is_run(out):
        raise InputError(
            f"{out} is a run; a table needs a folder of its own, which will hold one run for each "
            "model"
        )
    experiments, names = _experiments(out, table, config, job)
    scope = () if job.data.limit else tuple(f"{name}/" for name in names)
    complete, spend, folders = True, None, [one.out for one in experiments]
    for one in experiments:
        log.info("%s: %d problems", one.job.engine.model, len(one.problems))
        summary = one.run(runner, scope=scope, other_runs=folders)
        complete, spend = complete and summary.complete, summary.spend
    if spend:
        log.info("spent on all of these models: %s", spend)
    evaluation = replace(compare_runs(out, table.baseline), complete=complete)
    save_tables(evaluation)
    return evaluation


def _experiments(
    out: Path, table: TableConfig, config: EvalConfig, job: Job
) -> tuple[list[Experiment], list[str]]:
    """Everything is read and checked before the first model loads."""
    tests = [locate_tests(given) for given in table.benchmark]
    _refuse_repeats("--benchmark", [one.name for one in tests], "NAME=FILE")
    _refuse_repeats("--benchmark", [one.source for one in tests], "each source once")
    sets = {}
    for given, one in zip(table.benchmark, tests, strict=True):
        data = DataConfig() if given in BENCHMARKS else job.data  # its flags are for their files
        sets[one.source] = [
            _within(one.name, p) for p in read_benchmark(one.name, one.source, data)
        ]
    models = list(map(_named, table.model))
    folders = [out / re.sub(r"[^\w.]+", "-", name).strip("-.") for name, _ in models]
    _refuse_repeats("--model", [folder.name for folder in folders], "NAME=MODEL")

    experiments, order = [], [run.path for run in runs_in(out)]
    for (name, model), folder in zip(models, folders, strict=True):
        planned = experiment_on(SEVERAL, sets, config, job.updated(model=model), folder)
        before = Manifest.load(folder).notes.get(NOTE, {}) if is_run(folder) else {}
        if folder not in order:
            order.append(folder)
        titles = before.get("benchmarks", {}) | {one.name: one.title for one in tests}
        sizes = before.get("sizes", {}) | {one.name: len(sets[one.source]) for one in tests}
        note = planned.note | {"benchmarks": titles, "sizes": sizes}
        note |= {"name": name, "order": order.index(folder)}
        experiments.append(replace(planned, job=planned.job.without(["limit"]), note=note))
    return experiments, [one.name for one in tests]


def _within(benchmark: str, problem: Problem) -> Problem:
    extra = {**problem.extra, "benchmark": benchmark}
    return replace(problem, id=f"{benchmark}/{problem.id}", extra=extra)


def _named(given: str) -> tuple[str, str]:
    """A model's name in the table, and the model."""
    named = re.fullmatch(r"([^=/]*\w[^=/]*)=(.+)", given)
    return (named[1], named[2]) if named and not Path(given).exists() else (given, given)


def _refuse_repeats(flag: str, names: Iterable[str], advice: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"{flag} gives {name} twice: give {advice}")
        seen.add(name)
