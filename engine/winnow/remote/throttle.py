"""When the next call may go. The caller passes the time, so this can be tested without waiting."""

import math
import re
from collections.abc import Mapping
from typing import Literal

from winnow.config.remote import RemoteConfig
from winnow.remote.calls import ApiCall, ApiReply

_FULL_SHARE = 0.99  # of the quota: the server's clock and count are not quite ours
_LEAST_SHARE = 0.5  # below this, fewer calls in flight do the slowing
# Seconds of lateness that the next calls may make good: a busy machine holds the loop up.
_MOST_CATCH_UP, _LEAST_CATCH_UP = 0.5, 0.05
_OPENING_GAP = 0.4
_FIRST_WINDOW = 16
_RATION = 3000  # seconds; a quota for an hour or a day says nothing of the pace
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")
_SECONDS = {"ms": 1e-3, "s": 1, "m": 60, "h": 3600}


def most_in_flight(config: RemoteConfig, *, learnt: bool = False) -> int:
    return config.concurrency or (1024 if learnt or config.rpm or config.tpm else 256)


class Throttle:
    """Spaces calls evenly under both quotas, and finds how many the server takes at once.

    Servers enforce a minute's quota over windows of about a second, so a burst only makes
    up for a moment's lateness, and less of it once the server has refused a call.
    """

    def __init__(self, config: RemoteConfig) -> None:
        self._config = config
        self.rpm, self.tpm = config.rpm, config.tpm
        self.in_flight = 0
        self._share, self._catch_up = _FULL_SHARE, _MOST_CATCH_UP
        self._window = math.inf
        self._doubling = True  # until the first sign of overload
        self._heard = False
        self._sent = 0
        self._due = dict.fromkeys(["requests", "tokens", "opening", "window"], -math.inf)
        self._paused_until = self._slowed_at = -math.inf
        self._latency = 0.0
        # Recent sums, from the usage in replies.
        self._guessed = self._counted = self._written = self._replies = 0.0

    @property
    def _paced(self) -> bool:
        return bool(self.rpm or self.tpm)

    def delay(self, now: float) -> float:
        """Seconds until a call may go; infinite while it must wait for another to end."""
        if self.in_flight + 1 > min(self._window, most_in_flight(self._config, learnt=self._paced)):
            return math.inf
        return max(self._paused_until, *self._due.values()) - now

    def start(self, call: ApiCall, now: float) -> None:
        self.in_flight += 1
        self._sent += 1
        if self.rpm:
            self._book("requests", 60 / (self.rpm * self._share), now)
        if self.tpm:
            self._book("tokens", 60 * self._tokens(call) / (self.tpm * self._share), now)
        if not (self._paced or self._heard):
            # Nothing is known of the server. The rate grows smoothly, twelvefold a second, so
            # that slow replies do not hold up the start and a low quota costs one refusal.
            self._book("opening", _OPENING_GAP / self._sent, now)
        if not self._doubling:  # a full window is spread over the time that a call takes
            self._book("window", self._latency / self._window, now)

    def finish(self) -> None:
        self.in_flight -= 1

    def learn(self, headers: Mapping[str, str]) -> None:
        """Take each limit that the user did not give from a response's headers."""
        self.rpm = self._config.rpm or _limit(headers, "requests") or self.rpm
        self.tpm = self._config.tpm or _limit(headers, "tokens") or self.tpm
        if self._paced:
            self._due["opening"] = -math.inf

    def answered(self, call: ApiCall, reply: ApiReply, seconds: float) -> None:
        self._latency += (seconds - self._latency) * (0.02 if self._heard else 1)
        if not self._heard:
            self._heard, self._due["opening"] = True, -math.inf
            if not self._paced and self._doubling:
                self._window = max(_FIRST_WINDOW, self.in_flight)
        self._share = min(_FULL_SHARE, self._share + 0.00015)
        if self._window < 2 * self.in_flight + _FIRST_WINDOW:  # only a window in use grows
            self._window += 1 if self._doubling else max(0.5 / self._window, 0.02)
        if reply.input_tokens is not None and reply.output_tokens is not None:
            self._guessed = 0.998 * self._guessed + call.input_guess
            self._counted = 0.998 * self._counted + reply.input_tokens
            self._written = 0.998 * self._written + reply.output_tokens
            self._replies = 0.998 * self._replies + 1

    def slow_down(self, sign: Literal["quota", "load"], sent_at: float, now: float) -> None:
        if sent_at < self._slowed_at:  # sent at a pace that has been cut already
            return
        self._slowed_at = now
        self._catch_up = max(_LEAST_CATCH_UP, self._catch_up / 4)
        if sign == "quota" and self._paced and self._share > _LEAST_SHARE:
            self._share *= 0.975
        else:
            self._window = max(1.0, 0.8 * min(self._window, self.in_flight))
            self._doubling = False

    def restart(self) -> None:
        """Forget how many calls the server took at once: it was failing for another reason."""
        self._window, self._doubling, self._heard, self._sent = math.inf, True, False, 0
        self._due["window"] = -math.inf

    def pause(self, until: float) -> None:
        self._paused_until = max(self._paused_until, until)

    def _tokens(self, call: ApiCall) -> float:
        """A call counts with its prompt and its maximum output, or lacking one, a usual output."""
        if not self._replies:
            return call.input_guess + (call.output_bound or 512)
        output = call.output_bound or self._written / self._replies
        return call.input_guess * self._counted / self._guessed + output

    def _book(self, quota: str, seconds: float, now: float) -> None:
        due = self._due[quota]
        self._due[quota] = (now if due == -math.inf else max(due, now - self._catch_up)) + seconds


def _limit(headers: Mapping[str, str], quota: str) -> float | None:
    """The quota for a minute. Azure names its period; Groq's, a day, shows in how it refills."""
    if not (limit := _number(headers, f"limit-{quota}")):
        return None
    period = _number(headers, f"renewalperiod-{quota}")
    if not period and quota == "requests":
        used = limit - (_number(headers, "remaining-requests") or 0)
        reset = _DURATION.findall(headers.get("x-ratelimit-reset-requests", ""))
        if sum(float(n) * _SECONDS[unit] for n, unit in reset) * limit > _RATION * max(used, 1):
            return None
    return limit * 60 / (period or 60) if (period or 0) <= _RATION else None


def _number(headers: Mapping[str, str], name: str) -> float | None:
    try:
        number = float(headers.get(f"x-ratelimit-{name}", ""))
    except ValueError:
        return None
    return number if 0 < number < math.inf else None
