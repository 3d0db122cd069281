"""A sandbox server that the user runs, in the protocol of NeMo-Skills."""

import asyncio
import contextlib
import time
import uuid
from typing import Any

import aiohttp

from winnow.config.tools import ToolConfig
from winnow.errors import EngineDied, WinnowError
from winnow.tools.sandbox.base import (
    STATE_LOST,
    CallError,
    CellOutput,
    SessionLost,
    shortened,
    timed_out,
)

_CONCURRENCY = 32
_MOST_SESSIONS = 4096
_PATIENCE_SECONDS = 60.0  # beyond a cell's own limit: it may wait its turn there
_ERRORS: dict[str, CallError | None] = {
    "completed": None,
    "error": "exception",
    "timeout": "timeout",
}
# The server's own faults, which it reports in the shape of a cell's.
_OWN_FAULTS = ("Session error:", "send failed:")


class ServiceSandbox:
    most_sessions = _MOST_SESSIONS

    def __init__(self, config: ToolConfig) -> None:
        self.config, self.url = config, str(config.sandbox_url).rstrip("/").removesuffix("/execute")
        self.concurrency = config.sandbox_concurrency or _CONCURRENCY
        self.used: dict[str, Any] = {"url": self.url, "concurrency": self.concurrency}

    async def start(self) -> None:
        timeout = aiohttp.ClientTimeout(total=self.config.tool_timeout + _PATIENCE_SECONDS)
        # A connection that the server has closed meanwhile would cost a sample.
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        self.http = aiohttp.ClientSession(connector=connector, timeout=timeout)
        probe = self.session(0)
        try:
            await probe.run("probe = 42")
            output = await probe.run("print(probe)")
        except (SessionLost, EngineDied) as error:
            raise WinnowError(f"--sandbox-url cannot be used: {error}") from None
        finally:
            await probe.close()
        if output.text != "42":
            raise WinnowError(f"{self.url} keeps no state between calls: it said {output.text!r}")

    def session(self, seed: int) -> "ServiceSession":
        return ServiceSession(self)

    async def close(self) -> None:
        await self.http.close()


class ServiceSession:
    def __init__(self, service: ServiceSandbox) -> None:
        self._service, self._config, self._id = service, service.config, str(uuid.uuid4())
        self._has_state = False

    async def run(self, code: str) -> CellOutput:
        began, reply = time.monotonic(), await self._execute(code)
        error = _ERRORS[reply["process_status"]]
        text = "".join(str(reply.get(name) or "") for name in ("stdout", "stderr"))
        lines = [shortened(text, self._config.max_tool_output).rstrip()]
        restarted = self._has_state and reply.get("new_session_created")
        if restarted and error is None:
            raise SessionLost(f"{self._service.url} lost its interpreter")
        if error == "timeout":
            lines.append(timed_out(self._config.tool_timeout))
        if restarted:
            lines.append(STATE_LOST)
        # After a time-out, the server may say only with its next reply that it has restarted.
        self._has_state = error != "timeout" and not restarted
        return CellOutput("\n".join(filter(None, lines)), error, time.monotonic() - began)

    async def close(self) -> None:
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(5), self._request("DELETE", f"sessions/{self._id}"):
                pass

    async def _execute(self, code: str) -> dict[str, Any]:
        body = {
            "generated_code": code,
            "language": "ipython",
            "session_id": self._id,  # older servers read it here, and newer ones in the header
            "timeout": self._config.tool_timeout,
            "max_output_characters": self._config.max_tool_output,
            "traceback_verbosity": "Plain",
            "std_input": "",
        }
        url = self._service.url
        try:
            async with self._request("POST", "execute", body) as response:
                response.raise_for_status()
                reply = await response.json(content_type=None)
        except aiohttp.ClientConnectorError as error:
            raise EngineDied(f"cannot connect to {url}: {error.strerror}") from None
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise SessionLost(f"{url} failed: {error or 'it stayed silent'}") from None
        if not isinstance(reply, dict) or str(reply.get("process_status")) not in _ERRORS:
            raise SessionLost(f"{url} gave no process_status: {str(reply)[:200]}")
        if (said := str(reply.get("stderr")).strip()).startswith(_OWN_FAULTS):
            raise SessionLost(f"{url} failed: {said[:200]}")
        return reply

    def _request(self, method: str, path: str, body: Any = None) -> Any:
        url, headers = f"{self._service.url}/{path}", {"X-Session-ID": self._id}
        return self._service.http.request(
            method, url, json=body, headers=headers, allow_redirects=False
        )
