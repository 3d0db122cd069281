"""How a model writes a call in its own text, and how it is given the result."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from winnow.config.tools import ToolFormat
from winnow.errors import InputError
from winnow.model.chat import Chat
from winnow.records import Message, ToolCall, Turn
from winnow.thinking import Format, split
from winnow.tools import fenced, tagged
from winnow.tools.transcript import PYTHON, call_with, defused, prompt_text, schema

Asked = tuple[Message, ...] | str
Opened = Format | bool  # the thinking that a turn begins in


class Syntax(ABC):
    markers: tuple[str, ...] = ()  # control tokens that `read` must see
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

    def offered(self, asked: Asked) -> Asked:
        if isinstance(asked, str) or any(turn.role == "system" for turn in asked):
            return asked
        return (Message("system", prompt_text("fenced")), *asked)

    def read(self, text: str, opened: Opened) -> Turn:
        text = fenced.up_to_call(text)
        return replace(fenced.turn_of(text, opened)[0], verbatim={"content": text})

    def write(self, said: str, calls: Sequence[ToolCall], escape: Callable[[str], str]) -> str:
        return fenced.call_text(said, escape(calls[0].code or calls[0].arguments))

    def results(self, calls: Sequence[ToolCall], outputs: Sequence[str]) -> str:
        return fenced.result_text(outputs[0])


class Tagged(Syntax):
    """The template itself shows how its model writes a call, and how it is given the results."""

    markers, one_call_a_turn = tagged.MARKERS, False
    _QUESTION, _SLOT = "winnow-question", "winnow-slot"

    def __init__(self, chat: Chat) -> None:
        self._chat, self.template_kwargs = chat, {"tools": [schema()]}
        self._after: dict[int, list[str]] = {}  # the template's text around so many results

    def read(self, text: str, opened: Opened) -> Turn:
        content, reasoning, thinking = split(text, opened)
        # Some models call without closing their thinking. Any other call in it is only a plan.
        holder = (reasoning or "") if thinking and text.rstrip().endswith(tagged.CLOSE) else content
        said, calls = tagged.calls_in(holder)
        if calls and thinking:
            return Turn("assistant", content, said, calls)
        return Turn("assistant", said if calls else content, reasoning, calls)

    def write(self, said: str, calls: Sequence[ToolCall], escape: Callable[[str], str]) -> str:
        escaped = [escaped_json(escape, call.as_message(call.values)) for call in calls]
        words = self._SLOT if said.strip() and not said.endswith("\n") else ""
        text = self._render({"role": "assistant", "content": words, "tool_calls": escaped}, [])
        text = text.partition(words or self._QUESTION)[2]
        after = text.rpartition(tagged.CLOSE)[2].lstrip()
        return said + text[0 if words else text.index(tagged.OPEN) : len(text) - len(after)]

    def results(self, calls: Sequence[ToolCall], outputs: Sequence[str]) -> str:
        if (count := len(outputs)) not in self._after:
            made_up = [replace(call_with({"code": ""}), id=f"call{n:05}") for n in range(count)]
            messages = [call.as_message(call.values) for call in made_up]
            turn = {"role": "assistant", "content": "", "tool_calls": messages}
            text = self._render(turn, made_up).rpartition(tagged.CLOSE)[2].lstrip()
            self._after[count] = text.split(self._SLOT)
        first, *rest = self._after[count]
        return first + "".join(output + text for output, text in zip(outputs, rest, strict=True))

    def _render(self, turn: dict[str, Any], answered: Sequence[ToolCall]) -> str:
        about = {"role": "tool", "name": PYTHON, "content": self._SLOT}
        results = [about | {"tool_call_id": call.id} for call in answered]
        turns = [{"role": "user", "content": self._QUESTION}, turn, *results]
        return self._chat.apply(turns, bool(results), **self.template_kwargs)


class Harmony(Syntax):
    """gpt-oss, with the built-in Python tool that it was trained on."""

    markers = ("<|constrain|>",)
    template_kwargs: Mapping[str, Any] = {"builtin_tools": [PYTHON]}
    FINAL = "<|channel|>final<|message|>"
    _NEXT, _FUNCTIONS = "<|end|><|start|>assistant", "functions."
    _ADDRESS = re.compile(r"\bto=([\w.-]+)")

    def read(self, text: str, opened: Opened) -> Turn:
        earlier, _, last = text.rpartition("<|start|>")
        header, begun, body = last.partition("<|message|>")
        if not (begun and (address := self._ADDRESS.search(header))):
            return Turn("assistant", *split(text, opened)[:2])
        # A function takes JSON, and the built-in tool bare code, but the model mixes them up.
        call = ToolCall("", address[1], body)
        if call.code is None and not address[1].startswith(self._FUNCTIONS):
            call = call_with({"code": body}, address[1])
        call = replace(call, name=call.name.removeprefix(self._FUNCTIONS))
        content, reasoning, _ = split(earlier, opened)
        return Turn("assistant", content, reasoning, (call,))

    def write(self, said: str, calls: Sequence[ToolCall], escape: Callable[[str], str]) -> str:
        """This family has only thinking before a call, so `said` is all thinking."""
        code = escape(calls[0].code or calls[0].arguments)
        thinking = f"<|channel|>analysis<|message|>{said}{self._NEXT}" if said else ""
        return f"{thinking}<|channel|>analysis to={PYTHON} code<|message|>{code}"

    def results(self, calls: Sequence[ToolCall], outputs: Sequence[str]) -> str:
        header = f"<|call|><|start|>{PYTHON} to=assistant<|channel|>analysis<|message|>"
        return header + outputs[0] + self._NEXT


def syntax_of(chat: Chat, format: ToolFormat, *, raw: bool) -> Syntax:
    """`auto` is the template's own calls, where they are of a kind that is known here."""
    template = "" if raw or format == "fenced" else str(chat.tokenizer.chat_template or "")
    if "<|call|>" in template:
        return Harmony()
    if tagged.OPEN in template:
        return Tagged(chat)
    if format == "native":
        raise InputError(
            "--tool-format native needs a chat template with <tool_call> or gpt-oss's calls, and "
            "no --raw-prompt: use --tool-format fenced"
        )
    return Fenced()


def escaped_outputs(chat: Chat, results: Sequence[Message]) -> Iterator[str]:
    return (chat.escape(defused(result.content)) for result in results)


def escaped_json(escape: Callable[[str], str], value: Any) -> Any:
    """The value, with `escape` applied to all the text in it, however deep that lies."""
    return json.loads(escape(json.dumps(value, ensure_ascii=False)))
