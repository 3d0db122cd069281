"""A scorer's model on vLLM: a language model's next token, or a reward head as its pooler."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from winnow.config.models import Precision
from winnow.errors import BackendFailed, EngineDied, InputError
from winnow.model.checkpoint import read_config
from winnow.model.rope_config import config_overrides
from winnow.model.vllm.engine import Engine, local_gpu
from winnow.model.vllm.settings import Arguments
from winnow.model.weights import Weights
from winnow.scoring.base import Model, Pending, Reads
from winnow.scoring.head import HEAD_LAYERS
from winnow.scoring.pack import Input, Ints
from winnow.scoring.plan import ScorerSpec
from winnow.scoring.sizing import engine_arguments

_BATCH_TOKENS = 32768  # two batches are queued at a time: several of vLLM's steps

# From vLLM's output for a request, the values at the reads that it was for: [reads, values].
_Take = Callable[[Any], Tensor]
_Request = tuple[Ints, Any, _Take]  # the tokens, and vLLM's parameters


class VllmModel(Model):
    """`labels` are the tokens whose logits will be asked for: vLLM must know them beforehand."""

    device = torch.device("cpu")  # of the results

    def __init__(
        self, plan: ScorerSpec, precision: Precision, labels: list[int], gpus: int, memory: float
    ) -> None:
        gpu = local_gpu()
        self._plan, self._labels = plan, labels
        arguments = engine_arguments(plan, precision, gpus, memory, gpu) | _model_arguments(plan)
        self._engine = engine = Engine(arguments)
        self.vocabulary, self.context = engine.vocabulary, engine.context
        self.used = {name: v for name, v in engine.used.items() if name != "pooler_config"}
        self.longest_input = engine.context - plan.reads_words  # vLLM must draw a token after it
        self._names = map(str, itertools.count())
        self._waiting: dict[str, tuple[_Take, dict[str, Tensor]]] = {}  # and where its values go
        try:
            self.run([Input(np.arange(4), np.arange(1, 3))]).head()
        except (InputError, EngineDied) as error:
            self.close()
            raise BackendFailed(f"vLLM cannot score with it: {error}") from None

    def batch_tokens(self, memory: float) -> int:
        return _BATCH_TOKENS

    def run(self, inputs: Sequence[Input]) -> Reads:
        names: list[str] = []
        results: dict[str, Tensor] = {}
        for one in inputs:
            for ids, params, take in self._requests(one):
                names.append(next(self._names))
                self._engine.add(names[-1], ids.tolist(), params)
                self._waiting[names[-1]] = take, results
        return _VllmReads(partial(self._gather, names, results), self._labels)

    def close(self) -> None:
        self._engine.close()

    def _gather(self, names: Sequence[str], results: dict[str, Tensor]) -> Tensor:
        while len(results) < len(names):
            for output in self._engine.outputs(math.inf):
                if output.finished:
                    take, their_results = self._waiting.pop(output.request_id)
                    their_results[output.request_id] = take(output)
        return torch.cat([results[name] for name in names])

    def _requests(self, one: Input) -> Iterator[_Request]:
        if self._labels:
            yield from _label_requests(one, self._labels, forces=self._plan.readout == "critic")
        elif self._plan.reads_words:
            yield _logprob_request(one)
        else:
            yield _head_request(one, self._plan)


class _VllmReads(Pending):
    def __init__(self, wait: Callable[[], Tensor], labels: list[int]) -> None:
        self._wait, self._labels = wait, labels

    @cached_property
    def _values(self) -> Tensor:
        """[R, the head's outputs], [R, labels] of log-probabilities, or [R, 1] the next token's."""
        return self._wait()

    def head(self) -> Tensor:
        return self._values

    def label_logits(self, labels: Tensor) -> Tensor:
        return self._values[:, [self._labels.index(label) for label in labels.tolist()]]

    def logprobs(self, targets: Ints) -> Tensor:
        if not self._labels:
            return self._values[:, 0]
        columns = [self._labels.index(target) for target in targets.tolist()]
        return self._values[range(len(columns)), columns]


def _label_requests(one: Input, labels: list[int], forces: bool) -> Iterator[_Request]:
    """A request for each read, of which the prefix cache computes only what is new.

    With `forces`, one request reads a critic's "1" and what follows it, by drawing the "1".
    """
    from vllm import SamplingParams

    def take(output: Any) -> Tensor:
        tops = output.outputs[0].logprobs
        return torch.tensor([[top[label].logprob for label in labels] for top in tops])

    asking = partial(SamplingParams, logprob_token_ids=labels, **_greedy())
    if forces and len(one.reads) == 2:
        *prompt, forced = one.needed
        yield np.array(prompt), asking(max_tokens=2, allowed_token_ids=[int(forced)]), take
        return
    for read in one.reads:
        yield one.ids[: read + 1], asking(max_tokens=1), take


def _logprob_request(one: Input) -> _Request:
    from vllm import SamplingParams

    def take(output: Any) -> Tensor:
        pairs = zip((one.reads + 1).tolist(), one.ids[one.reads + 1].tolist(), strict=True)
        return torch.tensor([[output.prompt_logprobs[at][token].logprob] for at, token in pairs])

    return one.ids, SamplingParams(max_tokens=1, prompt_logprobs=0, **_greedy()), take


def _greedy() -> dict[str, Any]:
    from vllm.sampling_params import RequestOutputKind as Kind

    return {
        "temperature": 0,
        "ignore_eos": True,
        "detokenize": False,
        "output_kind": Kind.FINAL_ONLY,
    }


def _head_request(one: Input, plan: ScorerSpec) -> _Request:
    from vllm import PoolingParams

    if _task(plan) == "classify":
        params = PoolingParams(task="classify", use_activation=False)
        return one.needed, params, lambda output: output.outputs.data.float()[None]
    # vLLM gives nothing for the tokens that it finds in its prefix cache, which the last never is.
    from_end = one.reads - len(one.ids)
    params = PoolingParams(
        task="token_classify",
        use_activation=False,
        skip_reading_prefix_cache=bool(from_end[0] < -1),
    )
    return one.ids, params, lambda output: output.outputs.data[from_end].float()


def _task(plan: ScorerSpec) -> str:
    """One row for the input, or one for each token, which is all that Qwen's two layers give."""
    whole = plan.readout == "outcome" and plan.head in ("sequence", "v_head")
    return "classify" if whole else "token_classify"


def _model_arguments(plan: ScorerSpec) -> Arguments:
    """How vLLM is to build the model, whatever class its config names: that may be remote code."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    from vllm.config import PoolerConfig

    arguments: Arguments = {}
    overrides = config_overrides(plan.folder)
    family = read_config(plan.folder).get("model_type")
    if plan.head == "v_head":
        extension = "winnow.model.vllm.value_head.Extension"
        arguments |= {"load_format": "value_head", "worker_extension_cls": extension}
        if family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            overrides["architectures"] = [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[family]]
    if plan.reads_words:
        language_model = {"runner": "generate", "enable_prefix_caching": True}
        return arguments | language_model | {"hf_overrides": overrides}

    weights = Weights(plan.folder, torch.device("cpu"), torch.float32)
    if (last := HEAD_LAYERS.get(plan.head, ("score",))[-1] + ".weight") in weights:
        overrides["num_labels"] = len(weights.read(last))
    if plan.head == "two-layer" and family == "qwen2":
        kind = "Reward" if overrides["num_labels"] == 1 else "ProcessReward"
        overrides["architectures"] = [f"Qwen2For{kind}Model"]
        arguments["pooler_config"] = PoolerConfig(tok_pooling_type="ALL")  # not where a marker is
    else:
        arguments["convert"] = "classify"
    return arguments | {"runner": "pooling", "hf_overrides": overrides}
