"""The real sandbox. Each runaway cell ends by itself, so it does no harm if a limit fails."""

import os
import signal
import socket
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import psutil
import pytest

from winnow.config.tools import ToolConfig
from winnow.errors import EngineDied, WinnowError
from winnow.records import Failure, ToolCall
from winnow.tools.runner import NO_OUTPUT, CallRunner, Calls
from winnow.tools.sandbox import launch
from winnow.tools.sandbox.base import STATE_LOST
from winnow.tools.sandbox.inside.protocol import DISK_BYTES, PROCESSES
from winnow.tools.transcript import call_with

SECRET = "WINNOW_TEST_SECRET"
LIMITS = {"tool_timeout": 0.5, "max_tool_output": 400, "sandbox_memory": 1024}
NUMBERS = count()


@pytest.fixture(scope="module")
def runner(isolation):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(SECRET, "hunter2")
        runner = CallRunner(ToolConfig(tools="python", sandbox_concurrency=8, **LIMITS))
    with closing(runner):
        yield runner


class Sample:
    def __init__(self, runner, seed=0):
        self.runner, self.number, self.seed, self.sent = runner, next(NUMBERS), seed, ()

    def send(self, *codes):
        calls = tuple(call_with({"code": c}) if isinstance(c, str) else c for c in codes)
        self.runner.submit(self.number, Calls(self.number, self.seed, calls, self.sent))
        self.sent += calls

    def __call__(self, *codes):
        self.send(*codes)
        [(_, turns)] = self.runner.collect(60)
        return turns if isinstance(turns, Failure) or len(turns) != 1 else turns[0]

    @property
    def process(self):
        return psutil.Process(self.runner._sessions[self.number].pid)


def test_cells_run_as_in_a_notebook(runner):
    run = Sample(runner)
    cells = {
        "x = sympy.factorint(360)": NO_OUTPUT,
        "print('a'); x": "a\n{2: 3, 3: 2, 5: 1}",
        "len(_)": "3",
        "x;": NO_OUTPUT,
        "'π'": "'π'",
        "import scipy.special, numpy as np\nint(scipy.special.comb(np.int64(5), 2))": "10",
        "mpmath.nstr(mpmath.pi, 5), len(str(10**5000))": "('3.1416', 5001)",
        "import sys\nprint(1); print(2, file=sys.stderr); print(3, end=''); exit()": "1\n2\n3",
        "import multiprocessing as mp\ndef f(n): return n * n\n"
        "with mp.Pool(2) as pool: print(pool.map(f, [2, 3]))": "[4, 9]",
        "open('/tmp/a', 'w').write('kept')\nopen('a').read()": "'kept'",
    }
    assert [(turn.content, turn.error) for turn in run(*cells)] == [
        (output, None) for output in cells.values()
    ]
    for command in "!pip install z3", "!{sys.executable} -m pip install z3":
        assert run(f"{command}\n7").content.endswith("nothing can be installed.\n7")


def test_an_error_is_text_and_the_state_stays(runner):
    run = Sample(runner)
    failed, syntax, bad, after = run(
        "def f(): return 1 / 0\nx = 5\nf()", "def g(:", ToolCall("", "python", "{"), "x"
    )
    assert failed.content == (
        "Traceback (most recent call last):\n  Cell 1, line 3\n    f()\n"
        "  Cell 1, line 1\n    def f(): return 1 / 0\nZeroDivisionError: division by zero"
    )
    assert (failed.error, syntax.error, bad.error) == ("exception", "exception", "bad_call")
    assert "SyntaxError" in syntax.content and after.content == "5"
    exited, after = run("import os; print('bye'); os._exit(3)", "x")
    assert exited.content == f"bye\nThe interpreter exited with status 3.\n{STATE_LOST}"
    assert exited.error == "exit" and "NameError" in after.content


@pytest.mark.parametrize(
    "cell",
    [
        "sys.stdout = io.StringIO()\nsys.stdout = sys.__stdout__\nprint('seen', end='')",
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')\nprint('seen')",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach())\nprint('seen')",
        "sys.stdout = os.fdopen(sys.stdout.fileno(), 'w')\nprint('seen')",
        "sys.stdout = codecs.getwriter('utf-8')(sys.stdout.buffer)\nprint('seen')",
        "sys.stdout = sys.stderr = io.StringIO()\nprint('captured')\n1 / 0  # seen",
        "sys.stdout = None\n'seen'",
        "print('seen')\nsys.stdout.close()\nos.close(1)",
    ],
)
def test_output_survives_a_cell_that_rebinds_it(runner, cell):
    first, later = Sample(runner)(f"import codecs, io, os, sys\n{cell}", "print('a'); 'b'")
    assert "seen" in first.content and "captured\n" not in first.content
    assert later.content == "a\n'b'"


def test_a_cells_alarm_ends_with_the_cell(runner):
    run = Sample(runner)
    run("from signal import *\nx = signal(SIGALRM, lambda *_: 1 / 0)\nsetitimer(0, 0.1)")
    time.sleep(0.2)
    assert run("x is not None").content == "True"


@pytest.mark.parametrize(
    "cell",
    [
        "import ctypes; ctypes.string_at(0)",
        "os.closerange(3, 256)",
        "os.abort()",
        "import json; json.loads = None",
        "import threading; threading.Timer(0.02, os._exit, [5]).start()",
    ],
)
def test_a_cells_own_crash_is_its_output(runner, cell):
    run = Sample(runner)
    turns = run(f"import os, time\n{cell}", "time.sleep(0.2)", "7")
    assert STATE_LOST in turns[0].content + turns[1].content and turns[2].content == "7"
    assert "-9" not in turns[0].content + turns[1].content


def test_randomness_follows_the_samples_seed(runner):
    cell = "import random\nrandom.random(), numpy.random.rand(), hash('a')"
    one, same, other = (values_of(Sample(runner, seed)(cell)) for seed in (2**62, 2**62, 1))
    assert one == same and [a == b for a, b in zip(one, other, strict=True)] == [False, False, True]


def values_of(turn):
    return turn.content.strip("()").split(", ")


def reaches(runner, tmp_path):
    """Which of the test's own listener, file and variable a cell can get at."""
    (tmp_path / "secret").write_text("hunter2")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        cells = {
            "listener": f"import socket; socket.create_connection({listener.getsockname()}, 1)",
            "file": f"open({str(tmp_path / 'secret')!r}).read()",
            "this file": f"open({__file__!r}).read()",
            "variable": f"import os; os.environ[{SECRET!r}]",
            "environment": f"open('/proc/{os.getpid()}/environ').read()",
            "process": f"import os; os.kill({os.getpid()}, 0)",
        }
        turns = Sample(runner)(*cells.values())
    return {name for name, turn in zip(cells, turns, strict=True) if not turn.error}


def test_a_cell_reaches_nothing_of_ours(runner, tmp_path):
    assert reaches(runner, tmp_path) == set()
    run = Sample(runner)
    for folder in ("/", "/sandbox/inside", "/dev", "{os.path.dirname(sympy.__file__)}"):
        assert "Read-only" in run(f"import os; open(f'{folder}/winnow-test', 'x')").content


def test_with_no_isolation_the_same_cells_do_reach_them(tmp_path, monkeypatch):
    monkeypatch.setenv(SECRET, "hunter2")
    with closing(CallRunner(ToolConfig(tools="python", unsafe_no_sandbox=True))) as unsafe:
        reached = reaches(unsafe, tmp_path)
        folder = Path((run := Sample(unsafe))("import os; print(os.getcwd())").content)
        process = run.process
        forks = "import time\nfor _ in range(40): os.fork() or (time.sleep(5), os._exit(0))"
        assert run(f"{forks}\ntime.sleep(5)").error == "processes"
    assert reached == {"listener", "file", "this file", "environment", "process"}
    assert not folder.exists() and not process.is_running()


@pytest.mark.parametrize("place", ["/tmp", "/dev/shm"])
def test_libraries_may_be_installed_where_a_sample_writes(isolation, monkeypatch, place):
    with tempfile.TemporaryDirectory(dir=place) as folder:
        Path(folder).chmod(0o755)
        Path(folder, "installed.py").write_text("VALUE = 7")
        paths = [*launch._import_path(), Path(folder)]
        monkeypatch.setattr(launch, "_import_path", lambda: paths)
        with closing(CallRunner(ToolConfig(tools="python"))) as runner:
            code = f"import installed\nopen('{place}/a', 'w').write('x'), installed.VALUE"
            assert Sample(runner)(code).content == "(1, 7)"


def test_a_sample_sees_nothing_of_another(runner):
    one, other = Sample(runner), Sample(runner)
    made = one(
        "import socket\nsecret = sympy.secret = 1\nopen('/tmp/secret', 'w').close()\n"
        "server = socket.socket(socket.AF_UNIX); server.bind('\\0winnow-test'); server.listen()"
    )
    assert made.error is None
    connect = "import socket; socket.socket(socket.AF_UNIX).connect('\\0winnow-test')"
    tried = other("secret", "sympy.secret", "open('/tmp/secret')", connect)
    assert [turn.error for turn in tried] == ["exception"] * 4
    assert one(connect).error is None
    spaces = ("pid", "net", "mnt", "ipc", "user")
    own = [{Path(f"/proc/{s.process.pid}/ns/{n}").readlink() for n in spaces} for s in (one, other)]
    assert not own[0] & own[1]
    assert other.process.num_fds() == 5  # the standard three, its channel, and its output again
    status = Path(f"/proc/{other.process.pid}/status").read_text()
    for line in ("CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"):
        assert line in status


def test_runaway_cells_end_within_their_limits_while_others_finish(runner):
    spin = "import time\nend = time.time() + 20\nwhile time.time() < end:"
    runaways = {
        "loop": f"{spin} pass",
        "stubborn": f"import signal; signal.signal(2, signal.SIG_IGN)\n{spin} pass",
        "allocation": "bytearray(2 << 30)",
        "forks": "import os, time\nn = 0\nfor n in range(100):\n"
        "    if not os.fork(): time.sleep(5); os._exit(0)",
        "output": "for _ in range(1000): print('x' * 100_000)",
        "disk": "for n in range(10): open(str(n), 'wb').write(bytes(10 << 20))",
        "honest": "sum(range(100))",
    }
    samples = {name: Sample(runner) for name in runaways}
    for sample in samples.values():
        sample("x = 5")
    for name, sample in samples.items():
        sample.send(runaways[name])
    answers = {}
    while len(answers) < len(samples):
        answers |= dict(runner.collect(60))
    turns = {name: answers[sample.number][0] for name, sample in samples.items()}

    assert list(answers).index(samples["honest"].number) < list(answers).index(
        samples["loop"].number
    )
    assert turns["honest"].content == "4950"
    assert max(turn.seconds for turn in turns.values()) < 10
    assert max(len(turn.content) for turn in turns.values()) < 600
    assert turns["loop"].error == turns["stubborn"].error == "timeout"
    assert turns["loop"].content.endswith("TimeoutError: the code was stopped after 0.5 seconds.")
    assert turns["stubborn"].content.endswith(STATE_LOST)
    assert (turns["allocation"].error, turns["output"].error) == ("memory", "output")
    assert "No space left" in turns["disk"].content
    assert turns["forks"].error and int(samples["forks"]("n").content) < PROCESSES
    for name, sample in samples.items():
        assert (sample("x").content == "5") == (name != "stubborn")
        sample()


def test_output_that_found_no_room_is_not_the_next_cells(runner):
    run = Sample(runner)
    assert run(f"import os; os.ftruncate(1, {DISK_BYTES}); print('late')").error == "output"
    assert run("5").content == "5"


def test_the_limits_cannot_be_raised_or_evaded(runner):
    run = Sample(runner)
    cells = (
        "import os, resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))",
        "resource.setrlimit(resource.RLIMIT_NPROC, (99, 99))",
        "os.memfd_create('more')",
        "import subprocess; subprocess.run('true', start_new_session=True)",
        "for n in range(5000): open(str(n), 'w').close()",
    )
    assert [turn.error for turn in run(*cells)] == ["exception"] * len(cells)


def test_processes_share_one_limit_on_memory(runner, monkeypatch):
    run = Sample(runner)
    run("import os, time")
    config = ToolConfig(tools="python", **LIMITS | {"tool_timeout": 20})
    monkeypatch.setattr(runner._sessions[run.number], "_config", config)
    turn = run(
        "for _ in range(3):\n"
        "    if not os.fork(): held = b'x' * (400 << 20); time.sleep(10); os._exit(0)\n"
        "time.sleep(10)"
    )
    assert turn.error == "memory" and "1024 MiB" in turn.content


def test_nothing_runs_between_calls_or_after_the_last(runner):
    run = Sample(runner)
    run("import os, time\nif not os.fork(): time.sleep(20); os._exit(0)")
    processes = [run.process, *run.process.children()]
    deadline = time.monotonic() + 10
    while {one.status() for one in processes} != {"stopped"}:
        assert time.monotonic() < deadline
    assert run() == () and len(processes) == 2
    assert not any(one.is_running() for one in processes)


def test_a_fault_of_the_sandbox_is_a_failure_and_not_text(isolation):
    with closing(CallRunner(ToolConfig(tools="python"))) as runner:
        idle, busy, stranger, last = (Sample(runner) for _ in range(4))
        for sample in (idle, busy, last):
            sample("import time")
        idle.process.kill()
        while idle.process.status() != "zombie":
            pass
        assert idle("1").kind == "sandbox"
        busy.send("time.sleep(20)")
        while busy.process.status() == "stopped":
            pass
        busy.process.kill()
        assert runner.collect(60)[0][1].kind == "sandbox"
        stranger.sent = (call_with({"code": "x = 6; print(x)"}),)  # on a worker that is gone
        assert stranger("x * 7").content == "42"

        interpreter = last.process
        interpreter.parent().send_signal(signal.SIGKILL)
        assert not psutil.wait_procs([interpreter], timeout=10)[1]
        with pytest.raises(EngineDied):
            last("1")


def test_with_no_isolation_to_be_had_it_refuses(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    with pytest.raises(WinnowError, match=r"not installed.*apt install bubblewrap.*--unsafe-no"):
        CallRunner(ToolConfig(tools="python"))
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(WinnowError, match=r"\(bwrap: No permissions\).*user namespaces"):
        CallRunner(ToolConfig(tools="python"))
