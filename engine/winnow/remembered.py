"""What winnow has found out about a machine, kept between jobs in the user's cache folder.

Losing it costs only time, so a folder that cannot be written, or a torn file, is no error.
"""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from winnow.records import digest

_LIBRARIES = ("winnow", "torch", "triton", "vllm", "flash-attn")


class Remembered:
    """One JSON value of some kind, which holds only while everything in `key` is the same."""

    def __init__(self, kind: str, key: Mapping[str, Any]) -> None:
        self._key = key
        self._path = cache_folder(kind) / f"{digest(json.dumps(key, sort_keys=True))}.json"

    def read(self) -> Any:
        return _read(self._path).get("value")

    def write(self, value: Any) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(json.dumps({"key": self._key, "value": value}, indent=1))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """So that of the workers which start together, only one does the finding out."""
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self._path.with_suffix(".lock")))
            yield


def all_of(kind: str) -> list[tuple[Mapping[str, Any], Any]]:
    """Each key, with its value."""
    found = map(_read, sorted(cache_folder(kind).glob("*.json")))
    return [(one["key"], one["value"]) for one in found if one]


def version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


@cache
def software() -> dict[str, str | None]:
    """The versions of the GPU's driver and of the libraries that run on it."""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        driver = subprocess.check_output(query, text=True, timeout=60).split()[0]
    except (OSError, IndexError, subprocess.SubprocessError):
        driver = None
    return {"driver": driver} | {name: version(name) for name in _LIBRARIES}


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "winnow" / kind


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
