"""Reward functions for verl and TRL: 1 for a correct response, 0 for a wrong or missing answer.

An undecided check is neither. `on_failure` says what it becomes, and `counts` how often it did.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from winnow.answers import verify
from winnow.errors import InputError, WinnowError

__all__ = ["accuracy_reward", "compute_score", "counts", "make_accuracy_reward"]

_log = logging.getLogger("winnow.rewards")  # verl may load this file under another name

_OnFailure = float | Literal["raise"] | None
_OPTIONS = ("strict", "timeout", "tolerance", "units", "percent", "ordered_lists")
_REFERENCE_COLUMNS = ("reference", "ground_truth", "final_answer", "answer", "solution")
_counts = Counter(dict.fromkeys(("correct", "incorrect", "no_answer", "undecided"), 0))
_lock = threading.Lock()


def counts() -> dict[str, int]:
    """How many responses got each verdict from these functions, in this process."""
    with _lock:
        return dict(_counts)


def compute_score(
    data_source: Any,
    solution_str: str,
    ground_truth: Any,
    extra_info: Any = None,
    *,
    on_failure: float | Literal["raise"] = 0.0,
    details: bool = False,
    **keywords: Any,
) -> float | dict[str, float]:
    """verl's reward function. It takes `verify`'s options, and ignores other keywords.

    With `details` it returns a dictionary, whose "undecided" verl logs beside the "score".
    """
    if on_failure is None:
        raise InputError('verl needs a number: on_failure must be one, or "raise"')
    options = {name: keywords[name] for name in _OPTIONS if name in keywords}
    reward, verdict = _reward(ground_truth, solution_str, _checked(on_failure), options)
    assert reward is not None
    if not details:
        return reward
    undecided = float(verdict == "undecided")
    return {"score": reward, "acc": float(verdict == "correct"), "undecided": undecided}


def make_accuracy_reward(
    *, reference_column: str | None = None, on_failure: _OnFailure = None, **options: Any
) -> Callable[..., list[float | None]]:
    """A TRL reward function with these settings. `options` are those of `verify`."""
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise InputError(f"unknown option {unknown[0]!r}; the options are {', '.join(_OPTIONS)}")
    verify(None, "", **options)  # a bad value is refused now, not in the first training step
    return _AccuracyReward(reference_column, _checked(on_failure), options)


class _AccuracyReward:
    """A class, not a closure, so that it can be pickled."""

    def __init__(self, column: str | None, on_failure: _OnFailure, options: dict[str, Any]) -> None:
        self.__name__ = "accuracy_reward"  # TRL logs the reward under this
        self._columns = (column,) if column else _REFERENCE_COLUMNS
        self._on_failure, self._options = on_failure, options

    def __call__(
        self,
        prompts: Any = None,
        completions: Sequence[Any] = (),
        completion_ids: Any = None,
        **columns: Any,
    ) -> list[float | None]:
        column = next((name for name in self._columns if name in columns), None)
        if column is None:
            raise InputError(
                f"the data set needs a column of references: {', '.join(self._columns)}"
            )
        if len(columns[column]) != len(completions):
            raise InputError(f"{len(completions)} completions need as many values in {column!r}")
        results = [
            _reward(reference, _reply(completion), self._on_failure, self._options)
            for reference, completion in zip(columns[column], completions, strict=True)
        ]
        if results and callable(log_metric := columns.get("log_metric")):
            undecided = sum(verdict == "undecided" for _, verdict in results)
            log_metric("winnow/undecided", undecided / len(results))
        return [reward for reward, _ in results]


accuracy_reward = _AccuracyReward(None, None, {})


def _reply(completion: str | Sequence[Mapping[str, Any]]) -> str:
    """The text of a completion, or of its last assistant turn: a tool's output is no answer."""
    if isinstance(completion, str):
        return completion
    turns = [turn for turn in completion if turn.get("role", "assistant") == "assistant"]
    content = (turns[-1].get("content") if turns else None) or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _checked(on_failure: _OnFailure) -> _OnFailure:
    if on_failure is None or on_failure == "raise":
        return on_failure
    if not isinstance(on_failure, int | float):
        raise InputError(f'on_failure must be a number, None or "raise", not {on_failure!r}')
    return float(on_failure)


def _reward(
    reference: Any, response: str, on_failure: _OnFailure, options: Mapping[str, Any]
) -> tuple[float | None, str]:
    check = verify(reference, response, **options)
    verdict = (check.verdict if reference is not None else None) or "undecided"
    with _lock:
        _counts[verdict] += 1
        undecided = _counts["undecided"]
    if verdict != "undecided":
        return float(check.correct), verdict
    why = check.reason if reference is not None else "no reference"
    if isinstance(on_failure, str):
        raise WinnowError(f"a response could not be checked: {why}")
    if str(undecided).rstrip("0") == "1":  # the 1st, 10th, 100th...
        _log.warning("%d undecided checks so far (%s), rewarded %s", undecided, why, on_failure)
    return on_failure, verdict
