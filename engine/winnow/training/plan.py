"""What a training process is told, and what it leaves in the work folder."""

from dataclasses import dataclass
from pathlib import Path

from winnow.config.training import DpoConfig, LaunchConfig, TrainConfig

EXAMPLES = "examples.arrow"
TRAINED = "trained"  # the last weights, or the adapter
LOSSES = "losses.json"  # written after TRAINED is whole
FAULT = "fault.txt"
WHOLE = "whole"  # marks a checkpoint that every process has finished writing


@dataclass(frozen=True)
class FitJob:
    model: Path
    work: Path
    train: TrainConfig
    dpo: DpoConfig | None
    launch: LaunchConfig
    micro_batch_size: int
    accumulation: int


def last_checkpoint(work: Path) -> Path | None:
    whole = (mark.parent for mark in work.glob(f"checkpoint-*/{WHOLE}"))
    return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)
