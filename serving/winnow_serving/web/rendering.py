"""Templates and static files, served with the headers of `guard`."""

from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import escape
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from winnow.reports.page import stylesheet, templates
from winnow_serving.web.guard import PAGE_HEADERS
from winnow_serving.web.markup import typeset, typeset_answer

_SCRIPTS = ("viewer.js", "queue.js", "playground.js")
_STATIC = {"pages.css": "text/css", **dict.fromkeys(_SCRIPTS, "text/javascript")}


@cache
def _templates(raw: bool) -> jinja2.Environment:
    found = templates("winnow_serving.web")
    found.globals.update(raw=raw)
    found.filters.update(
        typeset=escape if raw else typeset, answer=escape if raw else typeset_answer
    )
    return found


def render(template: str, status: int = 200, raw: bool = False, **values: Any) -> Response:
    """With `raw`, every text is shown as it was written."""
    return html(_templates(raw).get_template(template).render(values), status)


def html(markup: str, status: int = 200) -> Response:
    return HTMLResponse(markup.encode(errors="replace"), status, PAGE_HEADERS)


def static(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in _STATIC:
        raise HTTPException(404)
    text = (files("winnow_serving.web") / "static" / name).read_text(encoding="utf-8")
    text = stylesheet() + text if name.endswith(".css") else text
    return Response(text, headers=PAGE_HEADERS, media_type=_STATIC[name])
