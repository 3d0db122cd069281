"""The classes that run as Ray actors."""

import logging
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from winnow.cluster.start import restore_home
from winnow.errors import WinnowError
from winnow.pipeline.station import Stage, Station, is_fatal


@dataclass
class Reply:
    """Errors travel as data, so that the user gets one line and not Ray's traceback."""

    value: Any = None
    fatal: WinnowError | None = None
    crash: str | None = None
    notices: list[tuple[int, str]] = field(default_factory=list)  # (level, message)


class Cards:
    """Reserves a unit's GPUs from Ray. The workers that share them are told which they are, since
    Ray's fractions cannot put two actors on one chosen card."""

    def visible(self) -> Reply:
        return Reply(os.environ["CUDA_VISIBLE_DEVICES"].split(","))


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.held: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.held.append((record.levelno, record.getMessage()))


class Worker:
    def __init__(self) -> None:
        restore_home()
        self._notices = _Notices()
        log = logging.getLogger("winnow")
        log.addHandler(self._notices)
        log.setLevel(logging.INFO)

    def start(
        self,
        stage: Stage,
        recipe: bytes,
        memory: float,
        patience: float,
        environment: Mapping[str, str],
    ) -> Reply:
        """The recipe comes pickled, so that nothing it imports sees the environment unset."""
        os.environ.update(environment)
        try:
            self._station = Station(stage, pickle.loads(recipe), memory, patience)
        except Exception as error:
            return self._failed(error)
        return self._reply(value=self._station.info)

    def work(self, arguments: bytes) -> Reply:
        """Batches come and go pickled: Ray's own pickler runs Python code for every record."""
        try:
            return self._reply(value=pickle.dumps(self._station.work(*pickle.loads(arguments))))
        except Exception as error:
            return self._failed(error)

    def _failed(self, error: Exception) -> Reply:
        if is_fatal(error):
            return self._reply(fatal=error)
        logging.getLogger().exception("the worker failed")  # shown under WINNOW_DEBUG
        return self._reply(crash=" ".join(f"{type(error).__name__}: {error}".split())[:500])

    def _reply(self, **parts: Any) -> Reply:
        notices, self._notices.held = self._notices.held, []
        return Reply(notices=notices, **parts)
