"""The ops after the last layer: label rows, log-probabilities and segmented reductions."""

import math

import pytest
import torch

from winnow_kernels import label_head, logprob, segments
from winnow_kernels._tiles import FLAT, SQUARE

NAN, INF = math.nan, math.inf
SEGMENTS = [[], [0.5], [2, -1, 2], [NAN], [1, NAN, 3], [], [-INF], [NAN, -INF, -INF], [0, INF, 1]]
SEGMENTS += [[0.999] * 130 + [1.5, 0.2] + [1.001] * 125 + [1.5]]  # ties in different lanes
FORMULAS = {
    "min": min,
    "product": math.prod,
    "mean": lambda part: sum(part) / len(part),
    "last": lambda part: part[-1],
    "sum": sum,
}


@pytest.mark.parametrize("labels", [[4], [29, 0, 7, 7], [[1, 2], [3, 4], [29, 0]]], ids=str)
def test_label_logits(randn, device, labels):
    hidden, weight, labels = randn(3, 72), randn(30, 72), torch.tensor(labels, device=device)
    expected = (hidden.double() @ weight.double().T).gather(1, labels.expand(3, -1)).float()
    for run in (label_head.label_logits_torch, label_head.label_logits_triton):
        torch.testing.assert_close(run(hidden, weight, labels), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("tile", "rows", "words"), [(FLAT, 20, 257), (SQUARE, 3, 2304)], ids=str)
def test_token_logprobs(randn, device, dtype, tile, rows, words):
    hidden, weight = randn(rows, 72), randn(words, 72)
    hidden[0] *= 20  # logits in the hundreds overflow a plain exp
    targets = torch.randint(words, (rows, 2), device=device)
    targets[0] = torch.tensor([0, words - 1])
    expected = (hidden.double() @ weight.double().T).log_softmax(-1).gather(1, targets).float()
    found = [logprob.token_logprobs_torch(hidden, weight, targets)]
    found += [torch.stack([logprob.token_logprobs(hidden, weight, t) for t in targets.T], 1)]
    if device.type == "cpu" or dtype != torch.float32:
        found += [logprob.token_logprobs_triton(hidden, weight, targets, tile)]
    for values in found:
        torch.testing.assert_close(values, expected, rtol=1e-5, atol=3e-4)


def test_token_logprobs_of_many_rows_and_of_none():
    hidden, weight, targets = torch.randn(1030, 8), torch.randn(9, 8), torch.randint(9, (1030,))
    expected = (hidden @ weight.T).log_softmax(-1)[range(1030), targets]
    torch.testing.assert_close(logprob.token_logprobs(hidden, weight, targets), expected)
    assert logprob.token_logprobs(hidden[:0], weight, targets[:0]).shape == (0,)


@pytest.mark.gpu
def test_token_logprobs_never_hold_the_logits():
    hidden = torch.randn(16384, 256, dtype=torch.bfloat16, device="cuda")
    weight = torch.randn(152064, 256, dtype=torch.bfloat16, device="cuda")
    targets = torch.randint(152064, (16384,), device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    found = logprob.token_logprobs(hidden, weight, targets)
    assert torch.cuda.max_memory_allocated() - before < 16384 * 152064 * 2 / 8
    expected = logprob.token_logprobs_torch(hidden[-9:], weight, targets[-9:, None])
    torch.testing.assert_close(found[-9:, None], expected, rtol=1e-4, atol=1e-3)


def ragged(device):
    values = torch.tensor([value for part in SEGMENTS for value in part], device=device)
    return values, torch.tensor([0, *map(len, SEGMENTS)], device=device).cumsum(0)


@pytest.mark.parametrize("how", FORMULAS)
def test_reduce_segments(device, how):
    def plainly(part):
        if not part:
            return 0 if how == "sum" else NAN
        return NAN if how != "last" and any(map(math.isnan, part)) else FORMULAS[how](part)

    expected = pytest.approx([plainly(part) for part in SEGMENTS], rel=1e-4, nan_ok=True)
    assert segments.reduce_segments_torch(*ragged(device), how).tolist() == expected
    assert segments.reduce_segments_triton(*ragged(device), how).tolist() == expected
