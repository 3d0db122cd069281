"""A real reasoning model's keys and values for the starts of recorded traces, kept on disk.

On a CPU this prefill takes far longer than the sampling that `self_drafts.py` measures after it.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import torch

import traces

MODEL = "HuggingFaceTB/SmolLM3-3B"
FOLDER = Path(tempfile.gettempdir()) / "winnow-prefilled"
# The file, the problem, and how many tokens of its first trace to take.
TRACES = (
    (traces.DEEPSEEK, 0, 6000),
    (traces.GPT_OSS, 2, 7000),
    (traces.DEEPSEEK, 3, 8000),
)
_AUTHORS = {traces.DEEPSEEK: "deepseek-reasoner", traces.GPT_OSS: "gpt-oss-120b"}
NAMES = [f"{tokens:,} tokens of {_AUTHORS[name]}" for name, _, tokens in TRACES]
_TOKENS_AT_ONCE = 1024


class Prefilled(NamedTuple):
    prompt: list[int]
    trace: list[int]
    cache: torch.Tensor  # [layers, 2, tokens, kv_heads, D], for all but the trace's last token


def load() -> list[Prefilled]:
    """Those that are not on disk yet are computed by transformers, in bfloat16."""
    FOLDER.mkdir(exist_ok=True)
    found, model = [], None
    for name, problem, tokens in TRACES:
        file = FOLDER / f"{Path(name).name}-{problem}-{tokens}.pt"
        if not file.exists():
            from transformers import AutoModel

            model = model or AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16)
            question, texts = traces.long_texts(name)[problem]
            torch.save(tuple(_prefill(model, question, texts[0], tokens)), file.with_suffix(".new"))
            file.with_suffix(".new").rename(file)
        found.append(Prefilled(*torch.load(file, mmap=True)))
    return found


@torch.inference_mode()
def _prefill(model, question: str, text: str, tokens: int) -> Prefilled:
    from transformers import AutoTokenizer, DynamicCache

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    chat = [{"role": "user", "content": question}]
    rendered = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    prompt, trace = tokenizer([rendered, f"<think>\n{text}"], add_special_tokens=False).input_ids
    assert len(trace) >= tokens
    trace, cache = trace[:tokens], DynamicCache()
    for ids in torch.tensor([prompt + trace[:-1]]).split(_TOKENS_AT_ONCE, 1):
        model(ids, past_key_values=cache, use_cache=True)
        print(f"prefilled {cache.get_seq_length():,} tokens", flush=True)
    layers = [torch.cat([layer.keys, layer.values]).transpose(1, 2) for layer in cache.layers]
    return Prefilled(prompt, trace, torch.stack(layers))
