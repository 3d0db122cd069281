"""The report of the viewer's runs, worked out once for each state of them."""

import threading
from itertools import combinations

from starlette.requests import Request
from starlette.responses import Response

from winnow.config.reports import ReportConfig
from winnow.reports.build import report_on
from winnow.reports.figures import Report
from winnow.reports.page import sections, summary
from winnow_serving.web.rendering import html
from winnow_serving.web.snapshot import Snapshot
from winnow_serving.web.watching import Watched


class Overview:
    def __init__(self, runs: list[Watched]) -> None:
        self._runs, self._lock = runs, threading.Lock()
        self._snapshots: list[Snapshot] = []
        self._report, self._sections = Report([], []), ""

    def summary(self, request: Request) -> Response:
        """The start of `report`, which is ready before any plot is drawn."""
        with self._lock:
            return html(self._summary())

    def report(self, request: Request) -> Response:
        with self._lock:
            opening = self._summary()
            self._sections = self._sections or sections(self._report)
            return html(opening + self._sections)

    def _summary(self) -> str:
        snapshots = [run.snapshot() for run in self._runs]
        if snapshots != self._snapshots:
            self._report = report_on([one.loaded for one in snapshots], ReportConfig())
            self._snapshots, self._sections = snapshots, ""
        pairs = combinations(enumerate(run.name for run in self._runs), 2)
        links = {(x, y): f"/compare/{a}/{b}" for (a, x), (b, y) in pairs}
        return summary(self._report, links, [f"/runs/{at}/queue" for at in range(len(snapshots))])
