"""Refusals, in the body that OpenAI's clients read."""

import json
from collections.abc import Mapping
from typing import Any

import orjson
from starlette.responses import Response

from winnow.records import Failure


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # a request may hold a lone surrogate, and a reply quote it
        return json.dumps(value).encode()


def reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(value), status, headers, media_type="application/json")


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}
        self.status, self._headers = status, headers

    def response(self) -> Response:
        return reply(self.body, self.status, self._headers)


def unavailable(message: str, code: str) -> ApiError:
    """Never a 429, which verl does not retry."""
    return ApiError(503, message, code=code, headers={"Retry-After": "1"})


def from_failure(failure: Failure) -> ApiError:
    """For a request that has nothing left to answer with."""
    if failure.kind == "too_long":
        return ApiError(400, failure.message, code="context_length_exceeded")
    return ApiError(400 if failure.kind == "refused" else 500, failure.message, code=failure.kind)
