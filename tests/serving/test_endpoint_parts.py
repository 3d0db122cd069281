"""The endpoint's logic where a real server cannot be steered: its models, and chat templates."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow.config.checking import CheckConfig
from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.serving import ServeConfig
from winnow.records import Message
from winnow.runtime.placement import Node, plan
from winnow_serving.http.layout import lay_out
from winnow_serving.http.turns import read_turns, split_query, without_ending


def layout(gpu_bytes=80 << 30, **values):
    groups = (ServeConfig, ScoringConfig, EngineConfig, Precision, CheckConfig)
    return lay_out(*(group.pick(values) for group in groups), gpu_bytes)


@pytest.mark.parametrize(("gpus", "replicas"), [(1, None), (8, None), (2, 4)])
def test_every_gpu_gets_each_model_within_its_memory(tiny_model, gpus, replicas):
    laid = layout(critic=tiny_model(), model=tiny_model("qwen3"), replicas=replicas)
    needs = {name: one[0].needs for name, one in (laid.writers | {"scorer": laid.scorer}).items()}
    slots = plan([Node("a", 16, gpus)], needs, laid.memory)
    assert len(slots) == 2 * gpus + (replicas or gpus)
    assert len({(slot.pool, slot.block) for slot in slots}) == 3 * gpus
    assert sum(slot.memory for slot in slots) == pytest.approx(0.9 * gpus)


def test_a_model_is_loaded_no_more_often_than_needed(tiny_model):
    assert len(layout(critic=tiny_model(), model=tiny_model() + "/").writers) == 1
    assert layout(critic=tiny_model(), no_chat=True).writers == {}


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
