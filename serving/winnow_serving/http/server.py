"""Running the endpoint: the socket, uvicorn, and an orderly end."""

import asyncio
import gc
import resource
import signal
import socket
from contextlib import suppress

import uvicorn
import uvloop

from winnow.config.serving import ServeConfig
from winnow.errors import InputError
from winnow_serving.http.app import make_app
from winnow_serving.http.connection import with_client_timeout
from winnow_serving.http.gate import Gate
from winnow_serving.http.service import Service
from winnow_serving.web.guard import is_loopback

_BACKLOG = 8192  # a trainer opens a connection for each sample of a step, all at once


def listen(config: ServeConfig) -> socket.socket:
    if config.api_key is not None and not (config.api_key and config.api_key.isprintable()):
        raise InputError("--api-key must be one line of text, and not empty")
    if not (is_loopback(config.host) or config.api_key or config.allow_unauthenticated):
        raise InputError(
            f"anyone who can reach {config.host} could use this server: "
            "give --api-key, or --allow-unauthenticated"
        )
    host = config.host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, config.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(f"cannot listen on {config.host}:{config.port}: {cause}") from None


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, gate: Gate) -> None:
        super().__init__(config)
        self._gate = gate

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._gate.stop()
        await super().shutdown(sockets)


def serve(service: Service, listener: socket.socket) -> None:
    """Answer until SIGTERM or Ctrl-C, then let open requests end."""
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gate = make_app(service)
    config = uvicorn.Config(
        gate,
        http=with_client_timeout(service.config.client_timeout),
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=75,  # longer than clients keep theirs, or they reuse one as it closes
        timeout_graceful_shutdown=service.config.drain_timeout,
    )
    server = _Server(config, gate)
    # uvicorn raises the signal again after its drain, which must not cut our clean-up short.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    gc.freeze()  # a full collection of the imported modules would stall the loop
    uvloop.run(_run(server, service, listener))


async def _run(server: uvicorn.Server, service: Service, listener: socket.socket) -> None:
    workers = asyncio.create_task(service.run())

    def give_up(_: object) -> None:
        server.should_exit, server.config.timeout_graceful_shutdown = True, 1

    workers.add_done_callback(give_up)
    await server.serve([listener])
    workers.cancel()
    with suppress(asyncio.CancelledError):
        await workers
