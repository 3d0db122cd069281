from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from winnow_kernels import paged_attention as paged
from winnow_kernels import tree_attention as tree
from winnow_kernels._flash import Flash, find_flash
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
def test_every_way_on_a_card_is_the_twin(window, rows):
    layout = TreeLayout.build([300, 300, *[399, 401, 1, 799] * 4], [-1, 0, *[1] * 16], rows)
    qkv = torch.randn(len(layout.positions), 16, 128, dtype=torch.bfloat16, device="cuda")
    q, k, v = qkv.split([12, 2, 2], 1)
    q = q[rows or slice(None)]
    expected = tree.tree_attention_torch(q.float(), k.float(), v.float(), layout, window)
    ways = tree.ways(q, k, v, layout, window)
    for way in (*ways.values(), lambda: tree.tree_attention(q, k, v, layout, window=window)):
        torch.testing.assert_close(way().float(), expected, rtol=0.02, atol=0.02)


def paged_case(randn, dim, unused=torch.nan):
    """Six rows of one prompt, which part ways at different pages; two rows of another."""
    lengths = [49, 33, 70, 48, 34, 1, 16, 17]
    table = 1 + np.random.default_rng(0).permutation(40).reshape(8, 5)
    table[:6, :2], table[:3, 2], table[7, 0] = table[0, :2], table[0, 2], table[6, 0]
    q, k, v = randn(8, 8, dim)[:, :6], randn(41, 16, 2, dim), randn(41, 16, 2, dim)
    used = torch.zeros(41 * 16, dtype=torch.bool)
    for pages, length in zip(table, lengths, strict=True):
        used[(pages[:, None] * 16 + np.arange(16)).flat[:length]] = True
    k.flatten(0, 1)[~used] = v.flatten(0, 1)[~used] = unused
    return q, k, v, *(torch.tensor(x, dtype=torch.int32, device=q.device) for x in (table, lengths))


@pytest.mark.parametrize(("dim", "window"), [(16, None), (24, 20), (16, 70)])
def test_paged_attention(randn, close, dim, window):
    q, k, v, table, lengths = paged_case(randn, dim)
    twin = paged.paged_attention_torch(q, k, v, table, lengths, window)
    close(paged.paged_attention_triton(q, k, v, table, lengths, window), twin)
    flash = Flash(documented_flash, 3, paged=True)
    close(paged._with_flash(flash, table, lengths, window, 2)(q, k, v), twin)
    if not find_flash(q.device, q.dtype, dim):  # which multiplies what it masks
        close(paged.PagedAttention(table, lengths)(q, k, v, window), twin)


@pytest.mark.gpu
@pytest.mark.vllm
@pytest.mark.parametrize("window", [None, 20])
def test_paged_flash_attention_is_the_twin(window):
    q, k, v, table, lengths = paged_case(lambda *s: torch.randn(s).cuda().bfloat16(), 128, 0)
    assert find_flash(q.device, q.dtype, 128).paged
    twin = paged.paged_attention_torch(q, k, v, table, lengths, window)
    found = paged.PagedAttention(table, lengths)(q, k, v, window)
    torch.testing.assert_close(found, twin, rtol=0.03, atol=0.03)
