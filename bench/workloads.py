"""The models and inputs that the speed benchmarks share.

Speed does not depend on the values of the weights, so the large models are random ones of
real shapes, made on the spot. They need no network: their tokenizer is trained on the data. Without
the recorded samples, made-up ones stand in.
"""

import json
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import harness
import made_up
from winnow.model.checkpoint import locate, read_config, weight_files
from winnow.model.vllm.engine import set_environment
from winnow.records import Group, Problem

N = 32  # candidates a problem
REPLAYED = "candidates/math500_llama31_8b_n32.jsonl.gz"
CACHE = Path(os.environ.get("WINNOW_BENCH_CACHE", Path(tempfile.gettempdir()) / "winnow-bench"))
SMALL = "135M"  # SmolLM2 with its real weights: the model for a CPU
CONTEXT = 49_152  # of the random models
CPU_SCALE = 0.25  # on a CPU, samples and candidates are this share of their length

# hidden, MLP, layers, heads, KV heads, vocabulary, tied embeddings
SHAPES = {
    "tiny": (128, 256, 2, 4, 2, 8192, True),  # to try a script out
    "1.5B": (1536, 8960, 28, 12, 2, 152_064, True),
    "7B": (3584, 18944, 28, 28, 4, 152_064, False),
    "8B": (4096, 12288, 36, 32, 8, 151_936, False),  # Qwen3; the others are Qwen2.5
}
_CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@dataclass(frozen=True)
class Replay:
    """A MATH-500 problem with N real samples of Llama-3.1-8B, and their lengths in tokens."""

    problem: Problem
    texts: list[str]
    lengths: list[int]


def replays(problems: int, scale: float = 1.0) -> list[Replay]:
    """Past the file's 100 problems they repeat, under new ids and with a number in front."""
    rows, found = _rows(), []
    for index in range(problems):
        lap, row = index // len(rows), rows[index % len(rows)]
        text = f"{lap}. {row['problem']}" if lap else row["problem"]
        lengths = [max(1, round(tokens * scale)) for tokens in row["completion_tokens"]]
        found.append(Replay(Problem(str(index), text, row["answer"]), row["completions"], lengths))
    return found


def prompts(folder: Path, problems: int, tokens: int = 130, seed: int = 0) -> list[str]:
    """Distinct texts of so many tokens, give or take one, to be used with no chat template."""
    cut = _cutter(folder, random.Random(seed))
    return [cut(tokens) for _ in range(problems)]


def scoring_inputs(
    folder: Path, readout: str, problems: int, scale: float = 1.0, seed: int = 0
) -> tuple[str, list[Group]]:
    """A rubric of 300 tokens, and groups of N candidates with lognormal lengths (mean 400).

    For a critic, problem and reference are 300 tokens. Otherwise the problem is 100, and with the
    chat template about 130. Candidates start at random places in real solutions, so that they
    have real steps, but share no opening by luck. `scale` shortens every part alike, so the share
    of the tokens that candidates have in common stays the same.
    """
    draw = random.Random(seed)
    cut, groups = _cutter(folder, draw), []

    def part(tokens: float) -> str:
        return cut(max(1, round(scale * tokens)))

    rubric = part(300) + "\n\n{problem}\n\n{reference}\n\n{response}"
    for index in range(problems):
        problem = Problem(str(index), part(100), part(200) if readout == "critic" else None)
        groups.append(Group(problem, [part(draw.lognormvariate(5.87, 0.5)) for _ in range(N)]))
    return rubric, groups


def checkpoint(shape: str, reward: bool = False) -> Path:
    """The folder of a language model, or of the same body under a random reward head."""
    if reward:
        return _cached(f"{shape}-reward", lambda out: _write_reward_model(out, checkpoint(shape)))
    if shape == SMALL:
        return locate(harness.SMOLLM)
    return _cached(shape, lambda out: _write_random_model(out, shape))


def vllm_settings(model: str | Path) -> dict:
    """What the peer's vLLM is given. Call it before vLLM is imported.

    On a GPU that is nothing. On two cores, its engine in this process and on both of them was a
    third faster than its defaults, and compiling gained a third more. A toy is not worth compiling.
    """
    import torch

    set_environment(seeded=False)
    if torch.cuda.is_available():
        return {}
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    toy = Path(model).name.startswith("tiny")
    return {"dtype": "float32", "enforce_eager": toy, "kv_cache_memory_bytes": 2 << 30}


def stop_engines() -> None:
    """vLLM's, or this process would wait for them for ever as it exits."""
    for engine in multiprocessing.active_children():
        engine.terminate()


@cache
def _rows() -> list[dict]:
    return harness.read_rows(REPLAYED) if harness.has(REPLAYED) else made_up.short_samples()


def _solutions() -> list[str]:
    """Two samples of each problem, without the leftover header that they start with."""
    return [text.partition("\n\n")[2] for row in _rows() for text in row["completions"][:2]]


def _cutter(folder: Path, draw: random.Random) -> Callable[[int], str]:
    from tokenizers import Tokenizer

    text = "\n\n".join(_solutions())
    starts = [
        s for s, _ in Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).offsets
    ]

    def cut(tokens: int) -> str:
        first = draw.randrange(len(starts) - tokens)
        return text[starts[first] : starts[first + tokens]]

    return cut


def _cached(name: str, write: Callable[[Path], None]) -> Path:
    if not (CACHE / name).exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=CACHE))
        write(draft)
        draft.rename(CACHE / name)
        if "torch" in sys.modules:  # it made the weights on the GPU
            sys.modules["torch"].cuda.empty_cache()
    return CACHE / name


def _write_random_model(out: Path, shape: str) -> None:
    import torch
    import transformers
    from safetensors.torch import save_file

    hidden, mlp, layers, heads, kv_heads, vocabulary, tied = SHAPES[shape]
    _write_tokenizer(out, vocabulary)
    family = "Qwen3" if shape == "8B" else "Qwen2"
    config = transformers.AutoConfig.for_model(
        family.lower(),
        architectures=[f"{family}ForCausalLM"],
        max_position_embeddings=CONTEXT,
        hidden_size=hidden,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        vocab_size=vocabulary,
        tie_word_embeddings=tied,
        dtype="bfloat16",
        pad_token_id=0,
        eos_token_id=2,
    )
    config.save_pretrained(out)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    shards: dict[str, dict] = {}  # a file a layer, so that the host holds little at a time
    for name, weight in model.named_parameters():
        part = name.split(".")[2] if ".layers." in name else name.split(".")[-2]
        shards.setdefault(f"model-{part}.safetensors", {})[name] = weight.shape
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for file, sizes in shards.items():
        tensors = {
            n: torch.randn(s, device=device) * 0.02 + ("norm" in n) for n, s in sizes.items()
        }
        save_file({n: t.bfloat16().cpu() for n, t in tensors.items()}, out / file, {"format": "pt"})
    _write_index(out)


def _write_reward_model(out: Path, body: Path) -> None:
    import torch
    from safetensors.torch import save_file

    for number, file in enumerate(weight_files(body)):
        if "lm_head" not in file.name:
            (out / f"model-{number}.safetensors").symlink_to(file.resolve())
    for file in [*body.glob("token*"), *body.glob("chat_template*")]:
        shutil.copyfile(file, out / file.name)
    config = read_config(body)
    config["architectures"] = [
        config["architectures"][0].replace("CausalLM", "SequenceClassification")
    ]
    config |= {"id2label": {0: "reward"}, "label2id": {"reward": 0}, "pad_token_id": 0}
    (out / "config.json").write_text(json.dumps(config))
    head = torch.randn(1, config["hidden_size"], generator=torch.manual_seed(0)) * 0.02
    save_file({"score.weight": head.bfloat16()}, out / "model-score.safetensors", {"format": "pt"})
    _write_index(out)


def _write_index(out: Path) -> None:
    from safetensors import safe_open

    files = sorted(out.glob("*.safetensors"))
    places = {name: file.name for file in files for name in safe_open(file, "pt").keys()}  # noqa: SIM118
    (out / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": places})
    )


def _write_tokenizer(out: Path, vocabulary: int) -> None:
    """Qwen's kind of tokenizer, filled up with words so that any id can be decoded."""
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = transformers.Qwen2Tokenizer().backend_tokenizer.pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=8000,
        special_tokens=_CONTROLS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    trained.train_from_iterator(_solutions(), trainer)
    model = json.loads(trained.to_str())["model"]
    words = model["vocab"] | {f"Ġw{i}": i for i in range(len(model["vocab"]), vocabulary)}
    transformers.Qwen2Tokenizer(
        vocab=words,
        merges=[tuple(pair) for pair in model["merges"]],
        pad_token=_CONTROLS[0],
        eos_token=_CONTROLS[2],
        extra_special_tokens=[_CONTROLS[1]],
        chat_template=_TEMPLATE,
    ).save_pretrained(out)
