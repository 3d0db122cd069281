"""The engine arguments that every use of vLLM shares, and smaller ones to retry with. No torch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.version import Version

from winnow.config.models import Precision
from winnow.model.cache import cache_size_of
from winnow.model.checkpoint import fp8_block_sizes
from winnow.model.rope_config import config_overrides
from winnow.model.shape import text_config

Arguments = dict[str, Any]

GIB = 1 << 30
CPU_CACHE_BYTES = 2 * GIB
_CONTEXT_AND_GRAPHS_BYTES = 3 * GIB // 2
_LEAST_BATCHED_TOKENS = 2048  # a hybrid model's block of tokens must fit in a batch
_KEPT_CACHE = 0.8  # of the cache, at each retry after running out of memory
_SHARE_STEP = 0.05  # the same where vLLM sizes the cache, as a share of the GPU
_FREE_MARGIN = 0.02  # of the GPU, since other processes' use wavers

_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
_ABOUT_MEMORY = re.compile(r"memory|cache blocks|ALLOC_FAILED|: -9\b", re.IGNORECASE)
_CONTEXT_TOO_LONG = re.compile(r"auto-fit|at least one request")
_NO_ROOM_FOR_CACHE = re.compile(rf"cache blocks|{_CONTEXT_TOO_LONG.pattern}")
_FREE_MEMORY = re.compile(r"Free memory on device.*?\(([\d.]+)/([\d.]+) GiB\)")
_STATE_BLOCKS = re.compile(r"max_num_seqs to at most (\d+)")


@dataclass(frozen=True)
class GpuTraits:
    bytes: int
    generation: int = 9  # the major number of its compute capability
    builds_kernels: bool = True  # FlashInfer is installed, and nvcc to compile it with


def common_arguments(
    folder: Path, precision: Precision, tensor_parallel: int, gpu: GpuTraits | None, fp8_cache: bool
) -> Arguments:
    config = text_config(folder)
    arguments: Arguments = {
        "model": str(folder),
        "dtype": precision.dtype,
        "tensor_parallel_size": tensor_parallel,
        # We pass token ids, and read the same files as on every other backend: not Mistral's own.
        "skip_tokenizer_init": True,
        "config_format": "hf",
        "load_format": "hf",
        "generation_config": "vllm",  # not the model's sampling defaults
        "disable_log_stats": True,
        "use_tqdm_on_load": False,
    }
    if precision.quantization and not config.get("quantization_config"):
        arguments["quantization"] = "fp8_per_tensor"
    if overrides := config_overrides(folder):
        arguments["hf_overrides"] = overrides
    if fp8_cache or needs_fp8_cache(config):
        arguments["kv_cache_dtype"] = "fp8"
    if "vision_config" in config:  # or its encoder takes memory that is not budgeted
        arguments["language_model_only"] = True
    if tensor_parallel > 1:
        arguments["distributed_executor_backend"] = "mp"  # our worker already holds the GPUs
        if _would_split_fp8_blocks(folder, tensor_parallel):
            arguments["enable_expert_parallel"] = True
    if cache_size_of(config, precision).state:
        # For Nemotron-H, Granite 4 and Falcon-H1, vLLM 0.26 would keep a state for every block.
        arguments["mamba_cache_mode"] = "align"
    if gpu is None:
        dtype = "float32" if precision.dtype == "auto" else precision.dtype
        return arguments | {"dtype": dtype, "enforce_eager": True}
    if not gpu.builds_kernels:  # where vLLM would pick FlashInfer all the same
        if "linear_num_value_heads" in config:
            arguments["gdn_prefill_backend"] = "triton"
        if gpu.generation == 10 or (fp8_cache and gpu.generation != 9):
            latent = config.get("kv_lora_rank")
            arguments["attention_backend"] = "TRITON_MLA" if latent else "TRITON_ATTN"
    return arguments


def needs_fp8_cache(config: Mapping[str, Any]) -> bool:
    """DeepSeek-V4's attention has its own FP8 layout, with scales. vLLM 0.26 must be told so."""
    return str(config.get("model_type")).startswith("deepseek_v4")


def has_suffix_drafts() -> bool:
    """From 0.35 on, vLLM has suffix drafts built in, on the GPU, and takes min-p with drafts."""
    try:
        return Version(metadata.version("vllm")).release >= (0, 35)
    except metadata.PackageNotFoundError:
        return False


def _would_split_fp8_blocks(folder: Path, tensor_parallel: int) -> bool:
    """vLLM cannot cut an expert in the middle of a block of scales. It can place experts whole."""
    config = text_config(folder)
    if not any(config.get(name) for name in _EXPERT_COUNTS):
        return False
    width = config.get("moe_intermediate_size") or config.get("intermediate_size") or 0
    return any(width // tensor_parallel % side for size in fp8_block_sizes(folder) for side in size)


def working_bytes(config: Mapping[str, Any], batched_tokens: int, logits_bytes: int) -> int:
    """What an engine needs beside its weights and its cache. `logits_bytes` is for each word."""
    hidden = config.get("hidden_size", 4096)
    mlp = config.get("intermediate_size")
    width = 8 * hidden + 3 * (mlp if isinstance(mlp, int) else 4 * hidden)
    logits = logits_bytes * config.get("vocab_size", 150_000)
    return int(2 * width * batched_tokens + logits + _CONTEXT_AND_GRAPHS_BYTES)


def is_about_memory(cause: str) -> bool:
    return bool(_ABOUT_MEMORY.search(cause))


def after_refusal(refused: Arguments, ours: Arguments, cause: str) -> Arguments | None:
    """What to try next, or None. Neither the context nor anything else that decides a result
    changes. `ours` are the arguments before the user's were laid over them."""
    if free := _FREE_MEMORY.search(cause):
        return _within_free_memory(refused, float(free[1]), float(free[2]))
    if _CONTEXT_TOO_LONG.search(cause) and refused.get("kv_cache_memory_bytes"):
        return None  # a smaller batch would leave the cache as it is
    if not is_about_memory(cause):
        if "speculative_config" in refused:
            return {name: v for name, v in refused.items() if name != "speculative_config"}
        if refused.get("enforce_eager"):
            return None
        refused = refused | {"enforce_eager": True}  # compiling needs a C compiler, for one
    return _smaller(refused, ours, cause)


def _within_free_memory(refused: Arguments, free: float, total: float) -> Arguments | None:
    share = round(free / total - _FREE_MARGIN, 3)
    smaller = refused | {"gpu_memory_utilization": share}
    if cache := refused.get("kv_cache_memory_bytes"):
        lost = (refused["gpu_memory_utilization"] - share) * total * GIB
        smaller["kv_cache_memory_bytes"] = int(cache - lost)
    return smaller if share > 0 and smaller.get("kv_cache_memory_bytes", 1) > 0 else None


def _smaller(refused: Arguments, ours: Arguments, cause: str) -> Arguments:
    def size(name: str) -> Any:
        return min(refused[name], ours.get(name) or refused[name])

    sequences = max(1, size("max_num_seqs") // 2)
    if blocks := _STATE_BLOCKS.search(cause):
        sequences = min(sequences, int(blocks[1]))
    smaller = refused | {"max_num_seqs": sequences}
    if refused.get("max_num_batched_tokens"):
        tokens = size("max_num_batched_tokens")
        smaller["max_num_batched_tokens"] = max(tokens // 2, min(tokens, _LEAST_BATCHED_TOKENS))
    if is_about_memory(cause) and not _NO_ROOM_FOR_CACHE.search(cause):
        if not refused.get("kv_cache_memory_bytes"):
            share = refused["gpu_memory_utilization"]
            smaller["gpu_memory_utilization"] = round(max(share - _SHARE_STEP, share / 2), 3)
        elif "kv_cache_memory_bytes" in ours:
            smaller["kv_cache_memory_bytes"] = int(size("kv_cache_memory_bytes") * _KEPT_CACHE)
        else:
            del smaller["kv_cache_memory_bytes"]  # the user's; vLLM measures what is left
    return smaller
