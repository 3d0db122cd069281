"""A reply as the text that its model would have written, and the text that it was given."""

from collections.abc import Sequence
from typing import TypeAlias

from winnow.model.chat import Chat
from winnow.records import Message
from winnow.thinking import THINK, joined, opened_by, split
from winnow.tools import fenced
from winnow.tools.syntax import Fenced, Harmony, Syntax, escaped_outputs
from winnow.tools.transcript import rounds, with_thinking_apart

# Text, or turns: the model's, each with the results of its calls, and then its last.
Reply: TypeAlias = str | tuple[Message, ...]


def pieces_of(reply: Reply, chat: Chat, syntax: Syntax | None) -> list[str]:
    """Escaped. The model wrote the even pieces, and the odd ones hold its calls' results."""
    if not isinstance(reply, str):
        turns = list(map(with_thinking_apart, reply))
        if syntax and not isinstance(syntax, Fenced):
            return _in_turns(turns, chat, syntax)
        reply = fenced.written(turns, chat.thinking or THINK)
    pieces = fenced.pieces(_in_own_format(reply, chat))
    return [(chat.escape if at % 2 else chat.escape_reply)(text) for at, text in enumerate(pieces)]


def _in_turns(turns: Sequence[Message], chat: Chat, syntax: Syntax) -> list[str]:
    *calling, (last, _) = rounds(turns)
    pieces: list[str] = []
    for turn, results in calling:
        calls, outputs = turn.tool_calls, list(escaped_outputs(chat, results))
        said, size = _said(turn, chat, syntax), 1 if syntax.one_call_a_turn else len(calls)
        for at in range(0, len(calls), size):
            some = slice(at, at + size)
            pieces.append(syntax.write("" if at else said, calls[some], chat.escape))
            pieces.append(syntax.results(calls[some], outputs[some]))
    pieces.append(_said(last, chat, syntax))
    for at in range(2, len(pieces), 2):
        pieces[at - 1], [pieces[at]] = meeting(pieces[at - 1], [pieces[at]])
    return pieces


def meeting(prompt: str, replies: list[str]) -> tuple[str, list[str]]:
    """Both, made to fit where the template has opened the thinking already."""
    if opened := opened_by(prompt):
        if not any(opened.close in reply for reply in replies):
            prompt += f"\n{opened.close}\n\n"  # closed as the scorer closes it
        replies = [reply.removeprefix(opened.open).lstrip("\n") for reply in replies]
    return prompt, replies


def _said(turn: Message, chat: Chat, syntax: Syntax) -> str:
    if isinstance(syntax, Harmony) and turn.tool_calls:
        return chat.escape("\n\n".join(filter(None, [turn.reasoning, turn.content])))
    if isinstance(syntax, Harmony) and turn.reasoning is None:
        return syntax.FINAL + chat.escape(turn.content)
    return chat.escape_reply(joined(turn.content, turn.reasoning, (chat.thinking or THINK).name))


def _in_own_format(reply: str, chat: Chat) -> str:
    """Thinking in another family's markers is written in this model's, or else in `<think>`."""
    text, reasoning, unfinished = split(reply, False)
    own = chat.thinking or THINK
    if reasoning is None or unfinished or reply.lstrip().startswith(own.open.lstrip()):
        return reply
    return joined(text, reasoning, own.name)
