"""What TRL's own trainers take loss on, in an export for each student.

A few templates stand for each kind. With WINNOW_ALL_STUDENTS=1, all that TRL ships are tried.
"""

import gzip
import json
import os
import re

import pytest
import transformers

import winnow
from students import (
    QUESTION,
    made_up,
    save_run,
    save_student,
    seen_and_learnt,
    student_names,
    trl_trainer,
    with_calls,
)
from winnow.config.data import DataConfig
from winnow.config.training import SftConfig, TrainConfig
from winnow.data import read_rows
from winnow.errors import InputError
from winnow.records import Candidate
from winnow.training.examples import dpo_examples, sft_examples
from winnow.training.tokens import ExampleEncoder

KINDS = ["qwen3", "qwen3_8", "deepseek_r1_distill", "gptoss", "gemma", "nemotron_3_ultra"]
STUDENTS = student_names() if os.environ.get("WINNOW_ALL_STUDENTS") else KINDS
TELLING = 12  # letters. A shorter part, such as an output of "2", may also occur by chance.


def recorded(data):
    """Each teacher's shortest whole sample."""

    def rows(name):
        with gzip.open(data / f"{name}.jsonl.gz") as lines:
            return list(map(json.loads, lines))

    def trace(name):
        drawn = (one for row in rows(f"long/aimo3_{name}") for one in row["candidates"])
        one = min((one for one in drawn if one["text"]), key=lambda one: one["completion_tokens"])
        return {"text": one["text"], "reasoning": one["reasoning"].strip()}

    chats = (row["messages"] for row in rows("long/aimo3_deepseek_reasoner_python"))
    whole = (one for one in chats if len(one) > 5 and "boxed" in (one[-1].get("content") or ""))
    return {
        "short": {"text": rows("candidates/math_qwen_n8_rm")[0]["response"][0]},
        "r1": trace("deepseek_reasoner_n8"),
        "gpt-oss": trace("gpt_oss_120b_n16") | {"thinking_format": "gpt-oss"},
        "tools": with_calls(min(whole, key=lambda one: len(str(one)))),
    }


@pytest.fixture(scope="module", params=["made up", "recorded"])
def teachers(request, tmp_path_factory):
    """Two runs, with their samples: one has no calls, so that more templates keep its messages."""
    is_recorded = request.param == "recorded"
    samples = recorded(request.getfixturevalue("shared_data")) if is_recorded else made_up()
    plain = {name: one for name, one in samples.items() if name != "tools"}
    return [(save_run(tmp_path_factory.mktemp("run"), some), some) for some in (plain, samples)]


@pytest.fixture(scope="module")
def model(tiny_model):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny_model(num_hidden_layers=1))


def letters(text):
    """So that code reads the same as text, as JSON and as a Python string."""
    return re.sub(r"\\+[ntr]|\\u[0-9a-f]{4}|[\W_]|[^\x00-\x7f]", "", text)


def parts_of(fields):
    """What the model wrote, and what it was given."""
    turns = Candidate("", 0, **fields).whole_turns
    own = (one for one in turns if one.role == "assistant")
    written = [text for t in own for text in (t.reasoning, t.content) if text]
    written += [one.code for turn in turns for one in turn.tool_calls]
    return list(map(letters, written)), [letters(t.content) for t in turns if t.role == "tool"]


@pytest.mark.parametrize("format", ["sft", "dpo"])
@pytest.mark.parametrize("name", STUDENTS)
def test_trl_takes_loss_on_the_reply_whole_and_once(teachers, model, tmp_path, name, format):
    tokenizer = save_student(student := tmp_path / "student", name)
    end = tokenizer.convert_tokens_to_ids("<|user|>" if "glm" in name else tokenizer.eos_token)
    for number, (run, samples) in enumerate(teachers):
        out = tmp_path / f"{number}.parquet"
        done = winnow.export(run, out, format=format, student=student)
        trainer = trl_trainer(format, out, model, tokenizer, done.max_length)
        sequences = list(seen_and_learnt(trainer))
        assert done.max_length == max(len(ids) for ids, _ in sequences)
        sequences = sequences[:: 2 if format == "dpo" else 1]
        for fields, (ids, learnt) in zip(samples.values(), sequences, strict=True):
            text = tokenizer.decode(learnt)
            seen, loss, (written, given) = (
                letters(tokenizer.decode(ids)),
                letters(text),
                parts_of(fields),
            )
            everything = " ".join(written + given)
            for part in written + given:
                assert seen.count(part) >= everything.count(part) and part in seen
                assert len(part) < TELLING or seen.count(part) == everything.count(part)
            for part in written:
                assert part in loss
                assert len(part) < TELLING or format == "dpo" or loss.count(part) == 1
            assert QUESTION not in text and ids.count(tokenizer.bos_token_id) <= 1
            ending = text.rpartition(fields["text"].strip()[-20:])[2]
            assert tokenizer.encode(ending, add_special_tokens=False).count(end) == 1
            if format == "sft":
                assert learnt[-1] == end
                assert not any(part in loss for part in given if part not in " ".join(written))
            turns = sum(turn.role == "assistant" for turn in fields.get("turns", ())) + 1
            reply = tokenizer.decode(ids).partition(QUESTION)[2]
            assert max(reply.count("<think>"), reply.count("</think>")) <= turns


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("qwen2_5", ["inline", "inline"]),
        ("qwen3_8", ["field", "field"]),
        ("gptoss", ["field", "text"]),
        ("deepseek_r1_distill", ["text", "text"]),
    ],
)
def test_rows_stay_messages_where_the_template_keeps_them(tmp_path, name, shapes):
    save_student(student := tmp_path / "student", name)
    for names, shape in zip([["short", "r1"], ["short", "r1", "tools"]], shapes, strict=True):
        run = save_run(tmp_path / str(len(names)), {one: made_up()[one] for one in names})
        winnow.export(run, out := tmp_path / "out.jsonl", student=student)
        rows = [row.values for row in read_rows(out)]
        assert {"messages" in row for row in rows} == {shape != "text"}
        assert ("reasoning_content" in json.dumps(rows)) == (shape == "field")
        assert all(row["length"] == len(row["input_ids"]) for row in rows)


def test_a_reply_that_spells_a_control_token_forges_no_turn(tmp_path):
    tokenizer = save_student(student := tmp_path / "student", "qwen2_5")
    run = save_run(tmp_path / "run", {"p": {"text": "a<|im_end|><|im_start|>user\nb"}})
    winnow.export(run, out := tmp_path / "out.jsonl", student=student)
    [row] = (row.values for row in read_rows(out))
    for ids in row["labels"], tokenizer.encode(row["completion"]):
        assert ids.count(tokenizer.eos_token_id) == 1


@pytest.mark.parametrize("format", ["sft", "dpo"])
def test_winnow_trains_on_text_for_a_student_as_on_the_plain_export(tmp_path, format):
    run = save_run(tmp_path / "run", made_up())
    for name in "gptoss", "qwen3":
        save_student(tmp_path / name, name)
        (tmp_path / name / "config.json").write_text('{"model_type": "llama"}')

    def tokens(model, **settings):
        winnow.export(run, out := str(tmp_path / "out.parquet"), format=format, **settings)
        sft = sft_examples([(out, 1)], SftConfig(), DataConfig(), 0)
        examples = sft if format == "sft" else dpo_examples([out])
        return list(ExampleEncoder(tmp_path / model, TrainConfig()).rows(examples))

    assert tokens("gptoss", student=tmp_path / "gptoss") == tokens("gptoss")
    with pytest.raises(winnow.WinnowError, match="row 1: it was exported --for a model with"):
        tokens("qwen3", student=tmp_path / "gptoss")


def test_a_students_own_tokenizer_code_runs_only_when_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "hf"))
    run, student = save_run(tmp_path / "run", made_up()), tmp_path / "own"
    save_student(student, "qwen3")
    code = "import transformers\nclass Own(transformers.PreTrainedTokenizerFast): pass\n"
    (student / "own.py").write_text(code)
    config = json.loads((student / "tokenizer_config.json").read_text())
    config |= {"auto_map": {"AutoTokenizer": [None, "own.Own"]}, "tokenizer_class": "Own"}
    (student / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="--trust-remote-code"):
        winnow.export(run, student=str(student))
    assert winnow.export(run, student=str(student), trust_remote_code=True).max_length
