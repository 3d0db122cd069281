"""Any architecture, on transformers: one input at a time, with nothing shared."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

from winnow.config.models import Precision
from winnow.errors import InputError
from winnow.model.checkpoint import read_config
from winnow.model.rope_config import config_overrides
from winnow.model.weights import resolve_dtype
from winnow.scoring.base import Model, Reads, upload
from winnow.scoring.head import RewardHead
from winnow.scoring.pack import Input, Ints
from winnow.scoring.plan import ScorerSpec


class TransformersModel(Model):
    def __init__(self, plan: ScorerSpec, precision: Precision, device: torch.device) -> None:
        self.device = device
        dtype, self._head = resolve_dtype(precision, device), None
        own_code = "auto_map" in read_config(plan.folder)
        if plan.reads_words:
            kind = "AutoModelForCausalLM"
        elif plan.head == "token":
            kind = "AutoModelForTokenClassification"
        elif plan.head == "sequence" and plan.readout == "outcome" and not own_code:
            kind = "AutoModelForSequenceClassification"
        else:
            kind, self._head = "AutoModel", RewardHead(plan, device, dtype)
        self._model = _load(plan, kind, dtype, own_code).to(device).eval()
        self._model.config.use_cache = False
        self._keeps_logits = "logits_to_keep" in inspect.signature(self._model.forward).parameters
        self.vocabulary: int = self._model.get_input_embeddings().weight.shape[0]

    def batch_tokens(self, memory: float) -> int:
        return 1  # so each input runs alone: its logits can take gigabytes

    def run(self, inputs: Sequence[Input]) -> Reads:
        return _Logits(torch.cat([self._outputs(one).float() for one in inputs]))

    def _outputs(self, one: Input) -> Tensor:
        ids, reads = upload(one.ids, self.device)[None], upload(one.reads, self.device)
        if self._head is not None:
            return self._head(self._model(ids).last_hidden_state[0, reads])
        only_reads = {"logits_to_keep": reads} if self._keeps_logits else {}
        logits: Tensor = self._model(ids, **only_reads).logits
        if only_reads:
            return logits[0]
        return logits if logits.dim() == 2 else logits[0, reads]  # a classifier picks its own row


@dataclass(frozen=True)
class _Logits:
    logits: Tensor  # [R, the vocabulary or the head's outputs]

    def head(self) -> Tensor:
        return self.logits

    def label_logits(self, labels: Tensor) -> Tensor:
        return self.logits[:, labels]

    def logprobs(self, targets: Ints) -> Tensor:
        chosen = self.logits.gather(1, upload(targets, self.logits.device)[:, None])
        return chosen[:, 0] - self.logits.logsumexp(1)


def _load(plan: ScorerSpec, kind: str, dtype: torch.dtype, own_code: bool) -> Any:
    transformers.logging.disable_progress_bar()
    try:
        model, report = getattr(transformers, kind).from_pretrained(
            plan.folder,
            dtype=dtype,
            trust_remote_code=False,
            output_loading_info=True,
            **config_overrides(plan.folder),
        )
    except (ValueError, OSError, ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        if "trust_remote_code" in str(error):
            cause = "it needs its own code, which winnow never runs"
        raise InputError(f"{plan.folder}: transformers cannot load it: {cause}") from None
    # transformers would fill the one with random numbers, and leave out the other.
    if report["missing_keys"]:
        raise InputError(f"{plan.folder}: the weights have no {min(report['missing_keys'])}")
    unused = [
        k for k in report["unexpected_keys"] if not k.startswith(("score.", "v_head.", "lm_head."))
    ]
    if unused and own_code:
        raise InputError(
            f"{plan.folder}: {min(unused)} needs the model's own code, which winnow never runs"
        )
    return model
