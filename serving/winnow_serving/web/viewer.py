"""The pages of `winnow view`. They write nothing but the user's verdicts."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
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
from winnow_serving.web.queue import QUEUES, Verdicts, queue_page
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
    viewer, overview = _Viewer(runs, Verdicts(host, copies)), Overview(runs)
    return Starlette(
        routes=[
            Route("/", partial(viewer.render, template="overview.html")),
            Route("/progress", partial(viewer.render, template="progress.html")),
            Route("/summary", overview.summary),
            Route("/report", overview.report),
            Route("/runs/{run:int}", viewer.problems),
            Route("/runs/{run:int}/problem", viewer.problem),
            Route("/runs/{run:int}/card", viewer.card),
            Route("/runs/{run:int}/queue", viewer.queue),
            Route("/runs/{run:int}/verdicts", viewer.verdicts, methods=["POST"]),
            Route("/compare", viewer.pairs),
            Route("/compare/{first:int}/{second:int}", viewer.pair),
            Route("/compare/{first:int}/{second:int}/problem", viewer.across),
            Route("/static/{name}", static),
        ],
        middleware=[Middleware(HostCheck, host=host)],
        exception_handlers={HTTPException: viewer.error, WinnowError: viewer.error},
    )


class _Viewer:
    def __init__(self, runs: list[Watched], verdicts: Verdicts) -> None:
        self._runs, self._verdicts = runs, verdicts
        self._pairs: dict[tuple[int, int], Pair] = {}

    def problems(self, request: Request) -> Response:
        address, (snapshot, scorer) = Address(request), self._open(request)
        show = address.choice("show", FILTERS, "all")
        selected = snapshot.select(address.query, scorer)
        page = address.page(selected.get(show, _NONE), _PROBLEMS_A_PAGE)
        return self.render(
            request,
            "problems.html",
            show=show,
            filters=[(name, FILTERS[name], len(found)) for name, found in selected.items()],
            scorer=scorer,
            snapshot=snapshot,
            entries=snapshot.entries(page.items, scorer),
            page=page,
        )

    def problem(self, request: Request) -> Response:
        address, (snapshot, scorer) = Address(request), self._open(request)
        run, position = request.path_params["run"], _position(snapshot, address)
        own = Candidates(snapshot, run, position, scorer)
        show, only = address.choice("show", FILTERS, "all"), address.choice("only", KINDS, "all")
        order = address.choice("order", ORDERS, "disagree" if show == "disagree" else "score")
        wanted, like = (own.place(address.number(name)) for name in ("candidate", "answer"))
        page = address.page(own.ranked(order, only, like), _CANDIDATES_A_PAGE, wanted)
        listed = snapshot.select(address.query, scorer).get(show, _NONE)
        orders = [name for name in ORDERS if name != "disagree" or scorer in snapshot.disagrees]
        return self.render(
            request,
            "problem.html",
            own=own,
            **_neighbours(listed, position, snapshot.ids),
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
        address, (snapshot, scorer) = Address(request), self._open(request)
        own = Candidates(snapshot, request.path_params["run"], _position(snapshot, address), scorer)
        place = own.place(address.number("candidate"))
        if place is None or snapshot.run.index.hashes[place].as_py() != address.values.get("text"):
            raise HTTPException(404, "The run no longer holds this candidate.")
        return self.render(request, "cards.html", cards=own.cards(np.array([place])), whole=True)

    def queue(self, request: Request) -> Response:
        address, run = Address(request), self._run(request.path_params["run"])
        obstacle, snapshot = self._verdicts.obstacle(run.path), run.snapshot()
        show = address.choice("show", QUEUES, "undecided")
        start = _position(snapshot, address) if "id" in address.values else 0
        page = queue_page(snapshot, show, start) | {"obstacle": obstacle}
        return self.render(request, "queue.html", token=self._verdicts.token, **page)

    async def verdicts(self, request: Request) -> Response:
        return await self._verdicts.store(request, self._run(request.path_params["run"]).path)

    def pairs(self, request: Request) -> Response:
        pairs = {key: self._pair(*key) for key in combinations(range(len(self._runs)), 2)}
        counts = {key: pair.select("") for key, pair in pairs.items() if len(pair)}
        return self.render(request, "pairs.html", pairs=counts)

    def pair(self, request: Request) -> Response:
        address, asked = Address(request), request.path_params
        pair = self._pair(asked["first"], asked["second"])
        show, selected = address.choice("show", PAIR_FILTERS, "differ"), pair.select(address.query)
        page = address.page(selected.get(show, _NONE), _PROBLEMS_A_PAGE)
        names = [run.name for run in pair.runs]
        return self.render(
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
        first, second = asked["first"], asked["second"]
        pair = self._pair(first, second)
        position = _position(pair.runs[0], address)
        if (number := pair.number(position)) is None:
            raise HTTPException(404, "The two runs do not share this problem.")
        others = sorted(self._elsewhere(first, position), key=lambda one: one[0] != second)
        columns = []
        for run, snapshot, at in [(first, pair.runs[0], position), *others]:
            own = Candidates(snapshot, run, at, snapshot.run.scorer())
            place = own.place(address.number(f"c{run}"))
            place = own.speaker() if place is None else place
            places = _NONE if place is None else np.array([place])
            columns.append((run, own, snapshot.arrays.index[places].tolist(), own.cards(places)))
        show = address.choice("show", PAIR_FILTERS, "differ")
        listed = pair.select(address.query).get(show, _NONE)
        near = _neighbours(listed, number, lambda some: pair.runs[0].ids(pair.positions[0][some]))
        return self.render(request, "across.html", columns=columns, **near)

    def error(self, request: Request, error: Exception) -> Response:
        status, message = 400 if isinstance(error, InputError) else 500, str(error)
        if isinstance(error, HTTPException):
            status, message = error.status_code, error.detail
        return self.render(request, "error.html", status=status, message=message)

    def _run(self, run: int) -> Watched:
        if run >= len(self._runs):
            raise HTTPException(404, "There is no such run.")
        return self._runs[run]

    def _open(self, request: Request) -> tuple[Snapshot, str | None]:
        snapshot = self._run(request.path_params["run"]).snapshot()
        return snapshot, snapshot.run.scorer(request.query_params.get("scorer") or None)

    def _pair(self, first: int, second: int) -> Pair:
        runs = self._run(first).snapshot(), self._run(second).snapshot()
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

    def render(self, request: Request, template: str, **values: Any) -> Response:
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


def _position(snapshot: Snapshot, address: Address) -> int:
    """Of the problem that the address names."""
    name = address.values.get("id", "")
    if (position := snapshot.run.index.problem_ids.index(name).as_py()) < 0:
        dropped = name in snapshot.run.manifest.dropped
        raise HTTPException(404, f"Problem {name} {'was dropped' if dropped else 'is not here'}.")
    return int(position)


def _neighbours(listed: Ints, item: int, ids: Callable[[Ints], list[str]]) -> dict[str, Any]:
    """The ids on each side of this item of a sorted list, and the list's page that is nearest."""
    earlier = listed[listed < item]
    return {
        "before": ids(earlier[-1:]),
        "after": ids(listed[listed > item][:1]),
        "list_page": len(earlier) // _PROBLEMS_A_PAGE + 1,
    }
