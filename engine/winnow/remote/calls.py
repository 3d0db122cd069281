"""A request's body and size, and the reply read from a response's body."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from winnow.config.sampling import PENALTIES, Decoding
from winnow.records import Failure, Message, ToolCall, Turn
from winnow.remote.logprobs import Logprobs
from winnow.top_logprobs import TopLogprobs

_MESSAGE_TOKENS = 4  # a role and its delimiters
_TEMPLATE_TOKENS = 128  # room for what a server's chat template adds, such as a system prompt
_AS_NAMED = (
    *("temperature", "top_p", "top_k", "min_p", *PENALTIES),
    *("reasoning_effort", "thinking_token_budget"),
)
_FINISH_REASONS = {
    **dict.fromkeys(["stop", "eos", "eos_token", "end_turn", "stop_sequence"], "stop"),
    **dict.fromkeys(["length", "max_tokens", "model_length"], "length"),
    **dict.fromkeys(["model_context_window_exceeded", "context_length_exceeded"], "length"),
    **dict.fromkeys(["content_filter", "safety", "recitation", "sensitive"], "filtered"),
    "repetition": "loop",
    "refusal": "refused",
}
# Where servers put a model's thinking. Each wants it back where it came from.
THINKING_FIELDS = ("reasoning", "reasoning_content")
_CONTINUING = ("continue_final_message", "add_generation_prompt")
_INTERRUPTED = ("error", "abort", "aborted", "insufficient_system_resource")


@dataclass(frozen=True, slots=True)
class ApiCall:
    path: str
    body: Mapping[str, Any]
    input_guess: int
    input_bound: int
    output_bound: int | None


@dataclass(frozen=True, slots=True)
class ApiReply:
    text: str
    finish_reason: str = "stop"  # stop, length, loop, refused, filtered, or the server's own word
    reasoning: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    logprobs: tuple[float, ...] | None = None
    thought: bool = False  # the model was thinking, whether or not it shows how
    turn: Turn | None = None  # if it calls a tool
    model: str | None = None  # as the server names it
    token_ids: tuple[int, ...] | None = None
    top_logprobs: TopLogprobs | None = None

    @property
    def interrupted(self) -> bool:
        """The server could not finish it, and may do so if it is asked again."""
        return self.finish_reason in _INTERRUPTED

    def withheld(self) -> Failure | None:
        """The failure that this reply is, unless it is whole or cut off by a known limit."""
        reason = self.finish_reason
        if reason in ("stop", "length", "loop"):
            return None
        why = {"refused": "the model refused", "filtered": "the provider filtered the reply"}
        if reason in why:
            return Failure(reason, why[reason], reply=self.text)
        message = f"the reply may not be whole: its finish reason is {reason}"
        return Failure("error", message, reply=self.text)


def guess_tokens(text: str) -> int:
    """With no tokenizer: about 3.5 ASCII characters a token, and one of any other kind."""
    plain = len(text.encode("ascii", "ignore"))
    return math.ceil(plain / 3.5) + len(text) - plain


def make_call(
    model: str, prompt: Sequence[Message] | str, decoding: Decoding, **extra: Any
) -> ApiCall:
    """Only what the user set is sent: newer models refuse even default values."""
    body: dict[str, Any] = {"model": model}
    if isinstance(prompt, str):
        path, texts = "/completions", [prompt]
        body |= {"prompt": prompt, "max_tokens": decoding.max_tokens}
        body["logprobs"] = (decoding.top_logprobs or 0) if decoding.logprobs else None
    else:
        path, texts = "/chat/completions", [message.content for message in prompt]
        body["messages"] = list(map(_as_sent, prompt))
        if tools := extra.get("tools"):
            texts = [json.dumps(one, ensure_ascii=False) for one in (*body["messages"], *tools)]
        body["max_completion_tokens"] = decoding.max_tokens
        body["logprobs"] = decoding.logprobs or None
        body["top_logprobs"] = decoding.top_logprobs
    for name in _AS_NAMED:
        body[name] = getattr(decoding, name)
    body["stop"] = list(decoding.stop) or None
    body |= extra | decoding.extra_body
    framing = _MESSAGE_TOKENS * len(texts)
    return ApiCall(
        path,
        {name: value for name, value in body.items() if value is not None},
        input_guess=sum(map(guess_tokens, texts)) + framing,
        # No token is shorter than a byte.
        input_bound=sum(len(t.encode(errors="replace")) for t in texts)
        + framing
        + _TEMPLATE_TOKENS,
        output_bound=decoding.max_tokens,
    )


def _as_sent(message: Message) -> dict[str, Any]:
    sent: dict[str, Any] = {"role": message.role, "content": message.content}
    if not isinstance(message, Turn):
        return sent
    sent |= message.verbatim or {}
    if message.tool_call_id:
        sent["tool_call_id"] = message.tool_call_id
    if calls := message.tool_calls:
        given = sent.get("tool_calls") or [{}] * len(calls)  # Gemini signs its thinking in these
        # A server would refuse to have its own malformed arguments back.
        whole = (one.as_message(json.dumps(one.values, ensure_ascii=False)) for one in calls)
        sent["tool_calls"] = [
            {name: value for name, value in own.items() if name != "index"} | call
            for own, call in zip(given, whole, strict=True)
        ]
    return sent


def probe_for(call: ApiCall) -> ApiCall:
    """The cheapest call that needs the same model."""
    prompt = "1" if "prompt" in call.body else [Message("user", "1")]
    return make_call(call.body["model"], prompt, Decoding(max_tokens=1))


def with_trivial_prompt(call: ApiCall) -> ApiCall:
    """The same settings, on a prompt that no server can object to, for a single token."""
    probe = probe_for(call)
    own = {"prompt", "messages", "max_tokens", "max_completion_tokens", *_CONTINUING}
    settings = {name: value for name, value in call.body.items() if name not in own}
    return replace(probe, body=settings | dict(probe.body))


def error_in(body: Any) -> Any:
    """The error in a body or a chunk. Some gateways send it as 200, and a stream must."""
    if not isinstance(body, dict):
        return None
    if body.get("object") == "error":
        return body
    choices = body.get("choices")
    first = choices[0] if choices and isinstance(choices, list) else None
    return body.get("error") or (first.get("error") if isinstance(first, dict) else None)


def read_reply(body: Any) -> ApiReply | None:
    """None if `body` is not a completion, or also holds an error."""
    if error_in(body):
        return None
    try:
        choice = body["choices"][0]
        message = choice["message"] if "text" not in choice else {"content": choice["text"]}
        text, reasoning, refusal = map(_storable, message_parts(message))
        finish = str(choice.get("finish_reason", "stop")).lower()
        usage = body.get("usage") or {}
        read, wrote = _count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens"))
        hidden = 0  # Gemini and xAI count thinking only in the total
        if read is not None and wrote is not None:
            hidden = max(0, (_count(usage.get("total_tokens")) or 0) - read - wrote)
            wrote += hidden
        details = usage.get("completion_tokens_details") or {}
        logprobs = choice.get("logprobs") or {}
        logprobs = logprobs if isinstance(logprobs, Logprobs) else Logprobs().add(logprobs)
        return ApiReply(
            refusal or text,
            "refused" if refusal else _FINISH_REASONS.get(finish, _storable(finish[:40])),
            reasoning or None,
            read,
            wrote,
            tuple(logprobs.drawn) or None,
            thought=bool(reasoning or hidden or details.get("reasoning_tokens")),
            turn=_turn(message, text) if message.get("tool_calls") else None,
            model=_storable(model) if isinstance(model := body.get("model"), str) else None,
            token_ids=tuple(logprobs.token_ids) or None,
            top_logprobs=logprobs.tops(),
        )
    except (LookupError, TypeError, AttributeError, ValueError):
        return None


def _turn(message: Mapping[str, Any], text: str) -> Turn:
    calls = tuple(map(ToolCall.from_message, message["tool_calls"]))
    names = ("content", *THINKING_FIELDS, "reasoning_details", "tool_calls")
    verbatim = {name: message[name] for name in names if message.get(name) is not None}
    return Turn("assistant", text, tool_calls=calls, verbatim=verbatim)


def message_parts(message: Mapping[str, Any]) -> tuple[str, str, str]:
    """The text, reasoning and refusal of a message, or of a stream's delta."""
    content = message.get("content")
    reasoning = _text(message.get("reasoning") or message.get("reasoning_content"))
    if isinstance(content, list):  # Mistral's thinking is among the parts
        reasoning += "".join(_text(part.get("thinking")) for part in content)
    return _text(content), reasoning, _text(message.get("refusal"))


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return "" if content is None else str.__str__(content)  # a TypeError unless it is text


def _storable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which no file can."""
    return text.encode(errors="replace").decode()


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None
