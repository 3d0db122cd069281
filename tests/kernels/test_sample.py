import math

import pytest
import torch
from scipy.stats import chisquare

from winnow_kernels._noise import gumbel_torch
from winnow_kernels._tiles import FLAT, SQUARE
from winnow_kernels.cutoffs import Filters, find_cutoffs_torch, find_cutoffs_triton
from winnow_kernels.project_sample import project_and_sample, project_and_sample_triton
from winnow_kernels.sample import Draws, sample, sample_torch, sample_triton

# temperature, min-p, top-k, top-p
OPTIONS = [
    (1, 0, 0, 1),
    (0, 0.5, 3, 0.5),
    (1e-9, 0, 0, 0.9),
    (0.7, 0.05, 0, 1),
    (1, 1, 0, 1),
    (1.5, 0, 1, 1),
    (1, 0, 40, 1),
    (1, 0, 10**6, 0.999),
    (0.9, 0, 0, 0.8),
    (1, 0, 0, 1e-6),
    (2, 0.01, 50, 0.7),
]


def settings(options, device):
    temperatures, min_p, top_k, top_p = torch.tensor(options, device=device).T.contiguous()
    rows = torch.arange(len(options), device=device)
    return Draws(temperatures, 2**63 - 1 - rows * 12345678901, rows * 7), Filters(
        min_p, top_k.long(), top_p
    )


def test_the_noise_never_changes():
    def mix(z):  # SplitMix64, on Python's own integers
        z = (z + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    assert mix(0) == 0xE220A8397B1DCDAF
    stream = mix(mix(2**63 - 1) + 5)
    uniform = [((mix(stream + i * 0x9E3779B97F4A7C15) >> 41) + 0.5) / 2**23 for i in range(50)]
    found = gumbel_torch(torch.tensor([2**63 - 1]), torch.tensor([5]), 50)[0].tolist()
    assert found == pytest.approx([-math.log(-math.log(u)) for u in uniform], abs=1e-5)


@pytest.mark.parametrize("words", [5, 8300])
def test_the_kernels_keep_and_draw_what_their_twins_do(randn, device, words):
    draws, filters = settings(OPTIONS, device)
    logits = randn(len(OPTIONS), words) * 3
    logits[::2, 1 : words // 2] = -math.inf
    cutoffs = find_cutoffs_triton(logits, draws.temperatures, filters)
    twin_cutoffs = find_cutoffs_torch(logits, draws.temperatures, filters)
    assert (logits.float() >= cutoffs[:, None]).equal(logits.float() >= twin_cutoffs[:, None])
    for kept in (None, cutoffs):
        tokens, logprobs = sample_torch(logits, draws, kept)
        expected = logits.float().log_softmax(-1).gather(1, tokens[:, None])[:, 0]
        torch.testing.assert_close(logprobs, expected)
        torch.testing.assert_close(sample_triton(logits, draws, kept), (tokens, logprobs))


def test_ties_are_all_kept_and_greedy_takes_the_first(device):
    draws, filters = settings([(0, 0, 0, 1), (1, 0, 2, 1), (1, 0, 0, 0.01)], device)
    logits = torch.zeros(3, 9000, device=device)
    logits[:, [700, 701, 8200]] = 9  # the last is in an earlier lane than the first
    for find, draw in ((find_cutoffs_torch, sample_torch), (find_cutoffs_triton, sample_triton)):
        cutoffs = find(logits, draws.temperatures, filters)
        assert cutoffs.tolist() == [-math.inf, 9, 9]
        assert draw(logits, draws, cutoffs)[0][0] == 700


def test_broken_logits_give_a_token_in_range_and_nan(device):
    draws, filters = settings([(1, 0, 0, 1), (1, 0.1, 5, 0.9), (0, 0, 0, 1)] * 3, device)
    logits = torch.randn(9, 130, device=device)
    logits[:3], logits[3:6, 7], logits[6:, 129] = math.nan, math.nan, math.inf
    for find, draw in ((find_cutoffs_torch, sample_torch), (find_cutoffs_triton, sample_triton)):
        tokens, logprobs = draw(logits, draws, find(logits, draws.temperatures, filters))
        assert ((tokens >= 0) & (tokens < 130)).all()
        assert logprobs.isnan().all()


@pytest.mark.parametrize("varied", ["seeds", "positions"])
def test_draws_follow_the_softmax_across_blocks(device, varied):
    logits, rows = torch.randn(300).to(device), 30_000
    counter = torch.arange(rows, device=device)
    draws = Draws(torch.full((rows,), 1.3, device=device), counter * 0, counter * 0)
    tokens, _ = sample(logits.expand(rows, -1), draws._replace(**{varied: counter}))
    expected = (logits.double() / 1.3).softmax(0) * rows
    assert chisquare(tokens.bincount(minlength=300).cpu(), expected.cpu()).pvalue > 1e-3


@pytest.mark.parametrize(("tile", "words"), [(FLAT, 700), (SQUARE, 256)], ids=str)
def test_sampling_in_the_epilogue_draws_the_same(randn, device, dtype, tile, words):
    if device.type == "cuda" and dtype == torch.float32:
        pytest.skip("a GPU fuses only 16-bit types")
    draws, _ = settings(OPTIONS * 2, device)
    hidden, weight = randn(len(draws.seeds), 72), randn(words, 72) / 4
    expected = sample_torch(hidden.float() @ weight.float().T, draws, None)
    found = project_and_sample_triton(hidden, weight, draws, tile)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    # Unfused, the logits are rounded to the type, which may tip a close call.
    assert (project_and_sample(hidden, weight, draws)[0] == expected[0]).float().mean() > 0.85
