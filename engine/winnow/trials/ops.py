"""Every way of every op against its twin in float32, at the model's widths.

Ops come before those that are built on them, so that a fault is blamed on one path alone.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from winnow.model.selftest import Result
from winnow.sampling.native.draft_policy import NGRAM_DEPTH, SELF_DEPTH
from winnow.sampling.native.pages import PAGE, pages_for
from winnow.trials.base import Setting, Trial, judged
from winnow_kernels import (
    cutoffs,
    fp8,
    label_head,
    linear_swiglu,
    logprob,
    ngrams,
    norm,
    paged_attention,
    project_sample,
    rotary,
    sample,
    segments,
    swiglu,
    tree_attention,
)
from winnow_kernels.switches import twins_only
from winnow_kernels.tree import TreeLayout

# The most that a value may be off, as a share of its own size plus its row's typical size.
_ROUNDING = {torch.float32: 1e-3, torch.float16: 0.01, torch.bfloat16: 0.06}
_FP8_ROUNDING = 0.3
_EXACT = 0.01  # an absolute difference, where the inputs leave nothing to round
# Of the samples in a pass that verifies the model's own drafts. A long one is added last.
_VERIFIED_LENGTHS, _VERIFIED_ROWS = [16, 0, 66], [SELF_DEPTH + 1, 0, 1, 9]


class Case(NamedTuple):
    ways: Mapping[str, Callable[[], Any]]
    twin: Callable[[], Any]
    allowed: float
    absolute: bool = False


def trials(setting: Setting) -> Iterator[Trial]:
    for op, make_cases in _ops(setting).items():
        torch.manual_seed(0)
        cases = list(make_cases(setting))
        for way in dict.fromkeys(way for case in cases for way in case.ways):
            yield f"{op}: {way}", partial(_try, way, cases)


def _ops(setting: Setting) -> dict[str, Callable[[Setting], Iterator[Case]]]:
    found = {"norm": _norm, "rotary": _rotary, "SwiGLU": _swiglu, tree_attention.OP: _tree}
    if setting.subject.quantization:
        found |= {"norm to FP8": _norm_fp8, "SwiGLU to FP8": _swiglu_fp8}
        found |= {"quantise to FP8": _quantize, "FP8 product": _fp8_product}
    else:
        found[linear_swiglu.OP] = _linear_swiglu
    if setting.subject.part == "scorer":
        return found | {"label head": _labels, logprob.OP: _logprobs, "segments": _segments}
    found |= {paged_attention.OP: _paged, paged_attention.SCORING_OP: _page_scores}
    found |= {"cutoffs": _cutoffs, "sample": _sample}
    return found | {project_sample.OP: _project, "n-gram lookup": _lookup, "drafts": _drafts}


def _try(way: str, cases: Sequence[Case]) -> Result:
    results = []
    for case in (case for case in cases if way in case.ways):
        with _poisoned_memory():
            found = _rows(case.ways[way]())
        with twins_only():
            expected = _rows(case.twin())
        errors = torch.cat(
            [_errors(*pair, case.absolute) for pair in zip(found, expected, strict=True)]
        )
        results.append(
            (float(errors.nan_to_num(torch.inf).max()) / case.allowed, judged(errors, case.allowed))
        )
    return max(results)[1]


@contextmanager
def _poisoned_memory() -> Iterator[None]:
    """New tensors are filled with NaN: else what a kernel skips could hold an earlier result."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _rows(result: Any) -> list[Tensor]:
    """Each tensor of a result, as [rows, values]."""
    if isinstance(result, fp8.Quantized):
        return [result.dequantize()]
    if isinstance(result, Tensor):
        return [result.reshape(len(result), -1)]
    return [rows for part in result for rows in _rows(part)]


def _errors(found: Tensor, expected: Tensor, absolute: bool) -> Tensor:
    if not expected.is_floating_point():
        return torch.where((found == expected).all(1), 0.0, torch.inf)
    found, expected = found.float(), expected.float()
    errors = torch.where(found == expected, 0.0, (found - expected).abs())  # infinities may agree
    if not absolute:
        errors /= expected.abs() + expected.square().mean(1, keepdim=True).sqrt() + 1e-12
    return errors.amax(1)


def _exact(*inputs: Any) -> list[Any]:
    return [x.float() if isinstance(x, Tensor) and x.is_floating_point() else x for x in inputs]


def _one_way(
    kernel: Callable[..., Any], twin: Callable[..., Any], allowed: float, *inputs: Any
) -> Case:
    return Case({"triton": partial(kernel, *inputs)}, lambda: twin(*_exact(*inputs)), allowed)


def _row_counts(setting: Setting) -> tuple[int, int]:
    """For the flat tiles and for the tall ones, and a multiple of neither."""
    return setting.sized((7, 333), (3, 35))


def _norm_inputs(setting: Setting) -> Iterator[tuple[Any, ...]]:
    width, rows = setting.shape.hidden, _row_counts(setting)[0]
    for residual in (None, setting.randn(rows, width)):
        yield setting.randn(rows, width), residual, setting.randn(width), setting.shape.norm_eps


def _norm(setting: Setting) -> Iterator[Case]:
    allowed = _ROUNDING[setting.dtype]
    for inputs in _norm_inputs(setting):
        yield _one_way(norm.add_rms_norm_triton, norm.add_rms_norm_torch, allowed, *inputs)


def _norm_fp8(setting: Setting) -> Iterator[Case]:
    for inputs in _norm_inputs(setting):
        yield _one_way(
            norm.add_rms_norm_fp8_triton, norm.add_rms_norm_torch, _FP8_ROUNDING, *inputs
        )


def _gate_up(setting: Setting) -> Tensor:
    return setting.randn(_row_counts(setting)[0], 2 * setting.shape.mlp)


def _swiglu(setting: Setting) -> Iterator[Case]:
    allowed = _ROUNDING[setting.dtype]
    yield _one_way(swiglu.swiglu_triton, swiglu.swiglu_torch, allowed, _gate_up(setting))


def _swiglu_fp8(setting: Setting) -> Iterator[Case]:
    yield _one_way(swiglu.swiglu_fp8_triton, swiglu.swiglu_torch, _FP8_ROUNDING, _gate_up(setting))


def _quantize(setting: Setting) -> Iterator[Case]:
    shape = setting.shape
    for width in {shape.hidden, shape.mlp, shape.heads * shape.head_dim}:
        yield _one_way(fp8.quantize_triton, Tensor.float, _FP8_ROUNDING, setting.randn(7, width))


def _fp8_product(setting: Setting) -> Iterator[Case]:
    hidden, mlp = setting.shape.hidden, setting.shape.mlp
    if setting.device.type != "cuda" or hidden % 16 or mlp % 16:
        return
    for rows, inputs, outputs in zip(
        _row_counts(setting), (hidden, mlp), (mlp, hidden), strict=True
    ):
        x, weight = setting.randn(rows, inputs), setting.randn(outputs, inputs, scale=inputs**-0.5)
        operands = (fp8.quantize(x), fp8.quantize(weight), setting.randn(outputs))
        way = partial(fp8.fp8_linear_cublas, *operands, setting.dtype)
        yield Case(
            {"cuBLAS": way}, partial(fp8.fp8_linear_torch, *operands, torch.float32), _FP8_ROUNDING
        )


def _linear_swiglu(setting: Setting) -> Iterator[Case]:
    hidden = setting.shape.hidden
    weight = setting.randn(2 * setting.shape.mlp, hidden, scale=hidden**-0.5)
    for x in (setting.randn(rows, hidden) for rows in _row_counts(setting)):
        twin = partial(linear_swiglu.linear_swiglu_torch, *_exact(x, weight))
        yield Case(linear_swiglu.ways(x, weight), twin, _ROUNDING[setting.dtype])


def _heads(setting: Setting, qkv: Tensor) -> list[Tensor]:
    return list(qkv.split([setting.shape.heads, *[setting.shape.kv_heads] * 2], 1))


def _qkv(setting: Setting, tokens: int) -> Tensor:
    shape = setting.shape
    return setting.randn(tokens, shape.heads + 2 * shape.kv_heads, shape.head_dim)


def _cache_dtype(setting: Setting) -> torch.dtype:
    return torch.float8_e4m3fn if setting.subject.fp8_cache else setting.dtype


def _rotary(setting: Setting) -> Iterator[Case]:
    dim, tokens, fp8_cache = setting.shape.head_dim, 7, setting.subject.fp8_cache
    qkv, angles = _qkv(setting, tokens), torch.randn(99, dim // 2, device=setting.device)
    cos_sin, positions = torch.cat([angles.cos(), angles.sin()], 1), setting.randint(99, tokens)
    places = torch.randperm(2 * PAGE, device=setting.device)[:tokens]

    def rotated(run: Callable[..., None], norms: rotary.Norms, cached: bool, exact: bool) -> Any:
        q, k, v = _heads(setting, qkv.float().clone() if exact else qkv.clone())
        cache = q.new_zeros(2, 2, PAGE, *k.shape[1:]).to(
            q.dtype if exact else _cache_dtype(setting)
        )
        write = rotary.CacheWrite(v, cache, places, fp8_cache) if cached else None
        run(q, k, cos_sin, positions, norms, setting.shape.norm_eps, write)
        return q, k, v, cache.float().flatten(0, 2)

    for norms in (None, (setting.randn(dim), setting.randn(dim))):
        for cached in (False, True):
            kernel = partial(rotated, rotary.rotate_triton, norms, cached, False)
            allowed = _FP8_ROUNDING if cached and fp8_cache else _ROUNDING[setting.dtype]
            yield Case(
                {"triton": kernel},
                partial(rotated, rotary.rotate_torch, norms, cached, True),
                allowed,
            )


def _windows(setting: Setting) -> Iterator[tuple[int | None, int]]:
    """The model's windows, each with a length that passes it."""
    for window in {*setting.shape.windows, None}:
        yield window, min(window or 0, 8192) + setting.sized(1500, 140)


def _tree(setting: Setting) -> Iterator[Case]:
    for window, longest in _windows(setting):
        lengths = [
            longest // 5,
            0,
            1,
            *setting.sized([127, 128, 129], [3] * 3),
            longest - longest // 5,
        ]
        parents, tokens = [-1, 0, 1, 0, -1, 3, 0], sum(lengths)
        q, k, v = _heads(setting, _qkv(setting, tokens))
        for rows in (None, [0, lengths[0], tokens - 2, tokens - 1]):
            inputs = (
                q[rows or slice(None)],
                k,
                v,
                TreeLayout.build(lengths, parents, rows),
                window,
            )
            twin = partial(tree_attention.tree_attention_torch, *_exact(*inputs))
            yield Case(tree_attention.ways(*inputs), twin, _ROUNDING[setting.dtype])


def _paged(setting: Setting) -> Iterator[Case]:
    """A few samples, with drafts and without; then, on a GPU, a full batch of short ones."""
    for window, longest in _windows(setting):
        yield _paged_case(setting, [1, 16, 17, 65, longest], [1] * 5, window)
        yield _paged_case(setting, [8, 0, 66, longest, 1], [NGRAM_DEPTH + 1, 0, 5, 2, 1], window)
        if setting.device.type == "cuda":
            yield _paged_case(setting, [*_VERIFIED_LENGTHS, longest], _VERIFIED_ROWS, window)
            yield _paged_case(setting, [1 + n % 150 for n in range(1100)], [1] * 1100, window)


def _page_scores(setting: Setting) -> Iterator[Case]:
    for window, longest in _windows(setting):
        yield _paged_case(setting, [*_VERIFIED_LENGTHS, longest], _VERIFIED_ROWS, window, True)


def _paged_case(
    setting: Setting, lengths: list[int], rows: list[int], window: int | None, scoring: bool = False
) -> Case:
    shape, pages = setting.shape, pages_for(max(lengths))
    table = torch.randperm(len(lengths) * pages, device=setting.device).view(len(lengths), -1)
    keys, starts = (
        torch.tensor(x, device=setting.device).int() for x in (lengths, np.cumsum([0, *rows]))
    )
    attention = paged_attention.PagedAttention(table.int(), keys, starts, max(rows))
    q, dtype = _heads(setting, _qkv(setting, sum(rows)))[0], _cache_dtype(setting)
    q.copy_(q.to(dtype))  # a way may round the queries as the keys are
    k, v = setting.randn(2, table.numel(), PAGE, shape.kv_heads, shape.head_dim).to(dtype)
    allowed = _FP8_ROUNDING if setting.subject.fp8_cache else _ROUNDING[setting.dtype]
    ways = attention.scoring_ways if scoring else attention.ways
    twin = attention.scoring_twin if scoring else attention.twin
    return Case(ways(q, k, v, window), partial(twin, q.float(), k, v, window), allowed)


def _head_inputs(setting: Setting) -> Iterator[tuple[Tensor, Tensor]]:
    """Hidden states and a head whose logits are small multiples of an eighth, which no type rounds.

    The first rows put all their probability on tokens at the edges of tiles.
    """
    vocabulary, width = setting.shape.vocabulary, setting.shape.hidden
    density = min(24 / width**0.5, 1.0)  # gives logits a standard deviation of 3

    def signs(rows: int) -> Tensor:
        uniform = torch.rand(rows, width, device=setting.device, dtype=setting.dtype).sub_(0.5)
        return uniform.sign().mul_(uniform.abs_() > 0.5 - density / 2)

    head = signs(vocabulary)
    for rows in _row_counts(setting):
        edges = [token % vocabulary for token in (-1, 0, 127, 128, 255, 256)[: rows - 1]]
        yield torch.cat([head[edges], signs(rows - len(edges))]) / 8, head


def _logits(hidden: Tensor, head: Tensor) -> Tensor:
    return torch.cat([hidden.float() @ part.float().T for part in head.split(8192)], 1)


def _labels(setting: Setting) -> Iterator[Case]:
    hidden, head = next(_head_inputs(setting))
    for labels in (setting.randint(len(head), 10), setting.randint(len(head), len(hidden), 1)):
        run = (label_head.label_logits_triton, label_head.label_logits_torch)
        kernel, twin = (partial(one, hidden, head, labels) for one in run)
        yield Case({"triton": kernel}, twin, _EXACT, absolute=True)


def _logprobs(setting: Setting) -> Iterator[Case]:
    for hidden, head in _head_inputs(setting):
        inputs = (hidden, head, setting.randint(len(head), len(hidden), 1))
        twin = partial(logprob.token_logprobs_torch, *inputs)
        yield Case(logprob.ways(*inputs), twin, _EXACT, absolute=True)


def _segments(setting: Setting) -> Iterator[Case]:
    offsets = torch.tensor([0, 1, 128, 257, 1000], device=setting.device)
    values = 1 + 0.1 * torch.randn(1000, device=setting.device)
    run = (segments.reduce_segments_triton, segments.reduce_segments_torch)
    for how in ("min", "product", "mean", "last", "sum"):
        yield _one_way(*run, _ROUNDING[torch.float32], values, offsets, how)


def _draws(setting: Setting, rows: int) -> tuple[sample.Draws, cutoffs.Filters]:
    def cycle(*values: float) -> Tensor:
        return torch.tensor(values * rows, device=setting.device)[:rows]

    temperatures = cycle(0.6, 1.0, 1.3)
    temperatures[0] = 0
    draws = sample.Draws(temperatures, setting.randint(2**62, rows), setting.randint(9999, rows))
    return draws, cutoffs.Filters(cycle(0.0, 0.0, 0.05, 0.0), cycle(0, 20), cycle(1.0, 0.95, 0.9))


def _cutoffs(setting: Setting) -> Iterator[Case]:
    """Cutoffs are equal if they keep the same tokens."""
    hidden, head = next(_head_inputs(setting))
    logits = _logits(hidden.flip(0), head).to(setting.dtype)
    draws, filters = _draws(setting, len(logits))

    def kept(find: Callable[..., Tensor]) -> Tensor:
        return (logits >= find(logits, draws.temperatures, filters)[:, None]).sum(1)

    kernel = partial(kept, cutoffs.find_cutoffs_triton)
    yield Case({"triton": kernel}, partial(kept, cutoffs.find_cutoffs_torch), _EXACT)


def _sample(setting: Setting) -> Iterator[Case]:
    for hidden, head in _head_inputs(setting):
        logits, draws = _logits(hidden, head).to(setting.dtype), _draws(setting, len(hidden))[0]
        for least in (None, logits.amax(1).float() - 2):
            case = _one_way(sample.sample_triton, sample.sample_torch, _EXACT, logits, draws, least)
            yield case._replace(absolute=True)


def _project(setting: Setting) -> Iterator[Case]:
    for hidden, head in _head_inputs(setting):
        draws = _draws(setting, len(hidden))[0]
        twin = partial(sample.sample_torch, _logits(hidden, head), draws, None)
        yield Case(project_sample.ways(hidden, head, draws), twin, _EXACT, absolute=True)


def _learnt(setting: Setting) -> tuple[ngrams.Ngrams, Tensor, Tensor]:
    """A table that has read a text of few tokens, and some of that text's contexts."""
    table = ngrams.Ngrams.empty(1 << 14, setting.device)
    windows = setting.randint(3, 400).unfold(0, ngrams.CONTEXT + 1, 1)
    contexts, scopes = windows[:, :-1].flip(1), setting.randint(2, len(windows), 3) - 2**62
    with twins_only():
        for rows in torch.arange(len(windows), device=setting.device).split(16):
            ngrams.learn(table, contexts[rows], scopes[rows], windows[rows, -1], rows >= 0)
    return table, contexts[-5:], scopes[-5:]


def _lookup(setting: Setting) -> Iterator[Case]:
    run = (ngrams.look_up_triton, ngrams.look_up_torch)
    yield _one_way(*run, _EXACT, *_learnt(setting))._replace(absolute=True)


def _drafts(setting: Setting) -> Iterator[Case]:
    run = (ngrams.propose_triton, ngrams.propose_torch)
    yield _one_way(*run, _EXACT, *_learnt(setting), NGRAM_DEPTH)._replace(absolute=True)
