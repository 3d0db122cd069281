import random
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError
from winnow.records import Message
from winnow.sampling.loops import first_loop
from winnow.sampling.text import Prompts, Reply, StepRequest
from winnow.stages import Draw, Request

ASK = (Message("user", "What is the sum?"),)
END = 2
PIECES = ["<think>", "</think>", "<", "\n", " ", "sum", "STOP", "ST", "三", "。", "7"]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@pytest.fixture(scope="module")
def prompts(tiny_model):
    return Prompts(Path(tiny_model()), EngineConfig())


def reply_to(prompts, prompt=ASK, kind=Request, length=None, **decoding):
    draw = Draw(0, 0, length)
    return Reply(prompts.prepare(kind("p", prompt, [draw], Decoding(**decoding))), draw)


def finish(prompts, text, **keywords):
    reply = reply_to(prompts, **keywords)
    assert reply.extend([*prompts.chat.encode([text])[0], END, 9, 9])
    return reply.candidate()


def test_the_prompt_may_open_the_think_block(prompts):
    done = finish(prompts, "so 4</think>4", prompt="Q\n<think>\n")
    assert (done.text, done.reasoning) == ("4", "so 4")
    asked = finish(prompts, "4", prompt=(Message("user", "What does this mean: <think>"),))
    assert (asked.text, asked.reasoning) == ("4", None)


def test_a_cut_off_sample_keeps_its_tokens(prompts):
    assert finish(prompts, "123", max_tokens=2).token_ids == tuple(prompts.chat.encode(["12"])[0])
    assert finish(prompts, "123").token_ids is None


@pytest.mark.parametrize(
    ("prompt", "written", "closed"),
    [
        ("Q<think>", "12345678901234567890123", "12345678\n</think>\n\n"),
        ("Q<think>", "1234567\n90123456789012", "1234567\n</think>\n\n"),
        ("Q", "<think>12345678901234567890123", "<think>12345678\n</think>\n\n"),
        ("Q<think>", "123456</think>789", "123456</think>\n\n"),
        ("Q<think>", "</think>12345678", "</think>12345678"),
        ("Q", "1234567890123456789", "1234567890123456789"),
    ],
)
def test_a_spent_budget_closes_the_thinking_once(prompts, prompt, written, closed):
    reply = reply_to(prompts, prompt, thinking_token_budget=8)
    for token in prompts.chat.encode([written])[0][: len(prompts.chat.encode([closed])[0])]:
        reply.extend(reply.forced()[:1] or [token])
    assert prompts.chat.decode(reply.ids) == closed
    assert reply.forced() == []


def test_settings_left_unset_are_not_stored():
    assert "presence_penalty" not in Decoding().stored() and not Decoding().in_effect
    assert Decoding(thinking_token_budget=0).in_effect == {"thinking_token_budget": 0}


def test_each_way_to_end(prompts):
    def end(text, **keywords):
        done = finish(prompts, text, **keywords)
        return done.text, done.finish_reason, done.tokens

    assert end("123") == ("123", "stop", 4)
    assert end("123", max_tokens=4) == ("123", "stop", 4)
    assert end("123", max_tokens=2) == ("12", "length", 2)
    assert end("12345", stop=("5", "23")) == ("1", "stop", 3)
    assert end("123", length=5, stop=("2",))[1:] == ("stop", 5)
    assert end("1" + "23" * 400, stop_loops=True)[1:] == ("loop", 512)
    assert end("1" + "23" * 400)[1:] == ("stop", 802)
    assert end("\n\n1\n\n2", kind=StepRequest)[:2] == ("\n\n1\n\n", "stop")


@given(texts, st.integers(1, 5), st.sampled_from(["Q", "Q<think>"]))
def test_a_reply_is_the_same_in_any_pieces_and_its_stream_only_grows(prompts, text, size, prompt):
    keywords = {"prompt": prompt, "stop": ("STOP", "。7")}
    whole, reply = finish(prompts, text, **keywords), reply_to(prompts, **keywords)
    ids, seen = [*prompts.chat.encode([text])[0], END], []
    while not reply.extend(ids[len(reply.ids) : len(reply.ids) + size]):
        seen.append(reply.so_far())
    assert reply.candidate() == whole
    assert "STOP" not in whole.full_text
    for early, late in zip(seen, [*seen, whole][1:], strict=True):
        assert late.text.startswith(early.text)
        assert (late.reasoning or "").startswith(early.reasoning or "")


@given(st.integers(1, 500), st.integers(0, 3000))
def test_a_loop_is_found_soon_and_never_before_it_starts(period, lead):
    rng = random.Random(period)
    ids = rng.choices(range(150_000), k=lead)
    ids += rng.choices(range(150_000), k=period) * (2500 // period)
    found = first_loop(ids)
    assert lead + 2 * period < found <= lead + 2 * period + 512 + 64
    assert first_loop(ids, seen=found - 1) == found


def test_a_loop_may_count_its_rounds_but_a_recap_is_no_loop():
    body = random.Random(0).choices(range(1000), k=900)
    assert first_loop([token for step in range(20) for token in (5000 + step, *body[:60])])
    assert first_loop(body * 2) is None


def test_the_context_bounds_prompt_and_reply(tiny_model):
    prompts = Prompts(Path(tiny_model()), EngineConfig(max_model_len=8))
    draws = [Draw(3, 0), Draw(5, 0)]
    assert prompts.prepare(Request("p", "123456", draws, Decoding())).limit(draws[0]) == 2
    failed = prompts.prepare(Request("p", "12345678", draws, Decoding()))
    assert [(f.kind, f.index) for f in failed] == [("too_long", 3), ("too_long", 5)]
    with pytest.raises(InputError, match="only 4096"):
        Prompts(Path(tiny_model()), EngineConfig(max_model_len=5000))


def test_every_end_token_of_the_model_counts(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / "generation_config.json").write_text('{"eos_token_id": [0, 70]}')
    assert Prompts(folder, EngineConfig()).end_tokens == {0, 2, 70}
