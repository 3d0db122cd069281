"""Posting to `winnow serve` from inside a trainer, with only the standard library."""

import http.client
import json
import logging
import os
import random
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any
from urllib.parse import SplitResult, urlsplit

from winnow.errors import InputError, WinnowError

_log = logging.getLogger("winnow.rewards")

_CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
_TRY_AGAIN = (408, 502, 503, 504)  # the server is loading, full or restarting
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0  # seconds


class Refused(WinnowError):
    param: str | None = None  # the field at fault, if the server names one


def post(
    url: str, route: str, body: Mapping[str, Any], api_key: str | None, timeout: float
) -> dict[str, Any]:
    """The server's reply. One that is down or busy is asked again, for `timeout` seconds in all."""
    address = _address(url)
    headers = {"Content-Type": "application/json"}
    if key := api_key or os.environ.get("WINNOW_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    path = address.path.rstrip("/").removesuffix("/v1") + route
    data, deadline, pause = json.dumps(body).encode(), time.monotonic() + timeout, _FIRST_PAUSE
    while True:
        left = max(deadline - time.monotonic(), _FIRST_PAUSE)
        try:
            with closing(_CONNECTIONS[address.scheme](address.netloc, timeout=left)) as connection:
                connection.request("POST", path, data, headers)
                response = connection.getresponse()
                reply = _parsed(response.read())
        except (OSError, http.client.HTTPException) as error:
            cause = str(error) or type(error).__name__
        else:
            if response.status == 200 and "reward" in reply:
                return reply
            about = reply.get("error") if isinstance(reply.get("error"), dict) else None
            said = about.get("message") if about else "the reply is not winnow's"
            cause = f"HTTP {response.status}: {said}"
            if response.status not in _TRY_AGAIN:
                refusal = Refused(f"{url} gave no reward: {cause}")
                refusal.param = about.get("param") if about else None
                raise refusal
        if time.monotonic() + pause > deadline:
            raise WinnowError(f"{url} gave no reward in {timeout:g} s: {cause}")
        if pause < _LONGEST_PAUSE <= 2 * pause:  # once a call, when the wait has grown long
            _log.warning("waiting for %s: %s", url, cause)
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1))  # leaves the trainer's seed alone
        pause = min(2 * pause, _LONGEST_PAUSE)


def _address(url: str) -> SplitResult:
    with suppress(ValueError):  # a port that is no number
        address = urlsplit(url if "://" in url else f"http://{url}")
        if address.scheme in _CONNECTIONS and address.hostname and address.port != 0:
            return address
    raise InputError(f"url must be an address such as http://127.0.0.1:8000, not {url!r}")


def _parsed(data: bytes) -> dict[str, Any]:
    try:
        reply = json.loads(data)
    except ValueError:
        return {}
    return reply if isinstance(reply, dict) else {}
