"""For `winnow doctor`: start the sandbox, and try its walls on things that are made for it."""

import socket
import tempfile
from contextlib import closing

from winnow.config.tools import ToolConfig
from winnow.errors import WinnowError
from winnow.records import Failure
from winnow.tools.runner import CallRunner, Calls
from winnow.tools.sandbox.inside.protocol import PROCESSES
from winnow.tools.transcript import call_with


def check_sandbox() -> dict[str, str]:
    config = ToolConfig(tools="python")
    try:
        runner = CallRunner(config)
    except WinnowError as error:
        return {"--tools python": f"unavailable: {error}"}
    with (
        closing(runner),
        socket.create_server(("127.0.0.1", 0)) as listener,
        tempfile.NamedTemporaryFile() as file,
    ):
        # Each of these must raise, and would do no harm if it did not.
        trials = {
            "network": f"import socket\nsocket.create_connection({listener.getsockname()}, 2)",
            "files": f"import os\nos.stat({file.name!r})",
            "memory": f"import mmap\nmmap.mmap(-1, {config.sandbox_memory << 20}).close()",
            "processes": f"import os\nfor _ in range({PROCESSES}): os.fork() or os._exit(0)",
        }
        calls = [call_with({"code": code}) for code in ("sympy.prime(10)", *trials.values())]
        runner.submit(0, Calls(0, 0, tuple(calls)))
        while not (answers := runner.collect(1)):
            pass
    if isinstance(turns := answers[0][1], Failure) or turns[0].content != "29":
        why = turns.message if isinstance(turns, Failure) else turns[0].content
        return {"--tools python": f"unavailable: {why}"}
    found = {"--tools python": f"ready, in bubblewrap; a first call took {turns[0].seconds:.3f} s"}
    for name, turn in zip(trials, turns[1:], strict=True):
        found[name] = "confined" if turn.error else "NOT CONFINED"
    return found
