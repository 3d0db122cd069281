"""The scoring loop: tokenise and pack one batch while the device runs the one before."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from winnow.records import Failure, Score
from winnow.scoring.base import Model, Pending
from winnow.scoring.encoder import Encoder
from winnow.scoring.formats import Solution
from winnow.scoring.pack import Input, shared_length
from winnow.scoring.plan import ScorerSpec
from winnow.scoring.readouts import make_readout
from winnow_kernels.switches import twins_only

_log = logging.getLogger(__name__)

_ENCODED_AT_ONCE = 64  # enough for the tokenizer's threads, and about a batch on a GPU
_MOST_INPUTS = 2048  # attention's tables grow with the inputs, however few new tokens they add

_Batch = dict[int, Input]  # by the item's place
_Results = dict[int, Score | Failure]


@dataclass(frozen=True)
class _Running:
    batch: _Batch
    values: Callable[[], Tensor]  # waits for them, and gives them on the host


class OnePass:
    def __init__(self, plan: ScorerSpec, encoder: Encoder, model: Model, batch_tokens: int) -> None:
        self.model, self.batch_tokens, self._encoder = model, batch_tokens, encoder
        self._readout = make_readout(plan, encoder, model.device)

    @torch.inference_mode()
    def score(self, items: Sequence[Solution]) -> list[Score | Failure]:
        """Items that share a prefix should be neighbours."""
        results: _Results = {}
        running: list[_Running] = []
        for batch in self._batches(items, results):
            started = self._start(batch, results)
            self._finish(running, results)
            running = started
        self._finish(running, results)
        return [results[place] for place in range(len(items))]

    def _inputs(self, items: Sequence[Solution], results: _Results) -> Iterator[tuple[int, Input]]:
        for start in range(0, len(items), _ENCODED_AT_ONCE):
            encoded = self._encoder.encode(items[start : start + _ENCODED_AT_ONCE])
            for place, one in enumerate(encoded, start):
                if isinstance(one, Failure):
                    results[place] = one
                elif one.ids.max() >= self.model.vocabulary:  # it would end a GPU's process
                    results[place] = Failure("error", f"the model has no token {one.ids.max()}")
                else:
                    yield place, one

    def _batches(self, items: Sequence[Solution], results: _Results) -> Iterator[_Batch]:
        """An input costs the tokens that it does not share with the one before it."""
        batch: _Batch = {}
        tokens, previous = 0, np.empty(0, np.int64)
        for place, one in self._inputs(items, results):
            ids = one.needed
            tokens += len(ids) - shared_length(previous, ids)
            if batch and (tokens > self.batch_tokens or len(batch) == _MOST_INPUTS):
                yield batch
                batch, tokens = {}, len(ids)
            batch[place], previous = one, ids
        if batch:
            yield batch

    def _start(self, batch: _Batch, results: _Results) -> list[_Running]:
        try:
            return [self._queue(batch)]
        except (MemoryError, RuntimeError) as error:
            if not _out_of_memory(error):
                raise
        torch.cuda.empty_cache()  # only now has the traceback let go of the batch's tensors
        places = list(batch)
        if len(places) == 1:
            message = f"out of memory on one input of {len(batch[places[0]].ids)} tokens"
            results[places[0]] = Failure("out_of_memory", message)
            return []
        tokens = sum(len(one.ids) for one in batch.values())
        self.batch_tokens = max(1, min(self.batch_tokens, tokens) // 2)
        _log.warning("the scorer ran out of memory: batches now hold %d tokens", self.batch_tokens)
        halves = places[: len(places) // 2], places[len(places) // 2 :]
        return [r for half in halves for r in self._start({p: batch[p] for p in half}, results)]

    def _queue(self, batch: _Batch) -> _Running:
        inputs = list(batch.values())
        with twins_only() if self.model.kernels_failed else nullcontext():
            rows = self.model.run(inputs)
            if isinstance(rows, Pending):
                return _Running(batch, lambda: self._readout.read(rows, inputs))
            return _Running(batch, _download(self._readout.read(rows, inputs)))

    def _finish(self, running: Sequence[_Running], results: _Results) -> None:
        for one in running:
            values = one.values().double().numpy()
            with np.errstate(all="ignore"):
                scores = self._readout.scores(values, list(one.batch.values()))
            for (place, given), score in zip(one.batch.items(), scores, strict=True):
                if all(map(math.isfinite, (score.value, *(score.steps or ())))):
                    results[place] = replace(
                        score, tokens=len(given.ids), truncated=given.truncated
                    )
                else:
                    message = "the model's output is not a number: try another --dtype"
                    results[place] = Failure("not_finite", message)


def _download(values: Tensor) -> Callable[[], Tensor]:
    """Queue a copy to the host. What this returns waits for it."""
    if not values.is_cuda:
        return lambda: values
    copy, done = values.to("cpu", non_blocking=True), torch.cuda.Event()
    done.record(torch.cuda.current_stream(values.device))

    def wait() -> Tensor:
        done.synchronize()
        return copy

    return wait


def _out_of_memory(error: Exception) -> bool:
    """On a CPU, and inside cuBLAS, it is a plain RuntimeError."""
    signs = ("can't allocate memory", "not enough memory", "out of memory", "ALLOC_FAILED")
    typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return typed or any(sign in str(error) for sign in signs)
