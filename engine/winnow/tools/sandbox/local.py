"""The sandbox on this machine. Whatever enforces a limit is here, or in the kernel."""

import asyncio
import contextlib
import fcntl
import json
import os
import re
import resource
import signal
import socket
import struct
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import psutil

from winnow.config.tools import ToolConfig
from winnow.errors import EngineDied, WinnowError
from winnow.tools.sandbox.base import (
    STATE_LOST,
    CallError,
    CellOutput,
    SessionLost,
    shortened,
    timed_out,
)
from winnow.tools.sandbox.inside import protocol
from winnow.tools.sandbox.inside.confine import memory_file
from winnow.tools.sandbox.launch import launch, refusal

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 1.0  # for an interrupted cell to stop, before its interpreter is killed
_EXIT_SECONDS = 5.0  # for an interpreter that has closed its socket to exit
_MOST_STRETCH = 3  # times its time limit that a cell may take, where it must wait for a core
_FLOOD_BYTES = 16 << 20  # of output, at which a cell is stopped
_SESSION_BYTES = 64 << 20  # allowed for: an idle one takes a few MiB, and many hold tables
_CREDENTIALS = struct.Struct("iII")
_ERRORS: dict[bytes, CallError | None] = {protocol.DONE: None, protocol.OUT_OF_MEMORY: "memory"}
# Code that can bring SIGKILL on itself. Any other has it from outside.
_KILLS = re.compile(r"kill|raise_signal|RLIMIT_CPU", re.IGNORECASE)
_PROBE = "import scipy.constants"  # read from disk, by the user that the samples run as


class LocalSandbox:
    def __init__(self, config: ToolConfig) -> None:
        self.config, self._isolated = config, not config.unsafe_no_sandbox
        # One core is left to whatever feeds the GPU.
        self.concurrency = config.sandbox_concurrency or max(2, len(os.sched_getaffinity(0)) - 1)
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        room = min(psutil.virtual_memory().total // _SESSION_BYTES, most_files // 4)
        self.most_sessions = max(self.concurrency, room)
        self.used: dict[str, Any] = {
            "isolation": "bubblewrap" if self._isolated else "none",
            "concurrency": self.concurrency,
        }
        self._server: subprocess.Popen[bytes] | None = None
        self._asking = asyncio.Lock()
        self._groups: dict[int, list[int]] = {}
        self._next_scan = 0.0

    async def start(self) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        with theirs, os.fdopen(memory_file("errors"), "w+b") as errors:
            memory = self.config.sandbox_memory << 20
            self._server = launch(theirs.fileno(), errors.fileno(), memory, isolated=self._isolated)
            theirs.close()
            try:
                await self._answer()
                probe = self.session(0)
                output = await probe.run(_PROBE, seconds=60)
                await probe.close()
                why = output.text if output.error else None
            except SessionLost as error:
                why = str(error)
            except EngineDied:
                why = _read(errors.fileno(), 2000) or "it ended at once"
        if why is not None:
            why = why.strip().splitlines()[-1]
            raise refusal(why) if self._isolated else WinnowError(f"Python cannot start: {why}")

    def session(self, seed: int) -> "LocalSession":
        return LocalSession(self, seed)

    async def close(self) -> None:
        """The fork server ends its interpreters, and itself, when its socket closes."""
        if self._server:
            self._control.close()
            try:
                self._server.wait(5)
            except subprocess.TimeoutExpired:
                self._server.kill()
                self._server.wait()

    def check_alive(self) -> None:
        if self._server is None or self._server.poll() is not None:
            raise EngineDied("the sandbox's fork server ended")

    def recent_group(self, leader: int) -> list[int]:
        """One scan of the machine's processes serves all the cells that are running."""
        if time.monotonic() >= self._next_scan:
            self._groups, self._next_scan = _groups(), time.monotonic() + _POLL_SECONDS
        return self._groups.get(leader, [])

    async def ask(self, request: str, number: int, *descriptors: int) -> int:
        async with self._asking:
            with contextlib.suppress(ConnectionError):
                message = json.dumps([request, number]).encode()
                socket.send_fds(self._control, [message], descriptors)
            return int(await self._answer())

    async def _answer(self) -> bytes:
        with contextlib.suppress(ConnectionError):
            if answer := await asyncio.get_running_loop().sock_recv(self._control, 64):
                return answer
        raise EngineDied("the sandbox's fork server ended")


class LocalSession:
    """Its processes are one group, which is stopped between cells."""

    def __init__(self, sandbox: LocalSandbox, seed: int) -> None:
        self._sandbox, self._config, self._seed = sandbox, sandbox.config, seed
        self._number: int | None = None  # the interpreter's process id, as the fork server has it
        self.pid = 0  # and as this process has it

    async def run(self, code: str, seconds: float | None = None) -> CellOutput:
        began, seconds = time.monotonic(), seconds or self._config.tool_timeout
        if self._number is None:
            await self._start()
        answer = asyncio.ensure_future(self._exchange(code))
        try:
            self._signal(signal.SIGCONT)
            passed = await self._watch(answer, seconds)
            if passed:
                self._interrupt()
                await asyncio.wait([answer], timeout=_GRACE_SECONDS)
            status = answer.result() if answer.done() else b""
        finally:
            answer.cancel()
            await asyncio.wait([answer])
        self._signal(signal.SIGSTOP)
        text = _read(self._output, self._config.max_tool_output)
        os.ftruncate(self._output, 0)
        error, notes = passed or _ERRORS.get(status, "exception"), []
        if passed:
            notes.append(self._explain(passed, seconds))
        if not status:
            if not passed:
                await self._until_exited()
            exit_status = await self._end()
            if not passed and exit_status == -signal.SIGKILL and not _KILLS.search(code):
                raise SessionLost("its interpreter was killed, perhaps for lack of memory")
            if not passed:
                error, notes = "exit", [f"The interpreter exited with status {exit_status}."]
            notes.append(STATE_LOST)
        text = "\n".join(filter(None, [text.rstrip(), *notes]))
        return CellOutput(text, error, time.monotonic() - began)

    async def close(self) -> None:
        if self._number is not None:
            await self._end()

    async def _start(self) -> None:
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        # The kernel then gives the sender's process id, as it is in our namespace.
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._output = memory_file("output")
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)
        with theirs:
            descriptors = theirs.fileno(), self._output
            number = await self._sandbox.ask(protocol.FORK, self._seed, *descriptors)
        if number < 0:
            self._close_files()
            raise SessionLost(f"its interpreter did not start: {os.strerror(-number)}")
        self._number = number
        await _until_readable(self._channel)
        ready, facts, *_ = self._channel.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size))
        if not ready:
            why = _read(self._output, 2000).strip().rpartition("\n")[2]
            await self._end()
            raise SessionLost(f"its interpreter did not start: {why}")
        self.pid = _CREDENTIALS.unpack(facts[0][2])[0]
        with contextlib.suppress(OSError):  # when memory runs out, this goes before the sampler
            Path(f"/proc/{self.pid}/oom_score_adj").write_text("1000")

    async def _until_exited(self) -> None:
        """Its socket closes first. To end it before it has exited would hide its own status."""
        self._signal(signal.SIGCONT)
        deadline = time.monotonic() + _EXIT_SECONDS
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS / 10)

    async def _end(self) -> int:
        number, self._number = self._number, None
        assert number is not None
        try:
            return await self._sandbox.ask(protocol.END, number)
        finally:
            self._close_files()

    def _close_files(self) -> None:
        self._channel.close()
        os.close(self._output)

    async def _exchange(self, code: str) -> bytes:
        """Empty if the interpreter has ended."""
        with contextlib.suppress(ConnectionError):
            line = json.dumps(code).encode() + b"\n"
            await asyncio.get_running_loop().sock_sendall(self._channel, line)
        await _until_readable(self._channel)
        return self._receive()

    def _receive(self) -> bytes:
        with contextlib.suppress(ConnectionError):
            return self._channel.recv(4096)[:1]
        return b""

    async def _watch(self, answer: "asyncio.Future[bytes]", seconds: float) -> CallError | None:
        """Wait for the answer, or until the cell passes a limit: then, which one."""
        began, queued = time.monotonic(), _seconds_queued(self.pid)
        while not (await asyncio.wait([answer], timeout=_POLL_SECONDS))[0]:
            # The wait for a core is not counted, so that a busy machine gives the same samples.
            taken = time.monotonic() - began
            if max(taken - _seconds_queued(self.pid) + queued, taken / _MOST_STRETCH) >= seconds:
                return "timeout"
            if os.fstat(self._output).st_size > _FLOOD_BYTES:
                break
            group = self._sandbox.recent_group(self.pid)
            if len(group) > protocol.PROCESSES:  # with no isolation
                return "processes"
            if _memory_of(group) > self._config.sandbox_memory << 20:
                return "memory"
        return "output" if os.fstat(self._output).st_size > _FLOOD_BYTES else None

    def _interrupt(self) -> None:
        """Kill what the cell has started, and raise KeyboardInterrupt in the cell."""
        self._signal(signal.SIGSTOP)
        for pid in _groups()[self.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT if pid == self.pid else signal.SIGKILL)
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        self._sandbox.check_alive()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def _explain(self, limit: CallError, seconds: float) -> str:
        if limit == "timeout":
            return timed_out(seconds)
        if limit == "memory":
            return f"MemoryError: the code's processes passed {self._config.sandbox_memory} MiB."
        if limit == "processes":
            return f"The code was stopped, as it started over {protocol.PROCESSES} processes."
        return "The code was stopped, as it printed too much."


async def _until_readable(channel: socket.socket) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(channel)


def _read(file: int, limit: int) -> str:
    """Its text, shortened to about so many characters. A character has up to four bytes."""
    size, half = os.fstat(file).st_size, 4 * limit
    tail = os.pread(file, half, max(half, size - half))
    return shortened((os.pread(file, half, 0) + tail).decode(errors="replace"), limit)


def _groups() -> defaultdict[int, list[int]]:
    """The processes of each process group, by its leader."""
    groups = defaultdict(list)
    for pid in psutil.pids():
        with contextlib.suppress(ProcessLookupError):
            groups[os.getpgid(pid)].append(pid)
    return groups


def _memory_of(group: list[int]) -> int:
    """Of several processes together. The kernel limits each alone."""
    total = 0
    for pid in group if len(group) > 1 else ():
        with contextlib.suppress(psutil.Error):
            total += psutil.Process(pid).memory_full_info().pss
    return total


def _seconds_queued(pid: int) -> float:
    try:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        return 0.0
