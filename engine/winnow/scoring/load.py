"""Loading a scorer's model on the backend that suits it, or on the next if that one fails."""

import logging
from typing import Any

import torch

from winnow.config.models import Precision
from winnow.config.scoring import ScoringConfig
from winnow.errors import BackendFailed, InputError, WinnowError
from winnow.model.shape import Shape
from winnow.model.weights import default_device, resolve_dtype
from winnow.scoring.base import Model
from winnow.scoring.encoder import Encoder
from winnow.scoring.fallback import TransformersModel
from winnow.scoring.one_pass import OnePass
from winnow.scoring.packed import PackedModel
from winnow.scoring.plan import ScorerSpec, has_vllm
from winnow.scoring.readouts import label_ids
from winnow.scoring.sizing import footprint
from winnow.scoring.vllm import VllmModel

_log = logging.getLogger(__name__)

_FIRST_WITH_FP8 = (8, 9)  # Ada's compute capability
_MORE_ROOM = "see --quantization fp8 and --critic-tensor-parallel-size"


def load(
    plan: ScorerSpec, config: ScoringConfig, precision: Precision, encoder: Encoder, memory: float
) -> tuple[OnePass, dict[str, Any]]:
    """The scoring loop, and what it runs on."""
    if plan.head == "lm" and plan.readout == "steps" and plan.preset.name == "none":
        _log.info(
            "%s has no reward head: each step is scored by comparing the logits of + and -",
            config.critic,
        )
    device = default_device()
    backend, gpus = _choose(plan, config, precision, device, memory)
    if backend == "vllm":
        try:
            model = _on_vllm(plan, precision, encoder, gpus, memory)
        except BackendFailed as error:
            if config.critic_backend == "vllm" or gpus > 1 or precision.quantization:
                raise
            backend = "transformers" if plan.fallback else "native"
            _log.warning("%s runs on %s, which is slower: %s", config.critic, backend, error)
    elif backend == "transformers" and config.critic_backend == "auto":
        why = f"{plan.fallback}, and vLLM is not installed"
        _log.warning("%s runs on transformers, which is slower: %s", config.critic, why)
    if backend != "vllm":
        try:
            kind = PackedModel if backend == "native" else TransformersModel
            model = kind(plan, precision, device)
        except torch.OutOfMemoryError:
            raise WinnowError(
                f"{config.critic} does not fit in the GPU's free memory: {_MORE_ROOM}"
            ) from None
    tokens = model.batch_tokens(memory)
    if backend != "transformers":
        tokens = config.batch_tokens or tokens
    dtype = str(resolve_dtype(precision, device)).removeprefix("torch.")
    used = {"backend": backend, "dtype": dtype, **getattr(model, "used", {})}
    return OnePass(plan, encoder, model, tokens), used


def _choose(
    plan: ScorerSpec,
    config: ScoringConfig,
    precision: Precision,
    device: torch.device,
    memory: float,
) -> tuple[str, int]:
    """The backend and its GPUs, now that the GPU itself can be asked."""
    if device.type != "cuda":
        chosen = footprint(config, precision, None)
        return chosen.backend, chosen.gpus
    gpu = torch.cuda.get_device_properties(device)
    chosen = footprint(config, precision, gpu.total_memory, memory)
    if chosen.gpus > (visible := torch.cuda.device_count()):
        raise InputError(
            f"{config.critic} needs {chosen.gpus} GPUs, and the scorer has {visible}: {_MORE_ROOM}"
        )
    may_choose = chosen.backend == "native" and config.critic_backend == "auto" and has_vllm()
    if may_choose and Shape.read(plan.folder).fp8 and (gpu.major, gpu.minor) < _FIRST_WITH_FP8:
        return "vllm", 1  # our forward pass would hold the weights at twice their size
    return chosen.backend, chosen.gpus


def _on_vllm(
    plan: ScorerSpec, precision: Precision, encoder: Encoder, gpus: int, memory: float
) -> Model:
    model = VllmModel(plan, precision, label_ids(plan, encoder), gpus, memory)
    if model.context < plan.max_len:
        _log.warning(
            "on vLLM, the critic has room for inputs of %d tokens, not %d: --scorer-gpus or "
            "--critic-tensor-parallel-size makes more room",
            *(model.longest_input, plan.max_len),
        )
    encoder.max_len = min(plan.max_len, model.longest_input)
    return model
