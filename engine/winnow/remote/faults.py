"""What an API's error means: stop the job, fail this call, or try it again."""

import math
import random
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from typing import Any, Literal

BEGUN = 200  # the status of a fault that came after the reply had begun
BAD_KEY = "the API key is missing or was refused"
_LONGEST_WAIT = 600  # a server that asks for more has run out of a daily quota
_EMPTY_ACCOUNT = re.compile(
    r"insufficient[_ ](quota|balance|credit)|billing_(hard_limit|not_act)|credit balance is too low"
)
_BAD_KEY = re.compile(r"invalid_api_key|api key not valid|incorrect api key")
_NO_MODEL = re.compile(
    r"model_not_found|(unknown|invalid) model|model\b.{0,80}(not exist|not found)"
    r"|not a valid model"
)
_BAD_SETTING = re.compile(
    r"unsupported_(parameter|value)|unknown_parameter|unrecognized request arg"
    r"|unknown name .{1,80}cannot find field|extra inputs are not permitted|is unsupported"
)
# vLLM's refusals, which it may also send as an internal error or within a stream.
_REFUSED_SETTING = re.compile(
    r"is set but .{1,80} not configured|tool choice requires|not (yet )?supported (by|with)"
    r"|cannot be greater than max_model_len|max_tokens is too large: \d+\. this model supports"
)
_FULL_CONTEXT = re.compile(
    r"context.(length|window|size|limit)|maximum (model length|context|prompt length|number of tok)"
    r"|max_(new_|completion_)?tokens\W* must be at least \d, got (0|-\d)"
    r"|input length|reduce the length"
    r"|exceed\w* .{0,40}(token limit|max_model_len|max_seq_len)|tokens \+ .max_new_tokens"
)
_TOO_LONG = re.compile(r"too (long|large)")
_FILTERED = re.compile(r"content_filter|content_policy|invalid_prompt|\bflagged")
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")  # Gemini's, in the body
# What a gateway answers when nothing stands behind it. The 52x are Cloudflare's.
_OUTAGE = (502, 503, 504, 520, 521, 522, 523, 529, 530)


@dataclass(frozen=True, slots=True)
class ApiFault:
    action: Literal["stop", "fail", "retry"]
    message: str
    kind: str = "error"  # of the Failure, if it comes to one
    sign: Literal["quota", "load"] | None = None  # why the client should slow down
    wait: float | None = None  # seconds, as the server asked
    billable: bool = False  # the model may have run, though no reply came
    outage: bool = False  # a server that is down fails so
    status: int | None = None

    @property
    def unanswered(self) -> bool:
        return self.outage and self.status != BEGUN

    @property
    def unexplained(self) -> bool:
        """Whether it is a refusal whose words do not tell its cause."""
        return (self.action, self.kind) == ("fail", "error")


def read_fault(status: int, body: Any, headers: Mapping[str, str]) -> ApiFault:
    """`body` is the response's `error` object, or else whatever it held."""
    if isinstance(body, list) and body and isinstance(body[0], Mapping):  # Gemini
        body = body[0].get("error", body[0])
    return replace(_meaning(status, body, headers), status=status, outage=status in _OUTAGE)


def _meaning(status: int, body: Any, headers: Mapping[str, str]) -> ApiFault:
    error = body if isinstance(body, Mapping) else {}
    said = " ".join(str(error.get("message") or error.get("detail") or body or "").split())
    clues = f"{error.get('code')} {error.get('type')} {said}".lower()
    detail = f"HTTP {status}: {said}" if said else f"HTTP {status}"
    if status == 402 or _EMPTY_ACCOUNT.search(clues):
        return ApiFault("stop", f"the account has no credit left ({detail})")
    if status == 401 or (status == 400 and _BAD_KEY.search(clues)):
        # Not the server's words: they quote part of the key.
        return ApiFault("stop", f"{BAD_KEY} (HTTP {status})")
    if status == 403 and _FILTERED.search(f"{clues} {error.get('metadata')}"):  # OpenRouter
        return ApiFault("fail", detail, "filtered")
    if status == 403:
        return ApiFault("stop", f"the API key has no access to this model ({detail})")
    if status in (404, 405) or status < 400 or (status == 400 and _NO_MODEL.search(clues)):
        return ApiFault("stop", f"unknown model, or wrong base URL ({detail})")
    if _REFUSED_SETTING.search(clues) or (status in (400, 422) and _BAD_SETTING.search(clues)):
        return refused_setting(detail)
    if status in (400, 422, 500) and _FULL_CONTEXT.search(clues):
        return ApiFault("fail", detail, "too_long")
    if status == 413 or (status in (400, 422, 429) and _TOO_LONG.search(clues)):
        return ApiFault("fail", detail, "too_long")
    if status not in (408, 409, 429) and status < 500:
        return ApiFault("fail", detail, "filtered" if _FILTERED.search(clues) else "error")
    wait = retry_after(headers)
    if wait is None and (delay := _RETRY_DELAY.search(str(body))):
        wait = float(delay[1])
    if wait is not None and wait > _LONGEST_WAIT:
        return ApiFault("stop", f"asked to wait {wait / 60:.0f} minutes; run again then ({detail})")
    if status == 429:
        return ApiFault("retry", detail, sign="quota", wait=wait)
    # A gateway that gives up has not stopped the model behind it.
    sign: Literal["load"] | None = "load" if status in (503, 529) else None
    return ApiFault("retry", detail, sign=sign, wait=wait, billable=status in (504, 524))


def refused_setting(detail: str) -> ApiFault:
    return ApiFault("stop", f"the model does not take one of the settings ({detail})")


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds from retry-after-ms, or from Retry-After, which may be a date."""
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        text = headers.get(name, "")
        try:
            seconds = float(text) * unit
        except ValueError:
            try:
                seconds = parsedate_to_datetime(text).timestamp() - time.time()
            except (ValueError, OverflowError):
                continue
        if math.isfinite(seconds):
            return max(0.0, seconds)
    return None


def backoff(attempt: int, fault: ApiFault) -> float:
    """Seconds before the next attempt, with jitter so that calls do not return together."""
    return (fault.wait or 0.0) + random.uniform(0.5, 1) * min(30.0, 0.5 * 2.0 ** min(attempt, 8))
