"""A report as HTML: a page that stands alone, and the part of it that the viewer shows."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2
from markupsafe import Markup

from winnow.phrases import plural
from winnow.reports import charts, tables
from winnow.reports.figures import Report
from winnow.reports.plots import Chart, svg


def templates(package: str) -> jinja2.Environment:
    """Those in a package's folder `templates`. They escape all text."""
    found = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters.update(commas="{:,.0f}".format, score="{:.2f}".format, counted=plural)
    return found


_TEMPLATES = templates("winnow.reports")


def stylesheet() -> str:
    return (files("winnow.reports") / "templates" / "report.css").read_text(encoding="utf-8")


def summary(
    report: Report, links: Mapping[tuple[str, str], str] | None = None, queues: Sequence[str] = ()
) -> Markup:
    """What was found. `links` leads from a baseline and a run to the problems where they differ,
    and `queues` from each run to its undecided answers."""
    paired = {name for one in report.comparisons if one.shared for name in (one.run, one.baseline)}
    # That two runs share nothing is news only of one that shares nothing with any.
    comparisons = [one for one in report.comparisons if one.shared or one.run not in paired]
    template = _TEMPLATES.get_template("summary.html")
    values = {"comparisons": comparisons, "links": links or {}, "queues": queues}
    return Markup(template.render(values, runs=report.runs, tables=tables))


def sections(report: Report) -> Markup:
    """The plots and tables behind the summary."""
    template = _TEMPLATES.get_template("sections.html")
    return Markup(template.render(report=report, tables=tables, charts=charts, image=_image))


def page(report: Report) -> str:
    style = stylesheet()
    return _TEMPLATES.get_template("report.html").render(
        title=", ".join(run.run for run in report.runs),
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        sections=summary(report) + sections(report),
    )


def _image(chart: Chart) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg(chart)).decode()
