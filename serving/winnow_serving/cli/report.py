"""winnow report"""

import click

from winnow.config.reports import ReportConfig
from winnow_serving.cli.options import config_option, flags, json_option


@click.command("report")
@click.argument("runs", nargs=-1, required=True)
@click.option(
    "--out",
    multiple=True,
    help="Also write the report to this .html, .xlsx or .json file. May be repeated.",
)
@flags(ReportConfig, "config")
@config_option
@json_option
def command(
    runs: tuple[str, ...], out: tuple[str, ...], config: ReportConfig, as_json: bool
) -> None:
    """Figures for one or more runs: pass@k, votes, best-of-N, calibration and cost.

    Every two runs that share problems are also compared, problem by problem.
    """
    from winnow.reports.saving import as_text, report_to
    from winnow.reports.terminal import print_report

    report = report_to(out, runs, config)
    if as_json:
        click.echo(as_text(report))
    else:
        print_report(report)
