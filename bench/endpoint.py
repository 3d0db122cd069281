"""A real `winnow serve` on a free loopback port, for the benchmark and the tests."""

import json
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Endpoint:
    url: str
    process: subprocess.Popen
    key: str | None
    stderr: IO[str]

    def call(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any, Any]:
        """The status, the reply (parsed, if it is JSON) and its headers. With a body, a POST."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        sent = {"Content-Type": "application/json", "Authorization": f"Bearer {self.key}"}
        sent |= {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            reply = _DIRECT.open(urllib.request.Request(self.url + path, data, sent), timeout=300)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            text, kind = reply.read().decode(), reply.headers.get_content_type()
        return reply.status, json.loads(text) if kind == "application/json" else text, reply.headers

    def metric(self, start: str) -> float:
        """The sum of the series whose lines start so."""
        lines = self.call("/metrics")[1].splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(start))

    def log(self) -> str:
        self.stderr.seek(0)
        return self.stderr.read()

    def wait_until_ready(self, seconds: float = 500) -> None:
        deadline = time.monotonic() + seconds
        try:
            while self.call("/health")[0] != 200:
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(0.2)
        except OSError as error:
            raise RuntimeError(f"the server is not ready:\n{self.log()}") from error


@contextmanager
def serving(*flags: object, key: str | None = None, wait: bool = True) -> Iterator[Endpoint]:
    command = [sys.executable, "-m", "winnow_serving.cli", "serve", "--port=0", *map(str, flags)]
    command += ["--api-key", key] if key else []
    with (
        tempfile.TemporaryFile("a+") as stderr,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process,
    ):
        try:
            endpoint = Endpoint(process.stdout.readline().strip(), process, key, stderr)
            if not endpoint.url:
                raise RuntimeError(f"the server did not start:\n{endpoint.log()}")
            if wait:
                endpoint.wait_until_ready()
            yield endpoint
        finally:
            process.terminate()
