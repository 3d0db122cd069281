"""How a model writes a call in its own text, and how it is given the result."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from winnow.config.tools import ToolFormat
from winnow.errors import InputError
from winnow.families import CALLS, HARMONY, THINK, CallFormat, Family
from winnow.model.chat import Chat
from winnow.records import Message, ToolCall, Turn
from winnow.thinking import Format, split
from winnow.tools import fenced
from winnow.tools.calls import WrittenCalls, calls_in, find_calls, written
from winnow.tools.transcript import PYTHON, call_with, defused, prompt_text, schema

Asked = tuple[Message, ...] | str
Opened = Format | bool  # the thinking that a turn begins in
# How a template takes a call: with its arguments as values or as JSON text, or inside the content.
CallStyle = Literal["values", "json", "inline"]

# The made-up exchange on which a template is proven, and from which its own wording is taken.
_QUESTION, _WORDS, _RESULT = "winnow-question", "winnow-words", "winnow-result"
_THOUGHT, _CODE = "winnow-thought", "for x in ('a', \"b\"):\n    print(x < '\\\\', {1: (2, 3)})"


class Syntax(ABC):
    # What ends a turn, beside the model's own end tokens. A server knows only the first.
    stop: tuple[str, ...] = ()
    stop_after: re.Pattern[str] | None = None
    one_call_a_turn = True
    template_kwargs: Mapping[str, Any] = {}  # which offer the tool

    def offered(self, asked: Asked) -> Asked:
        return asked

    @abstractmethod
    def read(self, text: str, opened: Opened) -> Turn:
        """A whole turn, with its calls if it has any."""

    @abstractmethod
    def write(self, said: str, calls: Sequence[ToolCall], escape: Callable[[str], str]) -> str:
        """The model's text for these calls, after the thinking and the words that are `said`."""

    @abstractmethod
    def results(self, calls: Sequence[ToolCall], outputs: Sequence[str]) -> str:
        """All from the end of that text to the start of the next turn. `outputs` are escaped."""


class Fenced(Syntax):
    """A `python` block and then an `output` block, all in one reply."""

    stop, stop_after = (fenced.OUTPUT,), fenced.END_OF_CALL

    def __init__(self, family: Family | None = None) -> None:
        trained = family.tool_prompt if family and family.calls == "fenced" else ""
        self._system = Message("system", trained or prompt_text("fenced"))

    def offered(self, asked: Asked) -> Asked:
        if isinstance(asked, str) or any(turn.role == "system" for turn in asked):
            return asked
        return (self._system, *asked)

    def read(self, text: str, opened: Opened) -> Turn:
        text = fenced.up_to_call(text)
        return replace(fenced.turn_of(text, opened)[0], verbatim={"content": text})

    def write(self, said: str, calls: Sequence[ToolCall], escape: Callable[[str], str]) -> str:
        return fenced.call_text(said, escape(calls[0].code or calls[0].arguments))

    def results(self, calls: Sequence[ToolCall], outputs: Sequence[str]) -> str:
        return fenced.result_text(outputs[0])


class Templated(Syntax):
    """The template itself shows how its model writes a call, and how it is given the results."""

    one_call_a_turn = False

    def __init__(self, chat: Chat, format: CallFormat, style: CallStyle) -> None:
        self._chat, self._format, self._style = chat, format, style
        own = chat.family and chat.family.calls == format.name
        self._prompt = chat.family.tool_prompt if chat.family and own else ""
        self.template_kwargs = {} if self._prompt else {"tools": [schema()]}
        self._around: dict[tuple[tuple[str, str], ...], list[str]] = {}

    def offered(self, asked: Asked) -> Asked:
        if isinstance(asked, str) or not self._prompt:
            return asked
        offer = self._prompt.replace("{tool}", json.dumps(schema()["function"]))
        if asked[0].role != "system":
            return (Message("system", offer), *asked)
        return (Message("system", f"{asked[0].content}\n\n{offer}"), *asked[1:])

    def read(self, text: str, opened: Opened) -> Turn:
        return with_calls(Turn("assistant", *split(text, opened)[:2]))

    def write(self, said: str, calls: Sequence[ToolCall], escape: Callable[[str], str]) -> str:
        escaped = [
            replace(call_with(escaped_json(escape, c.values), c.name), id=c.id) for c in calls
        ]
        words = _WORDS if said.strip() and not said.endswith("\n") else ""
        text, found = self._render(words, escaped)
        gap = text[: found.start].partition(_WORDS)[2]
        after = text[found.end :]
        return said + gap + text[found.start : len(text) - len(after.lstrip())]

    def results(self, calls: Sequence[ToolCall], outputs: Sequence[str]) -> str:
        # Most templates show no id, so that one rendering serves all turns with as many calls.
        key = tuple((call.name, call.id if self._format.id else "") for call in calls)
        if key not in self._around:
            blank = [replace(call_with({"code": "0"}, name), id=id) for name, id in key]
            text, found = self._render("", blank)
            self._around[key] = text[found.end :].lstrip().split(_RESULT)
        first, *rest = self._around[key]
        if len(rest) != len(outputs):
            raise InputError("the chat template does not show each call's result once")
        return first + "".join(output + text for output, text in zip(outputs, rest, strict=True))

    def _render(self, words: str, calls: Sequence[ToolCall]) -> tuple[str, WrittenCalls]:
        """The template's text for a turn with these calls, and for their results."""
        calls = [replace(call, id=self._id(call, index)) for index, call in enumerate(calls)]
        turn: dict[str, Any] = {"role": "assistant", "content": words}
        if self._style == "inline":
            blocks = [written(call, self._format) for call in calls]
            turn["content"] = "\n".join(filter(None, [words, *blocks]))
        else:
            as_values = self._style == "values"
            turn["tool_calls"] = [
                c.as_message(c.values if as_values else c.arguments) for c in calls
            ]
        about = {"role": "tool", "content": _RESULT}
        results = [about | {"name": call.name, "tool_call_id": call.id} for call in calls]
        turns = [{"role": "user", "content": _QUESTION}, turn, *results]
        text = self._chat.apply(turns, True, **self.template_kwargs).rpartition(_QUESTION)[2]
        if (found := find_calls(text, [self._format])) is None:
            raise InputError("the chat template renders no call in a format that winnow knows")
        return text, found

    def _id(self, call: ToolCall, index: int) -> str:
        if not self._format.id:
            return f"call{index:05}"
        own = call.name in call.id
        return call.id if own else self._format.id.format(name=call.name, index=index)


class Harmony(Syntax):
    """A message addressed to the built-in Python tool that the model was trained on."""

    template_kwargs: Mapping[str, Any] = {"builtin_tools": [PYTHON]}

    def read(self, text: str, opened: Opened) -> Turn:
        earlier, _, last = text.rpartition(HARMONY["message"])
        header, begun, body = last.partition(HARMONY["body"])
        if not (begun and (address := re.search(HARMONY["address"], header))):
            return Turn("assistant", *split(text, opened)[:2])
        # A function takes JSON, and the built-in tool bare code, but the model mixes them up.
        call = ToolCall("", address[1], body)
        if call.code is None and not address[1].startswith(HARMONY["functions"]):
            call = call_with({"code": body}, address[1])
        call = replace(call, name=call.name.removeprefix(HARMONY["functions"]))
        content, reasoning, _ = split(earlier, opened)
        return Turn("assistant", content, reasoning, (call,))

    def write(self, said: str, calls: Sequence[ToolCall], escape: Callable[[str], str]) -> str:
        """This family has only thinking before a call, so `said` is all thinking."""
        thinking = HARMONY["thought"].format(text=said) if said else ""
        return thinking + HARMONY["call"] + escape(calls[0].code or calls[0].arguments)

    def results(self, calls: Sequence[ToolCall], outputs: Sequence[str]) -> str:
        return HARMONY["result"].format(text=outputs[0])


def with_calls(turn: Turn) -> Turn:
    """The turn, with the calls that stand in its text taken out.

    Some models call without closing their thinking, and some parsers leave a call there. Any
    other call in the thinking is only a plan.
    """
    said, calls = calls_in(turn.content)
    if calls:
        return replace(turn, content=said, tool_calls=calls)
    thought = (turn.reasoning or "").rstrip()
    found = None if turn.content.strip() else find_calls(thought)
    if found and found.end == len(thought) and all(call.code for call in found.calls):
        return replace(turn, reasoning=thought[: found.start].rstrip(), tool_calls=found.calls)
    return turn


def syntax_of(chat: Chat, format: ToolFormat, *, raw: bool) -> Syntax:
    """The first way of calling that survives a made-up exchange on this model's template.

    `auto` begins with the one that its family was trained on, and ends with fenced blocks.
    """
    trained = chat.family.calls if chat.family else ""
    if format == "fenced" or (format == "auto" and (raw or trained == "fenced")):
        return Fenced(chat.family)
    causes = []
    for syntax in _native_syntaxes(chat, trained) if chat.has_template and not raw else ():
        try:
            _prove(syntax, chat)
        except InputError as error:
            causes.append(str(error))
        else:
            return syntax
    if format == "auto":
        return Fenced(chat.family)
    cause = causes[0] if causes else "the prompt has no chat template"
    raise InputError(f"--tool-format native cannot be used, as {cause}: use --tool-format fenced")


def _native_syntaxes(chat: Chat, trained: str) -> Iterator[Syntax]:
    if trained == "harmony":
        yield Harmony()
    formats = sorted(CALLS.values(), key=lambda format: format.name != trained)
    for format in formats:
        yield Templated(chat, format, "values")
        yield Templated(chat, format, "json")
    for format in formats:
        if format.written and re.search(format.start, chat.template):
            yield Templated(chat, format, "inline")


def _prove(syntax: Syntax, chat: Chat) -> None:
    """Raises InputError, with the cause, unless the tool is offered and a turn reads back whole."""
    asked = (Message("user", _QUESTION),)
    offered = syntax.offered(asked)
    assert not isinstance(offered, str)
    if chat.render(offered, template_kwargs=syntax.template_kwargs) == chat.render(asked):
        raise InputError("the chat template does not offer the model its tools")
    calls = [call_with({"code": _CODE})] * (1 if syntax.one_call_a_turn else 2)
    thinking = (chat.thinking or THINK).write(_WORDS, _THOUGHT)
    said = _THOUGHT if isinstance(syntax, Harmony) else thinking
    turn = syntax.read(syntax.write(said, calls, str), False)
    read_back = [(call.name, call.code) for call in turn.tool_calls]
    if read_back != [(PYTHON, _CODE)] * len(calls) or turn.reasoning != _THOUGHT:
        raise InputError("the chat template changes a call when it renders it")
    syntax.results(calls, [_RESULT] * len(calls))


def escaped_outputs(chat: Chat, results: Sequence[Message]) -> Iterator[str]:
    return (chat.escape(defused(result.content)) for result in results)


def escaped_json(escape: Callable[[str], str], value: Any) -> Any:
    """The value, with `escape` applied to all the text in it, however deep that lies."""
    return json.loads(escape(json.dumps(value, ensure_ascii=False)))
