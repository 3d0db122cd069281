"""The small set-up of the training experiments: a model, its tokenizer, and two kinds of problem.

A digit is a token, and each fixed phrase of winnow's prompts is one too, so that an example is
about 25 tokens and a model learns from scratch in a minute or two of one core.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

import torch
import transformers
from scipy import stats
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

import winnow
from winnow.config.training import LaunchConfig, SftConfig, TrainConfig
from winnow.data import write_rows
from winnow.evaluation.styles import template
from winnow.scoring.rubric import GRADE_CUE
from winnow.training.train import Training, train_sft

BATCH = 16
LAUNCH = LaunchConfig(micro_batch_size=BATCH, save_steps=10_000)
SAMPLING = {"backend": "transformers", "in_process": True, "max_tokens": 20, "max_num_seqs": 512}

_PHRASES = [template(style).removeprefix("{problem}") for style in ("steps", "answer")]
_WORDS = [*"0123456789+,=}\n", "\\boxed{", GRADE_CUE, "]]", *_PHRASES]
_SPECIAL = ["<pad>", "<unknown>", "<reply>", "<end>"]
_CHAT = (
    "{% for m in messages %}{{ m.content }}"
    "{{ '<end>' if m.role == 'assistant' else '<reply>' }}{% endfor %}"
)


def ordering(draw: random.Random) -> dict:
    """Ten digits, to be put in order. No zero: a number that lacks a leading one is the same."""
    digits = draw.choices("123456789", k=10)
    answer = "".join(sorted(digits))
    return {"problem": "".join(digits), "answer": answer, "solution": f"\\boxed{{{answer}}}"}


def summing(draw: random.Random, terms: int = 5) -> dict:
    """A sum of digits, worked as running totals."""
    digits = draw.choices(range(1, 10), k=terms)
    totals = list(itertools.accumulate(digits))[1:]
    solution = f"{','.join(map(str, totals))}\\boxed{{{totals[-1]}}}"
    return {"problem": "+".join(map(str, digits)), "answer": str(totals[-1]), "solution": solution}


def fresh(kind: Callable[[random.Random], dict], seed: int) -> Iterator[dict]:
    """Problems with no repeat, so that whatever is taken from one stream is disjoint."""
    draw, seen = random.Random(seed), set()
    while True:
        if (row := kind(draw))["problem"] not in seen:
            seen.add(row["problem"])
            yield row


def take(rows: Iterator[dict], count: int, path: Path) -> str:
    write_rows(path, itertools.islice(rows, count))
    return str(path)


def blank_model(folder: Path, seed: int, phrases: Sequence[str] = ()) -> Path:
    words = [*_WORDS, *phrases]
    vocabulary = {word: index for index, word in enumerate(_SPECIAL + words)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(_SPECIAL)
    tokenizer.add_tokens([word for word in words if len(word) > 1])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", pad_token="<pad>", chat_template=_CHAT
    ).save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=len(vocabulary),
        hidden_size=128,
        intermediate_size=320,
        num_hidden_layers=4,
        num_attention_heads=4,
        max_position_embeddings=128,
        initializer_range=0.04,
        bos_token_id=None,
        eos_token_id=vocabulary["<end>"],
        pad_token_id=vocabulary["<pad>"],
    )
    torch.manual_seed(seed)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def sft(model: Path, data: str, out: Path, answer_only: float = 0.0, **settings) -> Path:
    config = TrainConfig(**{"batch_size": BATCH, "learning_rate": 1e-3, "warmup": 0.05} | settings)
    train_sft(
        Training(str(model), out, config, LAUNCH), [(data, 1.0)], SftConfig(answer_only=answer_only)
    )
    return out


def accuracy(model: Path | str, problems, out: Path, style: str = "steps", **settings) -> float:
    settings = SAMPLING | {"prompt": template(style), "temperature": 0} | settings
    verdicts = winnow.run(problems, out=out, model=model, **settings).outcomes()["verdict"]
    return statistics.fmean(verdict == "correct" for verdict in verdicts.to_pylist())


def each_seed(
    name: str, trial: Callable[[Path, int], dict], seeds: Sequence[int] = (1, 2, 3)
) -> list[dict]:
    """Run `trial` for the seeds on the command line. A seed that has ended is not run again."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds)
    parser.add_argument("--work", type=Path, default=Path("runs") / name)
    arguments, results = parser.parse_args(), []
    for seed in arguments.seeds:
        saved = arguments.work / f"seed-{seed}" / "result.json"
        if not saved.exists():
            start = time.process_time()
            result = trial(saved.parent, seed)
            saved.write_text(json.dumps(result | {"cpu_seconds": time.process_time() - start}))
        results.append(json.loads(saved.read_text()))
    return results


def over_seeds(values: list[float], sign: str = "") -> str:
    """Percentage points: the mean, with Student's 95% interval over the seeds."""
    mean = 100 * statistics.fmean(values)
    if len(values) < 2:
        return f"{mean:{sign}.1f}"
    half = 100 * stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{mean:{sign}.1f} ± {half:.1f}"


def by_seed(values: list[float], sign: str = "") -> str:
    return ", ".join(f"{100 * value:{sign}.1f}" for value in values)
