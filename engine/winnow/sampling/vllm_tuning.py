"""How many vLLM replicas a GPU gets, and each one's settings. Imports neither vLLM nor torch."""

import re
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from winnow.config.base import flag
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError
from winnow.model.cache import CacheSize, cache_size
from winnow.model.checkpoint import locate, tensor_names, weight_bytes
from winnow.model.shape import text_config
from winnow.model.vllm.settings import (
    CPU_CACHE_BYTES,
    GIB,
    Arguments,
    GpuTraits,
    common_arguments,
    has_suffix_drafts,
    needs_fp8_cache,
    working_bytes,
)
from winnow.sampling.text import context_length, resolve

# The job plans its GPUs and prompts by these, so they cannot be changed behind its back.
_OWN_FLAGS = ("model", "tensor_parallel_size", "gpu_memory_utilization", "max_model_len", "dtype")

_MOST_REPLICAS = 4
_REPLICA_SEQUENCES = 256  # with fewer in flight, a replica's Python keeps up with the GPU
_LONGEST_CPU_WARM_UP = 8192  # tokens
_PROMPT_TOKENS = 256
_LIMIT_USED = 0.25  # a running sample holds about 25% of --max-tokens (measured on recorded runs)
# A reasoning model's limit says little about its samples. So the batch is sized for samples of at
# most this many tokens, and vLLM preempts some once they outgrow the cache.
_SIZED_FOR_TOKENS = 4096
_BATCH_SIZES = (1024, 768, 512, 384, 256, 192, 128, 96, 64, 48, 32, 16, 8, 4)
_OVERBOOKING = 2  # a job's samples may be shorter than we guess; if not, vLLM preempts some
_LOGITS_BYTES = 32  # for each word and sequence: top-p holds eight float32 copies while it sorts
_SHARED_UP_TO = 0.5  # who asks for no more of a GPU has other uses for the rest
_LEAST_CACHE_BYTES = GIB // 4
_CACHE_BOUND_SEQUENCES = 128  # with fewer, a step's time goes to reading memory, not arithmetic
_PREFIX_CACHE_STATES = 2  # vLLM's prefix cache keeps a second recurrent state for each sequence


@dataclass(frozen=True)
class Sizing:
    arguments: Arguments
    cache_bound: bool = False  # the cache holds too few samples to keep the GPU's arithmetic busy
    held: int | None = None  # the samples of the usual length that a GPU's cache holds


def replicas_per_gpu(weights: int, gpu_bytes: int, sample_bytes: int = 0) -> int:
    """A small model's step is quicker than vLLM's Python, so one replica leaves the GPU idle.

    Each replica wants a cache of several times its weights, which holds a few hundred samples,
    and room to work.
    """
    cache = max(4 * weights, _REPLICA_SEQUENCES * sample_bytes)
    return max(1, min(_MOST_REPLICAS, gpu_bytes // (weights + cache + 4 * GIB)))


def sample_bytes(engine: EngineConfig, precision: Precision, decoding: Decoding) -> int:
    """The cache and state that a sample in flight holds on each GPU, on average."""
    return _cache_size(engine, precision).sequence_bytes(_usual_length(engine, decoding))


def can_draft(decoding: Decoding) -> bool:
    return not decoding.min_p or has_suffix_drafts()


def check_engine_args(engine: EngineConfig) -> None:
    for name in user_arguments(engine):
        if name in _OWN_FLAGS:
            raise InputError(f"give {name} as {flag(name)}, not in --engine-args")


def user_arguments(engine: EngineConfig) -> Arguments:
    return {name.lstrip("-").replace("-", "_"): v for name, v in engine.engine_args.items()}


def size_engine(
    engine: EngineConfig,
    precision: Precision,
    decoding: Decoding,
    memory: float,
    gpu: GpuTraits | None,
) -> Sizing:
    """For a replica that may use the share `memory` of each of its GPUs."""
    folder, users = locate(str(engine.model)), user_arguments(engine)
    fp8_cache = _cache_dtype(engine).startswith("fp8")
    arguments = common_arguments(folder, precision, engine.tensor_parallel_size, gpu, fp8_cache)
    arguments |= {
        "max_model_len": engine.max_model_len or -1,  # -1: as much as the cache holds
        "enable_prefix_caching": True,
        "stream_interval": 4,
    }
    drafts = _drafts(folder, gpu)
    if gpu is None:
        arguments["max_num_seqs"] = engine.max_num_seqs or 32
        arguments["kv_cache_memory_bytes"] = CPU_CACHE_BYTES
        # The CPU build dies if it splits a seeded request's prompt over two steps. A hybrid's
        # prefix cache needs that splitting.
        if not _cache_size(engine, precision).state:
            arguments["enable_chunked_prefill"] = False
            if context_length(folder, engine.max_model_len) > _LONGEST_CPU_WARM_UP:
                arguments["enforce_eager"] = True  # compiling would run a whole context once
        return Sizing(arguments | ({"speculative_config": drafts} if engine.draft == "on" else {}))

    weights = weight_bytes(folder, precision) // engine.tensor_parallel_size
    room = int(memory * gpu.bytes) - weights
    wanted = _PROMPT_TOKENS + resolve(decoding).max_tokens
    longest = engine.max_model_len or min(wanted, context_length(folder, None))
    usual = _usual_length(engine, decoding)
    fit = _Fit(folder, room, _cache_size(engine, precision), usual, longest, users)
    cache_bound = fit.held(fit.batch_size(), usual) < _CACHE_BOUND_SEQUENCES
    if engine.draft == "on" or (engine.draft == "auto" and cache_bound and can_draft(decoding)):
        arguments["speculative_config"] = drafts
    if speculation := (arguments | users).get("speculative_config"):
        fit = replace(fit, rows=1 + (speculation.get("num_speculative_tokens") or 0))
    sequences = users.get("max_num_seqs") or engine.max_num_seqs or fit.batch_size()
    arguments |= {
        "gpu_memory_utilization": memory,
        "max_num_seqs": sequences,
        "max_num_batched_tokens": fit.batched_tokens(sequences),
    }
    if memory < engine.gpu_memory_utilization or memory <= _SHARED_UP_TO:
        # vLLM sizes its cache by watching the GPU's free memory, which a neighbour upsets.
        cache = fit.cache_bytes(sequences)
        if cache >= _LEAST_CACHE_BYTES:
            arguments["kv_cache_memory_bytes"] = cache
        elif "kv_cache_memory_bytes" not in users:
            raise InputError(
                f"a replica's {memory * gpu.bytes / GIB:.1f} GiB leave no room for a cache beside "
                f"{weights / GIB:.1f} GiB of weights: lower --replicas-per-gpu or --max-num-seqs, "
                "or raise --tensor-parallel-size"
            )
    return Sizing(arguments, cache_bound, fit.held(sequences, usual))


@dataclass(frozen=True)
class _Fit:
    """A larger batch needs more working memory, which leaves a smaller cache to fill it from."""

    folder: Path
    room: int  # bytes beside the weights
    size: CacheSize
    usual: int  # tokens of a sample in flight
    longest: int
    users: Arguments
    rows: int = 1  # that a sequence has in a step: its last token, and its drafts

    def batched_tokens(self, sequences: int) -> int:
        usual = max(2048, min(16384, 8 * sequences), sequences * self.rows)
        return int(self.users.get("max_num_batched_tokens") or usual)

    def cache_bytes(self, sequences: int) -> int:
        logits = _LOGITS_BYTES * sequences * self.rows
        config = text_config(self.folder)
        return self.room - working_bytes(config, self.batched_tokens(sequences), logits)

    def held(self, sequences: int, tokens: int) -> int:
        """The samples of that length that the cache holds."""
        each = self.size.sequence_bytes(tokens) - self.size.state + self._state_bytes()
        return self.cache_bytes(sequences) // max(each, 1)

    def _state_bytes(self) -> int:
        """A sequence's recurrent states. Each drafted token takes one more."""
        return (_PREFIX_CACHE_STATES + self.rows - 1) * self.size.state

    def batch_size(self) -> int:
        def fits(sequences: int) -> bool:
            # vLLM refuses to start unless every sequence can have its state.
            states = sequences * self._state_bytes()
            held = self.held(sequences, min(self.usual, _SIZED_FOR_TOKENS))
            return sequences <= _OVERBOOKING * held and states <= self.cache_bytes(sequences)

        sizes = list(filter(fits, _BATCH_SIZES)) or [_BATCH_SIZES[-1]]
        whole = self.size.sequence_bytes(self.longest)
        return next((size for size in sizes if self.cache_bytes(size) >= whole), sizes[0])


def _cache_dtype(engine: EngineConfig) -> str:
    if needs_fp8_cache(text_config(locate(str(engine.model)))):
        return "fp8"
    return str(user_arguments(engine).get("kv_cache_dtype", engine.kv_cache_dtype))


def _cache_size(engine: EngineConfig, precision: Precision) -> CacheSize:
    return cache_size(
        str(engine.model),
        precision,
        kv_cache_dtype=_cache_dtype(engine),
        tensor_parallel=engine.tensor_parallel_size,
    )


def _usual_length(engine: EngineConfig, decoding: Decoding) -> int:
    context = context_length(locate(str(engine.model)), engine.max_model_len)
    drawn = int(_LIMIT_USED * min(resolve(decoding).max_tokens, context))
    return min(_PROMPT_TOKENS + drawn, context)


def _drafts(folder: Path, gpu: GpuTraits | None) -> Arguments:
    """The model's own prediction head if it has one; else text that came before."""
    if _has_prediction_head(folder):
        return {"method": "mtp", "num_speculative_tokens": 2}
    if gpu and has_suffix_drafts():  # it verifies every drafted token, however unlikely
        return {"method": "suffix", "num_speculative_tokens": 4}
    if find_spec("arctic_inference"):  # it drafts only as far as its guesses are likely
        return {"method": "suffix", "num_speculative_tokens": 8}
    # Only the GPU's version lets vLLM schedule a step while the one before runs.
    return {
        "method": "ngram_gpu" if gpu else "ngram",
        "num_speculative_tokens": 3,
        "prompt_lookup_min": 3,
        "prompt_lookup_max": 6,
    }


def _has_prediction_head(folder: Path) -> bool:
    """A fine-tune often keeps the config's entry for the head, and drops its tensors."""
    config = text_config(folder)
    if not (config.get("num_nextn_predict_layers") or config.get("mtp_num_hidden_layers")):
        return False
    head = re.compile(rf"mtp|layers\.{config.get('num_hidden_layers')}\.")
    return any(map(head.search, tensor_names(folder)))
