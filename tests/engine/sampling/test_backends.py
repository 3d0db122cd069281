"""The `Sampler` contract, on transformers and on real vLLM."""

import collections
import os
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
import transformers

from real_vllm import SHAPE, SHARE, starting_quickly
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig, SearchConfig
from winnow.errors import EngineDied, InputError
from winnow.model.chat import Chat
from winnow.records import Message, Score
from winnow.sampling.beam import BeamSampler
from winnow.sampling.text import Prompts, Reply, Resolved
from winnow.sampling.transformers import TransformersSampler, penalise, pick_token
from winnow.sampling.vllm import VllmSampler
from winnow.stages import Draw, Request

QUESTIONS = ["What is 2 + 3?", "Tom has 12 apples and eats 5. How many are left?", "Say hi."]
FLOAT32 = Precision(dtype="float32")


@pytest.fixture(
    scope="module", params=["transformers", pytest.param("vllm", marks=pytest.mark.vllm)]
)
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def folder(backend, tiny_model):
    return tiny_model("qwen2", **SHAPE if backend == "vllm" else {})


@pytest.fixture(scope="module")
def sampler(backend, folder):
    engine = EngineConfig(model=folder, max_model_len=512, max_num_seqs=6)
    if backend == "vllm":
        eager = replace(engine, engine_args={"enforce_eager": True})
        with starting_quickly(own_process=True):
            made = VllmSampler(eager, FLOAT32, memory=SHARE)
    else:
        made = TransformersSampler(engine, FLOAT32)
    yield made
    made.close()


def ask(name, question, seeds=(0,), **decoding):
    draws = [Draw(index, seed) for index, seed in enumerate(seeds)]
    decoding = Decoding(**{"max_tokens": 12, "logprobs": True} | decoding)
    return Request(name, (Message("user", question),), draws, decoding)


def draw_all(sampler, *requests):
    sampler.submit(requests)
    results = []
    while len(results) < sum(len(request.draws) for request in requests):
        results += sampler.collect(0.05)
    assert sampler.collect(0) == []
    return sorted(results, key=lambda result: (result.problem_id, result.index))


def check_against_generate(sampler, folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    requests = [ask(str(at), text, temperature=0) for at, text in enumerate(QUESTIONS)]
    chat = Chat(folder)
    for request, ours in zip(requests, draw_all(sampler, *requests), strict=True):
        ids = torch.tensor(chat.encode([chat.render(request.prompt)]), device=model.device)
        wanted = {"return_dict_in_generate": True, "output_logits": True}
        theirs = model.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=12, **wanted
        )
        assert list(ours.token_ids) == theirs.sequences[0, ids.shape[1] :].tolist()
        assert ours.prompt_tokens == ids.shape[1]
        tops = [float(logits.log_softmax(-1).max()) for logits in theirs.logits]
        assert ours.logprobs == pytest.approx(tops, abs=2e-3 if torch.cuda.is_available() else 1e-4)


def test_greedy_tokens_and_logprobs_equal_generates(sampler, folder):
    check_against_generate(sampler, folder)


@pytest.mark.parametrize(
    ("family", "shape"), [("gpt2", {}), ("mistral", {"sliding_window": 8}), ("gemma2", {})]
)
def test_other_architectures_run_on_transformers(tiny_model, family, shape):
    folder = tiny_model(family, **shape)
    check_against_generate(TransformersSampler(EngineConfig(model=folder), FLOAT32), folder)


def test_a_model_without_an_lm_head_is_refused(tiny_model):
    folder = tiny_model(auto_class="AutoModelForSequenceClassification")
    with pytest.raises(InputError, match="lm_head"):
        TransformersSampler(EngineConfig(model=folder), FLOAT32)


def test_a_sample_depends_on_its_seed_and_not_on_its_neighbours(sampler):
    mine = ask("m", QUESTIONS[0], [5, 6, 2**63 - 1], temperature=1.2, top_p=0.95, min_p=0.001)
    alone = [draw_all(sampler, replace(mine, draws=[draw]))[0].token_ids for draw in mine.draws]
    before = ask("a", QUESTIONS[1], range(4), max_tokens=5, top_k=3)
    crowd = draw_all(sampler, before, mine, ask("z", QUESTIONS[2], range(3), temperature=0))
    assert [c.token_ids for c in crowd if c.problem_id == "m"] == alone
    assert len(set(alone)) == 3


def test_a_stop_string_cuts_the_sample_and_its_tokens(sampler):
    request = ask("p", QUESTIONS[1], temperature=0, max_tokens=24)
    [whole] = draw_all(sampler, request)
    stop = next(c for c in whole.text[4:] if c.isascii() and c not in whole.text[:4])
    [cut] = draw_all(sampler, replace(request, decoding=replace(request.decoding, stop=(stop,))))
    assert (cut.text, cut.finish_reason) == (whole.text.partition(stop)[0], "stop")
    assert cut.tokens == len(cut.logprobs) < whole.tokens
    assert cut.token_ids == whole.token_ids[: cut.tokens]


def test_a_prompt_too_long_fails_only_its_own_draws(sampler):
    results = draw_all(sampler, ask("a", "1 " * 600, [1, 2]), ask("b", QUESTIONS[0]))
    assert [getattr(result, "kind", "ok") for result in results] == ["too_long", "too_long", "ok"]


def test_a_fixed_length_is_drawn_exactly(sampler):
    request = replace(ask("p", QUESTIONS[2], temperature=0), draws=[Draw(0, 0, length=40)])
    assert [(c.tokens, c.finish_reason) for c in draw_all(sampler, request)] == [(40, "stop")]


def test_cancelled_draws_come_back_once_with_the_tokens_they_cost(sampler):
    draws = [Draw(index, index, length=450) for index in range(9)]
    running = replace(ask("p", QUESTIONS[0], logprobs=False), draws=draws[:2])
    sampler.submit([running])
    draw_all(sampler, replace(ask("clock", QUESTIONS[2]), draws=[Draw(0, 0, length=4)]))
    sampler.submit([replace(running, draws=draws[2:])])
    sampler.cancel([("p", index) for index in (*range(9), 0, 99)])
    results = sorted(sampler.collect(0), key=lambda result: result.index)
    assert [(r.index, r.finish_reason) for r in results] == [(i, "cancelled") for i in range(9)]
    assert (results[0].tokens > 0, results[-1].tokens) == (True, 0)
    assert len(draw_all(sampler, ask("after", QUESTIONS[0]))) == 1


@pytest.mark.parametrize("logprobs", [False, True])
def test_an_unfinished_sample_is_the_start_of_the_whole_one(sampler, logprobs):
    request = ask("p", QUESTIONS[1], temperature=0, max_tokens=60, logprobs=logprobs)
    sampler.submit([request])
    while not (begun := sampler.unfinished({("p", 0)})) or begun[0].tokens < 3:
        assert sampler.collect(0) == []
    [part], [whole] = begun, sampler.collect(60)
    assert part.token_ids == whole.token_ids[: part.tokens] != whole.token_ids
    assert part.logprobs == (whole.logprobs[: part.tokens] if logprobs else None)
    again = Draw(0, 0, None, part.token_ids, part.logprobs or ())
    assert draw_all(sampler, replace(request, draws=[again]))[0].text == whole.text


def test_a_stream_shows_the_text_as_it_grows(sampler):
    sampler.submit([replace(ask("p", QUESTIONS[1], temperature=0, max_tokens=30), stream=True)])
    seen = set()
    while not (results := sampler.collect(0)):
        seen |= {partial.text for partial in sampler.so_far()}
    assert len(seen) > 2
    assert all(results[0].text.startswith(text) for text in seen)


def test_a_cut_off_sample_goes_on_as_if_it_had_not_been(tiny_model):
    sampler = TransformersSampler(EngineConfig(model=tiny_model("qwen2")), FLOAT32)
    short, long = (
        ask("p", QUESTIONS[0], [1, 2], max_tokens=most, frequency_penalty=1) for most in (5, 14)
    )
    cut, whole = draw_all(sampler, short), draw_all(sampler, long)
    draws = [Draw(c.index, c.index + 1, None, c.token_ids, c.logprobs) for c in cut]
    for ours, theirs in zip(draw_all(sampler, replace(long, draws=draws)), whole, strict=True):
        assert replace(ours, logprobs=None) == replace(theirs, logprobs=None)
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)
    assert draw_all(sampler, replace(short, draws=draws)) == cut  # there is no more room


def test_penalties_have_vllms_meaning(tiny_model):
    prompts = Prompts(Path(tiny_model()), EngineConfig())
    decoding = Decoding(presence_penalty=0.5, frequency_penalty=0.25, repetition_penalty=2)
    prompt = replace(prompts.prepare(Request("p", "a", [], decoding)), ids=[0, 1])
    reply = Reply(prompt, Draw(0, 0, token_ids=[1, 2, 2]))
    assert penalise(torch.tensor([4.0, -1, 2, 3]), reply).tolist() == [2, -2.75, 0, 3]


def test_a_beam_search_repeats_itself(sampler):
    class Brevity:
        def score_groups(self, groups):
            return [[Score(-len(text)) for text in group.responses] for group in groups]

    beams = BeamSampler(sampler, Brevity(), SearchConfig(beam_width=2))
    request = ask("p", "List three primes, step by step.", range(4), max_tokens=30, logprobs=False)
    first = draw_all(beams, request)
    assert first == draw_all(beams, request)
    assert len({candidate.text for candidate in first}) > 1


def test_a_killed_engine_is_reported(backend, sampler):
    """The last use of the sampler."""
    if backend != "vllm":
        pytest.skip("only vLLM has an engine process")
    sampler.submit([replace(ask("p", QUESTIONS[0]), draws=[Draw(0, 0, length=450)])])
    [engine] = sampler._engine._engine.engine_core.resources.engine_manager.processes
    assert psutil.Process(engine.pid).ppid() == os.getpid()
    engine.kill()
    with pytest.raises(EngineDied, match="killed"):
        sampler.collect(60)


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        (Resolved(1, 1, 0, 0, 1), [8, 4, 2, 1, 1]),
        (Resolved(0.5, 1, 0, 0, 1), [64, 16, 4, 1, 1]),
        (Resolved(1, 0.8, 0, 0, 1), [8, 4, 2]),
        (Resolved(1, 1, 2, 0, 1), [8, 4]),
        (Resolved(1, 1, 0, 0.2, 1), [8, 4, 2]),
    ],
)
def test_tokens_come_from_the_right_distribution(sampling, weights):
    logits, generator = torch.tensor([8.0, 4, 2, 1, 1]).log(), torch.Generator().manual_seed(0)
    counts = collections.Counter(pick_token(logits, sampling, generator) for _ in range(2000))
    assert set(counts) == set(range(len(weights)))
    expected = [2000 * weight / sum(weights) for weight in weights]
    assert sum((counts[at] - e) ** 2 / e for at, e in enumerate(expected)) < 18.5  # p = 0.001
