"""A report, as files."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from typing import Any

from winnow.atomic import replace_text
from winnow.config.reports import ReportConfig
from winnow.errors import InputError
from winnow.reports.build import build_report
from winnow.reports.excel import write_excel
from winnow.reports.figures import Report
from winnow.reports.page import page
from winnow.selection.outputs import check_output
from winnow.store.mirror import readable
from winnow.urls import Named, place_of

log = logging.getLogger(__name__)

_SUFFIXES = (".html", ".xlsx", ".json")


def report_to(out: Sequence[Named], runs: Sequence[Named], config: ReportConfig) -> Report:
    """Make the report, and write it to each of `out`."""
    paths, folders = list(map(place_of, out)), list(map(readable, runs))
    for path in paths:
        if path.suffix.lower() not in _SUFFIXES:
            raise InputError(f"--out {path}: the name must end in one of {', '.join(_SUFFIXES)}")
        check_output(path, runs=folders)
    report = build_report(folders, config)
    for path in paths:
        if path.suffix.lower() == ".xlsx":
            write_excel(report, path)
        else:
            content = page(report) if path.suffix.lower() == ".html" else as_text(report) + "\n"
            replace_text(path, content)
        log.info("wrote %s", path)
    return report


def as_text(report: Report) -> str:
    return json.dumps(dataclasses.asdict(report), indent=1, allow_nan=False)


def as_json(report: Report) -> dict[str, Any]:
    values: dict[str, Any] = json.loads(as_text(report))
    return values
