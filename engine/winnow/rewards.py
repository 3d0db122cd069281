"""Reward functions for verl and TRL: 1 for a correct marked answer, and 0 for any other response.

A check that timed out or had no reference is neither: `on_failure` says what it becomes. Thinking
that never ends holds no answer. `compute_remote_score` has `winnow serve` do the scoring.
"""

import itertools
import json
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from winnow.answers import is_failure, verify
from winnow.answers.verdicts import reference_text
from winnow.errors import InputError, WinnowError
from winnow.families import pattern
from winnow.reward_client import Refused, post
from winnow.thinking import THINK, Format, opened_by, split

__all__ = [
    "accuracy_reward", "compute_remote_score", "compute_score", "counts", "make_accuracy_reward",
]  # fmt: skip

_log = logging.getLogger("winnow.rewards")  # verl may load this file under another name

_OnFailure = float | Literal["raise"] | None
_Opened = Format | bool | None  # whether the prompt opens the thinking, and in which format
_OPTIONS = ("strict", "timeout", "tolerance", "units", "percent", "ordered_lists")
_REFERENCE_COLUMNS = (
    *("reference", "ground_truth", "final_answer", "answer", "solution"),
    "reward_model.ground_truth",
)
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
    `starts_in_thinking` says whether the chat template opens the thinking. A `tokenizer`, or a
    prompt with its template applied, shows that by itself.
    """
    if on_failure is None:
        raise InputError('verl needs a number: on_failure must be one, or "raise"')
    options = {name: keywords[name] for name in _OPTIONS if name in keywords}
    prompts = _prompts(extra_info)
    opened = _verl_opens_thinking(starts_in_thinking, prompts, keywords)
    response = _answer(solution_str, opened)
    problem = _problem(prompts[0]) if prompts else None
    reward, verdict = _reward(ground_truth, response, problem, _checked(on_failure), options)
    assert reward is not None
    if not details:
        return reward
    undecided = float(verdict == "undecided")
    return {"score": reward, "acc": float(verdict == "correct"), "undecided": undecided}


def compute_remote_score(
    data_source: Any,
    solution_str: str,
    ground_truth: Any,
    extra_info: Any = None,
    *,
    url: str | None = None,
    api_key: str | None = None,
    use_activation: bool = False,
    on_failure: float | Literal["raise"] | None = None,
    details: bool = False,
    starts_in_thinking: bool | None = None,
    timeout: float = 600.0,
    **keywords: Any,
) -> float | dict[str, float]:
    """verl's reward function for the `winnow serve` at `url`: its critic's score, or its checker's.

    `use_activation` takes the score to between 0 and 1. A response that cannot be scored gets
    `on_failure`, or else the server's `--on-failure`, and with neither it is an error. So is a
    server that gives no reply within `timeout` seconds. `details` returns "score" and "failed".
    """
    if not url:
        raise InputError("give the address of winnow serve as url, in verl's reward_kwargs")
    if unused := [name for name in _OPTIONS if name in keywords]:
        raise InputError(f"{unused[0]} is for the checker: give it to winnow serve, as a flag")
    on_failure, prompts = _checked(on_failure), _prompts(extra_info)
    prompt = prompts[0] if prompts else None
    if turns := _turns(prompt):
        prompt = [{"role": turn.get("role"), "content": _content(turn)} for turn in turns]
    opened = _verl_opens_thinking(starts_in_thinking, prompts, keywords)
    if solution_str and not _answer(solution_str, opened):
        solution_str = THINK.open + solution_str  # so that the server sees that it never ends
    body = {"prompt": prompt, "response": solution_str, "label": reference_text(ground_truth)}
    route = f"/reward?details=true&use_activation={json.dumps(bool(use_activation))}"
    try:
        reply = post(url, route, body, api_key, timeout)
    except Refused as error:
        if error.param != "prompt" or prompt:
            raise
        keys = ", ".join(_PROMPT_KEYS)
        raise InputError(f"a critic needs the problem: put it in extra_info, as {keys}") from None
    reward = reply["reward"]
    if failure := reply.get("error"):
        chosen = next(one for one in (on_failure, reward, "raise") if one is not None)
        reward = _failed("scored", failure["message"], chosen)
    reward = float(reward)
    return {"score": reward, "failed": float(bool(failure))} if details else reward


def make_accuracy_reward(
    *,
    reference_column: str | None = None,
    on_failure: _OnFailure = None,
    starts_in_thinking: bool | None = None,
    tokenizer: Any = None,
    **options: Any,
) -> Callable[..., list[float | None]]:
    """A TRL reward function with these settings. `options` are those of `verify`.

    A dot in `reference_column` reaches into an object, as in "reward_model.ground_truth".
    `starts_in_thinking` says whether the chat template opens the thinking. A prompt that is text
    shows that by itself, and so does a list of messages, given the policy's `tokenizer`.
    """
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise InputError(f"unknown option {unknown[0]!r}; the options are {', '.join(_OPTIONS)}")
    verify(None, "", **options)  # a bad value is refused now, not in the first training step
    return _AccuracyReward(
        reference_column, _checked(on_failure), options, starts_in_thinking, tokenizer
    )


class _AccuracyReward:
    """A class, not a closure, so that it can be pickled."""

    def __init__(
        self,
        column: str | None,
        on_failure: _OnFailure,
        options: dict[str, Any],
        starts_in_thinking: bool | None = None,
        tokenizer: Any = None,
    ) -> None:
        self.__name__ = "accuracy_reward"  # TRL logs the reward under this
        self._columns = (column,) if column else _REFERENCE_COLUMNS
        self._on_failure, self._options = on_failure, options
        self._starts_in_thinking, self._tokenizer = starts_in_thinking, tokenizer

    def __call__(
        self,
        prompts: Any = None,
        completions: Sequence[Any] = (),
        completion_ids: Any = None,
        **columns: Any,
    ) -> list[float | None]:
        for column in self._columns:
            if (references := _column(columns, column)) is not None:
                break
        else:
            raise InputError(
                f"the data set needs a column of references: {', '.join(self._columns)}"
            )
        if len(references) != len(completions):
            raise InputError(f"{len(completions)} completions need as many values in {column!r}")
        if prompts is None or len(prompts) != len(completions):
            prompts = [None] * len(completions)
        tokenizer = _tokenizer(columns) if self._tokenizer is None else self._tokenizer
        results = []
        for at, (reference, prompt) in enumerate(zip(references, prompts, strict=True)):
            reply, parsed = _reply(completions[at])
            if not parsed:
                one_turn = isinstance(completions[at], str) or len(completions[at]) == 1
                if tokenizer is not None and completion_ids and one_turn:
                    # Some families mark their thinking with special tokens, which TRL drops.
                    reply = tokenizer.decode(completion_ids[at], skip_special_tokens=False)
                opened = self._starts_in_thinking
                reply = _answer(reply, _opens(prompt, tokenizer) if opened is None else opened)
            results.append(
                _reward(reference, reply, _problem(prompt), self._on_failure, self._options)
            )
        if results and callable(log_metric := columns.get("log_metric")):
            undecided = sum(verdict == "undecided" for _, verdict in results)
            log_metric("winnow/undecided", undecided / len(results))
        return [reward for reward, _ in results]


accuracy_reward = _AccuracyReward(None, None, {})


def _column(columns: Mapping[str, Any], name: str) -> Sequence[Any] | None:
    """The values of a column, or of a key in it. A key that no row has is no column."""
    if name in columns:
        values: Sequence[Any] = columns[name]
        return values
    outer, dot, key = name.rpartition(".")
    cells = _column(columns, outer) if dot else None
    rows = [] if cells is None else list(map(_as_object, cells))
    return [row.get(key) for row in rows] if any(key in row for row in rows) else None


def _as_object(cell: Any) -> Mapping[str, Any]:
    """A CSV file holds an object as JSON text."""
    if isinstance(cell, str):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    return cell if isinstance(cell, Mapping) else {}


def _prompts(extra_info: Any) -> list[Any]:
    """verl passes a reward function no prompt but what the data set has put here."""
    about = extra_info if isinstance(extra_info, Mapping) else {}
    return [about[key] for key in _PROMPT_KEYS if _problem(about.get(key))]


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


def _tokenizer(keywords: Mapping[str, Any]) -> Any:
    given = (keywords.get(name) for name in ("tokenizer", "processing_class"))
    return next((one for one in given if hasattr(one, "apply_chat_template")), None)


def _opens(prompt: Any, tokenizer: Any) -> _Opened:
    """Whether the model starts its reply inside its thinking. None if the prompt does not show."""
    if isinstance(prompt, str):
        return opened_by(prompt) or False
    turns = _turns(prompt) or [{"role": "user", "content": "?"}]
    if turns[-1].get("role") == "assistant":
        return opened_by("", _content(turns[-1]))
    if not getattr(tokenizer, "chat_template", None):
        return None
    text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    return opened_by(text) or False


def _verl_opens_thinking(
    given: bool | None, prompts: Sequence[Any], keywords: Mapping[str, Any]
) -> _Opened:
    """Text in `extra_info` is often the bare problem, which shows nothing."""
    if given is not None:
        return given
    for text in (prompt for prompt in prompts if isinstance(prompt, str)):
        if opened_by(text) or pattern("named_turn").search(text):
            return opened_by(text) or False
    return _opens(next(filter(_turns, prompts), None), _tokenizer(keywords))


def _answer(response: str, opened: _Opened) -> str:
    """The response, or nothing if it never closes the thinking that its prompt opened."""
    if not isinstance(response, str):
        return response  # `verify` names the fault
    if opened:
        return "" if split(response, opened).unfinished else response
    if opened is None and split(response) != split(response, opened=False):
        raise InputError(
            "a response closes thinking that it did not open, so unfinished thinking could be "
            "mistaken for an answer and rewarded. Pass starts_in_thinking=True if the chat "
            "template opens the thinking, and False if it does not"
        )
    return response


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
    check = verify(reference, response, problem=problem, **{"strict": True, **options})
    verdict = (check.verdict if reference is not None else None) or "undecided"
    with _lock:
        _counts[verdict] += 1
    if reference is not None and not is_failure(check):
        return float(check.correct), verdict
    why = check.reason if reference is not None else "no reference"
    return _failed("checked", why, on_failure), verdict


def _failed(work: str, why: str | None, on_failure: _OnFailure) -> float | None:
    if isinstance(on_failure, str):
        raise WinnowError(f"a response could not be {work}: {why}. on_failure can give it a reward")
    if str(failures := next(_failures)).rstrip("0") == "1":  # the 1st, 10th, 100th...
        _log.warning("%d failures so far (%s); each gets the reward %s", failures, why, on_failure)
    return on_failure
