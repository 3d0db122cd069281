"""Runs one sample's cells, as a notebook does. No limit rests on this file: a cell can alter it."""

import ast
import contextlib
import io
import json
import linecache
import os
import random
import re
import signal
import socket
import sys
import traceback
from types import FrameType, ModuleType
from typing import Any

from .protocol import DONE, OUT_OF_MEMORY, RAISED, READY

_IMPORTED = ("math", "mpmath", "numpy", "scipy", "sympy")
_CELL = "Cell "
_STREAMS = ("stdout", "stderr", "__stdout__", "__stderr__")
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_FRAMES_SHOWN = 6
_MAGIC = re.compile(r"(?m)^([ \t]*)(?:!|%%?)[A-Za-z{].*")
_NO_MAGIC = r"\1print('Shell commands and magics are not available, and nothing can be installed.')"


class _Output(io.FileIO):
    """Where a cell prints. It has no buffer, and a wrapper that is dropped cannot close it."""

    def close(self) -> None:
        pass


def serve(channel: socket.socket, seed: int) -> None:
    sys.set_int_max_str_digits(0)
    random.seed(seed)
    sys.modules["numpy.random"].seed(seed % 2**32)
    sys.modules["sympy.core.random"].seed(seed)
    # In a module, so that what a cell defines can be pickled.
    sys.modules["__main__"] = module = ModuleType("__main__")
    names = vars(module)
    names |= {name: sys.modules[name] for name in _IMPORTED}
    output, own_pid = os.dup(1), os.getpid()
    _restore_output(output)
    signal.signal(signal.SIGINT, _ignore)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    channel.sendall(READY)
    for number, line in enumerate(channel.makefile("rb"), 1):
        status = _run(json.loads(line), f"{_CELL}{number}", names, own_pid, output)
        if os.getpid() != own_pid:  # the cell forked
            os._exit(0)
        channel.sendall(status)


def _restore_output(output: int) -> None:
    """Flush whatever a cell has put in place of its streams, and give it plain ones again."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # it may be any object
            stream.flush()
    del stream
    fresh = io.TextIOWrapper(
        _Output(os.dup2(output, 1), "w"), "utf-8", "backslashreplace", write_through=True
    )
    vars(sys).update(dict.fromkeys(_STREAMS, fresh))
    for descriptor in (1, 2):  # a stream that was just dropped may have closed it
        os.dup2(output, descriptor)


def _run(code: str, name: str, names: dict[str, Any], own_pid: int, output: int) -> bytes:
    try:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            if (value := _execute(code, name, names)) is not None:
                names["_"] = value
                _restore_output(output)
                print(repr(value))
        finally:
            signal.signal(signal.SIGINT, _ignore)
            for timer in _TIMERS:  # or it would go off in whichever cell came next
                signal.setitimer(timer, 0)
            _restore_output(output)
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return DONE
        if os.getpid() == own_pid:
            with contextlib.suppress(OSError, ValueError, MemoryError):
                _report(error)
            _reap()
        return OUT_OF_MEMORY if isinstance(error, MemoryError) else RAISED
    return DONE


def _execute(code: str, name: str, names: dict[str, Any]) -> Any:
    """Returns the value of the cell's last expression."""
    linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name
    try:
        tree = ast.parse(code, name)
    except SyntaxError:
        tree = ast.parse(_MAGIC.sub(_NO_MAGIC, code), name)
    last = tree.body[-1] if tree.body and not code.rstrip().endswith(";") else None
    if isinstance(last, ast.Expr):
        tree.body.pop()
    exec(compile(tree, name, "exec"), names)  # noqa: S102
    if not isinstance(last, ast.Expr):
        return None
    return eval(compile(ast.Expression(last.value), name, "eval"), names)  # noqa: S307


def _report(error: BaseException) -> None:
    """Of the traceback, the cells' own lines: a library's would cost tokens and tell little."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(_CELL)]
    lines = ["Traceback (most recent call last):\n"] if frames else []
    for frame in frames[-_FRAMES_SHOWN:]:
        lines.append(f"  {frame.filename}, line {frame.lineno}\n    {frame.line}\n")
    if not isinstance(error, KeyboardInterrupt):  # whoever interrupted it says why
        lines += traceback.format_exception_only(error)
    print("".join(lines), end="", file=sys.stderr)


def _reap() -> None:
    """Dead children count against the limit on processes until they are waited for."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _ignore(number: int, frame: FrameType | None) -> None:
    """Unlike SIG_IGN, a handler is not inherited by the programs that a cell starts."""
