"""Columns of chat messages: OpenAI's role and content, or ShareGPT's from and value."""

import re
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from winnow.data.cells import as_text, structured
from winnow.data.row import Row
from winnow.families import CALLS
from winnow.records import Message, ToolCall, Turn
from winnow.thinking import THINK
from winnow.tools import fenced
from winnow.tools.calls import calls_in
from winnow.tools.transcript import count_calls, numbered, rounds

_ROLES = {
    "human": "user",
    **dict.fromkeys(["gpt", "model", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "function", "ipython"], "tool"),
}


@dataclass(frozen=True, slots=True)
class Conversation:
    history: tuple[Message, ...]
    problem: str  # the last user turn
    reply: str | None  # the assistant's turn after it, or its last one if it calls tools


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        {"role", "content"} <= value.keys()
        or {"from", "value"} <= value.keys()
        or {"role", "tool_calls"} <= value.keys()
    )


def read_messages(row: Row, value: Any) -> list[Message] | None:
    """None if the value is not a list of messages."""
    value = structured(value)
    if not isinstance(value, list) or not value or not all(map(is_message, value)):
        return None
    messages = []
    for turn in value:
        role = str(turn.get("role", turn.get("from"))).strip().lower()
        calls, said = _calls(row, turn.get("tool_calls")), turn.get("content", turn.get("value"))
        content = "" if said is None and (calls or role == "tool") else _content(row, said)
        if role == "function_call":
            content = CALLS["json"].written.format(object=content)
        thoughts = (turn.get(key) for key in ("reasoning_content", "thinking", "reasoning"))
        reasoning = next((one for one in thoughts if isinstance(one, str) and one), None)
        answers = as_text(turn.get("tool_call_id")) or None
        messages.append(Message(_ROLES.get(role, role), content, reasoning, calls, answers))
        if len(messages) > 1 and messages[-1].role == "tool":
            messages[-2:] = _without_tags(*messages[-2:])
    return messages


def read_transcript(row: Row, messages: list[Message]) -> tuple[Turn, ...]:
    """A reply that calls tools. Each call is followed by its result, but for perhaps the last."""
    while messages[-1].role == "system":  # a harness's note of why it stopped
        messages = messages[:-1]
    for at, message in enumerate(messages):
        if message.role != "assistant" and not (at and message.role == "tool"):
            raise row.error(
                f"only the assistant's turns and its calls' results may follow the question, not "
                f"a {message.role!r} turn"
            )
    turns: list[Turn] = []
    said = list(rounds(messages))
    for at, (message, results) in enumerate(said, 1):
        calls, ids = message.tool_calls, [result.tool_call_id for result in results]
        if len(ids) > len(calls) or (at < len(said) and not 0 < len(calls) == len(ids)):
            raise row.error(f"assistant turn {at} has {len(calls)} calls and {len(ids)} results")
        if len(set(ids)) == len(ids) and set(ids) == {call.id for call in calls}:
            results = [results[ids.index(call.id)] for call in calls]
        turn = numbered(Turn("assistant", message.content, message.reasoning, calls), turns)
        turns.append(turn)
        for call, result in zip(turn.tool_calls, results, strict=False):
            turns.append(Turn("tool", result.content, tool_call_id=call.id))
    return tuple(turns)


def read_conversation(row: Row, value: Any) -> Conversation | None:
    messages = read_messages(row, value)
    if messages is None:
        return None
    asked = [i for i, message in enumerate(messages) if message.role == "user"]
    if not asked:
        raise row.error("the messages have no user turn")
    after = messages[asked[-1] + 1 :]
    if count_calls(after):
        last = read_transcript(row, after)[-1]
        reply: str | None = "" if last.role == "tool" or last.tool_calls else last.content
    elif [message.role for message in after] in ([], ["assistant"]):
        reply = after[0].content if after else None
    else:
        raise row.error("only one assistant turn may follow the last user turn, or tool calls")
    return Conversation(as_history(messages[: asked[-1]]), messages[asked[-1]].content, reply)


def as_history(messages: list[Message]) -> tuple[Message, ...]:
    """A history is only text, so an earlier reply's calls and results become fenced blocks."""
    history: list[Message] = []
    for _, adjacent in groupby(messages, lambda one: one.role in ("assistant", "tool")):
        turns = list(adjacent)
        if count_calls(turns):
            said = [replace(turn, reasoning=None) for turn in turns]
            turns = [Message("assistant", fenced.written(said, THINK))]
        history += turns
    return tuple(history)


def _calls(row: Row, value: Any) -> tuple[ToolCall, ...]:
    try:
        return tuple(map(ToolCall.from_message, structured(value) or ()))
    except (AttributeError, TypeError):
        raise row.error("tool_calls must be a list of functions, each with its arguments") from None


def _without_tags(turn: Message, result: Message) -> tuple[Message, Message]:
    """Hermes' data sets keep a call in the assistant's text, and its result in tags."""
    said, calls = calls_in(turn.content)
    if turn.role != "assistant" or turn.tool_calls or not calls:
        return turn, result
    result = replace(result, content=re.sub(CALLS["json"].result, "", result.content.strip()))
    return replace(turn, content=said, tool_calls=calls), result


def _content(row: Row, content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = [as_text(part.get("text") if isinstance(part, dict) else part) for part in parts]
    if None in texts:
        raise row.error("a message holds something other than text, such as an image")
    return "\n".join(map(str, texts))
