"""Lets vLLM load a checkpoint with TRL's value head, whose tensors it has no place for.

Only vLLM's workers import this, as their `worker_extension_cls`.
"""

from collections.abc import Iterator
from copy import copy
from typing import Any

from vllm.model_executor.model_loader import DefaultModelLoader, register_model_loader

_VALUE_HEAD = "v_head.summary."


class Extension:
    """Adds nothing to a worker: importing it registers the loader."""


@register_model_loader("value_head")
class _Loader(DefaultModelLoader):  # type: ignore[misc]
    """The value head becomes a classifier's `score`. A language model leaves it out."""

    def __init__(self, load_config: Any) -> None:
        load_config = copy(load_config)
        load_config.load_format = "hf"
        super().__init__(load_config)

    def get_all_weights(self, model_config: Any, model: Any) -> Iterator[tuple[str, Any]]:
        for name, tensor in super().get_all_weights(model_config, model):
            name = name.removeprefix("pretrained_model.")
            if not name.startswith(_VALUE_HEAD):
                yield name, tensor
            elif model_config.runner_type == "pooling":
                yield name.replace(_VALUE_HEAD, "score."), tensor
