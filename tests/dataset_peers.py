"""LLaMA-Factory's and axolotl's own code, reading the exports in the working folder.

Run as a script, as importing them changes logging. It writes to the file that it is given the
text that each would train on, by export.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import datasets
import transformers


def tokenizer():
    return transformers.AutoTokenizer.from_pretrained("student")


def llama_factory(folder):
    sys.modules.setdefault("torchaudio", Mock())  # it is imported only for sound
    from llamafactory.data.converter import get_dataset_converter
    from llamafactory.data.parser import get_dataset_list
    from llamafactory.data.template import TEMPLATES

    [about], template, own = get_dataset_list(["winnow"], folder), TEMPLATES["qwen3"], tokenizer()
    files = list(map(str, Path(folder, about.dataset_name).iterdir()))
    convert = get_dataset_converter(about.formatting, about, SimpleNamespace())
    rows = datasets.load_dataset("parquet", data_files=files, split="train", cache_dir="cache")
    for row in map(convert, rows):
        for reply in row["_response"]:
            turns = template.encode_multiturn(own, [*row["_prompt"], reply], "", row["_tools"])
            yield "".join(own.decode(learnt) for _, learnt in turns)


def axolotl_sft(file):
    from axolotl.prompt_strategies.chat_template import load
    from axolotl.utils.dict import DictDefault

    own, config = tokenizer(), DictDefault(sequence_len=10_000, train_on_inputs=False)
    strategy = load(own, config, {"chat_template": "tokenizer_default"})
    rows = datasets.Dataset.from_parquet(file, cache_dir="cache")
    for labels in strategy.tokenize_prompt(rows[:])["labels"]:
        yield own.decode([label for label in labels if label >= 0])


def axolotl_dpo(file):
    from axolotl.prompt_strategies.dpo.chat_template import default
    from axolotl.utils.dict import DictDefault

    transform, _ = default(DictDefault(datasets=[{}], chat_template="tokenizer_default"))
    for row in datasets.Dataset.from_parquet(file, cache_dir="cache"):
        pair = transform(row, tokenizer())
        yield from (pair["chosen"], pair["rejected"])


if __name__ == "__main__":
    found = {
        f"llama-factory-{kind}": llama_factory(f"llama-factory-{kind}") for kind in ("sft", "dpo")
    }
    found["axolotl-sft"] = axolotl_sft("axolotl-sft/data/*")
    found["axolotl-dpo"] = axolotl_dpo("axolotl-dpo/data/*")
    Path(sys.argv[1]).write_text(json.dumps({name: list(texts) for name, texts in found.items()}))
