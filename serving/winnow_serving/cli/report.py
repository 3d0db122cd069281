"""winnow report"""

import dataclasses
import json
import logging
from pathlib import Path

import click

from winnow.config.reports import ReportConfig
from winnow.errors import InputError
from winnow_serving.cli.options import config_option, flags, json_option

log = logging.getLogger("winnow.reports")

_SUFFIXES = (".html", ".xlsx", ".json")


@click.command("report")
@click.argument("runs", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out",
    multiple=True,
    type=click.Path(path_type=Path, dir_okay=False),
    help="Also write the report to this .html, .xlsx or .json file. May be repeated.",
)
@flags(ReportConfig, "config")
@config_option
@json_option
def command(
    runs: tuple[Path, ...], out: tuple[Path, ...], config: ReportConfig, as_json: bool
) -> None:
    """Figures for one or more runs: pass@k, votes, best-of-N, calibration and cost.

    Each run after the first is also compared with the first, problem by problem.
    """
    for path in out:
        if path.suffix.lower() not in _SUFFIXES:
            raise InputError(f"--out {path}: the name must end in one of {', '.join(_SUFFIXES)}")

    from winnow.reports.build import build_report
    from winnow.reports.excel import write_excel
    from winnow.reports.page import page
    from winnow.reports.terminal import print_report

    report = build_report(runs, config)
    text = json.dumps(dataclasses.asdict(report), indent=1, allow_nan=False)
    for path in out:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".xlsx":
            write_excel(report, path)
        else:
            content = page(report) if path.suffix.lower() == ".html" else text + "\n"
            path.write_text(content, encoding="utf-8", errors="replace")
        log.info("wrote %s", path)
    if as_json:
        click.echo(text)
    else:
        print_report(report)
