"""One of the endpoint's workers in a Ray actor, for use from an event loop."""

import asyncio
import logging
import os
import subprocess
from collections.abc import Callable, Mapping
from logging.handlers import BufferingHandler
from typing import Any

from winnow.cluster.placement import local_card_bytes
from winnow.cluster.start import restore_home
from winnow.errors import EngineDied, WinnowError

log = logging.getLogger(__name__)

_Answer = tuple[Any, list[tuple[int, str]]]  # a value, and what was logged meanwhile


def local_cards() -> list[str]:
    """This machine's visible cards, as CUDA_VISIBLE_DEVICES names them."""
    if local_card_bytes() is None:
        return []
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [name.strip() for name in visible.split(",")]
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True, timeout=60).split()


class _Host:
    def __init__(self) -> None:
        restore_home()

    def load(self, make: Callable[[], Any], environment: Mapping[str, str]) -> _Answer:
        os.environ.update(environment)  # before torch is imported, and so reads it
        self._notices = BufferingHandler(1000)
        logging.getLogger("winnow").addHandler(self._notices)
        logging.getLogger("winnow").setLevel(logging.INFO)
        self._worker = make()
        return self.ping()

    def call(self, method: str, *arguments: Any) -> _Answer:
        return self._answer(getattr(self._worker, method)(*arguments))

    def ping(self) -> _Answer:
        return self._answer(None)

    def _answer(self, value: Any) -> _Answer:
        notices = [(record.levelno, record.getMessage()) for record in self._notices.buffer]
        self._notices.flush()
        return value, notices


class Replica:
    """Calls raise `EngineDied` when the actor is gone, and `WinnowError` for any other fault.

    The caller names the cards in `environment`. Ray packs fractional GPUs onto as few cards as it
    can, where the endpoint wants one of each model on every card.
    """

    def __init__(self, make: Callable[[], Any], environment: Mapping[str, str]) -> None:
        self._make, self._environment = make, environment
        self._actor: Any = None

    async def start(self) -> None:
        """Make a fresh worker, in place of any earlier one."""
        import ray

        await asyncio.to_thread(self.stop)
        self._actor = await asyncio.to_thread(ray.remote(num_cpus=0)(_Host).remote)
        await _result(self._actor.load.remote(self._make, self._environment))

    async def call(self, method: str, *arguments: Any) -> Any:
        return await _result(self._actor.call.remote(method, *arguments))

    async def ping(self) -> None:
        await _result(self._actor.ping.remote())

    def stop(self) -> None:
        import ray

        if self._actor is not None:
            ray.kill(self._actor)
            self._actor = None


async def _result(reference: Any) -> Any:
    from ray.exceptions import RayError, RayTaskError

    try:
        value, notices = await reference
    except RayTaskError as error:
        if isinstance(error.cause, WinnowError):
            raise error.cause from None
        raise WinnowError(f"{type(error.cause).__name__}: {error.cause}") from None
    except RayError:
        raise EngineDied("its process died") from None
    for level, message in notices:
        log.log(level, "%s", message)
    return value
