"""Sampling on transformers' own forward pass: any decoder, with or without a GPU."""

import inspect
import time
from collections import deque
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.errors import InputError
from winnow.model.checkpoint import locate
from winnow.model.rope_config import config_overrides
from winnow.model.tokenizer import NEEDS_TRUST
from winnow.records import Candidate, Failure, Key
from winnow.sampling.text import Prompt, Prompts, Reply, Resolved
from winnow.stages import Request, SamplerInfo
from winnow.top_logprobs import pack

_PREFILL_TOKENS = 8192
_MOST_BATCHES = 4


@dataclass
class _Batch:
    """Replies that started together. They share a left-padded cache, and leave it as they end."""

    replies: list[Reply]
    generators: list[torch.Generator]
    cache: Any
    mask: torch.Tensor  # [reply, token]
    logits: torch.Tensor  # [reply, vocabulary], for the next token


class TransformersSampler:
    def __init__(self, engine: EngineConfig, precision: Precision) -> None:
        folder = locate(str(engine.model))
        self._prompts = Prompts(folder, engine)
        self._model = _load(folder, precision, engine.trust_remote_code)
        self._device = self._model.device
        self._arguments = set(inspect.signature(self._model.forward).parameters)
        self._cache_name = "cache" if "cache" in self._arguments else "past_key_values"  # renamed
        if self._cache_name not in self._arguments:
            raise InputError(f"{engine.model} keeps no attention cache: it needs --backend vllm")
        slots = engine.max_num_seqs or (32 if self._device.type == "cpu" else 128)
        dtype = str(self._model.dtype).removeprefix("torch.")
        used = {"dtype": dtype, "max_model_len": self._prompts.context, "max_num_seqs": slots}
        self.info = SamplerInfo("transformers", slots, used, None, self._count_tokens)
        self._waiting: deque[Reply] = deque()
        self._batches: list[_Batch] = []
        self._done: list[Candidate | Failure] = []

    def submit(self, requests: Sequence[Request]) -> None:
        for request in requests:
            prompt = self._prompts.prepare(request)
            if not isinstance(prompt, Prompt):
                self._done += prompt
                continue
            replies = [Reply(prompt, draw) for draw in request.draws]
            self._waiting += (reply for reply in replies if not reply.finish_reason)
            self._done += (reply.candidate() for reply in replies if reply.finish_reason)

    @torch.inference_mode()
    def collect(self, timeout: float) -> list[Candidate | Failure]:
        deadline = time.monotonic() + timeout
        while self._waiting or self._batches:
            if replies := self._admit():
                self._batches.append(self._prefill(replies))
            self._batches = [batch for batch in self._batches if self._step(batch)]
            if time.monotonic() >= deadline:
                break
        done, self._done = self._done, []
        return done

    def cancel(self, keys: Collection[Key]) -> None:
        keys = set(keys)
        for reply in (*self._waiting, *self._running()):
            if reply.key in keys:
                reply.finish_reason = "cancelled"
                self._done.append(reply.candidate())
        self._waiting = deque(reply for reply in self._waiting if not reply.finish_reason)

    def so_far(self) -> list[Candidate]:
        return [reply.so_far() for reply in self._running() if reply.prompt.request.stream]

    def unfinished(self, keys: Set[Key]) -> list[Candidate]:
        return [reply.unfinished() for reply in self._running() if reply.key in keys]

    def close(self) -> None:
        self._waiting.clear()
        self._batches, self._model = [], None

    def _count_tokens(self) -> int:
        return sum(len(reply.ids) for reply in self._running())

    def _running(self) -> list[Reply]:
        return [r for batch in self._batches for r in batch.replies if not r.finish_reason]

    def _admit(self) -> list[Reply]:
        """The next batch. Each batch costs a pass over the weights, so a few slots start none."""
        free = self.info.slots - len(self._running())
        worthwhile = min(len(self._waiting), (self.info.slots + 1) // 2)
        if free < worthwhile or len(self._batches) >= _MOST_BATCHES:
            return []
        replies: list[Reply] = []
        starts: set[tuple[int, ...]] = set()
        while self._waiting and len(replies) < free:
            starts.add(_start(self._waiting[0]))
            if len(starts) > 1 and len(starts) * max(map(len, starts)) > _PREFILL_TOKENS:
                break
            replies.append(self._waiting.popleft())
        return replies

    def _prefill(self, replies: list[Reply]) -> _Batch:
        """Compute each prompt once, and copy its cache for each of its replies."""
        starts = list(dict.fromkeys(map(_start, replies)))
        width = max(map(len, starts))
        padded = self._tensor([(-1,) * (width - len(ids)) + ids for ids in starts])
        mask = (padded >= 0).long()
        logits, cache = self._forward(padded.clamp(min=0), mask, None)
        rows = self._tensor([starts.index(_start(reply)) for reply in replies])
        cache.reorder_cache(rows)
        generators = [torch.Generator(self._device).manual_seed(r.draw.seed) for r in replies]
        for reply, generator in zip(replies, generators, strict=True):
            for _ in reply.ids:  # so that a continued sample is the one that was never cut off
                _noise(logits[0], generator)
        return _Batch(replies, generators, cache, mask[rows], logits[rows])

    def _step(self, batch: _Batch) -> bool:
        """Give each reply one more token; False when none is left."""
        going = [row for row in range(len(batch.replies)) if self._advance(batch, row)]
        if not going:
            return False
        if len(going) < len(batch.replies):
            rows = self._tensor(going)
            batch.cache.reorder_cache(rows)
            batch.mask = batch.mask[rows]
            batch.replies = [batch.replies[row] for row in going]
            batch.generators = [batch.generators[row] for row in going]
        batch.mask = torch.nn.functional.pad(batch.mask, (0, 1), value=1)
        last = self._tensor([reply.ids[-1:] for reply in batch.replies])
        batch.logits, batch.cache = self._forward(last, batch.mask, batch.cache)
        return True

    def _advance(self, batch: _Batch, row: int) -> bool:
        reply, logits = batch.replies[row], batch.logits[row]
        if reply.finish_reason:
            return False
        if not (total := logits.logsumexp(0)).isfinite():
            message = "the model's logits are not finite: try another --dtype"
            self._done.append(Failure("error", message, *reply.key))
            return False
        token = pick_token(penalise(logits, reply), reply.prompt.sampling, batch.generators[row])
        if forced := reply.forced():
            ended = reply.force(forced[:1])
        else:
            top = logits.topk(reply.top_count)
            tops = pack(zip(top.indices.tolist(), (top.values - total).tolist(), strict=True))
            ended = reply.extend([token], [float(logits[token] - total)], tops)
        if ended:
            self._done.append(reply.candidate())
        return not ended

    def _forward(
        self, ids: torch.Tensor, mask: torch.Tensor, cache: Any
    ) -> tuple[torch.Tensor, Any]:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": 1, self._cache_name: cache}
        output = self._model(
            input_ids=ids,
            attention_mask=mask,
            use_cache=True,
            **{name: value for name, value in optional.items() if name in self._arguments},
        )
        return output.logits[:, -1].float(), output[self._cache_name]

    def _tensor(self, values: Sequence[Any]) -> torch.Tensor:
        return torch.tensor(values, device=self._device)


def _start(reply: Reply) -> tuple[int, ...]:
    return *reply.prompt.ids, *reply.ids


def penalise(logits: torch.Tensor, reply: Reply) -> torch.Tensor:
    sampling = reply.prompt.sampling
    if not sampling.penalised:
        return logits

    def uses(ids: list[int]) -> torch.Tensor:
        tokens = torch.tensor(ids, dtype=torch.long, device=logits.device)
        return tokens.bincount(minlength=len(logits))

    in_reply, penalty = uses(reply.ids), sampling.repetition_penalty
    repeated = torch.where(logits > 0, logits / penalty, logits * penalty)
    logits = torch.where(in_reply + uses(reply.prompt.ids) > 0, repeated, logits)
    return (
        logits - sampling.frequency_penalty * in_reply - sampling.presence_penalty * (in_reply > 0)
    )


def pick_token(logits: torch.Tensor, sampling: Resolved, generator: torch.Generator) -> int:
    """One token, by the Gumbel trick: unlike a walk along the cumulative sum, it is all but
    deaf to the rounding that a sample's neighbours cause."""
    if sampling.temperature == 0:
        return int(logits.argmax())
    weights = ((logits - logits.max()) / max(sampling.temperature, 1e-6)).exp()  # the top is 1
    if sampling.min_p:
        weights[weights < sampling.min_p] = 0
    if 0 < sampling.top_k < len(weights):
        weights[weights < weights.topk(sampling.top_k).values[-1]] = 0
    if sampling.top_p < 1:
        ranked = weights.sort(descending=True).values
        sums = ranked.cumsum(0)
        weights[weights < ranked[(sums < sampling.top_p * sums[-1]).sum()]] = 0
    return int((weights / _noise(weights, generator).clamp(min=1e-30)).argmax())


def _noise(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.empty_like(like).exponential_(generator=generator)


def _load(folder: Path, precision: Precision, trusted: bool) -> Any:
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    on_gpu = torch.cuda.is_available()
    dtype = precision.dtype
    if dtype == "auto" and on_gpu:
        dtype = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    try:
        model, loaded = AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=torch.float32 if dtype == "auto" else getattr(torch, dtype),
            trust_remote_code=trusted,
            output_loading_info=True,
            **config_overrides(folder),
        )
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        if "trust_remote_code" in str(error):
            cause = NEEDS_TRUST
        raise InputError(f"{folder}: transformers cannot load this model: {cause}") from None
    if loaded["missing_keys"]:  # transformers would fill them with random numbers
        raise InputError(f"{folder} cannot write text: it lacks {min(loaded['missing_keys'])}")
    return model.to("cuda" if on_gpu else "cpu").eval()
