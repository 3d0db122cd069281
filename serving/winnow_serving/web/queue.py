"""The answers that wait for the user's verdict, and the verdicts that a page sends."""

import hmac
import os
import secrets
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from winnow.config.correcting import CorrectConfig
from winnow.ingest.correct import Decision, correct_run, what_is_seen
from winnow.ingest.equal_answers import equal_answers
from winnow.reports.arrays import DECIDERS
from winnow.store.files import is_locked
from winnow_serving.web.cards import ENDINGS
from winnow_serving.web.guard import is_loopback
from winnow_serving.web.snapshot import Snapshot

QUEUES = {"undecided": "Undecided", "yours": "Your verdicts"}

_PROBLEMS_A_PAGE = 20
_DECISIONS = TypeAdapter(list[Decision])


def queue_page(snapshot: Snapshot, show: str, start: int) -> dict[str, Any]:
    """From the problem at position `start` on: page numbers would shift as answers are decided."""
    arrays, run, entries = snapshot.arrays, snapshot.run, []
    flags = {"undecided": snapshot.undecided, "yours": arrays.decider == DECIDERS.index("user")}
    wanted = flags[show] & (arrays.problem >= start)
    positions = np.unique(arrays.problem[wanted])
    places = np.flatnonzero(wanted & np.isin(arrays.problem, positions[:_PROBLEMS_A_PAGE]))
    for answer in equal_answers(run, places):
        checks = [one for one in answer.checks if wanted[one.place]]
        [first] = run.candidates([arrays.row[checks[0].place]])
        entries.append((answer.text, checks, first, what_is_seen(checks[0])))
    tabs = [(name, QUEUES[name], one.sum()) for name, one in flags.items()]
    after = snapshot.ids(positions[_PROBLEMS_A_PAGE:][:1])
    return {"entries": entries, "tabs": tabs, "show": show, "after": after, "endings": ENDINGS}


class Verdicts:
    """Stores what the viewer's own pages send. Other sites can read neither them nor the token."""

    def __init__(self, host: str, copies: Collection[Path]) -> None:
        self.token = secrets.token_urlsafe(24)
        self._host, self._copies, self._lock = host, copies, threading.Lock()

    def obstacle(self, path: Path) -> str | None:
        """Why no verdict can be stored in this run now."""
        if path in self._copies:
            return "This is a copy of a mirror. Give verdicts in the run that the mirror follows."
        if not is_loopback(self._host):
            return "With this --host anyone could give verdicts, so the viewer takes none."
        if not os.access(path, os.W_OK):
            return "The run's folder is read-only."
        with self._lock:
            return "A job is writing this run. Wait until it ends." if is_locked(path) else None

    async def store(self, request: Request, path: Path) -> Response:
        headers = request.headers
        same_origin = urlsplit(headers.get("origin", "")).netloc == headers.get("host")
        token = headers.get("x-winnow-token", "").encode()
        if not (same_origin and hmac.compare_digest(token, self.token.encode())):
            raise HTTPException(403, "This page is not from the viewer that now runs. Reload it.")
        try:
            decisions = _DECISIONS.validate_json(await request.body())
        except ValidationError:
            raise HTTPException(400, "The body must be a list of verdicts.") from None
        return await run_in_threadpool(self._store, path, decisions)

    def _store(self, path: Path, decisions: list[Decision]) -> Response:
        if obstacle := self.obstacle(path):
            raise HTTPException(409, obstacle)
        with self._lock:
            return JSONResponse(vars(correct_run(path, CorrectConfig(), decisions=decisions)))
