"""The request fields in which servers differ, and what one server has shown that it takes."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from winnow.remote.calls import Call, Reply
from winnow.remote.faults import Fault

_log = logging.getLogger(__name__)

_SELF_HOSTED = ("vllm", "sglang")
_STREAM = {"stream_options": {"include_usage": True}, "stream": True}


class Dialect:
    def __init__(self, url: str) -> None:
        self._url = url
        self._refused: set[str] = set()
        self._ignores_limit = False
        self.self_hosted = False
        self.context: int | None = None  # tokens, if the server says

    def body(self, call: Call) -> dict[str, Any]:
        """The call's own fields, and those that winnow adds where the server takes them."""
        added = dict(_STREAM)
        if self.self_hosted:  # with no reasoning parser, it would drop the end of the thinking
            added["skip_special_tokens"] = False
        # DeepSeek ignores max_completion_tokens, and OpenAI's newer models refuse max_tokens.
        deepseek = "deepseek" in f"{self._url} {call.body['model']}".lower()
        if (deepseek or self._ignores_limit) and "max_completion_tokens" in call.body:
            added["max_tokens"] = call.body["max_completion_tokens"]
        body = {name: v for name, v in added.items() if name not in self._refused} | {**call.body}
        if "max_tokens" in body:
            body.pop("max_completion_tokens", None)
        if not body.get("stream"):
            body.pop("stream_options", None)
        return body

    def learn_models(self, listing: Any, model: str) -> None:
        """From the answer to GET /models."""
        models = listing.get("data") if isinstance(listing, dict) else None
        for one in models if isinstance(models, list) else ():
            if isinstance(one, dict) and one.get("owned_by") in _SELF_HOSTED:
                self.self_hosted = True
                if one.get("id") == model and type(one.get("max_model_len")) is int:
                    self.context = one["max_model_len"]

    def learn_reply(self, sent: Mapping[str, Any], reply: Reply) -> None:
        limit = sent.get("max_completion_tokens", 0)  # a probe's, of 1, may be rounded up
        if 1 < limit < (reply.output_tokens or 0) and not self._ignores_limit:
            self._ignores_limit = True
            _log.warning("%s wrote past max_completion_tokens: trying max_tokens", self._url)

    def learn_refusal(self, call: Call, sent: Mapping[str, Any], fault: Fault) -> bool:
        """Whether the server refused a field that winnow added, which is left out from now on."""
        if fault.status not in (400, 422) or fault.kind == "too_long":
            return False
        added = (name for name in sent if name not in call.body)
        refused = next((name for name in added if re.search(rf"\b{name}\b", fault.message)), None)
        if refused:
            self._refused.add(refused)
        return refused is not None
