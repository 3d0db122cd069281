"""The search's logic, on a model that writes one digit a step and a scorer that adds them up."""

import random
from pathlib import Path

import pytest

from winnow.config.sampling import Decoding, EngineConfig, SearchConfig
from winnow.records import Failure, Message, Score
from winnow.sampling.beam import BeamSampler
from winnow.sampling.text import Prompts, Reply
from winnow.stages import Draw, Request, SamplerInfo

STEPS = 6


class Digits:
    """Finishes one draw at a time, in an order of its own."""

    info = SamplerInfo("digits", 8)

    def __init__(self, prompts, order=0):
        self.prompts, self.order = prompts, random.Random(order)
        self.replies, self.tokens = [], 0

    def submit(self, requests):
        self.replies += [Reply(self.prompts.prepare(r), d) for r in requests for d in r.draws]

    def collect(self, timeout):
        reply = self.replies.pop(self.order.randrange(len(self.replies)))
        left = STEPS - reply.prompt.request.prefix.count("\n\n")
        digits = random.Random(reply.draw.seed).choices("0123456789", k=left)
        ids = [*self.prompts.chat.encode(["\n\n".join(digits)])[0], 2]
        reply.extend(ids, [-1.0] * len(ids))
        self.tokens += len(reply.ids)
        return [reply.candidate()]

    def cancel(self, keys):
        for reply in self.replies:
            if reply.key in keys:
                reply.finish_reason = "cancelled"


class Adder:
    def __init__(self, fails=lambda text: False):
        self.fails, self.groups = fails, []

    def score_groups(self, groups):
        self.groups += groups
        failure = Failure("too_long", "no room")
        return [
            [failure if self.fails(t) else Score(total(t)) for t in g.responses] for g in groups
        ]


def total(text):
    return sum(map(int, text.split()))


@pytest.fixture(scope="module")
def prompts(tiny_model):
    return Prompts(Path(tiny_model()), EngineConfig())


CHAT = (Message("user", "Add."),)


def ask(name="p", prompt=CHAT, **decoding):
    return Request(name, prompt, [Draw(i, 100 + i) for i in range(16)], Decoding(**decoding))


def search(sampler, *requests, scorer=None, **config):
    beams = BeamSampler(sampler, scorer or Adder(), SearchConfig(**config))
    beams.submit(requests)
    return sorted(beams.collect(600), key=lambda result: (result.problem_id, result.index))


def test_the_search_beats_plain_sampling_and_counts_every_token(prompts):
    sampler, scorer = Digits(prompts), Adder()
    found = search(sampler, ask(logprobs=True), scorer=scorer)
    plain = search(Digits(prompts), ask(), max_steps=1)
    assert [(c.index, c.finish_reason) for c in found] == [(i, "stop") for i in range(16)]
    assert {len(c.text.split("\n\n")) for c in found + plain} == {STEPS}
    assert min(total(c.text) for c in found) > sorted(total(c.text) for c in plain)[12]
    assert sum(c.tokens for c in found) == sampler.tokens
    assert all(prompts.chat.decode(c.token_ids) == c.text for c in found)
    assert [group.problem.text for group in scorer.groups] == ["Add."] * (STEPS - 1)
    assert all(len(set(group.responses)) == len(group.responses) for group in scorer.groups)


def test_it_depends_on_neither_finishing_order_nor_neighbours(prompts):
    crowded = search(Digits(prompts, order=1), ask("a"), ask("p"))
    assert crowded[16:] == search(Digits(prompts, order=2), ask("p"))


def test_limits_hold_across_steps(prompts):
    short = search(Digits(prompts), ask(max_tokens=5))
    assert {(c.finish_reason, c.tokens) for c in short} == {("length", 5)}
    stopped = search(Digits(prompts), ask(stop=("\n\n9",)))
    assert not any("\n\n9" in c.text for c in stopped)
    assert min(len(c.text.split()) for c in stopped) < STEPS


def test_thinking_that_never_closes_is_no_answer(prompts):
    found = search(Digits(prompts), ask(prompt="Add.<think>"))
    assert {(c.text, len(c.reasoning.split())) for c in found} == {("", STEPS)}


def test_an_unscored_step_is_dropped_and_a_search_with_none_scored_fails(prompts):
    picky = Adder(fails=lambda text: text[0] in "789")
    assert all(c.text[0] < "7" for c in search(Digits(prompts), ask(), scorer=picky))
    failed = search(Digits(prompts), ask(), scorer=Adder(fails=bool))
    assert [(f.kind, f.index) for f in failed] == [("too_long", index) for index in range(16)]


def test_cancelled_beams_come_back_once(prompts):
    beams = BeamSampler(Digits(prompts), Adder(), SearchConfig())
    beams.submit([ask()])
    assert not any(beams.collect(0) for _ in range(20))
    beams.cancel([("p", index) for index in (*range(12), 0, 99)])
    ends = sorted((c.index, c.finish_reason) for c in beams.collect(600))
    assert ends == [(i, "cancelled" if i < 12 else "stop") for i in range(16)]
