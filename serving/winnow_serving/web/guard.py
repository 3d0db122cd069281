"""What keeps other sites, and a model's text, from acting in our pages."""

import ipaddress
import re

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "style-src-attr 'unsafe-inline'; "  # the typesetter aligns columns so
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class HostCheck:
    """Refuses requests to a loopback server under a foreign name.

    Any site can point a name of its own at 127.0.0.1 and then read what is served there. A server
    that was bound to another address is meant to be reached by names that we cannot know.
    """

    def __init__(self, app: ASGIApp, host: str) -> None:
        self._app = app
        self._local = is_loopback(host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if self._local and scope["type"] == "http":
            name = re.sub(r":\d+$", "", Headers(scope=scope).get("host", "localhost"))
            if not is_loopback(name):
                app = PlainTextResponse("This server answers only as localhost.\n", 403)
        await app(scope, receive, send)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
