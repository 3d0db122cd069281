"""One server: its address, its key, and the `openai` client that talks to it."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs, urlsplit

import aiohttp
import httpx2
import openai

from winnow.config.remote import RemoteConfig, server_address
from winnow.errors import WinnowError
from winnow.remote.faults import BAD_KEY, ApiFault, read_fault

CLIENT_ERRORS = (openai.APIError, httpx2.HTTPError, aiohttp.ClientError, TimeoutError)
_NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)
_AZURE_PATH = re.compile(r"(?P<root>.*?)(/openai(/deployments/(?P<deployment>[^/]+))?)?")


class Endpoint:
    def __init__(self, config: RemoteConfig, url: str) -> None:
        self.url = server_address(url)
        version = parse_qs(urlsplit(url).query).get("api-version", [None])[0]
        self._key = (config.api_key or "").strip()
        self._key_advice = (
            f"give it with {config.flag('api_key_env')} VARIABLE, or as {config.flag('api_key')}"
        )
        self._timeout = config.request_timeout
        # With hundreds of calls in flight, aiohttp costs a fraction of the default transport's CPU.
        self._http = openai.DefaultAioHttpClient(
            limits=httpx2.Limits(max_connections=0, keepalive_expiry=4), follow_redirects=False
        )
        self.client = self._connect(version)
        self._accepted: dict[tuple[str, str], httpx2.Request] = {}  # by path and model

    async def post(self, path: str, body: Mapping[str, Any]) -> httpx2.Response:
        """A response whose body is still to be read. Raises as the `openai` client does.

        That client takes half of a call's CPU to work out the same address and headers each time,
        so those of a request that the server has accepted are used again.
        """
        route = path, body["model"]
        if (known := self._accepted.get(route)) is None:
            first = await self.client.post(path, body=body, cast_to=httpx2.Response, stream=True)
            self._accepted[route] = first.request
            return first
        request = httpx2.Request(
            "POST",
            known.url,
            headers=[pair for pair in known.headers.raw if pair[0].lower() != b"content-length"],
            content=json.dumps(body).encode(),
            extensions=known.extensions,
        )
        response = await self._http.send(request, stream=True)
        if response.is_success:
            return response
        try:
            await response.aread()
        finally:
            await response.aclose()
        said: Any = response.text
        with suppress(ValueError, RecursionError):
            said = json.loads(said)
        error = said.get("error", said) if isinstance(said, dict) else said
        raise openai.APIStatusError("refused", response=response, body=error)

    def _connect(self, version: str | None) -> openai.AsyncOpenAI:
        common: dict[str, Any] = {
            "api_key": self._key or "none",  # the client insists on one; a local server ignores it
            "max_retries": 0,
            "timeout": httpx2.Timeout(self._timeout, connect=min(30.0, self._timeout)),
            "http_client": self._http,
        }
        azure = _AZURE_PATH.fullmatch(self.url)
        if version and azure and not self.url.endswith("/v1"):
            return openai.AsyncAzureOpenAI(
                azure_endpoint=azure["root"],
                azure_deployment=azure["deployment"],
                api_version=version,
                **common,
            )
        query = {"api-version": version} if version else None
        return openai.AsyncOpenAI(base_url=self.url, default_query=query, **common)

    def fault(self, error: Exception) -> ApiFault:
        """What an exception of the client means. Its message never holds the key."""
        cause = _transport_error(error)
        if isinstance(error, openai.APIStatusError):
            fault = read_fault(error.status_code, error.body, error.response.headers)
            if fault.message.startswith(BAD_KEY):
                fault = replace(fault, message=f"{fault.message}; {self._key_advice}")
        elif isinstance(cause, _NOT_CONNECTED):
            fault = ApiFault("retry", f"cannot connect: {cause}", outage=True)
        elif isinstance(cause, TimeoutError):
            fault = ApiFault("retry", f"silent for {self._timeout:g} s", sign="load", billable=True)
        else:
            fault = ApiFault(
                "retry", f"the connection was lost: {cause}", billable=True, outage=True
            )
        return replace(fault, message=self.redact(fault.message))

    def redact(self, text: str) -> str:
        """A server's words, made fit for a log or a run folder."""
        hidden = text.replace(self._key, "[key]") if len(self._key) > 3 else text
        return " ".join(hidden.encode(errors="replace").decode().split())[:400]

    def error(self, message: str) -> WinnowError:
        return WinnowError(f"{self.url}: {message}")


def _transport_error(error: BaseException) -> BaseException:
    """The client's own classes do not tell a failed connection from a lost one."""
    while isinstance(error, openai.APIError | httpx2.HTTPError) and error.__cause__:
        error = error.__cause__
    return error
