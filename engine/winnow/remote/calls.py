"""A request's body and size, and the reply read from a response's body."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from winnow.config.sampling import PENALTIES, Decoding
from winnow.records import Failure, Message

_MESSAGE_TOKENS = 4  # a role and its delimiters
_TEMPLATE_TOKENS = 128  # room for what a server's chat template adds, such as a system prompt
_AS_NAMED = (
    *("temperature", "top_p", "top_k", "min_p", *PENALTIES),
    *("reasoning_effort", "thinking_token_budget"),
)


@dataclass(frozen=True, slots=True)
class Call:
    path: str
    body: Mapping[str, Any]
    input_guess: int
    input_bound: int
    output_bound: int | None


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    finish_reason: str = "stop"  # stop, length, refused or filtered
    reasoning: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    logprobs: tuple[float, ...] | None = None

    def withheld(self) -> Failure | None:
        """The failure that this reply is, if the model or its provider would not answer."""
        why = {"refused": "the model refused", "filtered": "the provider filtered the reply"}
        if self.finish_reason not in why:
            return None
        return Failure(self.finish_reason, why[self.finish_reason], reply=self.text)


def guess_tokens(text: str) -> int:
    """With no tokenizer: about 3.5 ASCII characters a token, and one of any other kind."""
    plain = len(text.encode("ascii", "ignore"))
    return math.ceil(plain / 3.5) + len(text) - plain


def make_call(
    model: str, prompt: Sequence[Message] | str, decoding: Decoding, **extra: Any
) -> Call:
    """Only what the user set is sent: newer models refuse even default values."""
    body: dict[str, Any] = {"model": model}
    if isinstance(prompt, str):
        path, texts = "/completions", [prompt]
        body |= {"prompt": prompt, "max_tokens": decoding.max_tokens}
        body["logprobs"] = 0 if decoding.logprobs else None  # the drawn token, and no runners-up
    else:
        path, texts = "/chat/completions", [message.content for message in prompt]
        body["messages"] = [{"role": one.role, "content": one.content} for one in prompt]
        body["max_completion_tokens"] = decoding.max_tokens
        body["logprobs"] = decoding.logprobs or None
    for name in _AS_NAMED:
        body[name] = getattr(decoding, name)
    body["stop"] = list(decoding.stop) or None
    body |= extra | decoding.extra_body
    framing = _MESSAGE_TOKENS * len(texts)
    return Call(
        path,
        {name: value for name, value in body.items() if value is not None},
        input_guess=sum(map(guess_tokens, texts)) + framing,
        # No token is shorter than a byte.
        input_bound=sum(len(t.encode(errors="replace")) for t in texts)
        + framing
        + _TEMPLATE_TOKENS,
        output_bound=decoding.max_tokens,
    )


def read_reply(body: Any) -> Reply | None:
    """None if `body` is not a completion."""
    try:
        choice = body["choices"][0]
        message = choice["message"] if "text" not in choice else {"content": choice["text"]}
        usage = body.get("usage") or {}
        finish = {"length": "length", "content_filter": "filtered"}.get(choice.get("finish_reason"))
        if choice.get("finish_reason") in ("error", "abort"):
            return None
        if refusal := _text(message.get("refusal")):
            finish = "refused"
        return Reply(
            refusal or _text(message.get("content")),
            finish or "stop",
            _text(message.get("reasoning") or message.get("reasoning_content")) or None,
            _count(usage.get("prompt_tokens")),
            _count(usage.get("completion_tokens")),
            _logprobs(choice.get("logprobs") or {}),
        )
    except (LookupError, TypeError, AttributeError, ValueError):
        return None


def _text(content: Any) -> str:
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    # JSON can carry half of a surrogate pair, which no file can.
    return "" if content is None else str.encode(content, errors="replace").decode()


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None


def _logprobs(found: Mapping[str, Any]) -> tuple[float, ...] | None:
    values = found.get("token_logprobs") or [one["logprob"] for one in found.get("content") or ()]
    return tuple(map(float, values)) or None
