"""Putting a streamed reply together, into the body that a call with no stream would have had."""

import json
import math
from typing import Any

import orjson

from winnow.remote.calls import THINKING_FIELDS, error_in, guess_tokens, message_parts
from winnow.remote.logprobs import Logprobs

# A reply is far past its limit with so many characters for each token allowed, and so many more.
# Real text has three or four for each.
_OVERRUN_A_TOKEN, _OVERRUN = 12, 2000
_DETAIL_TEXTS = ("text", "summary", "data")


class Stream:
    """Feed it the bytes of server-sent events, in any pieces."""

    def __init__(self, max_tokens: float = math.inf) -> None:
        self.events = 0  # so far; most servers send one for each token
        self.characters = 0  # that the model has written
        self._most_characters = _OVERRUN_A_TOKEN * max_tokens + _OVERRUN
        self._line = b""  # the start of a line that has not ended yet
        self._parts: dict[str, list[str]] = {"content": [], "reasoning": [], "refusal": []}
        self._thinking_fields: set[str] = set()  # that it came in; "content" for Mistral's parts
        self._details: list[Any] = []  # OpenRouter's signed thinking
        self._calls: list[dict[str, Any]] = []
        self._logprobs = Logprobs()
        self._finish_reason = self._usage = self._error = self._model = None
        self._damaged = self._done = False

    @property
    def overrun(self) -> bool:
        """Whether the server has ignored the token limit, and may never stop."""
        return self.characters > self._most_characters and not self._finish_reason

    def feed(self, data: bytes) -> None:
        *lines, self._line = (self._line + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (event := line[5:].strip()):
                self.events += 1
                try:
                    self._take(event)
                except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
                    self._damaged = True  # a piece of the text may be missing

    def body(self) -> dict[str, Any] | None:
        """None if the stream broke off."""
        if not self.overrun:  # else we hung up, perhaps in the middle of a line
            self.feed(b"\n")
        if self._error:
            return {"error": self._error}
        if self._damaged or not (self._finish_reason or self._done or self.overrun):
            return None
        return self._whole("length" if self.overrun else self._finish_reason, self._usage)

    def so_far(self) -> dict[str, Any] | None:
        """As if a limit had cut it off here. None if it has ended, or has nothing to go on from."""
        if self._error or self._damaged or self._finish_reason or not self.characters:
            return None
        return self._whole("length", {"completion_tokens": self.events})

    def _whole(self, reason: str | None, usage: Any) -> dict[str, Any]:
        text, reasoning, refusal = map(_joined, self._parts.values())
        message: dict[str, Any] = {"content": text, "refusal": refusal}
        message |= dict.fromkeys(self._thinking_fields, reasoning)
        if "content" in self._thinking_fields:
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
            message["content"] = [thinking, {"type": "text", "text": text}]
        message["reasoning_details"] = self._details or None
        message["tool_calls"] = [
            call | {"function": {"name": name, "arguments": _joined(parts)}}
            for call in self._calls
            for name, *parts in [call["function"]]
        ]
        choice = {"message": message, "finish_reason": reason, "logprobs": self._logprobs}
        if self.overrun:
            usage = usage or {"completion_tokens": guess_tokens(text + reasoning)}
        return {"choices": [choice], "usage": usage, "model": self._model}

    def _take(self, event: bytes) -> None:
        if event == b"[DONE]":
            self._done = True
            return
        try:
            chunk = orjson.loads(event)
        except orjson.JSONDecodeError:
            chunk = json.loads(event)  # it takes half of a surrogate pair, and -Infinity
        self._error = error_in(chunk) or self._error
        self._model = chunk.get("model") or self._model
        self._usage = chunk.get("usage") or self._usage
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {"content": choice.get("text")}
            for parts, part in zip(self._parts.values(), message_parts(delta), strict=True):
                if part:
                    parts.append(part)
                    self.characters += len(part)
            self._thinking_fields.update(n for n in THINKING_FIELDS if delta.get(n) is not None)
            if isinstance(delta.get("content"), list) and self._parts["reasoning"]:
                self._thinking_fields = self._thinking_fields or {"content"}
            for piece in delta.get("reasoning_details") or ():
                self._take_detail(piece)
            for piece in delta.get("tool_calls") or ():
                self._take_call(piece)
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            if found := choice.get("logprobs"):
                self._logprobs.add(found)

    def _take_detail(self, piece: dict[str, Any]) -> None:
        """The pieces of one block share an index. Its signature holds only for the whole text."""
        self.characters += 1  # its text also comes as `reasoning`, unless it is hidden
        for block in self._details:
            ids = {block.get("id"), piece.get("id")} - {None, ""}
            same = all(block.get(name) == piece.get(name) for name in ("index", "type"))
            if same and piece.get("index") is not None and len(ids) < 2:
                for name, value in piece.items():
                    if value not in (None, ""):
                        earlier = block.get(name) if name in _DETAIL_TEXTS else None
                        block[name] = earlier + value if earlier else value
                return
        self._details.append(piece)

    def _take_call(self, piece: dict[str, Any]) -> None:
        """A call's first piece has its name. Not every server numbers them, or gives each an id."""
        function, index = piece.get("function") or {}, piece.get("index")
        call = next((one for one in self._calls[::-1] if one.get("index") == index), None)
        if call is None or (
            function.get("name") and piece.get("id") not in (None, "", call.get("id"))
        ):
            self._calls.append(call := {"function": [""]})  # its name, then its arguments' pieces
        call |= {name: v for name, v in piece.items() if name != "function" and v not in (None, "")}
        call["function"][0] = call["function"][0] or function.get("name")
        arguments = function.get("arguments") or ""
        call["function"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        self.characters += len(call["function"][-1])


def _joined(parts: list[str]) -> str:
    """A chunk can end between the halves of a surrogate pair."""
    return "".join(parts).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
