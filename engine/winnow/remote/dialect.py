"""The request fields in which servers differ, and what one server has shown that it takes."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from winnow.families import pattern
from winnow.remote.calls import ApiCall, ApiReply
from winnow.remote.faults import ApiFault

_log = logging.getLogger(__name__)

_SELF_HOSTED = ("vllm", "sglang")
_GUESS_MARGIN = 2  # digits and code take up to so many times the tokens that are guessed
_STREAM = {"stream_options": {"include_usage": True}, "stream": True}


class Dialect:
    def __init__(self, url: str) -> None:
        self._url = url
        self._refused: set[str] = set()
        self._ignores_limit = False
        self.engine: str | None = None  # one of `_SELF_HOSTED`, if the server says
        self.context: int | None = None  # tokens, if the server says

    @property
    def self_hosted(self) -> bool:
        return self.engine is not None

    def body(self, call: ApiCall) -> dict[str, Any]:
        """The call's own fields, and those that winnow adds where the server takes them."""
        added: dict[str, Any] = dict(_STREAM)
        if self.self_hosted:  # with no reasoning parser, it would drop the end of the thinking
            added["skip_special_tokens"] = False
        if self.engine == "vllm" and "logprobs" in call.body:
            # Without the second, a stream may leave out the tokens that a parser takes.
            added |= {"return_tokens_as_token_ids": True, "return_token_ids": True}
        # DeepSeek ignores max_completion_tokens, and OpenAI's newer models refuse max_tokens.
        named = pattern("reads_only_max_tokens").search(f"{self._url} {call.body['model']}".lower())
        if (named or self._ignores_limit) and "max_completion_tokens" in call.body:
            added["max_tokens"] = call.body["max_completion_tokens"]
        body = {name: v for name, v in added.items() if name not in self._refused} | {**call.body}
        if self.engine == "sglang" and "thinking_token_budget" in body:  # which it would ignore
            budget = {"thinking_budget": body.pop("thinking_token_budget")}
            body["custom_params"] = budget | body.get("custom_params", {})
        if "max_tokens" in body:
            body.pop("max_completion_tokens", None)
        if not body.get("stream"):
            body.pop("stream_options", None)
        return body

    def learn_models(self, listing: Any, model: str) -> str | None:
        """From the answer to GET /models. Returns what the server says that `model` stands for."""
        data = listing.get("data") if isinstance(listing, dict) else None
        models = [one for one in data if isinstance(one, dict)] if isinstance(data, list) else []
        owners = (one.get("owned_by") for one in models)
        self.engine = next((owner for owner in owners if owner in _SELF_HOSTED), self.engine)
        # A server with a single model may answer to any name.
        own = next((one for one in models if one.get("id") == model or len(models) == 1), {})
        if self.self_hosted and type(own.get("max_model_len")) is int:
            self.context = own["max_model_len"]
        name = own.get("root") or own.get("id")
        return name if isinstance(name, str) else None

    def leaves_no_room(self, call: ApiCall) -> bool:
        """Whether the reply's limit alone takes the whole context, so that no prompt can fit."""
        return self.context is not None and (call.output_bound or 0) >= self.context

    def fills_context(self, call: ApiCall) -> bool:
        """Whether the prompt and its reply's limit may be more than the context holds."""
        wanted = _GUESS_MARGIN * call.input_guess + (call.output_bound or 0)
        return self.context is not None and wanted > self.context

    def learn_reply(self, sent: Mapping[str, Any], reply: ApiReply) -> None:
        limit = sent.get("max_completion_tokens", 0)  # a probe's, of 1, may be rounded up
        if 1 < limit < (reply.output_tokens or 0) and not self._ignores_limit:
            self._ignores_limit = True
            _log.warning("%s wrote past max_completion_tokens: trying max_tokens", self._url)

    def learn_refusal(self, call: ApiCall, sent: Mapping[str, Any], fault: ApiFault) -> bool:
        """Whether the server refused a field that winnow added, which is left out from now on."""
        if fault.status not in (400, 422) or fault.kind == "too_long":
            return False
        added = (name for name in sent if name not in call.body and name != "custom_params")
        refused = next((name for name in added if re.search(rf"\b{name}\b", fault.message)), None)
        if refused:
            self._refused.add(refused)
        return refused is not None
