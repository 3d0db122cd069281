"""Columns of chat messages: OpenAI's role and content, or ShareGPT's from and value."""

from dataclasses import dataclass
from typing import Any

from winnow.data.cells import as_text, structured
from winnow.data.row import Row
from winnow.records import Message

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}


@dataclass(frozen=True, slots=True)
class Conversation:
    history: tuple[Message, ...]
    problem: str  # the last user turn
    reply: str | None  # the assistant's turn after it


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        {"role", "content"} <= value.keys() or {"from", "value"} <= value.keys()
    )


def read_messages(row: Row, value: Any) -> list[Message] | None:
    """None if the value is not a list of messages."""
    value = structured(value)
    if not isinstance(value, list) or not value or not all(map(is_message, value)):
        return None
    messages = []
    for turn in value:
        role = str(turn.get("role", turn.get("from"))).strip().lower()
        content = _content(row, turn.get("content", turn.get("value")))
        thoughts = (turn.get(key) for key in ("reasoning_content", "thinking", "reasoning"))
        reasoning = next((one for one in thoughts if isinstance(one, str) and one), None)
        messages.append(Message(_ROLES.get(role, role), content, reasoning))
    return messages


def read_conversation(row: Row, value: Any) -> Conversation | None:
    messages = read_messages(row, value)
    if messages is None:
        return None
    asked = [i for i, message in enumerate(messages) if message.role == "user"]
    if not asked:
        raise row.error("the messages have no user turn")
    after = messages[asked[-1] + 1 :]
    if [message.role for message in after] not in ([], ["assistant"]):
        raise row.error("only one assistant turn may follow the last user turn")
    reply = after[0].content if after else None
    return Conversation(tuple(messages[: asked[-1]]), messages[asked[-1]].content, reply)


def _content(row: Row, content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = [as_text(part.get("text") if isinstance(part, dict) else part) for part in parts]
    if None in texts:
        raise row.error("a message holds something other than text, such as an image")
    return "\n".join(map(str, texts))
