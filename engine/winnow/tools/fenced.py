"""Calls as fenced blocks: the model writes a `python` block, and an `output` block follows it."""

import re
from collections.abc import Sequence

from winnow.records import Message, Turn
from winnow.thinking import Format, split
from winnow.tools.transcript import call_with, defused, numbered, rounds

OUTPUT = "```output"

_FENCE = r"^[ \t]*```[ \t]*"
_PYTHON = rf"```(?:python3?|py)[ \t]*\n((?:(?!{_FENCE}$).)*?)\n?{_FENCE}$"
_PROGRAM = re.compile(_PYTHON, re.S | re.M)
END_OF_CALL = re.compile(rf"{_PYTHON}\n", re.S | re.M)
_ANSWERED = re.compile(rf"{_PYTHON}\s*{OUTPUT}[ \t]*(\n.*?{_FENCE}(?:\n|\Z))", re.S | re.M)


def up_to_call(text: str) -> str:
    """A turn ends with its first program. Whatever followed was written without the result."""
    program = _PROGRAM.search(text)
    return text[: program.end()] if program else text


def turn_of(text: str, opened: Format | bool) -> tuple[Turn, bool]:
    """The turn, whose call is the program that it ends with, and whether it is still thinking."""
    programs = list(_PROGRAM.finditer(text))
    if not programs or text[programs[-1].end() :].strip():
        return Turn("assistant", *split(text, opened)[:2]), False
    content, reasoning, thinking = split(text[: programs[-1].start()], opened)
    calls = (call_with({"code": programs[-1][1]}),)
    return Turn("assistant", content.rstrip(), reasoning, calls), thinking


def call_text(said: str, code: str) -> str:
    gap = "\n" if said and not said.endswith("\n") else ""
    return f"{said}{gap}```python\n{code}\n```\n{OUTPUT}"


def result_text(output: str) -> str:
    return f"\n{output}\n```\n"


def so_far(turns: Sequence[Turn]) -> str:
    """The reply of a sample that is being drawn, up to where the model goes on."""
    written = ((turn.verbatim or {})["content"] for turn in turns if turn.role == "assistant")
    outputs = (defused(turn.content) for turn in turns if turn.role == "tool")
    return "".join(
        f"{text.rstrip()}\n{OUTPUT}{result_text(output)}"
        for text, output in zip(written, outputs, strict=True)
    )


def pieces(reply: str) -> list[str]:
    """The reply, cut so that the model wrote the even pieces, and the odd ones are results."""
    cuts = [at for found in _ANSWERED.finditer(reply) for at in found.span(2)]
    return [reply[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def read(reply: str) -> list[Turn]:
    """A finished reply's turns. The last is the model's, and has no call."""
    *earlier, last = pieces(reply)
    opened = split(reply).reasoning != split(reply, False).reasoning  # by its prompt
    turns: list[Turn] = []
    for written, result in zip(earlier[::2], earlier[1::2], strict=True):
        turn, opened = turn_of(written.removesuffix(OUTPUT), opened)
        turn = numbered(turn, turns)
        output = result.rstrip().removesuffix("```").strip("\n")
        turns += [turn, *(Turn("tool", output, tool_call_id=c.id) for c in turn.tool_calls)]
    return [*turns, Turn("assistant", *split(last, opened)[:2])]


def written(turns: Sequence[Message], thinking: Format) -> str:
    """Turns as one reply. Thinking stays open over a call if the next turn goes on thinking."""
    text, is_open = "", False
    said = list(rounds(turns))
    for at, (turn, results) in enumerate(said):
        if turn.reasoning is not None:
            text += ("" if is_open else thinking.opening) + turn.reasoning
            goes_on = at + 1 < len(said) and said[at + 1][0].reasoning is not None
            is_open = goes_on and not turn.content
            text += "" if is_open else thinking.closing
        text += turn.content
        for call, result in zip(turn.tool_calls, results, strict=False):
            text = call_text(text, call.code or call.arguments)
            text += result_text(defused(result.content))
    return text
