"""winnow eval BENCHMARK"""

import dataclasses
import json
import logging
from typing import TYPE_CHECKING

import click

from winnow.config.commands import BENCHMARK_SETTINGS
from winnow.config.evaluation import BENCHMARKS, EvalConfig
from winnow.config.job import Job
from winnow.errors import InputError
from winnow.urls import place_of
from winnow_serving.cli.options import INCOMPLETE, config_option, flags, job_flags, json_option
from winnow_serving.cli.places import folder_to_write
from winnow_serving.cli.run import run_with_progress
from winnow_serving.cli.topics import TopicCommand

if TYPE_CHECKING:
    from winnow.evaluation.quoted import Quoted
    from winnow.evaluation.results import BenchmarkResult

log = logging.getLogger("winnow.evaluation")


def command_for(name: str) -> click.Command:
    @click.command(
        name,
        cls=TopicCommand,
        help=f"""Accuracy on {BENCHMARKS[name].title}, with intervals. Resumes.

        One sample a problem is drawn greedily, unless --temperature or -n says otherwise. A
        reasoning model gets its makers' settings.""",
    )
    @click.option("--out", help="The run folder. [default: in runs/, by the model]")
    @click.option(
        "--compare", multiple=True, help="An earlier run to show beside this one. May be repeated."
    )
    @click.option("--plot", help="Draw accuracy against size: .png, .svg or .pdf.")
    @click.option("--quoted", is_flag=True, help="Add the figures of the MATH paper of 2021.")
    @flags(EvalConfig, "config")
    @job_flags(BENCHMARK_SETTINGS)
    @config_option
    @json_option
    def command(
        out: str | None,
        compare: tuple[str, ...],
        plot: str | None,
        quoted: bool,
        config: EvalConfig,
        as_json: bool,
        job: Job,
    ) -> None:
        if plot and place_of(plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"--plot {plot}: the name must end in .png, .svg or .pdf")

        from winnow.evaluation.benchmark import experiment_for
        from winnow.evaluation.quoted import quoted_for
        from winnow.evaluation.results import result_of
        from winnow.store.mirror import readable

        figures = quoted_for(name) if quoted else ()
        if quoted and not figures:
            raise InputError("--quoted has figures only for math and math500")
        asked = {"confidence": config.confidence, "trust_remote_code": job.engine.trust_remote_code}
        results = [result_of(readable(path), name, **asked) for path in compare]
        complete = True
        if job.engine.model or out or not compare:
            experiment = experiment_for(name, config, job, folder_to_write(out) if out else None)
            summary = experiment.run(run_with_progress)
            results.insert(0, result_of(experiment.out, name, **asked))
            complete = summary.complete
            if summary.spend:
                log.info("spent: %s", summary.spend)
        for result in results:
            if config.confidence and result.confidence is None:
                log.warning("%s has no answers with log-probabilities", result.run)
        _show(name, results, figures, as_json, plot)
        if not complete:
            click.get_current_context().exit(INCOMPLETE)

    return command


def _show(
    name: str,
    results: "list[BenchmarkResult]",
    figures: "tuple[Quoted, ...]",
    as_json: bool,
    plot: str | None,
) -> None:
    from winnow.evaluation import display, quoted
    from winnow.reports.plots import save_chart
    from winnow.reports.terminal import print_section

    notes = list(display.notes(name, results))
    if as_json:
        cited = [dataclasses.asdict(one) | {"source": quoted.SOURCE} for one in figures]
        runs = [dataclasses.asdict(result) for result in results]
        click.echo(json.dumps({"benchmark": name, "runs": runs, "notes": notes, "quoted": cited}))
    else:
        print_section(BENCHMARKS[name].title, [], notes, list(display.tables(results, figures)))
    if plot:
        save_chart(display.size_chart(name, results, with_quoted=bool(figures)), plot)
        log.info("wrote %s", plot)
