"""Templates and static files, served with the headers of `guard`."""

from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import escape
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from winnow_serving.web.guard import PAGE_HEADERS
from winnow_serving.web.markup import typeset, typeset_answer

_SCRIPTS = ("viewer.js", "queue.js", "playground.js")
_STATIC = {"pages.css": "text/css", **dict.fromkeys(_SCRIPTS, "text/javascript")}


@cache
def _templates(raw: bool) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("winnow_serving.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(raw=raw)
    templates.filters.update(
        typeset=escape if raw else typeset,
        answer=escape if raw else typeset_answer,
        commas=lambda number: f"{number:,.0f}",
        counted=lambda number, noun: f"{number:,} {noun}{'s' * (number != 1)}",
        score=lambda number: f"{number:.2f}",
    )
    return templates


def render(template: str, status: int = 200, raw: bool = False, **values: Any) -> Response:
    """With `raw`, every text is shown as it was written."""
    return html(_templates(raw).get_template(template).render(values), status)


def html(markup: str, status: int = 200) -> Response:
    return HTMLResponse(markup.encode(errors="replace"), status, PAGE_HEADERS)


def static(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in _STATIC:
        raise HTTPException(404)
    return Response(_content(name), headers=PAGE_HEADERS, media_type=_STATIC[name])


@cache
def _content(name: str) -> bytes:
    own = (files("winnow_serving.web") / "static" / name).read_bytes()
    base = files("winnow.reports") / "templates" / "report.css"
    return base.read_bytes() + own if name.endswith(".css") else own
