"""Loading a scorer's model on the backend that suits it, or on the next if that one fails."""

import logging
from typing import Any

import torch

from winnow.config.models import Precision
from winnow.config.scoring import ScoringConfig
from winnow.errors import BackendFailed, InputError, WinnowError
from winnow.model.weights import default_device, resolve_dtype
from winnow.scoring.base import Model
from winnow.scoring.encoder import Encoder
from winnow.scoring.fallback import TransformersModel
from winnow.scoring.one_pass import OnePass
from winnow.scoring.packed import PackedModel
from winnow.scoring.plan import Plan, has_vllm
from winnow.scoring.readouts import label_ids
from winnow.scoring.sizing import footprint
from winnow.scoring.vllm import VllmModel

_log = logging.getLogger(__name__)


def load(
    plan: Plan, config: ScoringConfig, precision: Precision, encoder: Encoder, memory: float
) -> tuple[OnePass, dict[str, Any]]:
    """The scoring loop, and what it runs on."""
    if plan.head == "lm" and plan.readout == "steps" and plan.preset.name == "none":
        _log.info("%s has no reward head: its steps are read from + against -", config.critic)
    device = default_device()
    gpu_bytes = (
        torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None
    )
    chosen = footprint(config, precision, gpu_bytes, memory)
    backend, why = chosen.backend, f"{plan.fallback}, and vLLM is not installed"
    model: Model
    if backend == "vllm":
        if gpu_bytes and chosen.gpus > (visible := torch.cuda.device_count()):
            raise InputError(
                f"{config.critic} needs {chosen.gpus} GPUs, and the scorer has {visible}: "
                "see --quantization fp8 and --critic-tensor-parallel-size"
            )
        try:
            model = _on_vllm(plan, precision, encoder, chosen.gpus, memory)
        except BackendFailed as error:
            if config.critic_backend == "vllm" or chosen.gpus > 1 or precision.quantization:
                raise
            backend, why = "transformers", str(error)
    if backend == "transformers" and config.critic_backend == "auto":
        _log.warning("%s runs on transformers, which is slower: %s", config.critic, why)
    if backend != "vllm":
        try:
            kind = PackedModel if backend == "native" else TransformersModel
            model = kind(plan, precision, device)
        except torch.OutOfMemoryError:
            advice = "see --critic-tensor-parallel-size" if has_vllm() else "vLLM could split it"
            message = f"{config.critic} does not fit in the GPU's free memory ({advice})"
            raise WinnowError(message) from None
    tokens = model.batch_tokens(memory)
    if backend != "transformers":
        tokens = config.batch_tokens or tokens
    dtype = str(resolve_dtype(precision, device)).removeprefix("torch.")
    used = {"backend": backend, "dtype": dtype, **getattr(model, "used", {})}
    return OnePass(plan, encoder, model, tokens), used


def _on_vllm(plan: Plan, precision: Precision, encoder: Encoder, gpus: int, memory: float) -> Model:
    model = VllmModel(plan, precision, label_ids(plan, encoder), gpus, memory)
    if model.context < plan.max_len:
        _log.warning(
            "on vLLM, the critic has room for inputs of %d tokens, not %d: --scorer-gpus or "
            "--critic-tensor-parallel-size makes more",
            *(model.longest_input, plan.max_len),
        )
    encoder.max_len = min(plan.max_len, model.longest_input)
    return model
