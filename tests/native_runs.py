"""Running the native sampler in tests, and what transformers says that it should draw."""

import functools
from dataclasses import replace

import pytest
import torch
import transformers

from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.sampling.native import NativeSampler
from winnow.sampling.native.capacity import Capacity
from winnow.stages import Draw, Request

# One token; then, for a tokenizer that splits digits, either side of a page's end; then several.
PROMPTS = [
    "7",
    "1" * 16,
    "2" * 17,
    "3" * 18,
    "what is the sum of 31415926535 and 2718281828459?" * 2,
]
# As on a GPU: several steps a poll, and batches padded with idle rows.
ROOMY = Capacity(slots=32, pages=400, steps=4, prefill_tokens=2048, batch_sizes=(8, 32))
CAPACITIES = {
    "alone": Capacity(slots=1, pages=400, steps=1, prefill_tokens=2048, batch_sizes=()),
    "full batch": ROOMY,
    "refills": Capacity(slots=3, pages=400, steps=3, prefill_tokens=20, batch_sizes=(2, 3)),
    "preempts": Capacity(slots=8, pages=17, steps=8, prefill_tokens=64, batch_sizes=(4, 8)),
}


def native(model, capacity=ROOMY, precision=None, draft="off", **engine):
    precision = precision or Precision(dtype="float32")
    return NativeSampler(
        EngineConfig(model=model, draft=draft, **engine),
        precision,
        capacity=capacity,
        decoding=Decoding(max_tokens=2048),
    )


def request(name, prompt, count=1, seed=0, stream=False, **decoding):
    draws = [Draw(index, seed + index) for index in range(count)]
    return Request(name, prompt, draws, Decoding(logprobs=True, **decoding), stream=stream)


def drain(sampler, requests=()):
    sampler.submit(requests)
    results = sampler.collect(600)
    by_key = {(result.problem_id, result.index): result for result in results}
    assert len(by_key) == len(results)
    assert sampler._decoder.scheduler.pages.free == sampler._decoder.scheduler.pages.count
    return by_key


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, one in expected.items():
        assert replace(found[key], logprobs=None) == replace(one, logprobs=None)
        assert found[key].logprobs == pytest.approx(one.logprobs, abs=1e-4)


@functools.cache
def reference(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(folder)


@functools.cache
def greedy(folder, prompt, tokens):
    model, tokenizer = reference(folder)
    ids = torch.tensor([tokenizer(prompt)["input_ids"]])
    mask = torch.ones_like(ids)
    out = model.generate(ids, attention_mask=mask, do_sample=False, max_new_tokens=tokens)
    return tuple(out[0, ids.shape[1] :].tolist())


def log_softmax_after(folder, prompt, tokens=()):
    """[len(tokens) + 1, vocabulary]"""
    model, tokenizer = reference(folder)
    logits = model(torch.tensor([[*tokenizer(prompt)["input_ids"], *tokens]])).logits[0]
    return logits[-len(tokens) - 1 :].log_softmax(-1)
