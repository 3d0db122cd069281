"""The process that serves a guarded function, under a watcher that can kill it."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

SENT = "-"  # as a target: the function comes pickled, in the first message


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
    """`target` may end in |module:wrapper."""
    try:
        target, _, wrapper = target.partition("|")
        function, source = _received(connection) if target == SENT else load_function(target)
        function = load_function(wrapper)[0](function) if wrapper else function
    except BaseException as error:
        connection.send(("unloadable", _described(error)))
        return
    connection.send(("result", hashlib.blake2b(source, digest_size=4).hexdigest()))
    while True:
        args = connection.recv()
        try:
            connection.send(("result", function(*args)))
        except BaseException as error:
            connection.send(("error", _described(error)))


def _received(connection: Connection) -> tuple[Callable[..., Any], bytes]:
    """The function, and what defines it: its pickle, and its module if that is only named there."""
    pickled = connection.recv_bytes()
    function = pickle.loads(pickled)
    return function, pickled + _source(sys.modules.get(getattr(function, "__module__", "")))


def load_function(target: str) -> tuple[Callable[..., Any], bytes]:
    """`target` is module:function or file.py:function. With the function comes its file's text."""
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
    return function, _source(module)


def _source(module: Any) -> bytes:
    try:
        return Path(inspect.getfile(module)).read_bytes()
    except (TypeError, OSError):
        return b""


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:500].removesuffix(": ")
