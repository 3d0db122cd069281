"""A sample's calls and results, in the shapes that APIs, templates and trainers take."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from winnow.families import pattern
from winnow.records import Message, ToolCall, Turn
from winnow.thinking import THINK, split

AnyMessage = TypeVar("AnyMessage", bound=Message)

PYTHON = "python"

_BREAK = "\u200b"  # a space of no width
_MARKER_START = re.compile(rf"{pattern('start').pattern}|`(?=``)")


@cache
def prompt_text(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.txt").read_text("utf-8").strip()


def schema(name: str = PYTHON) -> dict[str, Any]:
    code = {"type": "string", "description": "The code to run."}
    parameters = {"type": "object", "properties": {"code": code}, "required": ["code"]}
    function = {"name": name, "description": prompt_text(PYTHON), "parameters": parameters}
    return {"type": "function", "function": function}


def schemas_of(turns: Sequence[Message]) -> list[dict[str, Any]]:
    """For a transcript made elsewhere: the Python tool, under each name that it is called by."""
    calls = [call for turn in turns for call in turn.tool_calls]
    names = dict.fromkeys(call.name for call in calls if call.code is not None)
    return [schema(name) for name in names or [PYTHON] * bool(calls)]


def call_with(arguments: Any, name: str = PYTHON) -> ToolCall:
    """It has no id until its sample numbers it."""
    return ToolCall("", name, json.dumps(arguments, ensure_ascii=False))


def numbered(turn: Turn, earlier: Sequence[Message]) -> Turn:
    """The turn, with an id for each call that lacks one: nine characters, as Mistral demands."""
    calls = enumerate(turn.tool_calls, count_calls(earlier) + 1)
    return replace(turn, tool_calls=tuple(replace(c, id=c.id or f"call{n:05}") for n, c in calls))


def count_calls(turns: Sequence[Message]) -> int:
    return sum(len(turn.tool_calls) for turn in turns)


def defused(output: str) -> str:
    """A tool's output, with an invisible break in each marker, so that it cannot forge a turn.

    A server tokenises what it is sent by its own rules, so nothing but the text can see to this.
    """
    return _MARKER_START.sub(rf"\g<0>{_BREAK}", output)


def rounds(turns: Sequence[Message]) -> Iterator[tuple[Message, list[Message]]]:
    """Each of the model's turns, with the results that follow it."""
    starts = [at for at, turn in enumerate(turns) if turn.role == "assistant"]
    for start, end in zip(starts, [*starts[1:], len(turns)], strict=False):
        yield turns[start], list(turns[start + 1 : end])


def with_thinking_apart(turn: AnyMessage) -> AnyMessage:
    if turn.role != "assistant" or turn.reasoning is not None:
        return turn
    content, reasoning, _ = split(turn.content, False)
    return replace(turn, content=content, reasoning=reasoning)


def as_messages(turns: Sequence[Message], *, in_field: bool = False) -> Iterator[dict[str, Any]]:
    """In TRL's format. The thinking is inside the content, or `in_field` beside it."""
    for turn, results in rounds(turns):
        message: dict[str, Any] = {"role": "assistant", "content": turn.content}
        if in_field and turn.reasoning is not None:
            message["reasoning_content"] = turn.reasoning
        else:
            message["content"] = THINK.write(turn.content, turn.reasoning)
        if turn.tool_calls:
            message["tool_calls"] = [call.as_message(call.values) for call in turn.tool_calls]
        yield message
        for call, result in zip(turn.tool_calls, results, strict=False):
            about = {"role": "tool", "name": call.name, "tool_call_id": call.id}
            yield about | {"content": defused(result.content)}


def from_message(message: dict[str, Any]) -> Message:
    """One of `as_messages`, read back."""
    calls = tuple(map(ToolCall.from_message, message.get("tool_calls", ())))
    return Message(message["role"], message["content"], message.get("reasoning_content"), calls)
