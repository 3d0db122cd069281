"""The scorer and the native sampler as wholes, on two layers of random weights of the real widths.

Each is held to a teacher-forced pass on the float32 twins, with torch's own attention.
"""

import time
import zlib
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from winnow.config.models import Precision
from winnow.config.sampling import DraftMode
from winnow.model.backbone import Backbone
from winnow.model.selftest import SPEED, WHOLE, Result
from winnow.model.weights import Weights
from winnow.sampling.native.capacity import MOST_SLOTS, Capacity, DraftView, cache_dtype
from winnow.sampling.native.decoder import Decoder
from winnow.sampling.native.graphs import gpu_seconds
from winnow.sampling.native.pages import pages_for
from winnow.sampling.native.runner import Runner
from winnow.sampling.native.slots import Sample
from winnow.sampling.text import Resolved
from winnow.scoring.pack import Input
from winnow.scoring.packed import run_packed
from winnow.trials.base import Setting, Trial, judged
from winnow_kernels.logprob import token_logprobs
from winnow_kernels.switches import twins_only

_LAYERS = 2
_SIBLINGS = 32
_STEPS = 8
_VIEW = DraftView(chosen=2, latest=1)  # so that a draft pass reads only a part of a short prompt
# The root mean square error of a sequence's log-probabilities. A wrong attention gives about 1.
_ALLOWED = {torch.float32: 0.01, torch.float16: 0.02, torch.bfloat16: 0.1}
_ALLOWED_IN_FP8 = 0.5
_TIMED_PROMPT = 500
_SANE_SHARE = 0.25  # of the roofline; below it, vLLM is likely to be faster
_LAUNCH_SECONDS = 1e-3  # of a step, however small the model


class _RandomWeights(Weights):
    """The same numbers in every type, scaled so that each part of a layer matters to the result."""

    def read(self, name: str, *shape: int) -> Tensor:
        generator = torch.Generator(self._device).manual_seed(zlib.crc32(name.encode()))
        values = torch.randn(shape, generator=generator, device=self._device, dtype=torch.bfloat16)
        values *= shape[1] ** -0.5 if len(shape) == 2 else 0.1
        return values.add_("norm" in name).to(self.dtype)

    def read_fp8(self, name: str, rows: int, columns: int) -> None:
        return None


def trials(setting: Setting) -> Iterator[Trial]:
    if setting.subject.part == "scorer":
        yield WHOLE["scorer"], partial(_scorer, setting)
        return
    sampler = _Sampler(setting)
    yield WHOLE["sampler"], sampler.agreement
    if setting.device.type == "cuda":
        yield SPEED, sampler.speed


def _backbone(setting: Setting, exact: bool = False) -> Backbone:
    subject = setting.subject
    dtype: Any = "float32" if exact else subject.dtype
    precision = Precision(dtype=dtype, quantization=None if exact else subject.quantization)
    folder = Path(subject.folder)
    return Backbone(folder, precision, setting.device, layers=_LAYERS, source=_RandomWeights)


def _allowed(setting: Setting, backbone: Backbone) -> float:
    return _ALLOWED_IN_FP8 if backbone.fp8 or setting.subject.fp8_cache else _ALLOWED[setting.dtype]


def _errors(exact: Backbone, sequences: np.ndarray, logprobs: np.ndarray) -> Tensor:
    """For sequences of one length, with the log-probabilities of their last tokens."""
    length, read, device = sequences.shape[1] - 1, logprobs.shape[1], exact.device
    back = torch.arange(length, device=device)[:, None] - torch.arange(length, device=device)

    def attend(layer: int, *qkv: Tensor) -> Tensor:
        visible = (back >= 0) & (back < (exact.shape.windows[layer] or length))
        q, k, v = (x.unflatten(0, (-1, length)).transpose(1, 2) for x in qkv)
        out = scaled_dot_product_attention(q, k, v, visible, enable_gqa=True)
        return out.transpose(1, 2).flatten(0, 1)

    expected = []
    torch.set_float32_matmul_precision("high")  # a tenth of the time, at a hundredth of the errors
    with twins_only():
        for ids in torch.from_numpy(sequences).to(device).split(max(4096 // length, 1)):
            positions = torch.arange(length, device=device).repeat(len(ids))
            hidden = exact.forward(ids[:, :-1].flatten(), positions, attend)
            last = hidden.unflatten(0, (-1, length))[:, -read:].flatten(0, 1)
            expected.append(token_logprobs(last, exact.lm_head, ids[:, -read:].flatten()))
    torch.set_float32_matmul_precision("highest")
    return (
        (torch.cat(expected).view(-1, read).cpu() - torch.from_numpy(logprobs))
        .square()
        .mean(1)
        .sqrt()
    )


def _scorer(setting: Setting) -> Result:
    """Two problems under one rubric, with candidates that part ways at different tokens."""
    (count, length), read = setting.sized((24, 300), (4, 24)), 8
    length = min(length, setting.shape.short_context or setting.shape.max_positions)
    sequences = np.random.default_rng(0).integers(setting.shape.vocabulary, size=(count, length))
    sequences[:, : length // 4] = sequences[0, : length // 4]
    for row in range(2, count):
        shared = length // 2 + row
        sequences[row, :shared] = sequences[row % 2, :shared]
    backbone, reads = _backbone(setting), np.arange(length - read - 1, length - 1)
    rows = run_packed(backbone, backbone.lm_head, [Input(ids, reads) for ids in sequences])
    found = rows.logprobs(sequences[:, -read:].flatten()).view(count, read).cpu().numpy()
    return judged(
        _errors(_backbone(setting, exact=True), sequences, found), _allowed(setting, backbone)
    )


class _Sampler:
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._random = np.random.default_rng(0)
        roomy = setting.device.type == "cuda" and torch.cuda.mem_get_info()[0] > 24 << 30
        self._full = slots = setting.sized(MOST_SLOTS if roomy else 1024, 3)
        self._context = min(_TIMED_PROMPT + 8 * _STEPS, setting.shape.max_positions)
        pages = 10 * slots + (slots // _SIBLINGS + 1) * pages_for(self._context)
        self._capacity = Capacity(
            slots, pages, setting.sized(_STEPS, 2), 16384, setting.sized((8, slots), ()), _VIEW
        )

    def agreement(self) -> Result:
        """At 8 rows and at full size, with filters, and with both kinds of drafts.

        The n-grams draft a text that they have seen. A draft pass's rough keys and values would
        show in the log-probabilities if the full pass left any of them in the cache.
        """
        setting, exact = self._setting, _backbone(self._setting, exact=True)
        few, tokens = setting.sized((8, 12), (2, 3))
        again = self._samples(few, 21, tokens, Resolved(0.0, 1.0, 0, 0.0, tokens))
        beyond_view = min(_VIEW.tokens, self._context - tokens)
        runs: list[tuple[list[Sample], DraftMode]] = [
            (self._samples(self._full, 21, tokens, Resolved(1.0, 1.0, 0, 0.0, tokens)), "off"),
            (self._samples(few, 21, tokens, Resolved(0.8, 0.9, 50, 0.0, tokens)), "off"),
            (again, "off"),
            ([Sample(s.prompt, s.prompt_key, s.seed, s.sampling, s.limit) for s in again], "on"),
            (
                self._samples(few // 2, beyond_view, tokens, Resolved(0.8, 0.9, 50, 0.0, tokens)),
                "self",
            ),
        ]
        errors = []
        for samples, draft in runs:
            decoder = self._start(samples, draft)
            while decoder.busy:
                decoder.poll()
                decoder.launch()
            if any(len(sample.tokens) != tokens for sample in samples):
                return Result("failed", "a sample ended early, as when its logits are NaN")
            sequences = np.array([s.prompt + s.tokens.tolist() for s in samples])
            errors.append(_errors(exact, sequences, np.stack([s.logprobs for s in samples])))
        return judged(torch.cat(errors), _allowed(setting, self._backbone))

    def speed(self) -> Result:
        """A full batch's step, beside what its matrix products and its cache's bytes alone take."""
        setting, prompt = self._setting, max(self._context - 8 * _STEPS, 2)
        decoder = self._start(
            self._samples(self._full, prompt, 4 * _STEPS, Resolved(1.0, 1.0, 0, 0.0, 1)), "off"
        )
        times = []
        while decoder.busy:
            decoder.poll()
            began = time.perf_counter()
            decoder.launch()
            torch.cuda.synchronize()
            times += [(time.perf_counter() - began) / _STEPS] * decoder.busy
        square = setting.randn(4096, 4096)
        rate = 2 * 4096**3 / gpu_seconds(lambda: square @ square, repeats=5)
        large = square.repeat(8, 1)
        bandwidth = 2 * large.nbytes / gpu_seconds(large.clone, repeats=5)
        shape, itemsize = (
            setting.shape,
            cache_dtype(self._backbone, setting.subject.fp8_cache).itemsize,
        )
        widths = 2 * (shape.heads + shape.kv_heads) * shape.head_dim + 3 * shape.mlp
        products = 2 * shape.hidden * (_LAYERS * widths + shape.vocabulary)
        cache = _LAYERS * 2 * shape.kv_heads * shape.head_dim * itemsize * prompt
        share = (self._full * (products / rate + cache / bandwidth) + _LAUNCH_SECONDS) / min(times)
        # Another program may have been using the GPU, so a slow result is not remembered.
        detail = (
            f"a full step reaches {share:.0%} of the GPU's peak speed, where at least "
            f"{_SANE_SHARE:.0%} is expected"
        )
        return Result("passed" if share >= _SANE_SHARE else "unknown", detail)

    def _samples(self, count: int, prompt: int, tokens: int, sampling: Resolved) -> list[Sample]:
        size = (count // _SIBLINGS + 2, prompt)
        prompts = self._random.integers(self._setting.shape.vocabulary, size=size)
        own = (prompts[index * len(prompts) // count] for index in range(count))
        return [
            Sample(p.tolist(), p.tobytes(), seed, sampling, tokens) for seed, p in enumerate(own)
        ]

    def _start(self, samples: list[Sample], draft: DraftMode) -> Decoder:
        decoder = Decoder(self._runner, self._capacity, draft)
        decoder.scheduler.waiting += samples
        decoder.launch()
        return decoder

    @cached_property
    def _backbone(self) -> Backbone:
        return _backbone(self._setting)

    @cached_property
    def _runner(self) -> Runner:
        fp8_cache = self._setting.subject.fp8_cache
        return Runner(
            self._backbone, self._capacity, self._context, (), drafts="both", fp8_cache=fp8_cache
        )
