"""The throttle against a simulated server, in simulated time."""

import heapq
import random
from collections import deque
from email.utils import formatdate
from time import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow.config.remote import RemoteConfig
from winnow.remote.calls import ApiCall, ApiReply, read_reply
from winnow.remote.faults import retry_after
from winnow.remote.throttle import Throttle


def simulate(config, *, rpm, tpm, headers, latency=3.0, seconds=600, bucket=False, stall=0):
    """The shares of the binding quota used and of calls refused, over a sliding second.

    A `bucket` server lets a second's requests build up instead.
    The client stands still for the first `stall` seconds of every two.
    """
    throttle, chance = Throttle(config), random.Random(0)
    told = {"x-ratelimit-limit-requests": str(rpm), "x-ratelimit-limit-tokens": str(tpm)}
    told = told if headers else {}
    ending, recent = [], deque()
    now = sent = refused = used = emptied = 0
    while now < seconds:
        due = now + max(0, throttle.delay(now))
        due += max(0, stall - due % 2)
        if ending and ending[0][0] <= due:
            now, began, _, call, reply = heapq.heappop(ending)
            throttle.learn(told)
            if reply:
                throttle.answered(call, reply, now - began)
            throttle.finish()
            continue
        now, sent = due, sent + 1
        call = ApiCall("", {}, chance.randint(300, 900), 0, 500)
        reply = ApiReply("", input_tokens=int(1.4 * call.input_guess), output_tokens=200)
        tokens = reply.input_tokens + 500
        throttle.start(call, now)
        while recent and recent[0][0] <= now - 1:
            recent.popleft()
        load = max((len(recent) + 1) / rpm, (sum(n for _, n in recent) + tokens) / tpm)
        level = max(emptied, now) + 60 / rpm
        if level > now + 1 if bucket else load > 1 / 60:
            refused += 1
            throttle.learn(told)
            throttle.slow_down("quota", now, now + 1e-6)
            heapq.heappush(ending, (now + 0.4, now, sent, call, None))
        else:
            used, emptied = used + tokens, level
            recent.append((now, tokens))
            heapq.heappush(
                ending, (now + latency * chance.uniform(0.5, 1.5), now, sent, call, reply)
            )
    return max((sent - refused) / rpm, used / tpm) * 60 / seconds, refused / sent


@pytest.mark.parametrize("limits", [{"rpm": 3000, "tpm": 10**7}, {"rpm": 10**4, "tpm": 4 * 10**6}])
@pytest.mark.parametrize("given", [True, False])
def test_the_binding_quota_is_used_and_not_passed(limits, given):
    config = RemoteConfig(**limits) if given else RemoteConfig()
    used, refused = simulate(config, **limits, headers=not given)
    assert used > 0.95 and refused < 0.01


@pytest.mark.parametrize(("bucket", "least"), [(True, 0.95), (False, 0.75)])
def test_time_lost_on_a_busy_machine_is_made_good_where_the_server_allows(bucket, least):
    limits = {"rpm": 3000, "tpm": 10**7}
    config = RemoteConfig(**limits)
    used, refused = simulate(config, **limits, headers=False, bucket=bucket, stall=0.3)
    assert used > least and refused < 0.01


def test_a_quota_shared_with_another_user_is_found():
    used, refused = simulate(RemoteConfig(rpm=3000), rpm=2000, tpm=10**9, headers=False)
    assert used > 0.9 and refused < 0.01


def test_a_server_that_tells_nothing_is_neither_flooded_nor_starved():
    used, refused = simulate(RemoteConfig(), rpm=1200, tpm=10**9, headers=False)
    assert used > 0.6 and refused < 0.02


def test_retry_after_forms():
    assert retry_after({"retry-after-ms": "250", "retry-after": "9"}) == 0.25
    assert retry_after({"retry-after-ms": "soon", "retry-after": "9"}) == 9
    assert 50 < retry_after({"retry-after": formatdate(time() + 100, usegmt=True)}) <= 100
    assert retry_after({"retry-after": "nan"}) is None


KEYS = st.sampled_from(["choices", "message", "content", "usage", "text", "logprobs", "refusal"])
JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(JSON, JSON)
def test_any_body_is_a_reply_with_text_or_none(message, usage):
    reply = read_reply({"choices": [{"message": message}], "usage": usage})
    assert reply is None or isinstance(reply.text, str)
