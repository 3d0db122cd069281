"""What every request passes first: its id, the key, the size limits, and a watch for a hang-up."""

import asyncio
import base64
import hmac
import re
import secrets
import time
from collections.abc import Collection
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from winnow_serving.http.errors import ApiError, unavailable
from winnow_serving.http.service import Service

_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_BODIES_HELD = 16  # all open requests together may hold this many of the largest body
_LINGER_SECONDS = 5  # for the rest of a refused request's body
_STOPPING_SECONDS = 2.0  # of silence in a body, once the server is stopping


class _Exchange:
    """One request's reply, as far as it has got."""

    def __init__(self, send: Send, request_id: str) -> None:
        self._send, self._header = send, (b"x-request-id", request_id.encode())
        self.status: int | None = None
        self.complete = False
        self.body_bytes = 0
        self.body_read = False
        self.stalled = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), self._header]
        elif not message.get("more_body"):
            self.complete = True
        await self._send(message)

    async def refuse(self, error: ApiError, receive: Receive) -> None:
        """Reply at once, but end only after the body. A client that is still writing when the
        connection closes sees a broken pipe, and never the reply."""
        reply = error.response()
        if self.stalled:
            reply.headers["Connection"] = "close"
        start = {"status": reply.status_code, "headers": reply.raw_headers}
        await self.send({"type": "http.response.start", **start})
        await self.send({"type": "http.response.body", "body": reply.body, "more_body": True})
        with suppress(TimeoutError, asyncio.CancelledError):  # the end of a drain cancels
            async with asyncio.timeout(_LINGER_SECONDS):
                while not (self.body_read or self.stalled):
                    self.body_read = not (await receive()).get("more_body")
        await self.send({"type": "http.response.body"})


class Gate:
    def __init__(self, app: ASGIApp, service: Service, routes: Collection[str]) -> None:
        self._app, self._service, self._routes = app, service, routes
        self._key = service.config.api_key
        self._largest = int(service.config.max_body_mb * 2**20)
        self._held = 0
        self._patience = service.config.client_timeout
        self._waits: set[asyncio.Timeout] = set()  # for the next part of each body
        self._stopping = False

    def stop(self) -> None:
        """From now on, a body that has stalled does not hold up the server's end."""
        self._stopping, self._patience = True, min(self._patience, _STOPPING_SECONDS)
        deadline = asyncio.get_running_loop().time() + self._patience
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(deadline)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, headers = time.perf_counter(), Headers(scope=scope)
        given = headers.get("x-request-id", "")
        exchange = _Exchange(
            send, given if _REQUEST_ID.fullmatch(given) else f"req_{secrets.token_hex(12)}"
        )
        try:
            if self._key and scope["path"] != "/health":
                _check_key(self._key, headers.get("authorization", ""), scope["method"])
            if scope["method"] == "POST":
                self._service.check_room()  # refusing costs least before the body is read
            body = await self._read(headers, receive, exchange)
            if body is not None:
                await self._answer(scope, body, receive, exchange)
        except ApiError as error:
            await exchange.refuse(error, receive)
        except asyncio.CancelledError:  # only the end of a drain cancels a request
            if exchange.status is None:
                await _stopping().response()(scope, receive, exchange.send)
        finally:
            self._held -= exchange.body_bytes
            metrics = self._service.metrics
            route = scope["path"] if scope["path"] in self._routes else "other"
            metrics.requests.labels(route, exchange.status if exchange.complete else 499).inc()
            metrics.seconds.labels(route).observe(time.perf_counter() - began)

    async def _read(self, headers: Headers, receive: Receive, exchange: _Exchange) -> bytes | None:
        """The whole body, or None if the client left."""
        self._check_size(int(headers.get("content-length", 0)))
        chunks = []
        while True:
            message = await self._next(receive, exchange)
            if message["type"] == "http.disconnect":
                return None
            chunks.append(chunk := message.get("body", b""))
            exchange.body_bytes += len(chunk)
            exchange.body_read = not message.get("more_body")
            self._held += len(chunk)
            self._check_size(exchange.body_bytes)
            if chunk and self._held > _BODIES_HELD * self._largest:
                raise unavailable("the open requests fill the server's buffer", "overloaded")
            if exchange.body_read:
                return b"".join(chunks)

    async def _next(self, receive: Receive, exchange: _Exchange) -> Message:
        self._waits.add(wait := asyncio.timeout(self._patience))
        try:
            async with wait:
                return await receive()
        except TimeoutError:
            exchange.stalled = True
            late = ApiError(408, "the request's body stopped coming (--client-timeout)")
            raise _stopping() if self._stopping else late from None
        finally:
            self._waits.remove(wait)

    def _check_size(self, size: int) -> None:
        if size > self._largest:
            message = f"a request may hold {self._largest} bytes (--max-body-mb)"
            raise ApiError(413, message, code="request_too_large")

    async def _answer(self, scope: Scope, body: bytes, receive: Receive, out: _Exchange) -> None:
        """Run the route, and cancel it if the client leaves: that frees its work."""
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.Future()

        work = asyncio.ensure_future(self._app(scope, replay, out.send))
        gone = asyncio.ensure_future(receive())
        try:
            await asyncio.wait((work, gone), return_when=asyncio.FIRST_COMPLETED)
            if work.done() or out.complete:
                await work
        finally:
            work.cancel()
            gone.cancel()


def _stopping() -> ApiError:
    return unavailable("the server is stopping", "stopping")


def _check_key(key: str, authorization: str, method: str) -> None:
    """A bearer token, or from a browser the password of Basic authentication."""
    scheme, _, token = authorization.partition(" ")
    given = token.strip().encode("latin-1")
    if scheme.lower() == "basic":
        try:
            given = base64.b64decode(given).partition(b":")[2]
        except ValueError:
            given = b""
    if not hmac.compare_digest(given, key.encode()):
        challenge = {"WWW-Authenticate": 'Basic realm="winnow"' if method == "GET" else "Bearer"}
        raise ApiError(
            401, "the API key is missing or wrong", code="invalid_api_key", headers=challenge
        )
