"""What the read-outs need of a model, whether our backbone, vLLM or transformers runs it."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from winnow.scoring.pack import Input, Ints


class Reads(Protocol):
    """A model's state at each read of each input in turn: R in all. Results are float32."""

    def head(self) -> Tensor:
        """[R, 1 or 2] the outputs of the reward head."""

    def label_logits(self, labels: Tensor) -> Tensor:
        """[R, labels] the logits of a few tokens, up to a constant for each read."""

    def logprobs(self, targets: Ints) -> Tensor:
        """[R] the log-probability of one token at each read."""


class Pending:
    """Marks `Reads` that another process is still computing: reading them waits for it."""


class Model(Protocol):
    device: torch.device
    vocabulary: int
    kernels_failed: bool = False  # in their self-test, so that only torch code may score

    def batch_tokens(self, memory: float) -> int:
        """How many tokens to run at once, within that share of a GPU's memory."""

    def run(self, inputs: Sequence[Input]) -> Reads:
        """On a GPU, this returns once the work is queued."""


def upload(values: Ints, device: torch.device) -> Tensor:
    """A copy that waits for nothing: from unpinned memory it would wait for the running batch."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
