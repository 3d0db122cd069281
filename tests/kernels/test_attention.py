from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from winnow_kernels import paged_attention as paged
from winnow_kernels import tree_attention as tree
from winnow_kernels._flash import Flash
from winnow_kernels._paged import KeyBlock, paged_attention_triton
from winnow_kernels._tiles import Tile
from winnow_kernels._tree_flash import flash_on_copies, flash_on_pages
from winnow_kernels.tree import TreeLayout

# Two roots; an empty segment with children; a one-token leaf; a child far from its parent.
LENGTHS, PARENTS = [37, 0, 20, 1, 45, 16, 9, 3], [-1, 0, 1, 2, 2, -1, 0, 4]


def masked_attention(q, k, v, visible):
    group = q.shape[1] // k.shape[1]
    k, v = (x.double().repeat_interleave(group, 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) / q.shape[2] ** 0.5
    weights = scores.masked_fill(~visible.to(q.device), -torch.inf).softmax(-1)
    return torch.einsum("hqk,khd->qhd", weights, v).to(q.dtype)


def tree_mask(lengths, parents, window):
    sequences, visible = [], torch.zeros(sum(lengths), sum(lengths), dtype=torch.bool)
    for segment, parent in enumerate(parents):
        sequence = list(sequences[parent]) if parent >= 0 else []
        for token in range(sum(lengths[:segment]), sum(lengths[: segment + 1])):
            sequence.append(token)
            visible[token, sequence[-(window or len(sequence)) :]] = True
        sequences.append(sequence)
    return visible


def documented_flash(q, k, v, *, cu_seqlens_q, window_size, causal, **options):
    """What flash_attn_varlen_func says it computes: this checks our tables, and not its kernel."""
    out = []
    for row, (first, last) in enumerate(pairwise(cu_seqlens_q.tolist())):
        if first == last:
            continue
        if "block_table" in options:
            pages, length = options["block_table"][row], options["seqused_k"][row]
            keys, values = (x[pages].flatten(0, 1)[:length] for x in (k, v))
        else:
            keys, values = (x[slice(*options["cu_seqlens_k"][row : row + 2])] for x in (k, v))
        assert causal
        assert last - first <= options["max_seqlen_q"]
        assert len(keys) <= options["max_seqlen_k"]
        back = torch.arange(len(keys) - last + first, len(keys))[:, None] - torch.arange(len(keys))
        visible = (back >= 0) & ((back <= window_size[0]) | (window_size[0] < 0))
        out.append(masked_attention(q[first:last], keys, values, visible))
    return torch.cat(out)


@st.composite
def trees(draw):
    lengths = [draw(st.integers(1, 9)), *draw(st.lists(st.integers(0, 9), max_size=8))]
    parents = [draw(st.integers(-1, segment - 1)) for segment in range(len(lengths))]
    some = st.sets(st.integers(0, sum(lengths) - 1), min_size=1).map(sorted)
    return lengths, parents, draw(st.none() | some), draw(st.none() | st.integers(1, 12))


@given(trees())
def test_every_way_without_a_kernel_is_masked_attention(case):
    lengths, parents, rows, window = case
    layout, asking = TreeLayout.build(lengths, parents, rows), rows or slice(None)
    q, k, v = torch.randn(sum(lengths), 10, 8).split([6, 2, 2], 1)
    expected = masked_attention(q, k, v, tree_mask(lengths, parents, window))[asking]
    inputs, flash = (q[asking], k, v, layout), Flash(documented_flash, 3, paged=True)
    torch.testing.assert_close(tree.tree_attention(*inputs, window=window), expected)
    torch.testing.assert_close(tree.tree_attention_torch(*inputs, window), expected)
    torch.testing.assert_close(flash_on_pages(flash, *inputs, window), expected)
    torch.testing.assert_close(flash_on_copies(flash, *inputs, window), expected)
    assert layout.positions.tolist() == (tree_mask(lengths, parents, None).sum(1) - 1).tolist()


@pytest.mark.parametrize(
    ("parents", "rows"), [([0, 0], None), ([-1], None), ([-1, 0], [1, 1]), ([-1, 0], [5])]
)
def test_a_layout_that_makes_no_sense_is_refused(parents, rows):
    with pytest.raises(ValueError, match=r"parent|rows"):
        TreeLayout.build([2, 3], parents, rows)


@pytest.mark.parametrize(
    ("heads", "dim", "window", "rows"),
    [
        ((3, 1), 16, None, None),
        ((2, 2), 24, 19, None),
        ((4, 2), 16, None, [0, 36, 37, 38, 57, 90, 91, 130]),
        ((4, 2), 16, 1, [36, 130]),
    ],
    ids=str,
)
def test_the_tree_kernel_is_its_twin(randn, close, heads, dim, window, rows):
    q, k, v = randn(sum(LENGTHS), heads[0] + 2 * heads[1], dim).split([*heads, heads[1]], 1)
    inputs = (q[rows or slice(None)], k, v, TreeLayout.build(LENGTHS, PARENTS, rows), window)
    close(
        tree.tree_attention_triton(*inputs, Tile(32, 16, 4, 1)), tree.tree_attention_torch(*inputs)
    )


@pytest.mark.gpu
@pytest.mark.parametrize("window", [None, 333])
@pytest.mark.parametrize("rows", [None, [299, 1000, 1001, 5999]])
def test_every_way_on_a_gpu_is_the_twin(window, rows):
    layout = TreeLayout.build([300, 300, *[399, 401, 1, 799] * 4], [-1, 0, *[1] * 16], rows)
    qkv = torch.randn(len(layout.positions), 16, 128, dtype=torch.bfloat16, device="cuda")
    q, k, v = qkv.split([12, 2, 2], 1)
    q = q[rows or slice(None)]
    expected = tree.tree_attention_torch(q.float(), k.float(), v.float(), layout, window)
    ways = tree.ways(q, k, v, layout, window)
    for way in (*ways.values(), lambda: tree.tree_attention(q, k, v, layout, window=window)):
        torch.testing.assert_close(way().float(), expected, rtol=0.02, atol=0.02)


def paged_case(randn, dim, rows=(1,) * 9, cache=None):
    """Six samples of one prompt, which part ways at different pages; two of another; an idle one.

    What no sample holds is NaN.
    """
    lengths = [49, 33, 300, 48, 34, 1, 16, 17, rows[-1]]
    table = 1 + np.random.default_rng(0).permutation(9 * 19).reshape(9, 19)
    table[:6, :2], table[:3, 2], table[7, 0] = table[0, :2], table[0, 2], table[6, 0]
    q, (k, v) = randn(sum(rows), 8, dim)[:, :4], randn(2, table.size + 1, 16, 2, dim)
    used = torch.zeros(len(k) * 16, dtype=torch.bool)
    for pages, length in zip(table, lengths, strict=True):
        used[(pages[:, None] * 16 + np.arange(16)).flat[:length]] = True
    k.flatten(0, 1)[~used] = v.flatten(0, 1)[~used] = torch.nan
    layout = (table, lengths, np.cumsum([0, *rows]))
    layout = (torch.tensor(x, dtype=torch.int32, device=q.device) for x in layout)
    return (
        paged.PagedAttention(*layout, max(rows)),
        q,
        k.to(cache or k.dtype),
        v.to(cache or k.dtype),
    )


DRAFTS = (1, 1, 8, 2, 1, 1, 1, 2, 0)


@pytest.mark.parametrize(
    ("dim", "window", "rows"), [(16, None, (1,) * 9), (24, 20, DRAFTS)], ids=str
)
def test_paged_attention(randn, close, device, dim, window, rows):
    attention, q, k, v = paged_case(randn, dim, rows)
    twin, flash = attention.twin(q, k, v, window), Flash(documented_flash, 3, paged=True)
    close(attention._on_flash(q, k, v, window, flash), twin)  # which is masked attention
    close(attention._on_triton(q, k, v, window, KeyBlock(64, 4, 2)), twin)
    assert attention._chunks(len(q), 2).firsts.diff().max() > 1
    layout = (attention._table, attention._lengths, attention._starts, max(rows))
    close(paged_attention_triton(q, k, v, *layout, window, KeyBlock(64, 4, 2), None), twin)
    if device.type == "cpu":
        close(attention(q, k, v, window), twin)


@pytest.mark.parametrize("window", [None, 100])
def test_page_scores(randn, close, window):
    attention, q, k, v = paged_case(randn, 24, (1, 1, 16, 2, 1, 1, 1, 2, 0))
    k[attention._table[2, 13], 5] = 3 * q[2, ::2]  # a key that the long sample's first row seeks
    out, scores = attention.scoring_twin(q, k, v, window)
    close(out, attention.twin(q, k, v, window))
    assert scores[2].argmax() == 13
    assert bool(scores[2, :11].any()) == (window is None)
    assert scores[5].tolist() == [4 * 0.5] + [0] * 18  # its only key is also its reference
    for way in attention.scoring_ways(q, k, v, window).values():
        close(way(), (out, scores))


def test_paged_attention_reads_an_fp8_cache(device):
    if device.type == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    randn = lambda *shape: torch.randn(shape).to(device, torch.float16)  # noqa: E731
    attention, q, k, v = paged_case(randn, 32, DRAFTS, torch.float8_e4m3fn)
    found = attention._on_triton(q, k, v, None, KeyBlock(64, 4, 2))
    torch.testing.assert_close(found, attention.twin(q, k, v, None), rtol=4e-3, atol=4e-3)
    found = next(iter(attention.scoring_ways(q, k, v, None).values()))()
    torch.testing.assert_close(found, attention.scoring_twin(q, k, v, None), rtol=4e-3, atol=4e-3)


@pytest.mark.gpu
@pytest.mark.vllm
@pytest.mark.parametrize("window", [None, 20])
@pytest.mark.parametrize("rows", [(1,) * 9, DRAFTS], ids=["plain", "drafts"])
def test_paged_flash_attention_is_the_twin(window, rows):
    attention, q, k, v = paged_case(lambda *s: torch.randn(s).cuda().bfloat16(), 128, rows)
    k, v = k.nan_to_num(), v.nan_to_num()  # it multiplies what it masks
    ways = [way for name, way in attention.ways(q, k, v, window).items() if "flash" in name]
    assert ways
    for way in ways:
        torch.testing.assert_close(way(), attention.twin(q, k, v, window), rtol=0.03, atol=0.03)
