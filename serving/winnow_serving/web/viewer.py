"""The pages of `winnow view`. They only read."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from winnow.errors import InputError, WinnowError
from winnow.reports.statistics import Ints
from winnow.store import Manifest
from winnow.store.run import run_names
from winnow_serving.web.addresses import Address
from winnow_serving.web.candidates import KINDS, ORDERS, Candidates
from winnow_serving.web.guard import HostCheck
from winnow_serving.web.overview import Overview
from winnow_serving.web.pairs import PAIR_FILTERS, Pair
from winnow_serving.web.rendering import render, static
from winnow_serving.web.snapshot import FILTERS, Snapshot
from winnow_serving.web.watching import Watched

_PROBLEMS_A_PAGE = 40
_CANDIDATES_A_PAGE = 12
_NONE = np.zeros(0, np.int64)


def make_viewer(
    paths: Sequence[Path], host: str = "127.0.0.1", copies: Collection[Path] = ()
) -> Starlette:
    """`copies` are those of the paths that only copy a mirror, and so must not be written to."""
    for path in paths:
        Manifest.load(path)
    runs = list(map(Watched, run_names(paths), paths))
    viewer, overview = _Viewer(runs), Overview(runs)
    return Starlette(
        routes=[
            Route("/", viewer.overview),
            Route("/progress", viewer.progress),
            Route("/summary", overview.summary),
            Route("/report", overview.report),
            Route("/runs/{run:int}", viewer.problems),
            Route("/runs/{run:int}/{position:int}", viewer.problem),
            Route("/runs/{run:int}/{position:int}/{index:int}", viewer.card),
            Route("/compare", viewer.pairs),
            Route("/compare/{first:int}/{second:int}", viewer.pair),
            Route("/compare/{first:int}/{second:int}/{position:int}", viewer.across),
            Route("/static/{name}", static),
        ],
        middleware=[Middleware(HostCheck, host=host)],
        exception_handlers={HTTPException: viewer.error, WinnowError: viewer.error},
    )


class _Viewer:
    def __init__(self, runs: list[Watched]) -> None:
        self._runs = runs
        self._pairs: dict[tuple[int, int], Pair] = {}

    def overview(self, request: Request) -> Response:
        return self._render(request, "overview.html")

    def progress(self, request: Request) -> Response:
        return self._render(request, "progress.html")

    def problems(self, request: Request) -> Response:
        address, (snapshot, scorer) = Address(request), self._open(request)
        show, selected = (
            address.choice("show", FILTERS, "all"),
            snapshot.select(address.query, scorer),
        )
        page = address.page(selected.get(show, _NONE), _PROBLEMS_A_PAGE)
        return self._render(
            request,
            "problems.html",
            show=show,
            filters=[(name, FILTERS[name], len(found)) for name, found in selected.items()],
            scorer=scorer,
            scorers=list(snapshot.arrays.scores),
            pass_mark=snapshot.pass_marks.get(scorer or ""),
            entries=snapshot.entries(page.items, scorer),
            page=page,
        )

    def problem(self, request: Request) -> Response:
        address, (snapshot, scorer) = Address(request), self._open(request)
        run, position = request.path_params["run"], request.path_params["position"]
        own = _candidates(snapshot, run, position, scorer)
        show, only = address.choice("show", FILTERS, "all"), address.choice("only", KINDS, "all")
        order = address.choice("order", ORDERS, "disagree" if show == "disagree" else "score")
        wanted, like = (own.place(address.number(name)) for name in ("candidate", "answer"))
        page = address.page(own.ranked(order, only, like), _CANDIDATES_A_PAGE, wanted)
        listed = snapshot.select(address.query, scorer).get(show, _NONE)
        orders = [name for name in ORDERS if name != "disagree" or scorer in snapshot.disagrees]
        return self._render(
            request,
            "problem.html",
            own=own,
            **_neighbours(listed, position),
            elsewhere=[
                (other, there.entries(np.array([at]), None)[0])
                for other, there, at in self._elsewhere(run, position)
            ],
            only=only,
            orders={name: ORDERS[name] for name in orders if scorer},
            order=order,
            missing=wanted is None and address.number("candidate") is not None,
            shown=snapshot.arrays.index[page.items].tolist(),
            cards=own.cards(page.items),
            page=page,
        )

    def card(self, request: Request) -> Response:
        """One candidate with all of its thinking typeset, for the script to put in its place."""
        (snapshot, scorer), asked = self._open(request), request.path_params
        own = _candidates(snapshot, asked["run"], asked["position"], scorer)
        if (place := own.place(asked["index"])) is None:
            raise HTTPException(404, "The problem has no such candidate.")
        return self._render(request, "cards.html", cards=own.cards(np.array([place])), whole=True)

    def pairs(self, request: Request) -> Response:
        pairs = {key: self._pair(*key) for key in combinations(range(len(self._runs)), 2)}
        counts = {key: pair.select("") for key, pair in pairs.items() if len(pair)}
        return self._render(request, "pairs.html", pairs=counts)

    def pair(self, request: Request) -> Response:
        address, asked = Address(request), request.path_params
        pair = self._pair(asked["first"], asked["second"])
        show, selected = address.choice("show", PAIR_FILTERS, "differ"), pair.select(address.query)
        page = address.page(selected.get(show, _NONE), _PROBLEMS_A_PAGE)
        names = [run.name for run in pair.runs]
        return self._render(
            request,
            "pair.html",
            names=names,
            show=show,
            filters=[(n, PAIR_FILTERS[n].format(*names), len(one)) for n, one in selected.items()],
            rows=pair.rows(page.items),
            page=page,
        )

    def across(self, request: Request) -> Response:
        """A problem of a pair, in those two runs and then in every other that has it."""
        address, asked = Address(request), request.path_params
        first, second, position = asked["first"], asked["second"], asked["position"]
        pair = self._pair(first, second)
        if (number := pair.number(position)) is None:
            raise HTTPException(404, "The two runs do not share this problem.")
        others = sorted(self._elsewhere(first, position), key=lambda one: one[0] != second)
        columns = []
        for run, snapshot, at in [(first, pair.runs[0], position), *others]:
            own = _candidates(snapshot, run, at, snapshot.run.scorer())
            place = own.place(address.number(f"c{run}"))
            place = own.speaker() if place is None else place
            places = _NONE if place is None else np.array([place])
            columns.append((run, own, snapshot.arrays.index[places].tolist(), own.cards(places)))
        listed = pair.select(address.query).get(
            address.choice("show", PAIR_FILTERS, "differ"), _NONE
        )
        near = _neighbours(listed, number)
        near |= {side: pair.positions[0][near[side]].tolist() for side in ("before", "after")}
        return self._render(request, "across.html", columns=columns, **near)

    def error(self, request: Request, error: Exception) -> Response:
        status, message = 400 if isinstance(error, InputError) else 500, str(error)
        if isinstance(error, HTTPException):
            status, message = error.status_code, error.detail
        return self._render(request, "error.html", status=status, message=message)

    def _snapshot(self, run: int) -> Snapshot:
        if run >= len(self._runs):
            raise HTTPException(404, "There is no such run.")
        return self._runs[run].snapshot()

    def _open(self, request: Request) -> tuple[Snapshot, str | None]:
        snapshot = self._snapshot(request.path_params["run"])
        return snapshot, snapshot.run.scorer(request.query_params.get("scorer") or None)

    def _pair(self, first: int, second: int) -> Pair:
        runs = self._snapshot(first), self._snapshot(second)
        pair = self._pairs.get((first, second))
        if pair is None or pair.runs != runs:
            if pair:  # other pairs hold the old snapshot too, and would keep it in memory
                self._pairs.clear()
            pair = self._pairs[first, second] = Pair(*runs)
        return pair

    def _elsewhere(self, run: int, position: int) -> Iterator[tuple[int, Snapshot, int]]:
        """Each other run that has this problem, and its position there."""
        for other in range(len(self._runs)):
            with suppress(WinnowError):  # one run's damage does not close another's pages
                pair = self._pair(run, other) if other != run else None
                if pair and (number := pair.number(position)) is not None:
                    yield other, pair.runs[1], int(pair.positions[1][number])

    def _render(self, request: Request, template: str, **values: Any) -> Response:
        address = Address(request)
        return render(
            template,
            raw=bool(address.number("raw")),
            runs=self._runs,
            path=request.url.path,
            here=request.path_params.get("run"),
            address=address,
            **values,
        )


def _candidates(snapshot: Snapshot, run: int, position: int, scorer: str | None) -> Candidates:
    if position >= snapshot.arrays.problems:
        raise HTTPException(404, "The run has no such problem.")
    return Candidates(snapshot, run, position, scorer)


def _neighbours(listed: Ints, item: int) -> dict[str, Any]:
    """The items of a sorted list on each side of this one, and the list's page that is nearest."""
    earlier = listed[listed < item]
    return {
        "before": earlier[-1:].tolist(),
        "after": listed[listed > item][:1].tolist(),
        "list_page": len(earlier) // _PROBLEMS_A_PAGE + 1,
    }
