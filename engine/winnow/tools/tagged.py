"""Calls in `<tool_call>` tags: JSON (Hermes, Qwen), XML (Qwen3.5, Nemotron) or keys (GLM)."""

import json
import re

from winnow.records import ToolCall
from winnow.tools.transcript import PYTHON, call_with

OPEN, CLOSE = "<tool_call>", "</tool_call>"
MARKERS = (OPEN, CLOSE, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")

_XML_NAME = re.compile(r"<function=([^>\n]*)>")
_XML = re.compile(r"<parameter=([^>\n]*)>\n?(.*?)\n?(?:</parameter>|</function>|\Z)", re.S)
_KEYED = re.compile(r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.S)


def calls_in(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    """The words before the calls, and the calls. One that cannot be read keeps its text."""
    said, *blocks = text.split(OPEN)
    return said.rstrip(), tuple(_call(block.partition(CLOSE)[0].strip()) for block in blocks)


def _call(body: str) -> ToolCall:
    if name := _XML_NAME.match(body):
        return call_with(dict(_XML.findall(body)), name[1])
    if not body.startswith("{") and (keyed := _KEYED.findall(body)):
        return call_with(dict(keyed), body.partition("<arg_key>")[0].strip())
    try:
        return ToolCall.from_message(json.loads(body, strict=False))
    except (ValueError, AttributeError, RecursionError):
        return ToolCall("", PYTHON, body)
