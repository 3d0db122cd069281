"""Which backend samples, and why. Choosing validates the settings, and loads no model."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from winnow.config.base import flag
from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError
from winnow.model import checkpoint
from winnow.sampling import vllm_tuning
from winnow.sampling.custom import CustomSampler, is_custom, load_class
from winnow.sampling.text import context_length
from winnow.stages import Sampler


@dataclass(frozen=True, slots=True)
class Choice:
    backend: str  # vllm, native, transformers, openai or custom
    why: str
    replicas_per_gpu: int
    identity: dict[str, Any]  # of the model, for the manifest


def choose(
    engine: EngineConfig,
    decoding: Decoding,
    precision: Precision,
    remote: RemoteConfig,
    *,
    gpu_bytes: int | None,
) -> Choice:
    """`gpu_bytes` is one card's memory, or None where there is no card."""
    model = engine.model
    if not model:
        raise InputError("name the model to sample from, with --model")
    if engine.backend == "openai" or (engine.backend == "auto" and remote.base_url):
        from winnow.remote.endpoint import Endpoint

        Endpoint(remote)
        why = "as asked" if engine.backend == "openai" else "--base-url names a server"
        return Choice("openai", why, 1, {"name": model})
    if engine.backend == "auto" and is_custom(model):
        load_class(model)
        return Choice("custom", "--model names a Python class", 1, {"name": model})
    if decoding.reasoning_effort:
        raise InputError(
            "--reasoning-effort is for an API's model; a local one takes --chat-template-kwargs"
        )

    folder = checkpoint.locate(model)
    context_length(folder, engine.max_model_len)
    vllm_tuning.check_engine_args(engine)
    backend, why = _local_backend(engine, precision, gpu_bytes is not None)
    replicas = 1
    if backend == "vllm" and gpu_bytes:
        replicas = engine.replicas_per_gpu or 1
        if engine.replicas_per_gpu is None and engine.tensor_parallel_size == 1:
            weights = checkpoint.weight_bytes(folder, precision)
            replicas = vllm_tuning.replicas_per_gpu(weights, gpu_bytes)
    return Choice(backend, why, replicas, checkpoint.identity(model))


def make_sampler(
    backend: str,
    engine: EngineConfig,
    precision: Precision,
    remote: RemoteConfig | None = None,
    *,
    memory: float = 0.9,
    ledger: Path | None = None,
) -> Sampler:
    """Load the backend that `choose` named. `memory` is this replica's share of its card."""
    if backend == "native":
        from winnow.sampling.native import NativeSampler

        return NativeSampler(engine, precision, memory=memory)
    if backend == "vllm":
        from winnow.sampling.vllm import VllmSampler

        return VllmSampler(engine, precision, memory=memory)
    if backend == "transformers":
        from winnow.sampling.transformers import TransformersSampler

        return TransformersSampler(engine, precision)
    if backend == "openai":
        from winnow.sampling.openai import OpenAISampler

        return OpenAISampler(engine, remote or RemoteConfig(), ledger=ledger)
    if backend == "custom":
        return CustomSampler(engine)
    raise InputError(f"no backend is called {backend!r}")


def _local_backend(engine: EngineConfig, precision: Precision, on_gpu: bool) -> tuple[str, str]:
    if engine.backend != "auto":
        if obstacle := _obstacle(engine.backend, engine, precision, on_gpu):
            raise InputError(f"--backend {engine.backend} cannot be used: {obstacle}")
        return engine.backend, "as asked"
    # Fastest first. On a card native must be asked for, until its tests have passed on one.
    order = ("vllm", "transformers") if on_gpu else ("native", "transformers", "vllm")
    passed_over: list[str] = []
    for backend in order:
        if not (obstacle := _obstacle(backend, engine, precision, on_gpu)):
            fastest = f"the default on a {'GPU' if on_gpu else 'CPU'}"
            return backend, "; ".join(passed_over) or fastest
        passed_over.append(f"not {backend}: {obstacle}")
    raise InputError(f"no backend can run this ({'; '.join(passed_over)})")


def _obstacle(backend: str, engine: EngineConfig, precision: Precision, on_gpu: bool) -> str | None:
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
        return "it has no --quantization" if precision.quantization else None
    from winnow.sampling.native import unsupported

    return unsupported(engine, precision)
