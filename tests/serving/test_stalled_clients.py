"""Clients that stop part of the way through a request or a reply."""

import json
import select
import socket
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from endpoint import serving

BODY = b'{"reference": "4", "responses": ["It is 4."]}'
HEAD = b"POST /v1/verify HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
START = HEAD + b"Content-Length: %d\r\n\r\n" % len(BODY)
TOO_LARGE = HEAD + b"Content-Length: 9999999999\r\n\r\n"


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(server, data):
            address = "127.0.0.1", int(server.url.rpartition(":")[2])
            line = stack.enter_context(socket.create_connection(address, timeout=40))
            line.sendall(data)
            return line

        yield connect


def until_closed(line, drip=b""):
    """All that the server sends. Meanwhile the client may go on sending a little."""
    received, deadline = b"", time.monotonic() + 40  # less than any default time-out
    with suppress(ConnectionError):
        while True:
            assert time.monotonic() < deadline, "the server keeps the connection"
            if not select.select([line], [], [], 0.1)[0]:
                line.sendall(drip)
            elif data := line.recv(65536):
                received += data
            else:
                break
    return received


def test_a_connection_that_stalls_is_closed(connect):
    with serving("--in-process", "--client-timeout=0.5") as server:
        idle = connect(server, START + BODY)
        silent, headers, body = (connect(server, data) for data in (b"", HEAD, START + b"{"))
        assert [until_closed(line) for line in (silent, headers)] == [b"", b""]
        assert until_closed(body).startswith(b"HTTP/1.1 408")
        assert until_closed(connect(server, HEAD + b"X-Slow: "), drip=b"a") == b""
        for second, drip in (b"", b"\r\n"), (HEAD, b""):  # after a whole request
            line = connect(server, START + BODY)
            assert line.recv(12) == b"HTTP/1.1 200"
            assert server.call("/health")[0] == 200
            line.sendall(second)
            assert b"HTTP/1.1" not in until_closed(line, drip)
        # One that only rests between requests is kept, and a slow body is waited for.
        idle.sendall(START.replace(b"Host:", b"Connection: close\r\nHost:"))
        for at in range(0, len(BODY), 5):
            time.sleep(0.1)
            idle.sendall(BODY[at : at + 5])
        assert until_closed(idle).count(b"HTTP/1.1 200") == 2
        assert "Traceback" not in server.log()


def test_a_client_that_stops_reading_is_dropped(connect):
    """The reply, of 12 MB, is more than the kernel's buffers hold."""
    body = json.dumps({"reference": "4", "responses": ["\\boxed{" + "7" * 1500 + "}"] * 8000})
    ask = HEAD + b"Connection: close\r\nContent-Length: %d\r\n\r\n" % len(body) + body.encode()
    with serving("--in-process", "--client-timeout=2") as server:
        whole = until_closed(connect(server, ask))
        assert len(json.loads(whole.partition(b"\r\n\r\n")[2])["data"]) == 8000
        stopped, deadline = connect(server, ask), time.monotonic() + 40
        assert stopped.recv(12) == b"HTTP/1.1 200"
        while psutil.Process(server.process.pid).net_connections()[1:]:  # one is the listener
            assert time.monotonic() < deadline, "the server keeps the connection"
            time.sleep(0.1)
        assert len(until_closed(stopped)) < len(whole) - 12
        assert "Traceback" not in server.log()


@pytest.mark.parametrize("drain", [1, 600])
def test_sigterm_ends_stalled_requests_quietly(connect, drain):
    """A short drain ends while a refusal still waits for its body. A long one is not waited out."""
    with serving("--in-process", f"--drain-timeout={drain}") as server:
        headers, refused = connect(server, HEAD), connect(server, TOO_LARGE)
        *stalled, late = (connect(server, START + BODY[:1]) for _ in range(4))
        assert server.call("/health")[0] == 200
        server.process.terminate()
        assert until_closed(headers) == b""
        late.sendall(BODY[1:])
        assert until_closed(late).startswith(b"HTTP/1.1 200")
        assert [until_closed(line)[:12] for line in stalled] == [b"HTTP/1.1 503"] * 3
        assert until_closed(refused).startswith(b"HTTP/1.1 413")
        assert server.process.wait(40) == 0
        assert "Traceback" not in server.log() and "Exception" not in server.log()
