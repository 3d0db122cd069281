"""Our own decode loop, built for many samples of few prompts. Importing it loads no torch."""

from typing import TYPE_CHECKING, Any

from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.model import checkpoint, shape

if TYPE_CHECKING:
    from winnow.sampling.native.sampler import NativeSampler

__all__ = ["NativeSampler", "unsupported"]


def unsupported(engine: EngineConfig, precision: Precision) -> str | None:
    """Why the native sampler cannot run this model with these settings, or None if it can."""
    if engine.tensor_parallel_size > 1:
        return "it runs on one GPU, and --tensor-parallel-size asks for more"
    if engine.engine_args:
        return "--engine-args are for vLLM"
    folder = checkpoint.locate(engine.model or "")
    classes = checkpoint.read_config(folder).get("architectures") or ()
    if other := [name for name in classes if not name.endswith(("ForCausalLM", "LMHeadModel"))]:
        return f"{other[0]} is not a plain language model"
    return shape.unsupported(folder)


def __getattr__(name: str) -> Any:
    if name != "NativeSampler":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from winnow.sampling.native.sampler import NativeSampler

    return NativeSampler
