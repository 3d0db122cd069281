"""Replies as server-sent events."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from winnow_serving.http.errors import dumps

EVENT_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache"}
DONE = b"data: [DONE]\n\n"


def event(value: Mapping[str, Any]) -> bytes:
    return b"data: " + dumps(value) + b"\n\n"


async def begin(send: Send) -> None:
    headers = [(name.encode(), value.encode()) for name, value in EVENT_HEADERS.items()]
    await send({"type": "http.response.start", "status": 200, "headers": headers})


async def write(send: Send, events: bytes, *, last: bool = False) -> None:
    await send({"type": "http.response.body", "body": events, "more_body": not last})


class Events(Response):
    """A reply that writes itself. Unlike a generator's, its clean-up runs when it is cancelled."""

    def __init__(self, writer: Callable[[Send], Awaitable[None]]) -> None:
        super().__init__()
        self._writer = writer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._writer(send)
