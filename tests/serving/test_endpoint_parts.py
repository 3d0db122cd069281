"""The endpoint's logic where a real server cannot be steered: batches, cards and templates."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow.config.checking import CheckConfig
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.serving import ServeConfig
from winnow.errors import EngineDied, InputError
from winnow.records import Candidate, Message, Problem
from winnow.stages import Draw, Request
from winnow_serving.http.batcher import Batcher
from winnow_serving.http.generator import Generator
from winnow_serving.http.layout import lay_out
from winnow_serving.http.metrics import Metrics
from winnow_serving.http.pool import Seat
from winnow_serving.http.turns import read_turns, split_query, without_ending
from winnow_serving.http.workers import Sample


class Shouter:
    """In place of a replica: it answers in capitals, and dies of poison."""

    def __init__(self):
        self.batches, self.go = [], asyncio.Event()

    async def start(self):
        pass

    async def call(self, method, groups):
        self.batches.append({group.problem.text: group.responses for group in groups})
        await self.go.wait()
        if any("poison" in group.responses for group in groups):
            raise EngineDied("dead")
        return [[response.upper() for response in group.responses] for group in groups]


def batched(calls, dropped=(), batch_chars=10_000):
    """Make the first call, and the others while the replica works on it."""

    async def main():
        replica = Shouter()
        batcher = Batcher("scorer", [Seat(replica, asyncio.Lock())], Metrics(), "", batch_chars)
        async with asyncio.TaskGroup() as tasks:
            before = asyncio.all_tasks()
            batcher.start(tasks, lambda: None)
            workers, asked = asyncio.all_tasks() - before, []
            for problem, responses in calls:
                pairs = [(Problem("", problem), response) for response in responses]
                asked.append(tasks.create_task(batcher.ask(pairs)))
                for _ in range(5):
                    await asyncio.sleep(0)
            for at in dropped:
                asked[at].cancel()
            await asyncio.sleep(0)
            replica.go.set()
            results = await asyncio.gather(*asked, return_exceptions=True)
            for worker in workers:
                worker.cancel()
        return replica.batches, results

    return asyncio.run(main())


def test_a_lone_call_starts_at_once_and_later_ones_are_grouped_by_problem():
    batches, results = batched([("p", "a"), ("p", "b"), ("q", "c"), ("p", "d"), ("p", "e")], [4])
    assert batches == [{"p": ["a"]}, {"p": ["b", "d"], "q": ["c"]}]
    assert results[:4] == [["A"], ["B"], ["C"], ["D"]]


def test_a_huge_call_does_not_starve_a_small_one():
    batches, results = batched([("huge", "x" * 100), ("small", "y")], batch_chars=300)
    assert ["small" in batch for batch in batches].index(True) <= 2 < len(batches) - 5
    assert results == [["X"] * 100, ["Y"]]


def test_an_item_that_kills_its_replica_fails_alone():
    _, results = batched([("p", "a"), ("p", ["b", "poison", "c"]), ("q", "de")])
    assert results[1].pop(1).kind == "crashed"
    assert results == [["A"], ["B", "C"], ["D", "E"]]


def test_a_prompt_that_kills_its_replica_fails_alone():
    class Echo(Shouter):
        async def call(self, method, requests=(), unwanted=()):
            await asyncio.sleep(0)
            if any(request.prompt == "poison" for request in requests):
                raise EngineDied("dead")
            made = [Candidate(r.problem_id, d.index, r.prompt) for r in requests for d in r.draws]
            return 8 if method == "slots" else [Sample(one, finished=True) for one in made]

    async def main():
        generator = Generator("model", [Seat(Echo(), asyncio.Lock())], Metrics())
        requests = [Request("", text, [Draw(0, 0)], Decoding()) for text in ("a", "poison", "b")]
        async with asyncio.TaskGroup() as tasks:
            before = asyncio.all_tasks()
            generator.start(tasks, lambda: None)
            with generator.open(requests) as generation:
                results = await generation.finished()
            for worker in asyncio.all_tasks() - before:
                worker.cancel()
        return results

    first, poison, last = asyncio.run(main())
    assert (first.candidate.text, poison.kind, last.candidate.text) == ("a", "crashed", "b")


def layout(cards, gpu_bytes=80 << 30, **values):
    groups = (ServeConfig, ScoringConfig, EngineConfig, Precision, CheckConfig)
    return lay_out(*(group.pick(values) for group in groups), cards, gpu_bytes)


@pytest.mark.parametrize("cards", [["0"], ["3", "5"], list("01234567")])
def test_every_card_gets_one_of_each_model_within_its_memory(tiny_model, cards):
    laid = layout(cards, critic=tiny_model(), model=tiny_model("qwen3"))
    roles = [laid.scorers, *laid.writers.values()]
    assert [[placed.cards for placed in role] for role in roles] == [[(c,) for c in cards]] * 3
    assert sum(role[0].make.args[-1] for role in roles) == pytest.approx(0.9)
    assert all(placed.environment["CUDA_VISIBLE_DEVICES"] == "" for placed in laid.checkers)


def test_a_model_is_loaded_no_more_often_than_needed(tiny_model):
    assert len(layout(["0"], critic=tiny_model(), model=tiny_model() + "/").writers) == 1
    assert layout(["0"], critic=tiny_model(), no_chat=True).writers == {}
    with pytest.raises(InputError, match="--no-chat"):
        layout(["0"], 400_000, critic=tiny_model())


LLAMA_HEAD = "<|start_header_id|>{}<|end_header_id|>\n\n".format


@pytest.mark.parametrize(
    "text",
    [
        "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\nA<|im_end|>\n",
        f"<|begin_of_text|>{LLAMA_HEAD('user')}Q<|eot_id|>{LLAMA_HEAD('assistant')}A<|eot_id|>",
        "<bos><start_of_turn>user\nQ<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n",
        "<|user|>\nQ<|end|>\n<|assistant|>\nA<|end|>\n<|endoftext|>",
        "<｜User｜>Q<｜Assistant｜>A<｜end▁of▁sentence｜>",
        "<s>[INST] Q [/INST] A</s>",
    ],
)
def test_templates_are_read_back(text):
    assert read_turns(text) == [Message("user", "Q"), Message("assistant", "A")]


@given(st.lists(st.sampled_from(["<|im_start|>user\n", "<|im_end|>", "[INST]", "\n", "7"])))
def test_whatever_follows_the_prompt_is_the_response(pieces):
    prompt = "<|im_start|>user\n" + "Q" * 99 + "<|im_end|>\n<|im_start|>assistant\n<think>\n"
    response = "".join(pieces)
    for query in (prompt + response, prompt[30:] + response):
        problem, read = split_query(query, prompt, None)
        assert (problem.text, read) == ("Q" * 99, "<think>\n" + without_ending(response))
