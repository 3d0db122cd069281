"""What a training process is told, and what it leaves in the work folder."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from winnow.config.training import DpoConfig, TrainConfig

EXAMPLES = "examples.arrow"
TRAINED = "trained"  # the last weights, or the adapter
LOSSES = "losses.json"  # written after TRAINED is whole
FAULT = "fault.txt"
WHOLE = "whole"  # marks a checkpoint that every process has finished writing


@dataclass(frozen=True)
class FitJob:
    model: str  # a local folder
    work: str
    train: TrainConfig
    dpo: DpoConfig | None
    micro_batch_size: int
    accumulation: int
    save_steps: int
    mixed_precision: str

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = json.loads(text)
        values["train"] = TrainConfig(**values["train"])
        values["dpo"] = values["dpo"] and DpoConfig(**values["dpo"])
        return cls(**values)


def last_checkpoint(work: Path) -> Path | None:
    whole = (mark.parent for mark in work.glob(f"checkpoint-*/{WHOLE}"))
    return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)
