"""Teachers' runs, students with the chat templates that TRL ships, and what TRL trains on."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

from tokenizers import processors

from tiny import make_tokenizer
from tool_replies import call
from winnow.records import Candidate, Check, Problem, ToolCall, Turn
from winnow.store import RunWriter

QUESTION = "Which number is it?"
TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
_TOKEN = re.compile(r"<\|[\w\"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|\[/?[A-Z_]{4,}\]|<\w+_of_\w+>")
# As in the real tokenizers, the first of these that a template has is its end of text.
_ENDS = [
    "<|im_end|>",
    "<|return|>",
    "<｜end▁of▁sentence｜>",
    "<|eot_id|>",
    "<|END_OF_TURN_TOKEN|>",
    "<|eot|>",
]


def save_run(path, samples):
    """Each sample is the right one of a problem. The wrong one is a short one with no thinking."""
    with RunWriter(path) as out:
        out.manifest.checker = "c"
        out.save_manifest()
        for name, fields in samples.items():
            out.add_problems([Problem(name, f"{name}: {QUESTION}", "42")])
            out.add_candidates(pair := [Candidate(name, 0, **fields), Candidate(name, 1, "Wrong!")])
            checks = Check("correct"), Check("incorrect")
            out.add_labels("check", "c", zip([one.subject for one in pair], checks, strict=True))
    return path


def with_calls(messages):
    *earlier, last = (
        Turn(
            one["role"],
            one.get("content") or "",
            one.get("reasoning_content"),
            tuple(map(ToolCall.from_message, one.get("tool_calls") or ())),
            one.get("tool_call_id"),
        )
        for one in messages
        if one["role"] in ("assistant", "tool")
    )
    return {"text": last.content, "reasoning": last.reasoning, "turns": tuple(earlier)}


def made_up():
    calls = [call('text = "a<b"\nprint(6 * 7)', 0), call("print('once more')", 1)]
    messages = [
        {
            "role": "assistant",
            "content": "Let me run the code.",
            "reasoning_content": "A program will do.",
            "tool_calls": calls,
        },
        {"role": "tool", "content": "what the first printed"},
        {"role": "tool", "content": "what the next printed"},
        {
            "role": "assistant",
            "content": "That gives \\boxed{42}.",
            "reasoning_content": "Both of them have run.",
        },
    ]
    thinks = {"text": "It must be \\boxed{42}.", "reasoning": "Hmm, maybe.\n\nOr not."}
    return {
        "short": {"text": "Six sevens: \\boxed{42}."},
        "r1": thinks,
        "gpt-oss": thinks | {"thinking_format": "gpt-oss"},
        "tools": with_calls(messages),
    }


def student_names():
    """TRL's own variants for training belong to no model."""
    return sorted(p.stem for p in TEMPLATES.glob("*.jinja") if not p.stem.endswith("_training"))


def save_student(folder, name):
    template = (TEMPLATES / f"{name}.jinja").read_text()
    tokenizer = make_tokenizer(["<bos>", "</s>", *sorted(set(_TOKEN.findall(template)))])
    tokenizer.eos_token = next((end for end in _ENDS if end in template), "</s>")
    tokenizer.bos_token, tokenizer.chat_template = "<bos>", template
    if "bos_token" in template:
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            "<bos> $A", special_tokens=[("<bos>", tokenizer.bos_token_id)]
        )
    tokenizer.save_pretrained(folder)
    if name.startswith("glm"):
        ends = tokenizer.convert_tokens_to_ids(["</s>", "<|user|>", "<|observation|>"])
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    return tokenizer


def trl_trainer(kind, file, model, tokenizer, max_length):
    """TRL's trainer with its default settings, but for `max_length` and the CPU."""
    import datasets
    import huggingface_hub
    import trl

    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    datasets.disable_progress_bars()
    data = datasets.Dataset.from_parquet(str(file), cache_dir=file.parent / "cache")
    settings = {"use_cpu": True, "bf16": False, "report_to": [], "max_length": max_length}
    config = getattr(trl, f"{kind.upper()}Config")(file.parent / "out", **settings)
    more = {"ref_model": type(model)(model.config)} if kind == "dpo" else {}
    trainer = getattr(trl, f"{kind.upper()}Trainer")
    return trainer(model, args=config, train_dataset=data, processing_class=tokenizer, **more)


def seen_and_learnt(trainer):
    """For each sequence that the trainer's collator makes: its ids, and those that take loss."""
    for example in trainer.train_dataset:
        batch = trainer.data_collator([example])
        for at, ids in enumerate(batch["input_ids"]):
            loss = batch["labels"][at] >= 0 if "labels" in batch else batch["completion_mask"][at]
            present = batch["attention_mask"][at].bool()
            yield ids[present].tolist(), ids[loss.bool()].tolist()
