"""The web application: every route, behind the gate."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from winnow import __version__
from winnow_serving.http.errors import ApiError, reply
from winnow_serving.http.gate import Gate
from winnow_serving.http.openai_routes import add_openai_routes
from winnow_serving.http.score_routes import add_score_routes
from winnow_serving.http.service import Service
from winnow_serving.http.trainer_routes import add_trainer_routes
from winnow_serving.web.guard import HostCheck
from winnow_serving.web.playground import add_playground
from winnow_serving.web.rendering import render


def make_app(service: Service) -> Gate:
    app = FastAPI(title="winnow", version=__version__, docs_url=None, redoc_url=None)
    for kind in (ApiError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _error_reply)
    add_score_routes(app, service)
    add_trainer_routes(app, service)
    add_openai_routes(app, service)
    add_playground(app, service.scale if service.plan else None)

    @app.get("/health")
    async def health() -> Response:
        """200 while every model has a replica that is ready, and 503 otherwise."""
        if service.ready:
            return reply({"status": "ready"})
        status = "recovering" if service.started else "loading"
        return reply({"status": status}, 503, {"Retry-After": "1"})

    @app.get("/metrics")
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/docs", include_in_schema=False)
    async def docs(request: Request) -> Response:
        """FastAPI's own page loads scripts from a CDN."""
        api, address, refused = app.openapi(), str(request.base_url), _refused(service)
        return render("docs.html", service=service, openapi=api, address=address, refused=refused)

    # A key already keeps other sites out, and lets a proxy pass on any host name.
    guarded = app if service.config.api_key else HostCheck(app, service.config.host)
    return Gate(guarded, service, routes=set(app.openapi()["paths"]))


def _refused(service: Service) -> list[str]:
    """The routes and fields that need a model which this server lacks."""
    writes = service.model or service.critic
    needs = {
        **dict.fromkeys(["critique", "critique_grade"], service.critic),
        **dict.fromkeys(["/classify", "/v1/rerank"], service.plan),
        "/v1/completions": writes,
        "/v1/chat/completions": writes or service.plan,
    }
    return [name for name, has in needs.items() if not has]


async def _error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.response()
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path[:200]}"
        return ApiError(error.status_code, message, headers=error.headers).response()
    if not isinstance(error, RequestValidationError):
        return ApiError(500, "the server failed; its log says why").response()
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return ApiError(400, f"the body is not JSON: {first['ctx']['error']}").response()
    param = ".".join(map(str, first["loc"][1:]))[:200] or None
    cause = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        cause = "not supported by this server"
    code = "unsupported_parameter" if cause.startswith("not supported") else None
    return ApiError(400, f"{param or 'the body'}: {cause}", param=param, code=code).response()
