"""Reward functions for verl and TRL: 1 for a correct response, 0 for a wrong or missing answer.

A check that timed out or had no reference is neither: `on_failure` says what it becomes. Thinking
that never ends holds no answer.
"""

import itertools
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal

from winnow.answers import is_failure, verify
from winnow.errors import InputError, WinnowError
from winnow.thinking import answer, opened_by, split

__all__ = ["accuracy_reward", "compute_score", "counts", "make_accuracy_reward"]

_log = logging.getLogger("winnow.rewards")  # verl may load this file under another name

_OnFailure = float | Literal["raise"] | None
_OPTIONS = ("strict", "timeout", "tolerance", "units", "percent", "ordered_lists")
_REFERENCE_COLUMNS = ("reference", "ground_truth", "final_answer", "answer", "solution")
_PROMPT_KEYS = ("problem", "question", "prompt", "raw_prompt")
_THINKING_KEYS = ("reasoning_content", "thinking", "reasoning")
_counts = Counter(dict.fromkeys(("correct", "incorrect", "no_answer", "undecided"), 0))
_failures = itertools.count(1)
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
    starts_in_thinking: bool | None = None,
    **keywords: Any,
) -> float | dict[str, float]:
    """verl's reward function. It takes `verify`'s options, and ignores other keywords.

    With `details` it returns a dictionary, whose "undecided" verl logs beside the "score".
    `starts_in_thinking` says that the chat template opens the thinking, as Qwen3.5's does.
    """
    if on_failure is None:
        raise InputError('verl needs a number: on_failure must be one, or "raise"')
    options = {name: keywords[name] for name in _OPTIONS if name in keywords}
    about = extra_info if isinstance(extra_info, Mapping) else {}
    prompts = [about[key] for key in _PROMPT_KEYS if _problem(about.get(key))]
    response = _answer(solution_str, prompts, starts_in_thinking)
    problem = _problem(prompts[0]) if prompts else None
    reward, verdict = _reward(ground_truth, response, problem, _checked(on_failure), options)
    assert reward is not None
    if not details:
        return reward
    undecided = float(verdict == "undecided")
    return {"score": reward, "acc": float(verdict == "correct"), "undecided": undecided}


def make_accuracy_reward(
    *,
    reference_column: str | None = None,
    on_failure: _OnFailure = None,
    starts_in_thinking: bool | None = None,
    **options: Any,
) -> Callable[..., list[float | None]]:
    """A TRL reward function with these settings. `options` are those of `verify`.

    `starts_in_thinking` says that the chat template opens the thinking. A prompt that is text
    shows that by itself, and a list of messages does not.
    """
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise InputError(f"unknown option {unknown[0]!r}; the options are {', '.join(_OPTIONS)}")
    verify(None, "", **options)  # a bad value is refused now, not in the first training step
    return _AccuracyReward(reference_column, _checked(on_failure), options, starts_in_thinking)


class _AccuracyReward:
    """A class, not a closure, so that it can be pickled."""

    def __init__(
        self,
        column: str | None,
        on_failure: _OnFailure,
        options: dict[str, Any],
        starts_in_thinking: bool | None = None,
    ) -> None:
        self.__name__ = "accuracy_reward"  # TRL logs the reward under this
        self._columns = (column,) if column else _REFERENCE_COLUMNS
        self._on_failure, self._options = on_failure, options
        self._starts_in_thinking = starts_in_thinking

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
        if prompts is None or len(prompts) != len(completions):
            prompts = [None] * len(completions)
        results = []
        for reference, prompt, completion in zip(
            columns[column], prompts, completions, strict=True
        ):
            reply, parsed = _reply(completion)
            if not parsed:
                reply = _answer(reply, [prompt], self._starts_in_thinking)
            results.append(
                _reward(reference, reply, _problem(prompt), self._on_failure, self._options)
            )
        if results and callable(log_metric := columns.get("log_metric")):
            undecided = sum(verdict == "undecided" for _, verdict in results)
            log_metric("winnow/undecided", undecided / len(results))
        return [reward for reward, _ in results]


accuracy_reward = _AccuracyReward(None, None, {})


def _reply(completion: str | Sequence[Mapping[str, Any]]) -> tuple[str, bool]:
    """The text of a completion, or of its last assistant turn: a tool's output is no answer.

    Also whether the trainer has set the thinking apart already.
    """
    if isinstance(completion, str):
        return completion, False
    turns = [turn for turn in completion if turn.get("role", "assistant") == "assistant"]
    last = turns[-1] if turns else {}
    return _content(last), any(last.get(key) is not None for key in _THINKING_KEYS)


def _content(turn: Mapping[str, Any]) -> str:
    content = turn.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text") or "" for p in content)


def _turns(prompt: Any) -> list[Mapping[str, Any]]:
    """A prompt's messages. verl keeps them in an array."""
    listed = isinstance(prompt, Iterable) and not isinstance(prompt, str | Mapping)
    return [turn for turn in prompt if isinstance(turn, Mapping)] if listed else []


def _problem(prompt: Any) -> str | None:
    if isinstance(prompt, str):
        return prompt
    asked = [turn for turn in _turns(prompt) if turn.get("role") == "user"]
    return _content(asked[-1]) if asked else None


def _opens_thinking(prompt: Any) -> bool:
    if isinstance(prompt, str):
        return bool(opened_by(prompt))
    begun = [turn for turn in _turns(prompt)[-1:] if turn.get("role") == "assistant"]
    return any(opened_by("", _content(turn)) for turn in begun)


def _answer(response: str, prompts: Sequence[Any], starts_in_thinking: bool | None) -> str:
    """The response, or nothing if it never closes the thinking that its prompt opened."""
    if not isinstance(response, str):
        return response  # `verify` names the fault
    if starts_in_thinking or (starts_in_thinking is None and any(map(_opens_thinking, prompts))):
        return "" if answer(response, opened=True) is None else response
    if starts_in_thinking is None and split(response) != split(response, opened=False):
        _warn_of_open_thinking()
    return response


@cache
def _warn_of_open_thinking() -> None:
    _log.warning(
        "a response closes thinking that it did not open. Pass starts_in_thinking=True, or one "
        "that is cut off while thinking can be paid"
    )


def _checked(on_failure: _OnFailure) -> _OnFailure:
    if on_failure is None or on_failure == "raise":
        return on_failure
    if not isinstance(on_failure, int | float):
        raise InputError(f'on_failure must be a number, None or "raise", not {on_failure!r}')
    return float(on_failure)


def _reward(
    reference: Any,
    response: str,
    problem: str | None,
    on_failure: _OnFailure,
    options: Mapping[str, Any],
) -> tuple[float | None, str]:
    check = verify(reference, response, problem=problem, **options)
    verdict = (check.verdict if reference is not None else None) or "undecided"
    with _lock:
        _counts[verdict] += 1
    if reference is not None and not is_failure(check):
        return float(check.correct), verdict
    why = check.reason if reference is not None else "no reference"
    if isinstance(on_failure, str):
        raise WinnowError(f"a response could not be checked: {why}")
    if str(failures := next(_failures)).rstrip("0") == "1":  # the 1st, 10th, 100th...
        _log.warning("%d failed checks so far (%s), rewarded %s", failures, why, on_failure)
    return on_failure, verdict
