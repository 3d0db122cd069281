"""Recorded samples as token ids, for replaying drafts.

They are tokenised as Llama 3 does it, which needs `pip install tiktoken llama-models`. Without
those, the random models' own tokenizer stands in: its tokens are shorter, and easier to draft.
"""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import harness
import made_up
import workloads

OUTCOMES = "long/qwen3_8b_outcomes.jsonl.gz"
GPT_OSS = "long/aimo3_gpt_oss_120b_n16.jsonl.gz"
DEEPSEEK = "long/aimo3_deepseek_reasoner_n8.jsonl.gz"
HAS_LLAMA = bool(find_spec("llama_models") and find_spec("tiktoken"))
TOKENIZER = "Llama 3's tokenizer" if HAS_LLAMA else "a tokenizer of 8,000 tokens"


@dataclass(frozen=True)
class Traces:
    prompt: list[int]
    samples: list[list[int]]


def tokenised(problems: list[tuple[str, list[str]]]) -> list[Traces]:
    encode = _encoder()
    return [Traces(encode(problem), list(map(encode, texts))) for problem, texts in problems]


def long_texts(name: str) -> list[tuple[str, list[str]]]:
    if not harness.has(name):
        return made_up.long_traces()
    return [
        (row["problem"], [(c["reasoning"] or "") + (c["text"] or "") for c in row["candidates"]])
        for row in harness.read_rows(name)
    ]


def outcomes() -> list[dict]:
    """For each problem, the lengths and the answers of Qwen3-8B's samples."""
    return harness.read_rows(OUTCOMES) if harness.has(OUTCOMES) else made_up.long_outcomes()


@cache
def _encoder() -> Callable[[str], list[int]]:
    from tokenizers import Tokenizer

    if not HAS_LLAMA:
        own = Tokenizer.from_file(str(workloads.checkpoint("tiny") / "tokenizer.json"))
        return lambda text: own.encode(text).ids
    import tiktoken
    from transformers.convert_slow_tokenizer import TikTokenConverter

    file = Path(find_spec("llama_models").submodule_search_locations[0]) / "llama3/tokenizer.model"
    pairs = map(str.split, file.read_text().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in pairs}
    pattern = TikTokenConverter().pattern  # its default is Llama 3's
    encoding = tiktoken.Encoding(
        "llama3", pat_str=pattern, mergeable_ranks=ranks, special_tokens={}
    )
    return encoding.encode_ordinary
