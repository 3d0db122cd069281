"""Reading the calls that a model wrote in its own text, in any family's format."""

import ast
import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from winnow.families import CALLS, CallFormat
from winnow.records import ToolCall
from winnow.tools.transcript import PYTHON, call_with


class WrittenCalls(NamedTuple):
    calls: tuple[ToolCall, ...]
    start: int  # where they stand in the text
    end: int


def calls_in(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    """The words around the calls, and the calls. One that cannot be read keeps its text."""
    found = find_calls(text)
    if found is None:
        return text, ()
    words = text[: found.start].rstrip(), text[found.end :].strip()
    return "\n\n".join(filter(None, words)), found.calls


def find_calls(text: str, formats: Iterable[CallFormat] = CALLS.values()) -> WrittenCalls | None:
    starts = [(start, one) for one in formats if (start := re.search(one.start, text))]
    if not starts:
        return None
    first = min((start for start, _ in starts), key=lambda start: start.start())
    for start, format in starts:
        if start.start() == first.start() and (found := _read(text, start.start(), format)):
            return found
    unreadable = ToolCall("", PYTHON, text[first.end() :].strip())
    return WrittenCalls((unreadable,), first.start(), len(text))


def written(call: ToolCall, format: CallFormat) -> str:
    whole = json.dumps({"name": call.name, "arguments": call.values}, ensure_ascii=False)
    return format.written.format(object=whole)


def _read(text: str, start: int, format: CallFormat) -> WrittenCalls | None:
    end = re.compile(format.end).search(text, start) if format.end else None
    pattern = re.compile(format.call, re.DOTALL)
    found = list(pattern.finditer(text, start, end.start() if end else len(text)))
    if not found:
        return None
    calls = tuple(_call(one.groupdict(), format) for one in found)
    return WrittenCalls(calls, start, (end or found[-1]).end())


def _call(parts: dict[str, Any], format: CallFormat) -> ToolCall:
    if "object" in parts:
        try:
            return ToolCall.from_message(json.loads(parts["object"], strict=False))
        except (ValueError, AttributeError, RecursionError):
            return ToolCall("", PYTHON, parts["object"])
    call = ToolCall("", parts["name"], parts["arguments"].strip())
    if format.argument and (pairs := re.findall(format.argument, parts["arguments"], re.DOTALL)):
        values = {name: _literal(value) if format.quoted else value for name, value in pairs}
        call = call_with(values, call.name)
    return replace(call, id=parts.get("id") or "")


def _literal(text: str) -> str:
    """The text that a JSON or Python string stands for. Any other value stays as it is written."""
    for parse in (json.JSONDecoder(strict=False).decode, ast.literal_eval):
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, str):
            return value.encode(errors="replace").decode()
    return text
