"""A user's own Python class as the model: `--model my_module:MyModel`.

The class has `generate(messages, *, temperature, max_tokens, seed) -> str`, naming only the
keywords that it wants, or else the original MathUserEval tool's `get_api_result(sample) -> str`.
`generate` may also take the penalties, `thinking_token_budget` and `extra_body`, when they are set.
"""

import importlib
import inspect
import queue
import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from winnow.config.sampling import EngineConfig
from winnow.errors import InputError
from winnow.records import Candidate, Failure, Key, Message
from winnow.replies import read
from winnow.sampling.text import resolve
from winnow.stages import Draw, Request, SamplerInfo

_NAME = re.compile(r"(.+\.py|[^\W\d]\w*(\.\w+)*):[^\W\d]\w*")
_WAITS = (0.0, 0.2, 1.0)  # seconds before each attempt


def is_custom(model: str) -> bool:
    return bool(_NAME.fullmatch(model)) and not Path(model).exists()


def can_find(model: str) -> bool:
    """Whether the module of `module:Class` is there. Nothing is imported."""
    module = model.rpartition(":")[0]
    top = module.partition(".")[0]
    return module.endswith(".py") or bool(PathFinder.find_spec(top, [*sys.path, str(Path.cwd())]))


def load_class(model: str) -> type:
    """The class that `module:Class` or `path/file.py:Class` names."""
    module, _, name = model.rpartition(":")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).resolve().parent, Path(module).stem
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        found = getattr(importlib.import_module(module), name)
    except Exception as error:
        raise InputError(f"cannot load the model {model}: {_line(error)}") from None
    methods = "generate", "get_api_result"
    if not isinstance(found, type) or not any(hasattr(found, method) for method in methods):
        raise InputError(f"{model} must be a class with a method generate or get_api_result")
    return found


def keywords_taken(model: str, names: Collection[str]) -> Collection[str]:
    """Those of these settings that the class would be given."""
    cls: Any = load_class(model)
    return () if hasattr(cls, "get_api_result") else _wanted(cls.generate, dict.fromkeys(names))


class CustomSampler:
    """Calls one instance from `max_num_seqs` threads: by default one, as few classes are safe."""

    def __init__(self, engine: EngineConfig) -> None:
        workers = engine.max_num_seqs or 1
        cls = load_class(str(engine.model))
        try:
            self._model = cls(**_wanted(cls, {"workers": workers}, named_only=True))
        except Exception as error:
            raise InputError(f"cannot make the model {engine.model}: {_line(error)}") from None
        self.info = SamplerInfo("custom", workers)
        self._owed: set[Key] = set()
        self._cancelled: set[Key] = set()
        self._closed = False
        self._waiting: queue.SimpleQueue[tuple[Request, Draw] | None] = queue.SimpleQueue()
        self._finished: queue.SimpleQueue[Candidate | Failure] = queue.SimpleQueue()
        for _ in range(workers):  # daemons, so that a call that hangs cannot keep the process
            threading.Thread(target=self._work, daemon=True).start()

    def submit(self, requests: Sequence[Request]) -> None:
        for request in requests:
            for draw in request.draws:
                self._owed.add((request.problem_id, draw.index))
                self._waiting.put((request, draw))

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        results: list[Candidate | Failure] = []
        deadline = time.monotonic() + max(timeout, 1e-3)
        while self._owed:
            try:
                result = self._finished.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                break
            self._owed.discard((result.problem_id, result.index))
            self._cancelled.discard((result.problem_id, result.index))
            results.append(result)
        return results

    def cancel(self, keys: Collection[Key]) -> None:
        """A call that has begun cannot be stopped, and comes back whole."""
        self._cancelled.update(self._owed.intersection(keys))

    def close(self) -> None:
        self._closed = True
        for _ in range(self.info.slots):
            self._waiting.put(None)

    def _work(self) -> None:
        while (item := self._waiting.get()) and not self._closed:
            self._finished.put(self._sample(*item))

    def _sample(self, request: Request, draw: Draw) -> Candidate | Failure:
        key, why = (request.problem_id, draw.index), ""
        for wait in _WAITS:
            time.sleep(wait)
            if key in self._cancelled:
                return Candidate(*key, "", "cancelled", tokens=0)
            try:
                text = self._generate(request, draw)
            except BaseException as error:  # even sys.exit(): the draw must come back
                why = _line(error)
                continue
            if isinstance(text, str):
                cuts = [at for stop in request.decoding.stop if (at := text.find(stop)) >= 0]
                parts = read(text[: min(cuts, default=None)], transcript=True)
                answer, reasoning, reason, name, _ = parts
                return Candidate(*key, answer, reason, reasoning=reasoning, thinking_format=name)
            why = f"it returned {type(text).__name__}, not text"
        return Failure("error", f"the model's class failed {len(_WAITS)} times: {why}", *key)

    def _generate(self, request: Request, draw: Draw) -> object:
        prompt, decoding = request.prompt, request.decoding
        turns = [Message("user", prompt)] if isinstance(prompt, str) else list(prompt)
        temperature = resolve(decoding).temperature
        if hasattr(self._model, "get_api_result"):
            question = "\n\n".join(
                [turn.content for turn in turns] + [request.prefix] * bool(request.prefix)
            )
            return self._model.get_api_result({"question": question, "temperature": temperature})
        if request.prefix:
            turns.append(Message("assistant", request.prefix))
        offered = {
            "temperature": temperature,
            "max_tokens": decoding.max_tokens,
            "seed": draw.seed,
            **decoding.in_effect,
        }
        messages = [{"role": turn.role, "content": turn.content} for turn in turns]
        return self._model.generate(messages, **_wanted(self._model.generate, offered))


def _wanted(
    function: Callable[..., Any], offered: dict[str, Any], *, named_only: bool = False
) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_all = not named_only and any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return {name: value for name, value in offered.items() if takes_all or name in parameters}


def _line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]
