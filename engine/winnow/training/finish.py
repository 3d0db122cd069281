"""The trained weights as an ordinary Hugging Face folder."""

import shutil
from pathlib import Path

import torch
import transformers
from peft import PeftModel

from winnow.errors import WinnowError
from winnow.model.tokenizer import load_tokenizer

_GENERATION_CONFIG = "generation_config.json"


def write_model(base: Path, trained: Path, out: Path) -> None:
    """Merge an adapter, return to the base's type of weights, and add its tokenizer. On the CPU."""
    transformers.utils.logging.disable_progress_bar()
    load, draft = transformers.AutoModelForCausalLM.from_pretrained, trained.with_name("draft")
    dtype = transformers.AutoConfig.from_pretrained(base).dtype or torch.float32
    shutil.rmtree(draft, ignore_errors=True)
    if (trained / "adapter_config.json").exists():
        adapted = PeftModel.from_pretrained(load(base, dtype=dtype), trained, torch_device="cpu")
        model = adapted.merge_and_unload()
        shutil.copytree(trained, draft / "adapter", ignore=shutil.ignore_patterns("*.bin", "*.md"))
    else:
        model = load(trained, dtype=dtype)
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise WinnowError("training left weights that are not finite: lower the learning rate")
    model.config.use_cache = True  # the trainer turns it off
    model.generation_config = transformers.GenerationConfig.from_model_config(model.config)
    model.save_pretrained(draft)
    load_tokenizer(base).save_pretrained(draft)
    if (base / _GENERATION_CONFIG).exists():
        shutil.copyfile(base / _GENERATION_CONFIG, draft / _GENERATION_CONFIG)
    shutil.rmtree(out / "adapter", ignore_errors=True)
    # The config goes last: without it, nothing takes the folder for a model.
    for path in sorted(draft.iterdir(), key=lambda path: path.name == "config.json"):
        path.replace(out / path.name)
