"""The pages of `winnow view`. They only read."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from winnow.config.reports import ReportConfig
from winnow.errors import InputError, WinnowError
from winnow.reports.build import report_on
from winnow.reports.page import sections
from winnow.reports.statistics import Ints
from winnow.store import Manifest
from winnow.store.run import run_names
from winnow_serving.web.guard import HostCheck
from winnow_serving.web.rendering import html, render, static
from winnow_serving.web.snapshot import FILTERS, Snapshot
from winnow_serving.web.watching import Watched

_PROBLEMS_A_PAGE = 40
_CANDIDATES_A_PAGE = 12
_ANSWERS_SHOWN = 8
_ORDERS = {"score": "Highest score", "disagree": "Disagreements first", "index": "As drawn"}


def make_viewer(paths: Sequence[Path], host: str = "127.0.0.1") -> Starlette:
    for path in paths:
        Manifest.load(path)
    viewer = _Viewer(list(map(Watched, run_names(paths), paths)))
    return Starlette(
        routes=[
            Route("/", viewer.overview),
            Route("/progress", viewer.progress),
            Route("/report", viewer.report),
            Route("/runs/{run:int}", viewer.problems),
            Route("/runs/{run:int}/{position:int}", viewer.problem),
            Route("/static/{name}", static),
        ],
        middleware=[Middleware(HostCheck, host=host)],
        exception_handlers={HTTPException: viewer.error, WinnowError: viewer.error},
    )


@dataclass(frozen=True)
class _Page:
    items: Ints
    number: int
    last: int


class _Viewer:
    def __init__(self, runs: list[Watched]) -> None:
        self._runs = runs
        self._reporting = threading.Lock()
        self._sections = lru_cache(maxsize=1)(_sections)

    def overview(self, request: Request) -> Response:
        return self._render(request, "overview.html")

    def progress(self, request: Request) -> Response:
        return self._render(request, "progress.html")

    def report(self, request: Request) -> Response:
        snapshots = tuple(run.snapshot() for run in self._runs)
        with self._reporting:
            return html(self._sections(snapshots))

    def problems(self, request: Request) -> Response:
        snapshot, scorer = self._open(request)
        query, show = _filter(request)
        selected = snapshot.select(query, scorer)
        page = _page(request, selected[show], _PROBLEMS_A_PAGE)
        return self._render(
            request,
            "problems.html",
            query=query,
            show=show,
            filters=[(name, label, len(selected[name])) for name, label in FILTERS.items()],
            scorer=scorer,
            thresholds=snapshot.thresholds,
            entries=snapshot.entries(page.items, scorer),
            page=page,
        )

    def problem(self, request: Request) -> Response:
        snapshot, scorer = self._open(request)
        position = request.path_params["position"]
        if position >= snapshot.arrays.problems:
            raise HTTPException(404, "The run has no such problem.")
        query, show = _filter(request)
        listed = snapshot.select(query, scorer)[show]
        order = _choice(request, "order", _ORDERS, "disagree" if show == "disagree" else "score")
        ranked, failures = snapshot.ranked(position, scorer, order), snapshot.failures(position)
        page = _page(request, ranked, _CANDIDATES_A_PAGE)
        return self._render(
            request,
            "problem.html",
            entry=snapshot.entries(np.array([position]), scorer)[0],
            before=listed[listed < position][-1:].tolist(),
            after=listed[listed > position][:1].tolist(),
            list_page=int((listed < position).sum()) // _PROBLEMS_A_PAGE + 1,
            vote=snapshot.vote(ranked, _ANSWERS_SHOWN),
            lost=[failure for failure in failures if failure["stage"] == "sample"],
            orders=_ORDERS if scorer else {},
            order=order,
            cards=snapshot.cards(page.items, scorer, failures),
            page=page,
        )

    def error(self, request: Request, error: Exception) -> Response:
        status, message = 400 if isinstance(error, InputError) else 500, str(error)
        if isinstance(error, HTTPException):
            status, message = error.status_code, error.detail
        return self._render(request, "error.html", status=status, message=message)

    def _open(self, request: Request) -> tuple[Snapshot, str | None]:
        if request.path_params["run"] >= len(self._runs):
            raise HTTPException(404, "There is no such run.")
        snapshot = self._runs[request.path_params["run"]].snapshot()
        return snapshot, snapshot.run.scorer(request.query_params.get("scorer") or None)

    def _render(self, request: Request, template: str, **values: Any) -> Response:
        here = request.path_params.get("run")
        return render(template, runs=self._runs, here=here, link=partial(_link, request), **values)


def _sections(snapshots: tuple[Snapshot, ...]) -> str:
    return sections(report_on([snapshot.loaded for snapshot in snapshots], ReportConfig()))


def _filter(request: Request) -> tuple[str, str]:
    return request.query_params.get("q", "").strip()[:500], _choice(request, "show", FILTERS, "all")


def _choice(request: Request, name: str, choices: dict[str, str], default: str) -> str:
    value = request.query_params.get(name, default)
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}")
    return value


def _page(request: Request, items: Ints, size: int) -> _Page:
    asked, last = request.query_params.get("page", ""), max(1, -(-len(items) // size))
    number = min(max(1, int(asked[:12])), last) if asked.isdecimal() else 1
    return _Page(items[(number - 1) * size : number * size], number, last)


def _link(request: Request, path: str = "", **changes: object) -> str:
    """An address that keeps the request's search, filter and order, and goes to its first page."""
    values = {**request.query_params, "page": None, **changes}
    return f"{path}?{urlencode({name: value for name, value in values.items() if value})}"
