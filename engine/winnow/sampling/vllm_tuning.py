"""How many vLLM replicas a card gets, and each one's settings. Imports neither vLLM nor torch."""

from collections.abc import Mapping
from typing import Any

from winnow.config.base import flag
from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.errors import InputError
from winnow.model.checkpoint import locate, weight_bytes
from winnow.sampling.text import text_config

_GIB = 1 << 30
_MOST_REPLICAS = 4
_CPU_CACHE = 2 * _GIB
# The job plans its cards and prompts by these, so they cannot be changed behind its back.
_OWN_FLAGS = ("model", "tensor_parallel_size", "gpu_memory_utilization", "max_model_len", "dtype")


def replicas_per_gpu(weights: int, gpu_bytes: int) -> int:
    """A small model's step is quicker than vLLM's Python, so one replica leaves the card idle.

    Each replica wants a cache of several times its weights, and room to work.
    """
    return max(1, min(_MOST_REPLICAS, gpu_bytes // (5 * weights + 4 * _GIB)))


def check_engine_args(engine: EngineConfig) -> None:
    for name in _user_arguments(engine):
        if name in _OWN_FLAGS:
            raise InputError(f"give {name} as {flag(name)}, not in --engine-args")


def engine_arguments(
    engine: EngineConfig, precision: Precision, *, memory: float, gpu_bytes: int | None
) -> dict[str, Any]:
    """For a replica that may use the share `memory` of each of its cards."""
    folder = locate(str(engine.model))
    arguments: dict[str, Any] = {
        "model": str(folder),
        "dtype": precision.dtype,
        "tensor_parallel_size": engine.tensor_parallel_size,
        "max_model_len": engine.max_model_len or -1,  # -1: as much as the cache holds
        "generation_config": "vllm",  # not the model's sampling defaults
        "enable_prefix_caching": True,
        "disable_log_stats": True,
        "stream_interval": 4,
        "use_tqdm_on_load": False,
    }
    if precision.quantization:
        arguments["quantization"] = precision.quantization
    if "vision_config" in text_config(folder):  # or its encoder takes memory that is not budgeted
        arguments["language_model_only"] = True
    if engine.tensor_parallel_size > 1:
        arguments["distributed_executor_backend"] = "mp"  # our actor already holds the cards
    if gpu_bytes is None:
        return arguments | _on_cpu(engine, precision) | _user_arguments(engine)

    weights = weight_bytes(folder, precision) // engine.tensor_parallel_size
    room = int(memory * gpu_bytes) - weights
    roomy = 1024 if room > 24 * _GIB else 512 if room > 8 * _GIB else 128
    sequences = engine.max_num_seqs or roomy
    arguments |= {
        "gpu_memory_utilization": memory,
        "max_num_seqs": sequences,
        "max_num_batched_tokens": max(2048, min(16384, 8 * sequences), sequences),
        "max_cudagraph_capture_size": min(sequences, 1024),  # vLLM's own graphs stop at 512
    }
    arguments |= _user_arguments(engine)
    if arguments.get("enforce_eager") or "compilation_config" in arguments:
        del arguments["max_cudagraph_capture_size"]
    if memory < engine.gpu_memory_utilization and "kv_cache_memory_bytes" not in arguments:
        # vLLM sizes its cache by watching the card's free memory, which a neighbour upsets.
        cache = room - _working_bytes(text_config(folder), arguments)
        if cache < _GIB // 4:
            raise InputError(
                f"a replica's {memory * gpu_bytes / _GIB:.1f} GiB leave no room for a cache beside "
                f"{weights / _GIB:.1f} GiB of weights: lower --replicas-per-gpu or --max-num-seqs, "
                "or raise --tensor-parallel-size"
            )
        arguments["kv_cache_memory_bytes"] = cache
    return arguments


def _user_arguments(engine: EngineConfig) -> dict[str, Any]:
    return {name.lstrip("-").replace("-", "_"): v for name, v in engine.engine_args.items()}


def _on_cpu(engine: EngineConfig, precision: Precision) -> dict[str, Any]:
    return {
        "dtype": "float32" if precision.dtype == "auto" else precision.dtype,
        "max_num_seqs": engine.max_num_seqs or 32,
        "kv_cache_memory_bytes": _CPU_CACHE,
        "enforce_eager": True,
    }


def _working_bytes(config: Mapping[str, Any], arguments: Mapping[str, Any]) -> int:
    """What a replica needs beside its weights and its cache."""
    hidden = config.get("hidden_size", 4096)
    width = 8 * hidden + 3 * (config.get("intermediate_size") or 4 * hidden)
    activations = 2 * width * arguments["max_num_batched_tokens"]
    # Top-p holds about eight float32 copies of the logits while it sorts them.
    logits = 32 * config.get("vocab_size", 150_000) * arguments["max_num_seqs"]
    context_and_graphs = 3 * _GIB // 2
    return int(activations + logits + context_and_graphs)
