"""The process that serves a guarded function, under a watcher that can kill it."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


def main() -> None:
    target, channel, lifeline = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    with suppress(OSError):
        os.dup2(2, 1)  # what a user's function prints must not mix with our results
    if server := os.fork():
        # A thread could not do this: a long multiplication never lets go of the GIL.
        os.close(channel)
        os.read(lifeline, 1)
        os.kill(server, signal.SIGKILL)
        os.waitpid(server, 0)
        os.killpg(0, signal.SIGKILL)  # whatever the function started, and the watcher itself
    os.close(lifeline)
    os.set_inheritable(channel, False)
    with suppress(EOFError, OSError):
        _serve(target, Connection(channel))
    os._exit(0)


def _serve(target: str, connection: Connection) -> None:
    try:
        function, source_hash = _load(target)
    except BaseException as error:
        connection.send(("unloadable", _described(error)))
        return
    connection.send(("result", source_hash))
    while True:
        args = connection.recv()
        try:
            connection.send(("result", function(*args)))
        except BaseException as error:
            connection.send(("error", _described(error)))


def _load(target: str) -> tuple[Callable[..., Any], str]:
    """`target` is module:function or file.py:function, and may end in |module:wrapper."""
    target, _, wrapper = target.partition("|")
    place, _, name = target.rpartition(":")
    if place.endswith(".py"):
        path = Path(place).expanduser().resolve(strict=True)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        assert spec is not None and spec.loader is not None
        sys.path.append(str(path.parent))
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(path.stem, module)
        spec.loader.exec_module(module)
    else:
        sys.path.append(str(Path.cwd()))
        module = importlib.import_module(place)
    function: Any = module
    for attribute in name.split("."):
        function = getattr(function, attribute)
    if not callable(function):
        raise TypeError(f"{name} is not a function")
    try:
        source = Path(inspect.getfile(module)).read_bytes()
    except (TypeError, OSError):
        source = b""
    function = _load(wrapper)[0](function) if wrapper else function
    return function, hashlib.blake2b(source, digest_size=4).hexdigest()


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:500].removesuffix(": ")
