"""A first call, and the OpenAPI description, as one page. FastAPI's own load scripts from a CDN."""

from typing import Any

from starlette.responses import Response

from winnow_serving.http.service import Service
from winnow_serving.web.rendering import render


def docs_page(service: Service, openapi: dict[str, Any], address: str) -> Response:
    """It leaves out what this server, with the models that it has, would refuse."""
    writes = service.model or service.critic
    needs = {
        **dict.fromkeys(["critique", "critique_grade"], service.critic),
        **dict.fromkeys(["/classify", "/v1/rerank"], service.plan),
        "/v1/completions": writes,
        "/v1/chat/completions": writes or service.plan,
    }
    refused = [name for name, has in needs.items() if not has]
    return render("docs.html", service=service, openapi=openapi, address=address, refused=refused)
