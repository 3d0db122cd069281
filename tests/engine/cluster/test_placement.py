from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow.cluster.placement import Needs, Node, check_fit, plan, shares
from winnow.errors import InputError

GIB = 1 << 30


def needs(model=3, critic=3, **more):
    sizes = {"sampler_bytes": model * GIB, "scorer_bytes": critic * GIB, "card_bytes": 80 * GIB}
    return Needs(samples=True, scores=True, **sizes | more)


def stages(posts):
    return Counter(post.stage for post in posts)


@pytest.mark.parametrize("gpus", [1, 2, 8])
def test_by_default_each_card_samples_and_scores(gpus):
    posts = plan([Node("a", 16, gpus, True)], needs(replicas_per_gpu=4))
    assert stages(posts) == {"sample": 4 * gpus, "score": gpus, "check": 4}
    assert len({post.unit for post in posts if post.unit}) == gpus


def test_scorer_gpus_are_set_apart_across_nodes():
    posts = plan([Node("a", 4, 1), Node("b", 4, 8)], needs(scorer_gpus=3, tensor_parallel=2))
    assert stages(posts) == {"sample": 3, "score": 3, "check": 4}
    assert len({post.unit for post in posts if post.unit}) == 6


def test_models_too_large_to_share_take_turns():
    assert not shares(needs(15, 15)).take_turns
    assert shares(needs(60, 15)).take_turns
    assert not shares(needs(60, 15, tensor_parallel=2)).take_turns
    assert not shares(needs(60, 15, scorer_gpus=1)).take_turns


def test_an_api_is_called_from_one_worker_beside_the_driver():
    nodes = [Node("head", 0, 0, True), Node("a", 8, 2), Node("b", 8, 0)]
    posts = plan(nodes, needs(sampler_bytes=None))
    assert [(p.node, p.on_driver) for p in posts if p.stage == "sample"] == [("head", True)]
    assert {(p.node, p.memory) for p in posts if p.stage == "score"} == {("a", 0.9)}


def test_jobs_that_can_never_fit_are_refused():
    with pytest.raises(InputError, match="needs 4 of one machine's GPUs"):
        check_fit([Node("a", 4, 2)], needs(tensor_parallel=4))
    with pytest.raises(InputError, match="beside the 1 of --scorer-gpus"):
        check_fit([Node("a", 4, 1)], needs(scorer_gpus=1))


@given(
    st.lists(st.integers(0, 8), min_size=1, max_size=4),
    st.builds(
        needs,
        st.integers(1, 70),
        st.integers(1, 70),
        tensor_parallel=st.sampled_from([1, 2, 4]),
        replicas_per_gpu=st.integers(1, 4),
        scorer_gpus=st.integers(0, 3),
    ),
)
def test_no_card_is_overbooked_and_a_new_node_moves_nothing(gpus, wanted):
    nodes = [Node(str(number), 8, count) for number, count in enumerate(gpus)]
    posts, booked = plan(nodes, wanted), Counter()
    assert len(set(posts)) == len(posts) and set(plan(nodes[:-1], wanted)) <= set(posts)
    for post in posts:
        turn = post.stage if shares(wanted).take_turns else None
        booked.update({(post.unit, card, turn): post.memory for card in post.cards})
    assert all(share <= 0.9 + 1e-9 for share in booked.values())
    for node in nodes:
        units = {post.unit for post in posts if post.unit and post.node == node.id}
        assert sum(unit.size for unit in units) <= node.gpus
