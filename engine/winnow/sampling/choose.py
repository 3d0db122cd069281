"""Which backend samples, and why. Choosing validates the settings, and loads no model."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from winnow.config.base import flag
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, DraftMode, EngineConfig
from winnow.errors import InputError
from winnow.model import checkpoint
from winnow.sampling import vllm_tuning
from winnow.sampling.custom import CustomSampler
from winnow.sampling.support import unhonoured
from winnow.sampling.text import context_length
from winnow.sampling.tuned import Contender, Tuned
from winnow.stages import Sampler

# By whether there is a GPU.
_FASTEST_FIRST = {
    True: ("native", "vllm", "transformers"),
    False: ("native", "transformers", "vllm"),
}


@dataclass(frozen=True, slots=True)
class BackendChoice:
    backend: str  # vllm, native, transformers, openai or custom
    why: str
    replicas_per_gpu: int
    identity: dict[str, Any]  # of the model, for the manifest
    fallback: "BackendChoice | None" = None  # what takes over if this backend fails
    draft: DraftMode | None = None  # in place of --draft auto, as tuned


def choose(
    engine: EngineConfig,
    decoding: Decoding,
    precision: Precision,
    *,
    gpu_bytes: int | None,
    last_backend: str | None = None,
) -> BackendChoice:
    """For a local model. `gpu_bytes` is one GPU's memory, or None with no GPU.

    `last_backend` is the one that last stored samples in the run, which `auto` goes on with.
    """
    model = str(engine.model)
    if decoding.reasoning_effort:
        raise InputError(
            "--reasoning-effort is for an API's model; a local one takes --chat-template-kwargs"
        )

    usable, why = _usable_backends(engine, decoding, precision, gpu_bytes is not None)
    first, tuned = usable[0], Tuned(engine, decoding, precision, gpu_bytes).winner()
    if last_backend in usable[1:]:
        first, why = str(last_backend), "this run's last samples were drawn on it"
    elif tuned and tuned.backend in usable and len(usable) > 1 and last_backend not in usable:
        first, why = tuned.backend, "it won `winnow tune`"

    def choice(backend: str, why: str, fallback: BackendChoice | None = None) -> BackendChoice:
        replicas = _replicas(engine, precision, decoding, gpu_bytes) if backend == "vllm" else 1
        draft = None
        if tuned and tuned.backend == backend:
            replicas = engine.replicas_per_gpu or tuned.replicas_per_gpu
            draft = (
                tuned.draft if engine.draft == "auto" and vllm_tuning.can_draft(decoding) else None
            )
        return BackendChoice(backend, why, replicas, checkpoint.identity(model), fallback, draft)

    # Only native has a fallback. When vLLM fails, its cause is worth more than a slow job.
    others = [backend for backend in usable if backend != first and first == "native"]
    return choice(first, why, choice(others[0], "native failed") if others else None)


def contenders(
    engine: EngineConfig, decoding: Decoding, precision: Precision, gpu_bytes: int | None
) -> list[Contender]:
    """What `winnow tune` races, the default first. It varies only what the user has not set."""
    usable, _ = _usable_backends(engine, decoding, precision, gpu_bytes is not None)
    field = []
    for backend in usable:
        if backend == "vllm":
            field += _vllm_contenders(engine, decoding, precision, gpu_bytes)
        elif backend == "native" or not gpu_bytes or len(usable) == 1:
            field.append(Contender(backend, 1, engine.draft))  # native sizes its own drafts
    return field


def _vllm_contenders(
    engine: EngineConfig, decoding: Decoding, precision: Precision, gpu_bytes: int | None
) -> list[Contender]:
    usual = _replicas(engine, precision, decoding, gpu_bytes)
    counts = [usual]
    if gpu_bytes and not engine.replicas_per_gpu and usual > 1:
        counts += [usual // 2, 1]
    if engine.draft != "auto":
        return [Contender("vllm", count, engine.draft) for count in dict.fromkeys(counts)]
    drafting = [Contender("vllm", 1, "on")] * (1 in counts and vllm_tuning.can_draft(decoding))
    return [Contender("vllm", count, "off") for count in dict.fromkeys(counts)] + drafting


def _replicas(
    engine: EngineConfig, precision: Precision, decoding: Decoding, gpu_bytes: int | None
) -> int:
    if not gpu_bytes:
        return 1
    if engine.replicas_per_gpu or engine.tensor_parallel_size > 1:
        return engine.replicas_per_gpu or 1
    weights = checkpoint.weight_bytes(str(engine.model), precision)
    each = vllm_tuning.sample_bytes(engine, precision, decoding)
    return vllm_tuning.replicas_per_gpu(weights, gpu_bytes, each)


def make_sampler(
    backend: str,
    engine: EngineConfig,
    precision: Precision,
    *,
    memory: float = 0.9,
    decoding: Decoding | None = None,
) -> Sampler:
    """Load the backend that `choose` named. `memory` is this replica's share of its GPU."""
    if backend == "native":
        from winnow.sampling.native import NativeSampler

        return NativeSampler(engine, precision, memory=memory, decoding=decoding)
    if backend == "vllm":
        from winnow.sampling.vllm import VllmSampler

        return VllmSampler(engine, precision, memory=memory, decoding=decoding)
    if backend == "transformers":
        from winnow.sampling.transformers import TransformersSampler

        return TransformersSampler(engine, precision)
    if backend == "custom":
        return CustomSampler(engine)
    raise InputError(f"no backend is called {backend!r}")


def _usable_backends(
    engine: EngineConfig, decoding: Decoding, precision: Precision, on_gpu: bool
) -> tuple[list[str], str]:
    """The local backends that can run this, fastest first, and why the first is first."""
    context_length(checkpoint.locate(str(engine.model)), engine.max_model_len)
    vllm_tuning.check_engine_args(engine)
    if engine.backend != "auto":
        if obstacle := _obstacle(engine.backend, engine, decoding, precision, on_gpu):
            raise InputError(f"--backend {engine.backend} cannot be used: {obstacle}")
        return [engine.backend], "as asked"
    order = _FASTEST_FIRST[on_gpu]
    obstacles = {name: _obstacle(name, engine, decoding, precision, on_gpu) for name in order}
    usable = [backend for backend in order if not obstacles[backend]]
    passed_over = order[: order.index(usable[0])] if usable else order
    why = "; ".join(f"not {backend}: {obstacles[backend]}" for backend in passed_over)
    if not usable:
        raise InputError(f"no backend can run this ({why})")
    return usable, why or f"the default on a {'GPU' if on_gpu else 'CPU'}"


def _obstacle(
    backend: str, engine: EngineConfig, decoding: Decoding, precision: Precision, on_gpu: bool
) -> str | None:
    if lacking := unhonoured(backend, engine, decoding):
        return lacking
    if backend == "vllm":
        if not find_spec("vllm"):
            return "vLLM is not installed (it comes with the gpu extra)"
        if not on_gpu and (engine.tensor_parallel_size > 1 or precision.quantization):
            return "--tensor-parallel-size and --quantization need a GPU"
        return None
    for name in ("tensor_parallel_size", "replicas_per_gpu", "engine_args"):
        if getattr(engine, name) not in (1, None, {}):
            return f"{flag(name)} is for vLLM"
    if backend == "transformers":
        asked = {"--quantization": precision.quantization, "--draft": engine.draft == "on"}
        asked["--kv-cache-dtype"] = engine.kv_cache_dtype != "auto"
        return next((f"it has no {name}" for name, used in asked.items() if used), None)
    has_choice = on_gpu and engine.backend == "auto" and find_spec("vllm")
    if has_choice and checkpoint.fp8_block_sizes(checkpoint.locate(str(engine.model))):
        return "it would run this block-FP8 checkpoint in 16 bits, and vLLM uses its own scales"
    from winnow.sampling.native import unsupported

    return unsupported(engine, precision)
