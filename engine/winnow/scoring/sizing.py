"""Which backend runs a scorer, on how many GPUs, and in how much of their memory. No torch."""

from dataclasses import dataclass

from winnow.config.models import Precision
from winnow.config.scoring import ScoringConfig
from winnow.model.cache import cache_size
from winnow.model.checkpoint import fp8_block_sizes, weight_bytes
from winnow.model.shape import text_config
from winnow.model.vllm.settings import (
    CPU_CACHE_BYTES,
    GIB,
    Arguments,
    GpuTraits,
    common_arguments,
    working_bytes,
)
from winnow.scoring.plan import ScorerSpec, has_vllm, make_plan

_GPU_COUNTS = (1, 2, 4, 8)
_BATCH_BYTES = 3 * GIB  # without a cache, at least; a large model gets a quarter of its weights
_LEAST_BATCH_BYTES = GIB
_COPIES = {"one-pass": 1, "written": 2}  # in one-pass models: a written critique needs a cache

# On vLLM:
_SEQUENCES = 128
_USUAL_INPUT_TOKENS = 1024
_LEAST_CONTEXT = 8192  # with no room for so long an input, a model gets more GPUs
_WANTED_CONTEXT = 32768  # what a scorer asks for on a GPU that it shares
_LEAST_CACHE_BYTES = GIB // 4
_LOGITS_BYTES = 12  # for each word at a position that is read: 16 bits, and float32 twice or so


@dataclass(frozen=True)
class Footprint:
    backend: str  # native, vllm or transformers
    gpus: int  # that one scorer spans
    bytes: int  # what it needs on each of them


def footprint(
    config: ScoringConfig, precision: Precision, gpu_bytes: int | None, memory: float = 0.9
) -> Footprint:
    """`gpu_bytes` is one GPU's memory, or None with no GPU; `memory` is the share to be used."""
    plan = make_plan(config, precision)
    copies, asked = _COPIES[config.critique], config.critic_tensor_parallel_size
    weights = weight_bytes(plan.folder, precision)
    # Our own forward pass holds block-FP8 weights in 16 bits.
    widened = 2 * weights if fp8_block_sizes(plan.folder) else weights
    backend: str = config.critic_backend
    if backend == "auto":
        too_large = gpu_bytes is not None and widened + _LEAST_BATCH_BYTES > gpu_bytes
        spans_gpus = too_large if asked is None else asked > 1
        own = "transformers" if plan.fallback else "native"
        backend = "vllm" if has_vllm() and (plan.fallback or spans_gpus) else own
    if backend != "vllm":
        return Footprint(backend, 1, widened * copies + max(_BATCH_BYTES, widened * copies // 4))

    def one_copy(gpus: int, context: int) -> int:
        cache = cache_size(plan.folder, precision, tensor_parallel=gpus)
        held = max(cache.sequence_bytes(min(context, plan.max_len + 1)), _LEAST_CACHE_BYTES)
        return weights // gpus + _working_bytes(plan) + held

    gpus = asked or 1
    if asked is None and gpu_bytes is not None:
        heads = text_config(plan.folder).get("num_attention_heads") or 1
        counts = [count for count in _GPU_COUNTS if heads % count == 0]
        room = memory * gpu_bytes
        fitting = (count for count in counts if one_copy(count, _LEAST_CONTEXT) <= room)
        gpus = next(fitting, counts[-1])
    return Footprint(backend, gpus, copies * one_copy(gpus, _WANTED_CONTEXT))


def engine_arguments(
    plan: ScorerSpec, precision: Precision, gpus: int, memory: float, gpu: GpuTraits | None
) -> Arguments:
    """For a scorer on vLLM that may use the share `memory` of each of its GPUs.

    Nothing is decoded, so a cache beyond the longest input and one batch would only lie idle.
    """
    size = cache_size(plan.folder, precision, tensor_parallel=gpus)
    useful = size.sequence_bytes(plan.max_len + 1)
    useful += _SEQUENCES * size.sequence_bytes(_USUAL_INPUT_TOKENS)
    arguments = common_arguments(plan.folder, precision, gpus, gpu, fp8_cache=False) | {
        "max_model_len": -1,  # as much as the cache holds
        "max_num_seqs": _SEQUENCES,
        "max_num_batched_tokens": _batched_tokens(plan),
    }
    if gpu is None:
        cache = max(min(useful, CPU_CACHE_BYTES), _LEAST_CACHE_BYTES)
        return arguments | {"kv_cache_memory_bytes": cache}
    fixed = weight_bytes(plan.folder, precision) // gpus + _working_bytes(plan)
    cache = max(min(useful, int(memory * gpu.bytes) - fixed), _LEAST_CACHE_BYTES)
    share = min(memory, round((fixed + cache) / gpu.bytes, 3))
    return arguments | {"kv_cache_memory_bytes": cache, "gpu_memory_utilization": share}


def _batched_tokens(plan: ScorerSpec) -> int:
    return 2048 if plan.readout == "logprob" else 8192  # logprob needs every token's logits


def _working_bytes(plan: ScorerSpec) -> int:
    tokens = _batched_tokens(plan)
    positions = tokens if plan.readout == "logprob" else _SEQUENCES * plan.reads_words
    return working_bytes(text_config(plan.folder), tokens, _LOGITS_BYTES * positions)
