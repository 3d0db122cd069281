"""Drafts change the number of steps, and nothing else."""

import json
import shutil
from dataclasses import replace

import pytest

from native_runs import PROMPTS, ROOMY, assert_same, drain, greedy, native, request
from winnow.sampling.native.capacity import Capacity
from winnow.sampling.native.runner import Runner

pytestmark = pytest.mark.any_device

CAPACITIES = {
    "not padded": Capacity(slots=10, pages=400, steps=1, prefill_tokens=2048, batch_sizes=()),
    "padded": ROOMY,
    "refills": Capacity(slots=3, pages=400, steps=3, prefill_tokens=20, batch_sizes=(2, 3)),
    "preempts": Capacity(slots=8, pages=17, steps=1, prefill_tokens=64, batch_sizes=(4, 8)),
}
OPTIONS = [{"temperature": 0}, {}, {"top_k": 2}, {"top_p": 0.05}, {"min_p": 0.7}]


@pytest.fixture
def polls(monkeypatch):
    """The most tokens that a sample drew in each poll, as a share of the steps."""
    seen, start, finish = [], Runner.start, Runner.finish

    def counting_start(runner, states, table, steps, plan):
        seen.append(steps)
        start(runner, states, table, steps, plan)

    def counting_finish(runner, samples):
        result = finish(runner, samples)
        seen[-1] = result[0]["fresh"].max() / seen[-1]
        return result

    monkeypatch.setattr(Runner, "start", counting_start)
    monkeypatch.setattr(Runner, "finish", counting_finish)
    return seen


@pytest.mark.parametrize(
    ("capacity", "draft"),
    [*((name, "on") for name in CAPACITIES), ("not padded", "auto"), ("padded", "auto")],
)
def test_samples_are_the_same_with_drafts(tiny_model, polls, capacity, draft):
    """Cold siblings repeat each other in part; the second round repeats the first in whole."""
    asked = [
        request(p, p, 2, max_tokens=50, **{"temperature": 0.15} | option)
        for p, option in zip(PROMPTS, OPTIONS, strict=True)
    ]
    expected = drain(native(tiny_model()), asked)
    assert max(polls) == 1
    sampler = native(tiny_model(), CAPACITIES[capacity], draft=draft)
    for _ in range(2):
        polls.clear()
        assert_same(drain(sampler, asked), expected)
    assert max(polls) > 2
    assert (sampler._decoder.scheduler.preemptions > 0) == (capacity == "preempts")


def test_a_sliding_window_and_an_fp8_cache_give_the_same_with_drafts(tiny_model):
    folder = tiny_model("mistral", sliding_window=20)
    asked = [request("p", PROMPTS[-1], 2, temperature=0.1, max_tokens=40)]
    exact, rough = (drain(native(folder, kv_cache_dtype=kind), asked) for kind in ("auto", "fp8"))
    assert 1e-4 < abs(exact["p", 0].logprobs[0] - rough["p", 0].logprobs[0]) < 0.3
    for kind, expected in (("auto", exact), ("fp8", rough)):
        sampler = native(folder, draft="on", kv_cache_dtype=kind)
        drain(sampler, asked)
        found = drain(sampler, asked)
        assert [c.token_ids for c in found.values()] == [c.token_ids for c in expected.values()]


@pytest.mark.parametrize("capacity", [ROOMY, Capacity(4, 99, 1, 2048, ())], ids=["padded", "not"])
def test_a_sample_can_end_at_any_token_of_a_draft(tiny_model, tmp_path, polls, capacity):
    prompt, tokens = PROMPTS[-1], greedy(tiny_model(), PROMPTS[-1], 70)
    firsts = [at for at in range(2, 14) if tokens[at] not in tokens[:at]]
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    plain = native(tiny_model())

    def knowing(model):
        """A sampler that has drawn the whole text, past any end token."""
        sampler, once = (
            native(str(model), capacity, draft="on"),
            request("p", prompt, temperature=0),
        )
        for _ in range(2):
            drain(sampler, [replace(once, draws=[replace(once.draws[0], length=20)])])
        polls.clear()
        return sampler

    sampler, text = knowing(folder), plain._prompts.chat.decode
    for at in range(2, 10):
        for end in ({"max_tokens": at}, {"stop": (text(tokens[at : at + 2]),), "max_tokens": 20}):
            asked = [request("p", prompt, temperature=0, **end)]
            assert_same(drain(sampler, asked), drain(plain, asked))
    assert max(polls) > 2
    assert len(firsts) >= 3
    for at in firsts[:3]:
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": tokens[at]}))
        found = drain(knowing(folder), [request("p", prompt, temperature=0)])["p", 0]
        assert (found.token_ids, found.finish_reason) == (tokens[: at + 1], "stop")
        assert len(polls) <= at
