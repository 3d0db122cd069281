"""The fork server: it imports the libraries once, and forks an interpreter for each sample.

No cell and no output passes through it, so a fork inherits nothing of another sample's.
"""

import contextlib
import gc
import importlib
import json
import os
import resource
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from typing import NoReturn

from . import confine, interpreter
from .protocol import DISK_BYTES, FORK, OPEN_FILES, READY, SCRATCH

_PRELOADED = ("numpy.random", "scipy.linalg", "scipy.special", "mpmath", "sympy")


def main(control: socket.socket, isolated: bool, memory: int) -> None:
    _warm_up()
    folders: dict[int, str] = {}  # by process id
    control.send(READY)
    try:
        while (received := socket.recv_fds(control, 64, 2))[0]:
            (request, number), descriptors = json.loads(received[0]), received[1]
            if request != FORK:
                control.send(b"%d" % _end(number, folders.pop(number), isolated))
                continue
            try:
                folder = SCRATCH if isolated else tempfile.mkdtemp(prefix="winnow-sample-")
                pid = confine.fork() if isolated else os.fork()
            except OSError as error:  # the other samples go on
                control.send(b"%d" % -(error.errno or 1))
            else:
                if pid == 0:
                    control.close()
                    _be_interpreter(descriptors, folder, isolated, memory, seed=number)
                folders[pid] = folder
                control.send(b"%d" % pid)
            for descriptor in descriptors:
                os.close(descriptor)
    finally:
        for pid, folder in folders.items():
            _end(pid, folder, isolated)


def _warm_up() -> None:
    for name in _PRELOADED:
        importlib.import_module(name)
    sympy = sys.modules["sympy"]
    x = sympy.Symbol("x")
    str(sympy.solve(sympy.simplify((x**3 - 2 * x) / x)))  # these import much on first use
    gc.freeze()  # or each fork's first collection would copy every page


def _be_interpreter(
    descriptors: list[int], folder: str, isolated: bool, memory: int, seed: int
) -> NoReturn:
    try:
        channel, output = descriptors
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.closerange(3, channel)
        os.closerange(channel + 1, os.sysconf("SC_OPEN_MAX"))
        os.setpgid(0, 0)
        if isolated:
            confine.enter()
        os.chdir(folder)
        os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = folder
        for kind, most in (
            (resource.RLIMIT_AS, memory),
            (resource.RLIMIT_FSIZE, DISK_BYTES),
            (resource.RLIMIT_NOFILE, OPEN_FILES),
            (resource.RLIMIT_CORE, 0),
        ):
            resource.setrlimit(kind, (most, most))
        interpreter.serve(socket.socket(fileno=channel), seed)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _end(pid: int, folder: str, isolated: bool) -> int:
    """Only this frees a process id, so until then it is safe to send signals to."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if not isolated:
        shutil.rmtree(folder, ignore_errors=True)
    return status


if __name__ == "__main__":
    _descriptor, _isolated, _memory = map(int, sys.argv[1:])
    del sys.path[0], sys.argv[1:]
    main(socket.socket(fileno=_descriptor), bool(_isolated), _memory)
