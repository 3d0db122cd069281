"""A first call, and the OpenAPI description, as one page. FastAPI's own load scripts from a CDN."""

from typing import Any

from starlette.responses import Response

from winnow_serving.http.service import Service
from winnow_serving.web.rendering import render

_NEED_CRITIC = ("/classify", "/v1/rerank")
_NEED_WRITER = ("/v1/completions",)


def docs_page(service: Service, openapi: dict[str, Any], address: str) -> Response:
    """It leaves out what this server, with the models that it has, would refuse."""
    refused: set[str] = set() if service.critic else {"critique", "critique_grade"}
    if not service.plan:
        refused.update(_NEED_CRITIC)
    if not (service.model or service.critic):
        refused.update(_NEED_WRITER, () if service.plan else ["/v1/chat/completions"])
    paths = {path: one for path, one in openapi["paths"].items() if path not in refused}
    values = {"address": address.rstrip("/"), "paths": paths, "refused": refused}
    return render("docs.html", service=service, schemas=openapi["components"]["schemas"], **values)
