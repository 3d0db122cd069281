"""Deadlines for a request's headers, and for reading a reply. uvicorn has neither: its only timer
starts after a reply, and any byte stops it."""

import asyncio
import math

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


def with_client_timeout(seconds: float) -> type[HttpToolsProtocol]:
    class Connection(HttpToolsProtocol):
        _header_timer: asyncio.TimerHandle | None = None
        _reader_timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._start_timer()

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            self._start_timer()

        def on_headers_complete(self) -> None:
            self._stop_timer()
            super().on_headers_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_timer()
            if self._reader_timer:
                self._reader_timer.cancel()
            super().connection_lost(exc)

        def pause_writing(self) -> None:
            super().pause_writing()
            self._watch_reader()

        def resume_writing(self) -> None:
            if self._reader_timer:
                self._reader_timer.cancel()
            super().resume_writing()

        def _watch_reader(self, before: float = math.inf) -> None:
            """Nothing is added to a full buffer, so it shrinks unless the client has stopped."""
            if (unsent := self.transport.get_write_buffer_size()) < before:
                self._reader_timer = self.loop.call_later(seconds, self._watch_reader, unsent)
            else:
                self.transport.abort()

        def _start_timer(self) -> None:
            """Only between requests. More bytes, such as a refused body's, buy no more time."""
            if not self._header_timer and (self.cycle is None or self.cycle.response_complete):
                self._header_timer = self.loop.call_later(seconds, self.transport.close)

        def _stop_timer(self) -> None:
            if self._header_timer:
                self._header_timer.cancel()
                self._header_timer = None

    return Connection
