"""Rows in TRL's conversational format, as LLaMA-Factory and axolotl read them.

Both get plain columns, with any JSON as text, so that every version of `datasets` loads them.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from winnow.families import CALLS, THINK
from winnow.records import ToolCall
from winnow.selection.examples import Row
from winnow.tools import fenced
from winnow.tools.transcript import from_message, with_thinking_apart

DATASET_INFO = "dataset_info.json"  # in which LLaMA-Factory looks a data set up
_SPEAKERS = {"user": "human", "assistant": "gpt", "tool": "observation", "system": "system"}
_CALL = CALLS["json"]  # the tags within which LLaMA-Factory looks for a turn's calls
_PAIR = "prompt", "chosen", "rejected"


def for_llama_factory(row: Row) -> Row:
    """In its `sharegpt` format. Its `openai` format would drop the thinking before a call."""
    rest = {name: value for name, value in row.items() if name not in ("messages", "tools", *_PAIR)}
    if "messages" in row:
        tools = _as_json([tool["function"] for tool in row["tools"]]) if "tools" in row else ""
        return {"conversations": list(_sharegpt(row["messages"])), "tools": tools} | rest
    halves = {name: {"from": "gpt", "value": _as_one_turn(row[name])} for name in _PAIR[1:]}
    return {"conversations": list(_sharegpt(row["prompt"]))} | halves | rest


def llama_factory_entry(file_name: str, *, pairs: bool) -> Row:
    columns = {name: name for name in (_PAIR[1:] if pairs else ["tools"])}
    about = {"file_name": file_name, "formatting": "sharegpt", "ranking": pairs}
    return about | {"columns": {"messages": "conversations"} | columns}


def for_axolotl(row: Row) -> Row:
    """For its `chat_template` types. A row for a student is tokenised, or is text, already."""
    if "input_ids" in row:
        return row | {"attention_mask": [1] * len(row["input_ids"])}
    if "messages" in row:
        messages = list(map(_with_json_arguments, row["messages"]))
        return row | {
            "messages": messages,
            "tools": _as_json(row["tools"]) if "tools" in row else None,
        }
    if isinstance(row["prompt"], str):
        return row
    rest = {name: value for name, value in row.items() if name not in ("tools", *_PAIR)}
    halves = {name: {"role": "assistant", "content": _as_one_turn(row[name])} for name in _PAIR[1:]}
    return {"messages": row["prompt"]} | halves | rest


LAYOUTS = {"llama-factory": for_llama_factory, "axolotl": for_axolotl}


def _sharegpt(messages: Sequence[Row]) -> Iterator[Row]:
    """The speakers must alternate, so each of a turn's calls is followed by its own result."""
    calling: list[str] = []
    for message in messages:
        if calls := message.get("tool_calls"):
            # In the model's own words, the tag that opens a call would be taken for one.
            said = re.sub(_CALL.start, lambda tag: "\u200b".join(tag[0]), message["content"])
            said += "\n" if said and not said.endswith("\n") else ""
            texts = (_as_json(call["function"]).replace("</", "<\\/") for call in calls)
            calling = [_CALL.written.format(object=text) for text in texts]
            calling[0] = said + calling[0]
            continue
        if calling and message["role"] == "tool":
            yield {"from": "function_call", "value": calling.pop(0)}
        yield {"from": _SPEAKERS.get(message["role"], "human"), "value": message["content"]}


def _as_one_turn(messages: Sequence[Row]) -> str:
    """Half of a pair is one message in both trainers, so its calls become fenced blocks."""
    if len(messages) == 1:
        return THINK.write(messages[0]["content"], messages[0].get("reasoning_content"))
    turns = [with_thinking_apart(from_message(one)) for one in messages]
    return fenced.written(turns, THINK)


def _with_json_arguments(message: Row) -> Row:
    if "tool_calls" not in message:
        return message
    calls = map(ToolCall.from_message, message["tool_calls"])
    return message | {"tool_calls": [call.as_message(call.arguments) for call in calls]}


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
