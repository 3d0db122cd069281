"""One server: its address, its key, and the `openai` client that talks to it."""

import os
import re
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import aiohttp
import httpx2
import openai

from winnow.config.remote import RemoteConfig, check_url
from winnow.errors import InputError, WinnowError
from winnow.remote.faults import Fault, read_fault

CLIENT_ERRORS = (openai.APIError, httpx2.HTTPError, aiohttp.ClientError, TimeoutError)
_NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)
_AZURE_PATH = re.compile(r"(?P<root>.*?)(/openai(/deployments/(?P<deployment>[^/]+))?)?")


class Endpoint:
    def __init__(self, config: RemoteConfig, url: str | None = None) -> None:
        url = url or (config.base_url[0] if config.base_url else os.environ.get("OPENAI_BASE_URL"))
        if not url:  # the client would go to OpenAI, which the user has not named
            raise InputError(
                "name the server with --base-url (OpenAI's is https://api.openai.com/v1)"
            )
        check_url(url)
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        self.url = f"{parts.scheme}://{parts.netloc}{path}"
        version = parse_qs(parts.query).get("api-version", [None])[0]
        self._key = _key(config, azure=bool(version) or str(parts.hostname).endswith(".azure.com"))
        self._timeout = config.request_timeout
        self.client = self._connect(version)

    def _connect(self, version: str | None) -> openai.AsyncOpenAI:
        # With hundreds of calls in flight, aiohttp costs a fraction of the default transport's CPU.
        http = openai.DefaultAioHttpClient(
            limits=httpx2.Limits(max_connections=0, keepalive_expiry=4), follow_redirects=False
        )
        key = self._key or "none"  # the client insists on one; a local server ignores it
        timeout = httpx2.Timeout(self._timeout, connect=min(30.0, self._timeout))
        azure = _AZURE_PATH.fullmatch(self.url)
        if version and azure and not self.url.endswith("/v1"):
            return openai.AsyncAzureOpenAI(
                azure_endpoint=azure["root"],
                azure_deployment=azure["deployment"],
                api_version=version,
                api_key=key,
                max_retries=0,
                timeout=timeout,
                http_client=http,
            )
        return openai.AsyncOpenAI(
            base_url=self.url,
            default_query={"api-version": version} if version else None,
            api_key=key,
            max_retries=0,
            timeout=timeout,
            http_client=http,
        )

    def fault(self, error: Exception) -> Fault:
        """What an exception of the client means. Its message never holds the key."""
        cause = _transport_error(error)
        if isinstance(error, openai.APIStatusError):
            fault = read_fault(error.status_code, error.body, error.response.headers)
        elif isinstance(cause, _NOT_CONNECTED):
            fault = Fault("retry", f"cannot connect: {cause}", outage=True)
        elif isinstance(cause, TimeoutError):
            fault = Fault("retry", f"silent for {self._timeout:g} s", sign="load", billable=True)
        else:
            fault = Fault("retry", f"the connection was lost: {cause}", billable=True, outage=True)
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


def _key(config: RemoteConfig, *, azure: bool) -> str:
    names = ["AZURE_OPENAI_API_KEY"] * azure + ["OPENAI_API_KEY"]
    key = next(filter(None, [config.api_key, *map(os.environ.get, names)]), "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("the API key holds a line break or another character that no key has")
    return key
