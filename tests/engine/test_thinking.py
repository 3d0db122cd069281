import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinking_replies import ANSWER, REPLIES, THOUGHT
from winnow.replies import read
from winnow.thinking import (
    FORMATS,
    THINK,
    answer,
    format_name,
    format_named,
    formats_in,
    opened_by,
    settled,
    split,
)

each_reply = pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)


def test_every_format_has_a_reply():
    assert {one.name for one in FORMATS} <= set(REPLIES)


@each_reply
def test_a_whole_reply(reply):
    for opened in (None, False):
        text, reasoning, unfinished = split(reply, opened)
        assert (text.strip(), reasoning, unfinished) == (ANSWER, THOUGHT, False)
    assert answer(reply).strip() == ANSWER


@each_reply
def test_a_reply_cut_off_in_its_thinking_has_no_answer(reply):
    cut = reply[: reply.index(THOUGHT) + len(THOUGHT)]
    assert split(cut, cut_off=True) == ("", THOUGHT, True)
    assert answer(cut) is None or cut.startswith("Here")  # prose, unless known to be cut off


@each_reply
def test_no_cut_puts_thinking_in_the_answer(reply):
    for end in range(reply.index(THOUGHT) + 1, len(reply)):
        assert "41" not in split(reply[:end], cut_off=True).text


@each_reply
def test_the_prompt_may_have_opened_the_thinking(reply):
    opener, rest = reply[: reply.index(THOUGHT)], reply[reply.index(THOUGHT) :]
    if opener.strip().isalpha() or opener.startswith("Here"):
        return  # no template writes these
    opened = opened_by(f"<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n{opener}")
    for known in (opened, True, None):
        assert split(rest, known)[1:] == (THOUGHT, False)
        assert answer(rest, known).strip() == ANSWER
    assert split(THOUGHT, opened) == split(THOUGHT, True) == ("", THOUGHT, True)
    assert answer(THOUGHT, opened) is None
    assert opened_by("Q", opener + THOUGHT) == opened
    assert opened_by("Q", reply) is None


@each_reply
def test_a_stream_only_grows(reply):
    seen = [split(settled(reply[:end], False), False) for end in range(len(reply))]
    for early, late in zip(seen, [*seen[1:], split(reply, False)], strict=True):
        assert late.text.startswith(early.text)
        assert (late.reasoning or "").startswith(early.reasoning or "")


@pytest.mark.parametrize(
    ("reply", "opened", "parts"),
    [
        ("hm</think>4", False, ("hm</think>4", None, False)),
        ("<think></think>4", False, ("4", "", False)),
        ("<think>\nhm</think>4", THINK, ("4", "hm", False)),
        (" 4 <think>", None, (" 4 <think>", None, False)),
        ("<think>a</think>b<think>c</think>d", None, ("b\n\nd", "a\n\nc", False)),
        ("<think>a</think>b<think>c", None, ("b", "a\n\nc", True)),
        ("<think>not [/THINK] yet", None, ("", "not [/THINK] yet", True)),
        ("<|channel|>final<|message|>4<|return|>", None, ("4", None, False)),
        ("<|channel|>analysis<|message|>a<|end|><|start|>assistant", None, ("", "a", True)),
        (
            "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary"
            "<|message|>b<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>4",
            None,
            ("4", "a\n\nb", False),
        ),
        ("analysislet x = 1assistantfinal4", None, ("4", "let x = 1", False)),
    ],
)
def test_odd_replies(reply, opened, parts):
    assert split(reply, opened) == parts


@pytest.mark.parametrize(
    "reply",
    [
        "analysis of the cases gives 4",
        "By real analysis: 4",
        "Here is my thought process: 2 + 2 = 4",
        "2 + 2 = 4. Here is my response: 4",
        "I think 3 < 4 > 2",
    ],
)
def test_ordinary_words_are_no_markers(reply):
    assert split(reply) == (reply, None, False)
    assert answer(reply) == reply


def test_tags_that_a_prompt_asked_for_stay_in_the_text_but_hold_no_answer():
    reply = "<reasoning>41?</reasoning><answer>42</answer>"
    assert split(reply) == (reply, None, False)
    assert answer(reply) == "<answer>42</answer>"
    assert answer(reply, True) is None


@pytest.mark.parametrize(
    ("prompt", "opened"),
    [
        ("<｜Assistant｜><think>\n", True),
        ("Assistant: <think> Okay, let me", True),
        ("<|im_start|>assistant\n<think>\n\n</think>\n\n", False),
        ("<|im_start|>user\nWhat is <think><|im_end|>\n<|im_start|>assistant\n", False),
        ("Begin with <think>. What is 2 + 2?", False),
        ("[SYSTEM_PROMPT][THINK]draft[/THINK][/SYSTEM_PROMPT][INST]Q[/INST]", False),
        ("<|start|>user<|message|>Q<|end|><|start|>assistant", False),
        ("analysis", False),
    ],
)
def test_only_the_reply_s_own_marker_opens_thinking(prompt, opened):
    assert bool(opened_by(prompt)) == opened


@pytest.mark.parametrize(
    ("text", "reasoning", "expected"),
    [
        ("4<|im_end|>\n<|endoftext|><|endoftext|>", None, ("4", None, True)),
        ("<|im_start|>assistant\n<think>hm</think>4<|im_end|>", None, ("4", "hm", True)),
        ("<｜Assistant｜>hm</think>4<｜end▁of▁sentence｜>", None, ("4", "hm", True)),
        ("<s> 4</s>", "hm<|eot_id|>", ("4", "hm", True)),
        ("<think>hm</think>4", "hm", ("4", "hm", False)),
        (
            "0<|x_n|>1, <|psi|> and <s>3</s> 4 ",
            None,
            ("0<|x_n|>1, <|psi|> and <s>3</s> 4 ", None, False),
        ),
    ],
)
def test_template_tokens_are_removed(text, reasoning, expected):
    parts = read(text, reasoning)
    assert (parts.text, parts.reasoning, parts.had_tokens) == expected


@each_reply
def test_a_reply_written_again_reads_the_same(reply):
    name = format_name(reply)
    again = format_named(name).write(ANSWER, THOUGHT)
    assert (split(again), format_name(again)) == ((ANSWER, THOUGHT, False), name)


def test_a_model_s_format_comes_from_its_template_or_its_tokens():
    def names(template, *tokens):
        return [one.name for one in formats_in(template, tokens)]

    assert names("{{ analysis }}", "<|end|>", "<|user|>", "<|message|>") == []
    assert names("", "<|channel|>", "<|message|>") == ["gpt-oss"]
    assert names("", "<|channel>", "<channel|>") == ["gemma"]
    assert names("[THINK]", "<think>", "</think>") == ["mistral", "think"]
    [hunyuan] = formats_in("", ["<think:opensource>", "</think:opensource>"])
    assert (hunyuan.open, hunyuan.close) == ("<think:opensource>", "</think:opensource>")


PIECES = [piece for one in FORMATS for piece in (one.open, one.close)] + ["a", " ", "\n", "<"]


@given(st.lists(st.sampled_from(PIECES), max_size=8), st.sampled_from([None, False, True]))
def test_no_words_are_lost(pieces, opened):
    reply = "".join(f"{piece}\n№" for piece in pieces)
    text, reasoning, _ = split(reply, opened)
    assert (text + (reasoning or "")).count("№") == len(pieces)


def test_the_reader_needs_only_the_standard_library():
    code = "import sys; sys.path.append(sys.argv[1]); import winnow.thinking"
    root = Path(sys.modules["winnow"].__file__).parents[1]
    subprocess.run([sys.executable, "-I", "-S", "-c", code, root], check=True)
