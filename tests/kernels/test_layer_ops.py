"""The ops inside a layer: each twin against the plain formula, and each kernel against its twin."""

import pytest
import torch
from torch.nn.functional import linear, rms_norm, silu

from winnow_kernels import fp8, linear_swiglu, norm, rotary, swiglu
from winnow_kernels._tiles import FLAT, SQUARE, WIDE
from winnow_kernels.linear import linear as packed_linear
from winnow_kernels.linear import prepack


@pytest.fixture
def same_fp8(device):
    if not fp8.supports_fp8(device):
        pytest.skip("this GPU has no FP8")

    def check(found, expected):
        torch.testing.assert_close(found.scales, expected.scales, rtol=1e-5, atol=0)
        ours, twin = found.values.float(), expected.values.float()
        if device.type == "cpu":  # rounding up to a power of two, the interpreter drops the carry
            ours = torch.where((twin.frexp()[0].abs() == 0.5) & (ours == twin / 2), twin, ours)
        # One step of e4m3 at most, where a value lay on the edge between two.
        torch.testing.assert_close(ours, twin, rtol=0.126, atol=2**-6)
        assert (ours != twin)[twin.abs() > 2**-6].float().mean() < 0.01

    return check


@pytest.mark.parametrize("width", [8, 576])
@pytest.mark.parametrize("added", [False, True])
def test_add_rms_norm(randn, close, width, added):
    x, weight = randn(5, width) * 30, randn(width)
    x[1] = 0
    residual, before = randn(5, width) if added else None, x.clone()
    twin = norm.add_rms_norm_torch(x, residual, weight, 1e-5)
    total = x + residual if added else x
    close(twin, (rms_norm(total.float(), [width], weight.float(), 1e-5).to(x.dtype), total))
    close(norm.add_rms_norm_triton(x, residual, weight, 1e-5), twin)
    assert x.equal(before)


def test_add_rms_norm_to_fp8(randn, close, same_fp8):
    inputs = (randn(5, 200), randn(5, 200), randn(200), 1e-6)
    found, twin = norm.add_rms_norm_fp8_triton(*inputs), norm.add_rms_norm_fp8_torch(*inputs)
    same_fp8(found[0], twin[0])
    close(found[1], twin[1])
    exact = norm.add_rms_norm_torch(*inputs)[0].float()
    torch.testing.assert_close(twin[0].dequantize(), exact, rtol=0.07, atol=1e-3)


@pytest.mark.parametrize("dim", [16, 80])
@pytest.mark.parametrize("normed", [False, True])
def test_rotary_turns_views_in_place(randn, close, device, dim, normed):
    qkv, angles = randn(7, 6 + 3 + 3, dim), torch.randn(50, dim // 2, device=device)
    positions = torch.tensor([0, 49, 3, 3, 4, 17, 1], device=device)
    norms = (randn(dim), randn(dim)) if normed else None
    results = qkv.clone(), qkv.clone()
    for rotate, result in zip((rotary.rotate_torch, rotary.rotate_triton), results, strict=True):
        q, k, _ = result.split([6, 3, 3], 1)
        rotate(q, k, torch.cat([angles.cos(), angles.sin()], 1), positions, norms, 1e-6)
    close(results[1], results[0])

    x = qkv[:, :9].float()
    if normed:
        x = rms_norm(x, [dim], eps=1e-6) * torch.stack([norms[0]] * 6 + [norms[1]] * 3)
    turned = torch.complex(*x.chunk(2, -1)) * (1j * angles[positions, None]).exp()
    close(results[0][:, :9], torch.cat([turned.real, turned.imag], -1).to(qkv.dtype))
    assert results[1][:, 9:].equal(qkv[:, 9:])


@pytest.mark.parametrize("in_fp8", [False, True])
def test_rotary_writes_the_cache(randn, close, device, dtype, in_fp8):
    if in_fp8 and not fp8.supports_fp8(device):
        pytest.skip("this GPU has no FP8")
    qkv, places = randn(3, 2 + 3 + 3, 24), torch.tensor([31, 0, 16], device=device)
    qkv[0, 2], qkv[0, 5] = 1000, -1000  # past e4m3's largest
    # Numbers that e4m3 holds, and a quarter turn: the interpreter rounds to FP8 in its own way.
    qkv[1:] = qkv[1:].to(torch.float8_e4m3fn).to(dtype)
    qkv[0, 3:5] = qkv[0, 6:] = 1.0625 + 2**-6
    cos_sin = torch.tensor([[0.0] * 12 + [1.0] * 12], device=device)
    results = []
    for rotate in (rotary.rotate_torch, rotary.rotate_triton):
        q, k, v = qkv.clone().split([2, 3, 3], 1)
        cache = q.new_zeros(2, 2, 16, 3, 24).to(torch.float8_e4m3fn if in_fp8 else dtype)
        rotate(q, k, cos_sin, places * 0, None, 1e-6, rotary.CacheWrite(v, cache, places, in_fp8))
        cache = cache.to(dtype).flatten(1, 2)
        assert cache[:, places].equal(torch.stack([k, v]))
        assert cache.any(-1).any(-1).sum() == 2 * len(places)
        results.append(cache)
    assert results[0][1, 31, :2, 0].tolist() == ([-448, 1.125] if in_fp8 else [-1000, 1.078125])
    if in_fp8 and device.type == "cpu":  # nor does the interpreter saturate
        results[1][:, 31, 0] = results[0][:, 31, 0]
    close(*results)


@pytest.mark.parametrize("width", [3, 1100])
def test_swiglu(randn, close, width):
    gate_up = randn(3, 2 * width) * 3
    gate_up[0, :2] = torch.tensor([-1000, 200])  # where a careless sigmoid overflows
    close(swiglu.swiglu_torch(gate_up), silu(gate_up[:, :width]) * gate_up[:, width:])
    close(swiglu.swiglu_triton(gate_up), swiglu.swiglu_torch(gate_up))


@pytest.mark.parametrize("width", [64, 65, 280])
def test_swiglu_to_fp8(randn, same_fp8, width):
    gate_up = randn(4, 2 * width)
    gate_up[0, [width - 1, -1]] = 9  # the largest value is in the row's second block
    same_fp8(swiglu.swiglu_fp8_triton(gate_up), swiglu.swiglu_fp8_torch(gate_up))


def test_quantize_keeps_zeros_and_outliers(randn, same_fp8):
    x = randn(4, 100)
    x[0], x[1, 5] = 0, -60000
    twin = fp8.quantize_torch(x)
    same_fp8(fp8.quantize_triton(x), twin)
    assert ((twin.dequantize() - x).abs() <= x.abs() / 15 + twin.scales / 512).all()


def test_fp8_linear_is_near_the_exact_product(randn, same_fp8, dtype):
    x, weight, bias = randn(9, 256), randn(48, 256) / 16, randn(48)
    found = fp8.fp8_linear(fp8.quantize(x), fp8.quantize(weight), bias, dtype)
    assert found.dtype == dtype
    assert (found - linear(x, weight, bias)).square().mean().sqrt() < 0.05


@pytest.mark.parametrize(
    ("tile", "rows", "hidden"), [(FLAT, 150, 72), (SQUARE, 130, 128), (WIDE, 1, 40)], ids=str
)
def test_linear_swiglu(randn, close, dtype, device, tile, rows, hidden):
    if device.type == "cuda" and (dtype == torch.float32 or not fits(tile)):
        pytest.skip("the tile is too large for this GPU in this type")
    x, weight = randn(rows, hidden), randn(2 * 150, hidden) / hidden**0.5
    twin = linear_swiglu.linear_swiglu_torch(x, weight)
    close(twin, swiglu.swiglu_torch(linear(x, weight)))
    close(linear_swiglu.linear_swiglu_triton(x, weight, tile), twin)
    close(linear_swiglu.linear_swiglu(x, weight), twin)


def test_linear_swiglu_with_descriptors(randn, close, dtype, device):
    if device.type == "cuda" and (dtype == torch.float32 or capability() != (9, 0)):
        pytest.skip("needs Hopper and 16 bits")
    x, weight = randn(300, 72), randn(2 * 152, 72) / 8
    twin = linear_swiglu.linear_swiglu_torch(x, weight)
    close(linear_swiglu.linear_swiglu_tma(x, weight, programs=4), twin)


@pytest.mark.parametrize("rows", [1, 37])
def test_a_prepacked_weight_gives_the_same_product(rows):
    x, weight, bias = torch.randn(rows, 144)[:, ::2], torch.randn(100, 72) / 8, torch.randn(100)
    torch.testing.assert_close(packed_linear(x, prepack(weight), bias), linear(x, weight, bias))
    fused = linear_swiglu.linear_swiglu(x, prepack(weight))
    torch.testing.assert_close(fused, swiglu.swiglu(linear(x, weight)))


def capability():
    return torch.cuda.get_device_capability()


def fits(tile):
    return tile != WIDE or capability() in ((8, 0), (9, 0))


@pytest.mark.gpu
def test_offsets_beyond_32_bits():
    gate_up = torch.zeros(60_000, 2 * 18944, dtype=torch.bfloat16, device="cuda")
    gate_up[-1] = 1
    assert swiglu.swiglu(gate_up)[-1].tolist() == pytest.approx([0.731] * 18944, abs=0.01)
