"""The check stage of a job: ours, or the user's own function in a guarded worker."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from winnow.answers.guarded import GuardedFunction, WorkerError
from winnow.answers.verdicts import NO_VERDICT, check_response
from winnow.answers.worker import SENT
from winnow.config.checking import CheckConfig
from winnow.config.functions import Function
from winnow.errors import InputError
from winnow.records import Check, Failure, Group, Problem

# Raise it with any change that can alter a verdict or a key: runs then check their rows again.
_VERSION = 4


class AnswerChecker:
    _columns: tuple[str, ...] | None = ()  # the problem's other columns that it may read

    def __init__(self, config: CheckConfig) -> None:
        self._config = config

    def check(self, groups: Sequence[Group]) -> list[list[Check | Failure]]:
        return [
            [
                self._labelled(group.problem, response, bool(group.cut_off and group.cut_off[at]))
                for at, response in enumerate(group.responses)
            ]
            for group in groups
        ]

    def _labelled(self, problem: Problem, response: str, cut_off: bool) -> Check | Failure:
        """A check says what it saw, so that it lapses when that is corrected."""
        check = self._one(problem, response, cut_off)
        if isinstance(check, Failure):
            return check
        seen = problem.reference, self._columns
        return Check(check.verdict, check.answer, check.reason, check.answer_key, "rules", *seen)

    def _one(self, problem: Problem, response: str, cut_off: bool) -> Check | Failure:
        try:
            return check_response(problem.reference, response, self._config, cut_off, problem.text)
        except Exception as error:  # a fault of ours on one response must not stop a fleet
            return Failure("error", f"the checker raised {type(error).__name__}: {error}")


class _UsersChecker(AnswerChecker):
    _columns = None  # any of them, until the function is known to take no `problem`

    def __init__(self, config: CheckConfig) -> None:
        super().__init__(config)
        self._function = _users_function(config)

    def _one(self, problem: Problem, response: str, cut_off: bool) -> Check | Failure:
        timeout = self._config.check_timeout
        # Our own reading of the answer, so that votes work whatever the function returns.
        ours = super()._one(replace(problem, reference=None), response, cut_off)
        ours = ours if isinstance(ours, Check) else Check(None)
        try:
            result, read_problem = self._function.call((problem, response), timeout)
        except WorkerError as error:
            if error.kind == "unloadable":
                raise _unloadable(self._config, error) from None
            if error.kind == "timeout":
                return replace(ours, verdict="undecided", reason=f"{NO_VERDICT} {timeout:g} s")
            return Failure(error.kind, f"{self._config.checker}: {error.message}")
        self._columns = None if read_problem else ()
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
        guarded = _users_function(config)
        try:
            name = f"{config.checker}@{guarded.describe()}"
        except WorkerError as error:
            raise _unloadable(config, error) from None
        finally:
            guarded.close()
    changed = {k: v for k, v in config.stored().items() if v != defaults[k] and k != "checker"}
    return " ".join([name, *(k if v is True else f"{k}={v}" for k, v in changed.items())])


def is_strict(name: str) -> bool:
    """Whether the checker of this name accepts only marked answers."""
    return "strict" in name.split()[1:]


def _users_function(config: CheckConfig) -> GuardedFunction:
    if isinstance(config.checker, Function):
        return GuardedFunction(f"{SENT}|{__name__}:_adapted", pickled=config.checker.pickled)
    place, _, name = str(config.checker).rpartition(":")
    if not place or not name:
        raise InputError(f"--checker must be module:function, not {config.checker!r}")
    return GuardedFunction(f"{config.checker}|{__name__}:_adapted")


def _unloadable(config: CheckConfig, error: WorkerError) -> InputError:
    return InputError(f"--checker {config.checker} cannot be loaded: {error.message}")


def _adapted(function: Callable[..., Any]) -> Callable[[Problem, str], tuple[Check | str, bool]]:
    """Runs in the worker: the user's function, as one that gives a verdict or raises.

    With the verdict comes whether the function was shown the problem.
    """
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

    return lambda problem, response: (check(problem, response), wants_problem)
