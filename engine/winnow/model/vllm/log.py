"""The output of vLLM's processes, which is the only place where they say why they failed."""

import logging
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

PATH_VARIABLE = "WINNOW_VLLM_LOG"

_TAIL_BYTES = 1 << 20
_MOST_CAUSE_CHARACTERS = 600
# A line starts with its process's name, and with the level, time and source of a log record.
_PREFIX = re.compile(r"(\([^()]*pid=\d+\) ?)*((?P<level>[A-Z]+) \d\d-\d\d [\d:]+ \[[^]]*\] ?)?")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_EXCEPTION = re.compile(r"(\w+\.)*(?P<cause>\w*(Error|Exception|Failed)(: .*|$))")
_POINTS_ELSEWHERE = re.compile(r"root cause|EngineDeadError|RuntimeError: (cancelled|Executor)")


def debugging() -> bool:
    return bool(os.environ.get("WINNOW_DEBUG"))


class EngineLog:
    def __init__(self) -> None:
        descriptor, name = tempfile.mkstemp(prefix="winnow-vllm-", suffix=".log")
        self.path, self._file = Path(name), os.fdopen(descriptor, "rb")
        self._shown = debugging()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Take in what vLLM logs in this process too, and the traceback if it fails."""
        logger, handler = logging.getLogger("vllm"), logging.FileHandler(self.path)
        with closing(handler):
            handlers, logger.handlers = logger.handlers, [handler]
            try:
                yield
            except Exception:
                lines = traceback.format_exc().splitlines()  # indented, so that none is the cause
                handler.handle(logging.makeLogRecord({"msg": "\n  ".join(lines)}))
                raise
            finally:
                logger.handlers = handlers

    def relay(self) -> None:
        """Under WINNOW_DEBUG, copy what is new to our own stderr."""
        if self._shown:
            sys.stderr.write(self._file.read().decode(errors="replace"))

    def cause(self) -> str | None:
        self.relay()
        size = os.fstat(self._file.fileno()).st_size
        tail = os.pread(self._file.fileno(), _TAIL_BYTES, max(0, size - _TAIL_BYTES))
        return last_exception(tail.decode(errors="replace"))

    def close(self) -> None:
        self._file.close()


def last_exception(log: str) -> str | None:
    """The last exception that says more than that an earlier one happened."""
    records = [_split(line) for line in _COLOUR.sub("", log).splitlines()]
    lines = [text for level, text in records if level in (None, "ERROR", "CRITICAL")]
    for at in reversed(range(len(lines))):
        found = _EXCEPTION.fullmatch(lines[at])
        if found and not _POINTS_ELSEWHERE.search(lines[at]):
            # pydantic puts the reason on the next line.
            more = lines[at + 1 : at + 2] if "validation error" in lines[at] else []
            return one_line(" ".join([found["cause"], *more]))
    return None


def one_line(text: str) -> str:
    return " ".join(text.split())[:_MOST_CAUSE_CHARACTERS]


def _split(line: str) -> tuple[str | None, str]:
    prefix = _PREFIX.match(line)
    assert prefix is not None
    return prefix["level"], line[prefix.end() :].rstrip()
