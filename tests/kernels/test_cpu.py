"""The C ops against their twins, at awkward sizes, on one thread and on several."""

import platform

import pytest
import torch

from winnow_kernels import cpu, norm, rotary, swiglu
from winnow_kernels.cutoffs import Filters
from winnow_kernels.linear import linear, prepack
from winnow_kernels.paged_attention import PagedAttention
from winnow_kernels.sample import Draws, sample
from winnow_kernels.switches import twins_only

ROWS = [1, 301]


@pytest.fixture(scope="module", params=["-mno-avx2", "-mno-avx512f", "-march=native"])
def built(request):
    """With each width of vector that this CPU has."""
    if request.param != "-march=native" and platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 CPU")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "_FLAGS", (*cpu._FLAGS, request.param))
        patch.setattr(cpu, "_library", None)
        if not cpu.build.__wrapped__():
            pytest.skip("needs a C compiler with OpenMP")
        yield


@pytest.fixture(autouse=True)
def seeded_on_two_threads(built):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=2e-5, atol=2e-5, equal_nan=True)


@pytest.mark.parametrize("rows", ROWS)
def test_norm_and_swiglu(rows):
    x, weight = torch.randn(rows, 2 * 203) * 5, torch.randn(2 * 203)
    for residual in (None, torch.randn_like(x)):
        close(
            *(
                run(x, residual, weight, 1e-5)
                for run in (norm.add_rms_norm_c, norm.add_rms_norm_torch)
            )
        )
    x[0, :4] = torch.tensor([-1000, 200, torch.nan, 0])
    close(swiglu.swiglu_c(x), swiglu.swiglu_torch(x))


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("extras", [False, True], ids=["plain", "norms and cache"])
def test_rotary(rows, extras):
    qkv, cos_sin = torch.randn(rows, 6 + 3 + 3, 24), torch.randn(50, 24)
    positions, places = torch.randint(50, (rows,)), torch.randperm(20 * 16)[:rows]
    norms, results = (torch.randn(24), torch.randn(24)) if extras else None, []
    for run in (rotary.rotate_c, rotary.rotate_torch):
        own, cache = qkv.clone(), torch.zeros(2, 20, 16, 3, 24)
        q, k, v = own.split([6, 3, 3], 1)
        write = rotary.CacheWrite(v, cache, places, False) if extras else None
        run(q, k, cos_sin, positions, norms, 1e-6, write)
        results.append((own, cache))
    close(*results)


@pytest.mark.parametrize(("dim", "window"), [(64, None), (64, 20), (128, None)])
@pytest.mark.parametrize("threads", [1, 3])  # a task is a sample, or one of its key heads
def test_paged_attention(dim, window, threads):
    torch.set_num_threads(threads)
    lengths, starts = (
        torch.tensor([49, 0, 16, 300, 8]).int(),
        torch.tensor([0, 1, 1, 3, 8, 16]).int(),
    )
    table = torch.randperm(100).view(5, 20).int()
    attention = PagedAttention(table, lengths, starts, 8)
    q, (k, v) = torch.randn(16, 8, dim)[:, :6] * 3, torch.randn(2, 100, 16, 2, dim)
    close(attention.in_c(q, k, v, window), attention.twin(q, k, v, window))
    for cache in (k, v):  # what lies past a sample's end was never written
        cache[table[0, 3], 1:] = torch.nan
    assert not attention.in_c(q, k, v, window).isnan().any()


@pytest.mark.parametrize("filtered", [False, True])
def test_sampling_draws_the_twins_tokens(filtered):
    rows = torch.arange(200)
    logits, draws = torch.randn(200, 1000) * 4, Draws(rows % 4 / 2, rows, rows)
    logits[5, 7], logits[6, :900] = torch.nan, -torch.inf
    filters = Filters(rows % 3 / 20, rows % 5 * 10, 1 - rows % 2 / 5) if filtered else None
    tokens, logprobs = sample(logits, draws, filters)
    with twins_only():
        twin = sample(logits, draws, filters)
    assert tokens[rows != 5].equal(twin[0][rows != 5])
    close(logprobs, twin[1])


@pytest.mark.parametrize("rows", [0, 1, 5, 6, 70, 137])
def test_a_weight_is_halved_only_where_that_changes_nothing(rows):
    x, weight, bias = torch.randn(rows, 150)[:, ::2], torch.randn(192, 75) / 8, torch.randn(192)
    stored = weight.bfloat16().float()
    wide = cpu.constant("lanes") >= 8
    assert (prepack(stored).itemsize, prepack(weight, False).itemsize) == (2 if wide else 4, 4)
    close(linear(x, prepack(stored), bias), x @ stored.T + bias)


def test_without_a_compiler_the_twins_run(monkeypatch):
    monkeypatch.setattr(cpu, "_library", None)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert not cpu.build.__wrapped__()
    assert swiglu.swiglu(torch.ones(2, 6)).shape == (2, 3)
