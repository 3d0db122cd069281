"""The check stage of a job: ours, or the user's own function in a guarded worker."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from winnow.answers.pool import Pool, WorkerError
from winnow.answers.verdicts import NO_VERDICT, check_response
from winnow.config.checking import CheckConfig
from winnow.errors import InputError
from winnow.records import Check, Failure, Group, Problem

# Raise it with any change that can alter a verdict or a key: runs then check their rows again.
_VERSION = 1
_START_UP = 300.0  # seconds for a user's module to import


class AnswerChecker:
    def __init__(self, config: CheckConfig) -> None:
        self._config = config

    def check(self, groups: Sequence[Group]) -> list[list[Check | Failure]]:
        return [
            [
                self._one(group.problem, response, bool(group.cut_off and group.cut_off[at]))
                for at, response in enumerate(group.responses)
            ]
            for group in groups
        ]

    def _one(self, problem: Problem, response: str, cut_off: bool) -> Check | Failure:
        try:
            return check_response(problem.reference, response, self._config, cut_off, problem.text)
        except Exception as error:  # a fault of ours on one response must not stop a fleet
            return Failure("error", f"the checker raised {type(error).__name__}: {error}")


class _UsersChecker(AnswerChecker):
    def __init__(self, config: CheckConfig) -> None:
        super().__init__(config)
        self._pool = _users_pool(config)

    def _one(self, problem: Problem, response: str, cut_off: bool) -> Check | Failure:
        timeout = self._config.check_timeout
        # Our own reading of the answer, so that votes work whatever the function returns.
        ours = super()._one(replace(problem, reference=None), response, cut_off)
        ours = ours if isinstance(ours, Check) else Check(None)
        try:
            result = self._pool.call((problem, response), timeout, start_up=_START_UP)
        except WorkerError as error:
            if error.kind == "unloadable":
                raise _unloadable(self._config, error) from None
            if error.kind == "timeout":
                return replace(ours, verdict="undecided", reason=f"{NO_VERDICT} {timeout:g} s")
            return Failure(error.kind, f"{self._config.checker}: {error.message}")
        if isinstance(result, Check):
            return result if result.answer_key else replace(result, answer_key=ours.answer_key)
        return replace(ours, verdict=result, reason=f"by {self._config.checker}")


def make_checker(config: CheckConfig) -> AnswerChecker:
    return _UsersChecker(config) if config.checker else AnswerChecker(config)


def checker_name(config: CheckConfig) -> str:
    """What a stored check names as its maker. It changes with anything that changes a verdict."""
    defaults = CheckConfig().stored()
    name = f"winnow-{_VERSION}"
    if config.checker:
        pool = _users_pool(config)
        try:
            name = f"{config.checker}@{pool.describe(_START_UP)}"
        except WorkerError as error:
            raise _unloadable(config, error) from None
        finally:
            pool.close()
    changed = {k: v for k, v in config.stored().items() if v != defaults[k] and k != "checker"}
    return " ".join([name, *(k if v is True else f"{k}={v}" for k, v in changed.items())])


def is_outdated(name: str | None) -> bool:
    """Whether a stored checker's name is that of our earlier rules, with their default settings."""
    return name in [f"winnow-{version}" for version in range(1, _VERSION)]


def _users_pool(config: CheckConfig) -> Pool:
    place, _, name = str(config.checker).rpartition(":")
    if not place or not name:
        raise InputError(f"--checker must be module:function, not {config.checker!r}")
    return Pool(f"{config.checker}|{__name__}:_adapted")


def _unloadable(config: CheckConfig, error: WorkerError) -> InputError:
    return InputError(f"--checker {config.checker} cannot be loaded: {error.message}")


def _adapted(function: Callable[..., Any]) -> Callable[[Problem, str], Check | str]:
    """Runs in the worker: the user's function, as one that gives a verdict or raises."""
    signature = inspect.signature(function)
    wants_problem = "problem" in list(signature.parameters)[2:]
    try:
        signature.bind("", "", **({"problem": None} if wants_problem else {}))
    except TypeError:
        raise TypeError(f"it must take (reference, response), not {signature}") from None

    def check(problem: Problem, response: str) -> Check | str:
        keywords = {"problem": problem} if wants_problem else {}
        result = function(problem.reference, response, **keywords)
        if isinstance(result, Check):
            return result
        if result is None:
            return "undecided"
        if isinstance(result, str) and result in ("correct", "incorrect", "no_answer", "undecided"):
            return result
        if result in (True, False):
            return "correct" if result else "incorrect"
        raise TypeError(f"it returned {result!r}, not True, False or None")

    return check
