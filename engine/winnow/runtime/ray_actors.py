"""The class that runs as a worker's Ray actor."""

import os
import pickle
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from winnow.runtime.ray_start import restore_home
from winnow.runtime.worker import Reply, Runner, collecting_notices


class WorkerActor:
    def __init__(self) -> None:
        restore_home()
        self._runner = Runner[Any, Any]()
        self._for_life = ExitStack()
        self._notices = self._for_life.enter_context(collecting_notices())

    def start(self, recipe: bytes, memory: float, environment: Mapping[str, str]) -> bytes:
        """The recipe comes pickled, so that nothing it imports sees the environment unset."""
        os.environ.update(environment)
        return self._pickled(self._runner.start(pickle.loads(recipe), memory))

    def step(self, call: bytes) -> bytes:
        return self._pickled(self._runner.step(pickle.loads(call)))

    def ping(self) -> None:
        return

    def _pickled(self, reply: Reply[Any]) -> bytes:
        notices = self._notices[:]
        del self._notices[: len(notices)]  # another thread may be adding one
        return pickle.dumps((reply, notices))
