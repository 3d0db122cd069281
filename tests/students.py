"""Tokenizers with the chat templates that TRL ships, and the tokens that TRL trains on."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

from tokenizers import processors

from tiny import make_tokenizer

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
