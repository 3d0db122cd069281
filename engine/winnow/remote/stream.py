"""Putting a streamed reply together, into the body that a call with no stream would have had."""

import json
from typing import Any

import orjson

from winnow.remote.calls import message_parts, read_logprobs


class Stream:
    """Feed it the bytes of server-sent events, in any pieces."""

    def __init__(self) -> None:
        self._line = b""  # the start of a line that has not ended yet
        self._parts: dict[str, list[str]] = {"content": [], "reasoning": [], "refusal": []}
        self._logprobs: list[Any] = []
        self._finish_reason = self._usage = self._error = None
        self._damaged = self._done = False

    def feed(self, data: bytes) -> None:
        *lines, self._line = (self._line + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (event := line[5:].strip()):
                try:
                    self._take(event)
                except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
                    self._damaged = True  # a piece of the text may be missing

    def body(self) -> dict[str, Any] | None:
        """None if the stream broke off."""
        self.feed(b"\n")
        if self._error:
            return {"error": self._error}
        if self._damaged or not (self._finish_reason or self._done):
            return None
        # A chunk can end between the halves of a surrogate pair.
        message = {
            name: "".join(parts).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            for name, parts in self._parts.items()
        }
        logprobs = {"token_logprobs": self._logprobs}
        choice = {"message": message, "finish_reason": self._finish_reason, "logprobs": logprobs}
        return {"choices": [choice], "usage": self._usage}

    def _take(self, event: bytes) -> None:
        if event == b"[DONE]":
            self._done = True
            return
        try:
            chunk = orjson.loads(event)
        except orjson.JSONDecodeError:
            chunk = json.loads(event)  # it takes half of a surrogate pair, and -Infinity
        self._error = chunk.get("error") or self._error
        self._usage = chunk.get("usage") or self._usage
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {"content": choice.get("text")}
            for parts, part in zip(self._parts.values(), message_parts(delta), strict=True):
                if part:
                    parts.append(part)
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            if found := choice.get("logprobs"):
                self._logprobs += read_logprobs(found)
