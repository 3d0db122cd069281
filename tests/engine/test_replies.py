import pytest
from hypothesis import given
from hypothesis import strategies as st

from family_replies import RECORDED
from thinking_replies import ANSWER, REPLIES, THOUGHT
from winnow.records import MALFORMED
from winnow.replies import read

CALL = '<tool_call>{"name": "python", "arguments": {"code": "1"}}</tool_call>'
FENCES = "```python\nprint(6 * 7)\n```\n```output\n41\n```\nSo 41."


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_a_whole_reply_of_any_family_is_well_formed(reply):
    parts = read(reply)
    assert (parts.text.strip(), parts.reasoning, parts.finish_reason) == (ANSWER, THOUGHT, "stop")


@pytest.mark.parametrize("recorded", RECORDED.values(), ids=RECORDED)
def test_a_call_of_any_family_that_nobody_ran_is_malformed(recorded):
    reply = recorded.call.replace("{J}", '"1"')
    if "```python" in reply:
        reply += "```output\n1\n```\n</think>" * ("{T}" in reply) + FENCES
    assert read(reply).finish_reason in MALFORMED


@pytest.mark.parametrize(
    ("text", "reasoning", "reason"),
    [
        ("<think>a</think>\n<|im_start|>assistant\n42", None, "extra_turn"),
        ("41<|start_header_id|>assistant<|end_header_id|>\n\n42", None, "extra_turn"),
        ("41<｜User｜>Sure?<｜Assistant｜>42", "a", "extra_turn"),
        ("41 [INST] Sure? [/INST] 42", None, "extra_turn"),
        ("<think>a<|im_end|>\n<|im_start|>assistant\n42", None, "extra_turn"),
        ("42<|endoftext|>Human: and 2 + 2?", None, "extra_turn"),
        ("42\nuser\nSure?\nassistant\n41", None, "extra_turn"),
        ("It is 42.assistant\n\nIt is 41.", None, "extra_turn"),
        (
            f"{CALL}<|im_end|>\n<|im_start|>user\n1<|im_end|>\n<|im_start|>assistant\n1",
            None,
            "extra_turn",
        ),
        (f"{CALL}<tool_response>1</tool_response>1", None, "extra_turn"),
        ("41, no.</think>\n\n42", "a", "stray_marker"),
        ("a</think>41</think>42", None, "stray_marker"),
        ("[THINK]a[/THINK]41[/THINK]42", None, "stray_marker"),
        ("42", "a</think>41", "stray_marker"),
        (f"Let me see. {CALL}", "a", "unrun_call"),
        ("", f"a {CALL}", "unrun_call"),
        (FENCES, None, "unrun_call"),
        ("", "So \\boxed{42}.", "only_thinking"),
        ("\n<|im_end|>", "So \\boxed{42}.", "only_thinking"),
        ("<think>So \\boxed{42}.", None, "only_thinking"),
        ("<think>So \\boxed{42}.</think>\n", None, "only_thinking"),
    ],
)
def test_what_cannot_be_mended_says_how_it_is_malformed(text, reasoning, reason):
    assert read(text, reasoning).finish_reason == reason


@pytest.mark.parametrize(
    ("text", "reasoning", "finish", "thought"),
    [
        (
            "42<|im_end|>\n<|im_start|>user\nAnd<|im_end|>\n<|im_start|>assistant\n4",
            None,
            "length",
            None,
        ),
        (
            "a</think>42<｜end▁of▁sentence｜><｜User｜>And<｜Assistant｜>b</think>4",
            None,
            "stop",
            "a",
        ),
        ("42<|user|>And?", "a", "stop", "a"),
        ("42</s>[INST]And?[/INST]4", None, "stop", None),
        ("", "a</think>\n\n42", "stop", "a"),
        ("42", "<think>a</think>", "stop", "a"),
        ("</think>\n\n42", "a", "stop", "a"),
        ("<think>a</think>\n</think>42", None, "stop", "a"),
    ],
)
def test_what_is_certain_is_mended(text, reasoning, finish, thought):
    assert read(text, reasoning, None, finish)[:3] == ("42", thought, "stop")


@pytest.mark.parametrize(
    "text",
    [
        "The assistant\nhas 3 pens, and the user\nhas 2.",
        "Let me see. <think>41?</think> It is 42.",
        "```python\nprint(42)\n```\nThis prints the answer.",
        "0 < |x| > -1 and a[INDEX] <b>42</b>",
        "<|im_start|>think\na<|im_start|>answer\n42",
    ],
)
def test_an_odd_answer_is_not_malformed(text):
    assert read(text).finish_reason == "stop"


def test_results_may_be_real_in_a_transcript_and_a_cut_off_reply_stays_so():
    for text in FENCES, f"{CALL}<tool_response>1</tool_response>1":
        assert read(text, transcript=True).finish_reason == "stop"
    assert read("", "So", None, "length").finish_reason == "length"
    assert read("<think>a</think><tool_call>{", None, None, "length").finish_reason == "length"


_PIECES = ["<think>", "</think>", "<|im_end|>", "<|im_start|>assistant\n", CALL, "x", " ", "\n"]
_texts = st.lists(st.sampled_from(_PIECES), max_size=7).map("".join)


@given(_texts, st.none() | _texts, st.sampled_from([None, False, True]))
def test_a_well_formed_reply_is_exported_with_one_turn_and_no_stray_marker(text, reasoning, opened):
    parts = read(text, reasoning, opened)
    if parts.finish_reason == "stop":
        assert not any(bad in parts.text for bad in ("assistant", "<|im_", "<tool_call>"))
        assert parts.text.count("</think>") <= parts.text.count("<think>")
        assert "</think>" not in (parts.reasoning or "")
