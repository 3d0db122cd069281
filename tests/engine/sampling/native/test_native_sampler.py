import json
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from scipy.stats import chisquare

from native_runs import (
    CAPACITIES,
    PROMPTS,
    drain,
    greedy,
    log_softmax_after,
    native,
    reference,
    request,
)
from tiny import FAMILIES
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError
from winnow.model.weights import default_device
from winnow.records import Failure, Message
from winnow.sampling.native import unsupported
from winnow.sampling.native.capacity import Capacity
from winnow.sampling.native.runner import Runner
from winnow.sampling.native.scheduler import Scheduler
from winnow.stages import Draw, Request
from winnow_kernels.fp8 import supports_fp8

pytestmark = pytest.mark.any_device

VARIANTS = {family: (family, {}) for family in FAMILIES} | {
    "sliding window": ("mistral", {"sliding_window": 20})
}


@pytest.mark.parametrize("capacity", CAPACITIES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_greedy_output_is_transformers(tiny_model, variant, capacity):
    family, config = VARIANTS[variant]
    folder = tiny_model(family, **config)
    sampler = native(folder, CAPACITIES[capacity])
    count = 1 if capacity == "alone" else 4
    found = drain(sampler, [request(p, p, count, temperature=0, max_tokens=70) for p in PROMPTS])
    assert len(found) == count * len(PROMPTS)
    for (prompt, _), candidate in found.items():
        assert candidate.token_ids == greedy(folder, prompt, 70)
    assert (sampler._decoder.scheduler.preemptions > 0) == (capacity == "preempts")


@pytest.mark.parametrize(("variant", "draft"), [("qwen3", "on"), ("sliding window", "off")])
def test_a_later_turn_goes_on_from_its_pages(tiny_model, variant, draft, monkeypatch):
    family, config = VARIANTS[variant]
    folder, computed, prefill = tiny_model(family, **config), [], Runner.prefill
    monkeypatch.setattr(Runner, "prefill", lambda r, w: computed.extend(w.ids) or prefill(r, w))
    sampler, result = native(folder, draft=draft), [40, 41, 42]
    first = [replace(request(p, p, 2, max_tokens=50), resumable=True) for p in PROMPTS]
    sampler.submit(first)
    paused = {(one.problem_id, one.index): one for one in sampler.collect(600)}
    computed.clear()
    for asked in first:
        had = [[*paused[asked.problem_id, at].token_ids[:-1], *result] for at in range(2)]
        draws = [Draw(at, at, None, ids, [0] * len(ids), len(ids)) for at, ids in enumerate(had)]
        sampler.submit(
            [replace(asked, draws=draws, decoding=replace(asked.decoding, max_tokens=60))]
        )
    done = sampler.collect(600)
    assert len(done) == len(paused) and len(computed) < len(done) * (16 + len(result))
    for one in done:
        start = len(paused[one.problem_id, one.index].token_ids) + len(result) - 1
        expected = log_softmax_after(folder, one.problem_id, one.token_ids)
        expected = expected[range(one.tokens), one.token_ids][start:].tolist()
        assert expected and one.logprobs[start:] == pytest.approx(expected, abs=1e-3)
    sampler.cancel(list(paused))
    drain(sampler)


def test_greedy_output_is_transformers_on_a_real_model(smollm):
    prompts = [
        "Question: Tom has 3 apples and buys 4 more. How many has he now?\nAnswer: Let's see. Tom",
        "The first twenty primes are 2, 3, 5, 7,",
    ]
    sampler = native(smollm, Capacity(8, 100, 4, 2048, ()), max_model_len=128)
    for slots, pages, count in [(1, 100, 1), (8, 100, 4), (3, 100, 2), (8, 7, 2)]:
        sampler._decoder.scheduler = Scheduler(slots, pages, 2048)  # the weights load only once
        tokens = 38 if pages == 7 else 8
        asked = [request(p, p, count, temperature=0, max_tokens=tokens) for p in prompts]
        found = drain(sampler, asked)
        assert len(found) == 2 * count
        for (prompt, _), candidate in found.items():
            assert candidate.token_ids == greedy(smollm, prompt, 38)[:tokens]
    assert sampler._decoder.scheduler.preemptions
    reference.cache_clear()


def test_a_sample_depends_only_on_its_seed(tiny_model):
    options = [{}, {"top_k": 30}, {"top_p": 0.8}, {"min_p": 0.1}, {"temperature": 0.5}]
    asked = [
        request(p, p, 4, seed=2**63 - 4, max_tokens=60, **option)
        for p, option in zip(PROMPTS, options, strict=True)
    ]
    runs = [
        drain(native(tiny_model(), capacity), asked[:: (-1) ** turn])
        for turn, capacity in enumerate(CAPACITIES.values())
    ]
    texts = [{key: (c.text, c.token_ids) for key, c in run.items()} for run in runs]
    assert all(text == texts[0] for text in texts)
    assert len(set(texts[0].values())) == 20
    for (prompt, _), preempted in runs[-1].items():
        exact = log_softmax_after(tiny_model(), prompt, preempted.token_ids[:-1])
        exact = exact.gather(1, torch.tensor(preempted.token_ids)[:, None])[:, 0]
        assert preempted.logprobs == pytest.approx(exact.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.4},
        {"top_k": 7},
        {"top_p": 0.3},
        {"min_p": 0.3},
        {"temperature": 0.6, "min_p": 0.05, "top_k": 12, "top_p": 0.7},
    ],
    ids=str,
)
def test_each_option_draws_from_its_distribution(tiny_model, options):
    scores = log_softmax_after(tiny_model(), "2 + 2") / options.get("temperature", 1.0)
    scores = transformers.MinPLogitsWarper(options.get("min_p", 0))(None, scores)
    scores = transformers.TopKLogitsWarper(options.get("top_k", 10**6))(None, scores)
    scores = transformers.TopPLogitsWarper(options.get("top_p", 1))(None, scores)
    expected = scores[0].double().softmax(-1) * 3000

    sampler = native(tiny_model(), Capacity(1000, 2000, 1, 2048, ()))
    found = drain(sampler, [request("p", "2 + 2", 3000, max_tokens=1, **options)])
    counts = Counter(candidate.token_ids[0] for candidate in found.values())
    seen = torch.tensor([counts[token] for token in range(len(expected))]).double()
    assert seen[expected == 0].sum() == 0
    common, rare = expected >= 5, (expected > 0) & (expected < 5)
    pooled = ([*x[common].tolist(), *[x[rare].sum()] * bool(rare.any())] for x in (seen, expected))
    assert chisquare(*pooled).pvalue > 1e-3


def test_a_prompt_is_computed_once(tiny_model, monkeypatch):
    computed, prefill = [], Runner.prefill
    monkeypatch.setattr(Runner, "prefill", lambda r, w: (computed.extend(w.ids), prefill(r, w)))
    sampler = native(tiny_model(), CAPACITIES["refills"])
    found = drain(sampler, [request(name, PROMPTS[-1], 5, max_tokens=4) for name in "ab"])
    assert len(computed) == found["b", 4].prompt_tokens - 1


def test_every_end_token_ends_a_sample_unless_its_length_is_given(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    tokens = greedy(tiny_model(), "7", 70)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, tokens[5]]}))
    replayed = Request("replayed", "7", [Draw(0, 0, length=21)], Decoding(temperature=0))
    found = drain(native(str(folder)), [request("p", "7", temperature=0), replayed])
    assert found["p", 0].token_ids == tokens[: tokens.index(tokens[5]) + 1]
    assert found["p", 0].finish_reason == "stop"
    assert found["replayed", 0].tokens == 21


@pytest.mark.parametrize("capacity", CAPACITIES)
def test_stop_strings_cut_the_text_and_free_the_slot(tiny_model, capacity):
    sampler = native(tiny_model(), CAPACITIES[capacity])
    stopped = drain(sampler, [request("p", "7", 8, stop=("er", "so"), max_tokens=200)])
    assert sampler._decoder.scheduler.slots.state["drawn"].min() < 200
    for key, whole in drain(native(tiny_model()), [request("p", "7", 8, max_tokens=200)]).items():
        assert stopped[key].text == whole.text.split("er")[0].split("so")[0]
    assert sum(candidate.finish_reason == "stop" for candidate in stopped.values()) >= 6


def test_cancelling_returns_running_and_waiting_draws_and_spares_the_rest(tiny_model):
    asked = [request("p", PROMPTS[-1], 5, max_tokens=30)]
    sampler = native(tiny_model(), CAPACITIES["refills"])
    whole = drain(sampler, asked)
    sampler.submit(asked)
    assert sampler.collect(0) == []
    sampler.cancel([("p", 1), ("p", 4), ("unknown", 0)])
    found = drain(sampler)
    assert [(found["p", i].finish_reason, found["p", i].tokens) for i in (1, 4)] == [
        ("cancelled", 3),
        ("cancelled", 0),
    ]
    assert all(found["p", i].token_ids == whole["p", i].token_ids for i in (0, 2, 3))


def test_a_stream_grows_into_its_sample(tiny_model):
    sampler = native(tiny_model())
    chat = (Message("user", "what is the sum?"),)
    sampler.submit([request("told", chat, stream=True, max_tokens=40), request("quiet", chat)])
    parts = []
    while not (done := [c for c in sampler.collect(0) if c.problem_id == "told"]):
        parts += sampler.so_far()
    assert {part.problem_id for part in parts} == {"told"}
    assert len({part.text for part in parts}) > 5
    assert all(done[0].text.startswith(part.text) for part in parts)


@pytest.mark.parametrize("draft", ["off", "on"])
def test_a_sample_continued_from_32_tokens_is_the_one_drawn_at_96(tiny_model, draft):
    sampler = native(tiny_model(), CAPACITIES["refills"], draft=draft)
    whole = drain(sampler, [request("p", PROMPTS[-1], 6, max_tokens=96)])
    cut = drain(sampler, [request("p", PROMPTS[-1], 6, max_tokens=32)]).values()
    draws = [Draw(c.index, c.index, None, c.token_ids, c.logprobs) for c in cut if c.tokens == 32]
    assert len(draws) > 3
    decoding = Decoding(max_tokens=96, logprobs=True)
    for key, continued in drain(sampler, [Request("p", PROMPTS[-1], draws, decoding)]).items():
        assert replace(continued, logprobs=None) == replace(whole[key], logprobs=None)
        assert continued.logprobs == pytest.approx(whole[key].logprobs, abs=1e-4)


def test_a_prefix_continues_the_prompt(tiny_model):
    decoding = Decoding(temperature=0, max_tokens=9, logprobs=True)
    found = drain(native(tiny_model()), [Request("p", "1" * 9, [Draw(0, 0)], decoding, "1" * 7)])
    assert found["p", 0].token_ids == greedy(tiny_model(), "1" * 16, 70)[:9]


def test_what_cannot_fit_fails_alone_and_is_never_cut_short(tiny_model):
    sampler = native(tiny_model(), Capacity(4, 6, 4, 64, ()), max_model_len=200)
    endless = Request("outgrows", "7", [Draw(0, 0, length=150)], Decoding())
    asked = [request("context", "1" * 200), request("cache", "1" * 120), endless]
    found = drain(sampler, [*asked, request("fits", "7", 3, temperature=0, max_tokens=70)])
    assert [found[name, 0].kind for name in ("context", "cache", "outgrows")] == ["too_long"] * 3
    assert {found["fits", i].token_ids for i in range(3)} == {greedy(tiny_model(), "7", 70)}


def test_a_sample_ends_with_the_context(tiny_model):
    sampler = native(tiny_model(), max_model_len=32)
    found = drain(sampler, [request(p, p, temperature=0) for p in ("1" * 31, "1" * 16)])
    assert [(c.tokens, c.finish_reason) for c in found.values()] == [(1, "length"), (16, "length")]


def test_a_prefill_out_of_memory_fails_only_its_samples(tiny_model, monkeypatch):
    prefill = Runner.prefill

    def small_gpu(runner, work):
        if len(work.ids) > 100:
            raise torch.OutOfMemoryError
        prefill(runner, work)

    monkeypatch.setattr(Runner, "prefill", small_gpu)
    asked = [request(p, p, 4, temperature=0, max_tokens=70) for p in ("1" * 16, "5" * 150, "7")]
    for (prompt, _), result in drain(native(tiny_model(), CAPACITIES["refills"]), asked).items():
        if len(prompt) == 150:
            assert result.kind == "too_long"
        else:
            assert result.token_ids == greedy(tiny_model(), prompt, 70)


@pytest.mark.parametrize("options", [{}, {"top_p": 0.9, "top_k": 5, "min_p": 0.1}], ids=str)
def test_nan_logits_are_a_failure_and_not_a_sample(tiny_model, tmp_path, options):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    weights["model.norm.weight"] = torch.full_like(weights["model.norm.weight"], torch.nan)
    save_file(weights, tmp_path / "broken")
    (tmp_path / "broken").replace(folder / "model.safetensors")
    result = drain(native(str(folder)), [request("p", "7", **options)])["p", 0]
    assert isinstance(result, Failure)
    assert "NaN" in result.message


@pytest.mark.parametrize(
    ("precision", "error"),
    [(Precision(dtype="bfloat16"), 0.03), (Precision(quantization="fp8"), 0.15)],
    ids=["bfloat16", "fp8"],
)
def test_lower_precisions_stay_near_the_model(tiny_model, precision, error):
    """With the capacity that the device's memory gives: on a GPU, FlashAttention in graphs."""
    if precision.quantization and not supports_fp8(default_device()):
        pytest.skip("this GPU has no FP8")
    folder, prompt = tiny_model("qwen3", head_dim=64), PROMPTS[-1]
    sampler = native(folder, None, precision, max_num_seqs=16)
    for candidate in drain(sampler, [request("p", prompt, 5, max_tokens=40)]).values():
        exact = log_softmax_after(folder, prompt, candidate.token_ids[:-1])
        exact = exact.gather(1, torch.tensor(candidate.token_ids)[:, None])[:, 0]
        assert 1e-4 < (torch.tensor(candidate.logprobs) - exact).abs().mean() < error
    sampler.close()


@pytest.mark.gpu
def test_a_step_on_a_gpu_is_one_graph(tiny_model):
    sampler = native(tiny_model())
    sampler._decoder._runner._run = None  # only a graph can advance a sample now
    for options in ({}, {"top_k": 5}):
        assert len(drain(sampler, [request("p", "7", 9, max_tokens=20, **options)])) == 9


def test_it_says_why_it_cannot_run_a_model(tiny_model):
    def why(model, **engine):
        return unsupported(EngineConfig(model=model, **engine), Precision())

    assert why(tiny_model()) is None
    assert "one GPU" in why(tiny_model(), tensor_parallel_size=2)
    assert "vLLM" in why(tiny_model(), engine_args={"enforce_eager": True})
    assert "gemma" in why(tiny_model("gemma"))
    reward_model = tiny_model(auto_class="AutoModelForSequenceClassification")
    with pytest.raises(InputError, match="not a plain language model"):
        native(reward_model)


def test_asking_whether_it_can_run_loads_no_torch():
    code = "import sys, winnow.sampling.native; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
