import random

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from winnow.scoring.pack import Input, pack


@st.composite
def inputs(draw):
    # Three symbols make shared prefixes common; 256 and 65536 differ only in their higher bytes.
    ids = draw(st.lists(st.sampled_from([0, 256, 65536]), min_size=1, max_size=8))
    return ids, sorted(draw(st.lists(st.integers(0, len(ids) - 1), min_size=1, max_size=3)))


def context(tree, token):
    """The ids that a token sees, found by walking the tree's segments."""
    starts = np.cumsum(tree.lengths) - tree.lengths
    segment = np.searchsorted(starts, token, side="right") - 1
    seen = tree.ids[starts[segment] : token + 1].tolist()
    while (segment := tree.parents[segment]) >= 0:
        seen = tree.ids[starts[segment] :][: tree.lengths[segment]].tolist() + seen
    return seen


def check(cases):
    tree = pack([Input(np.array(ids), np.array(reads)) for ids, reads in cases])
    expected = [ids[: read + 1] for ids, reads in cases for read in reads]
    assert [context(tree, tree.rows[place]) for place in tree.order] == expected
    prefixes = {tuple(ids[: end + 1]) for ids, reads in cases for end in range(reads[-1] + 1)}
    assert len(tree.ids) == tree.lengths.sum() == len(prefixes)
    assert len(tree.rows) == len(set(map(tuple, expected)))
    assert (tree.lengths > 0).all()
    assert (tree.parents < np.arange(len(tree.parents))).all()
    assert (np.diff(tree.rows) > 0).all()


@given(st.lists(inputs(), min_size=1, max_size=12))
@example([([7], [0])])
@example([([1, 2], [1]), ([1, 2], [1]), ([1, 2], [0, 1])])
@example([([1, 2, 3], [2]), ([1, 2], [1]), ([1], [0])])
@example([([1], [0]), ([2], [0])])
def test_each_read_sees_its_own_sequence_and_each_shared_token_stands_once(cases):
    check(cases)


@pytest.mark.parametrize("count", [1, 1024])
def test_a_group_of_candidates_between_a_prompt_and_a_cue(count):
    draw = random.Random(count)
    bodies = [draw.choices(range(5), k=draw.randrange(7)) for _ in range(count)]
    sequences = [[*range(10, 30), *body, 8, 9] for body in bodies]
    check([(ids, [len(ids) - 2, len(ids) - 1]) for ids in sequences])
