from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiny import save_checkpoint
from winnow.config.data import DataConfig
from winnow.config.training import CriticConfig, LaunchConfig, SftConfig, TrainConfig
from winnow.data import write_rows
from winnow.errors import InputError
from winnow.evaluation.styles import template
from winnow.model.tokenizer import load_tokenizer
from winnow.records import Message
from winnow.scoring.rubric import critic_messages, read_grade
from winnow.training.critic_examples import critic_examples
from winnow.training.examples import dpo_examples, sft_examples
from winnow.training.launch import split_batch
from winnow.training.tokens import Example, ExampleEncoder

ASKED = (Message("user", "What is 1 + 1?"),)
USER, REPLY = {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}


@pytest.fixture
def file(tmp_path):
    def write(*rows):
        write_rows(tmp_path / "rows.jsonl", rows)
        return str(tmp_path / "rows.jsonl")

    return write


@pytest.fixture(scope="module")
def encoder(tiny_model):
    return ExampleEncoder(Path(tiny_model()), TrainConfig())


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return load_tokenizer(tiny_model())


def sft(source, weight=1.0, seed=0, **settings):
    return list(sft_examples([(source, weight)], SftConfig(**settings), DataConfig(), seed))


def sums(count):
    return [{"problem": f"{i}+1", "solution": f"Add one: \\boxed{{{i + 1}}}"} for i in range(count)]


def test_only_the_last_reply_and_its_end_take_loss(encoder, tokenizer):
    turns = (Message("user", "Hello"), Message("assistant", "Yes?"), *ASKED)
    [(ids, labels)] = encoder.rows([Example(turns, ("It is 2.",), "")])
    chat = [{"role": turn.role, "content": turn.content} for turn in turns]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    assert ids[: len(prompt)] == prompt
    assert labels == [-100] * len(prompt) + ids[len(prompt) :]
    assert tokenizer.decode(ids[len(prompt) :]) == "It is 2.<|im_end|>"


@given(st.lists(st.sampled_from(["<|im_end|>", "<|im_start|>", "a", " ", "\n", "é"]), min_size=1))
def test_a_reply_stays_text_and_forges_no_turn(encoder, tokenizer, pieces):
    reply = "".join(pieces)
    [(prompt, chosen, rejected, *given)] = encoder.rows([Example(ASKED, (reply, "no"), "")])
    assert given == [[], []]
    opening = "<|im_start|>user\nWhat is 1 + 1?<|im_end|>\n<|im_start|>assistant\n"
    assert tokenizer.decode(prompt + chosen) == f"{opening}{reply}<|im_end|>"
    assert tokenizer.decode(prompt + rejected) == f"{opening}no<|im_end|>"
    assert [token for token in chosen if token < 3] == [tokenizer.eos_token_id]


def test_a_think_block_that_the_template_opens_is_opened_once_and_closed(tmp_path):
    folder = save_checkpoint(tmp_path, "llama")
    path = folder / "chat_template.jinja"
    path.write_text(path.read_text().replace("assistant\n{% endif", "assistant\n<think>\n{% endif"))
    replies = "<think>\nhm\n</think>\n\n2", "2"
    rows = ExampleEncoder(folder, TrainConfig()).rows(
        Example(ASKED, (reply,), "") for reply in replies
    )
    thought, plain = (load_tokenizer(folder).decode(ids) for ids, _ in rows)
    assert thought.endswith("assistant\n<think>\nhm\n</think>\n\n2<|im_end|>")
    assert plain.endswith("assistant\n<think>\n\n</think>\n\n2<|im_end|>")


def test_thinking_in_a_field_is_trained_on_in_the_models_own_markers(tmp_path, file):
    folder = save_checkpoint(tmp_path / "model", "llama", special=["[THINK]", "[/THINK]"])
    turns = [
        {"role": "user", "content": "1+1"},
        {"role": "assistant", "content": "2", "reasoning_content": "hm", "thinking": "hm"},
    ]
    [(ids, _)] = ExampleEncoder(folder, TrainConfig()).rows(iter(sft(file({"messages": turns}))))
    tokenizer = load_tokenizer(folder)
    assert tokenizer.decode(ids).endswith("assistant\n[THINK]hm[/THINK]2<|im_end|>")
    assert tokenizer.convert_tokens_to_ids("[/THINK]") in ids


def test_a_long_example_is_left_out_whole(tiny_model):
    encoder = ExampleEncoder(Path(tiny_model()), TrainConfig(max_length=40))
    examples = [Example(ASKED, ("2",), "line 1"), Example(ASKED, ("2" * 40,), "line 2")]
    assert len(list(encoder.rows(examples))) == 1
    assert encoder.too_long == ["line 2"]


def test_problems_give_half_answers_and_half_solutions_each_with_its_prompt(file):
    source = file(*sums(400))
    examples = sft(source)
    styles = ["steps" if example.replies[0].startswith("Add") else "answer" for example in examples]
    assert 170 < styles.count("answer") < 230
    for i, (example, style) in enumerate(zip(examples, styles, strict=True)):
        assert example.prompt == (Message("user", template(style).replace("{problem}", f"{i}+1")),)
        assert example.replies[0].removeprefix("Add one: ") == f"\\boxed{{{i + 1}}}"
    assert sft(source) == examples != sft(source, seed=1)


def test_a_row_with_one_kind_of_target_gives_it_unless_ruled_out(file):
    source = file(
        {"problem": "a", "answer": "1", "solution": None},
        {"problem": "b", "answer": None, "solution": "Clearly so."},
    )
    replies = {
        share: [e.replies[0] for e in sft(source, answer_only=share)] for share in (0, 0.5, 1)
    }
    assert replies == {0: ["Clearly so."], 0.5: ["\\boxed{1}", "Clearly so."], 1: ["\\boxed{1}"]}


def test_weights_repeat_and_thin_a_source(file):
    source = file(*sums(200))
    assert len(sft(source, weight=5)) == 1000
    assert 80 < len(sft(source, weight=0.5)) < 120
    with pytest.raises(InputError, match="--weight"):
        sft(source, weight=float("nan"))


def test_math_and_both_layouts_of_amps_are_read(shared_data):
    for source, count in (("math/original_layout", 14), ("amps", 2)):
        for share in (0, 1):
            examples = sft(str(shared_data / source), answer_only=share, raw_prompt=True)
            assert len(examples) == count
            assert all(e.prompt.endswith("Answer:\n" if share else "Solution:\n") for e in examples)
            assert all("\\boxed" in e.replies[0] for e in examples)


def test_written_rows_stay_as_they_are(file):
    source = file(
        {"messages": [USER, REPLY], "problem": "other", "answer": "3"},
        {"prompt": [USER], "completion": [REPLY]},
        {"prompt": "q", "completion": "a"},
    )
    turns = (Message("user", "q"),)
    assert [(e.prompt, e.replies) for e in sft(source)] == [(turns, ("a",))] * 2 + [("q", ("a",))]


@pytest.mark.parametrize(
    ("kind", "row", "cause"),
    [
        ("sft", {"messages": [USER]}, "must end with the assistant"),
        ("sft", {"prompt": "q", "completion": " "}, "not empty"),
        ("sft", {"problem": "q", "answer": "1", "response": "2"}, "--format sft"),
        ("dpo", {"prompt": "q", "chosen": "a"}, "no rejected"),
        ("dpo", {"prompt": "q", "chosen": "a", "rejected": "a"}, "the same"),
        ("dpo", {"prompt": "q", "chosen": [USER, REPLY], "rejected": "b"}, "one assistant"),
        ("critic", {"problem": "q", "response": "a"}, "needs a grade"),
        ("critic", {"problem": "q", "response": "a", "grade": 11}, "from 1 to 10"),
        ("critic", {"problem": "q", "response": "a", "grade": 9, "correct": False}, "contradicts"),
        ("critic", {"problem": "q", "response": "a", "grade": 9, "split": "dev"}, "train or test"),
    ],
)
def test_a_bad_row_is_named(file, kind, row, cause):
    read = {
        "sft": sft,
        "dpo": lambda source: dpo_examples([source]),
        "critic": lambda source: critic_examples([source], CriticConfig(), None),
    }[kind]
    with pytest.raises(InputError, match=f"rows.jsonl, line 1: .*{cause}"):
        list(read(file(row)))


def test_a_critic_learns_both_forms_with_and_without_the_reference(file):
    row = {"problem": "1+1", "reference": "2", "response": "It is 3", "extracted": "3", "grade": 4}
    source = file(row | {"split": "train"}, row | {"split": "test"})
    examples = list(critic_examples([source], CriticConfig(), None))
    shown, hidden = (critic_messages("1+1", "It is 3", reference) for reference in ("2", None))
    assert [example.prompt for example in examples] == [shown, shown, hidden, hidden]
    replies = [example.replies[0] for example in examples]
    assert [reply.startswith("Analysis:") for reply in replies] == [False, True, False, True]
    assert {read_grade(reply) for reply in replies} == {4}
    assert "reference" in replies[1] and "reference" not in replies[3]
    narrow = CriticConfig(critic_forms="one-pass", critic_references="hidden")
    assert list(critic_examples([source], narrow, None)) == examples[2:3]


def test_a_right_solution_is_wrong_under_a_swapped_reference_unless_that_is_equal(file):
    references = ["1/2", "0.5", "3", "4"] * 10
    rows = [
        {"problem": f"p{i}", "reference": one, "response": rf"\boxed{{{one}}}", "grade": 9}
        | {"critique": "All is well."}
        for i, one in enumerate(references)
    ]
    wrong = {"problem": "q", "reference": "7", "response": r"\boxed{3}", "grade": 2}
    source = file(rows[0] | {"reference": "99", "split": "test"}, *rows, wrong)
    config = CriticConfig(critic_forms="written", critic_references="shown", swap_references=True)
    examples = list(critic_examples([source], config, "{problem}\n{reference}\n{response}"))
    swapped = 0
    for example in examples[:-1]:
        _, reference, response = example.prompt[0].content.split("\n")
        same = Fraction(reference) == Fraction(response[7:-1])
        assert reference in references and read_grade(example.replies[0]) == (9 if same else 2)
        assert ("All is well" in example.replies[0]) == same
        swapped += not same
    assert swapped > 10 and len(examples) == len(rows) + 1 + 2 * swapped
    with pytest.raises(InputError, match="shown references"):
        CriticConfig(critic_references="hidden", swap_references=True)


def test_a_judges_words_are_used_unless_they_cite_a_hidden_reference(file):
    row = {"problem": "1+1", "reference": "2", "response": "3", "grade": 2}
    source = file(
        row | {"critique": "It adds badly.\n\n**Grade: [[2]]**"},
        row | {"critique": "It differs from the reference. Rating: [[2]]"},
    )
    examples = critic_examples([source], CriticConfig(critic_forms="written"), None)
    replies = [example.replies[0] for example in examples]
    assert replies[:2] == ["Analysis: It adds badly.\n\nGrade: [[2]]"] * 2
    assert replies[2] == "Analysis: It differs from the reference.\n\nGrade: [[2]]"
    assert "reference" not in replies[3]


@given(st.integers(1, 64), st.integers(1, 8), st.integers(1, 16))
def test_a_step_is_exactly_the_batch_size_on_any_number_of_gpus(share, processes, most):
    micro, steps = split_batch(share * processes, processes, LaunchConfig(micro_batch_size=most))
    assert micro * steps == share and micro <= most
