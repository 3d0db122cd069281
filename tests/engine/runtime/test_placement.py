from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow.errors import InputError
from winnow.runtime.placement import Memory, Needs, Node, check_fit, plan, taking_turns

GIB = 1 << 30
H100 = Memory(80 * GIB)


def sampler(size=3, gpus=1, tokens=3000, **more):
    """With Qwen3-8B's cache of 144 KiB a token."""
    cache = {"sequence_bytes": tokens * (144 << 10) // gpus, "sequences": 4096}
    return Needs("model", gpus=gpus, weights=int(size * GIB) // gpus, **cache | more)


def scorer(size=3, gpus=1, **more):
    return Needs("model", gpus=gpus, weights=int(size * GIB) // gpus, **more)


def pools(slots):
    return Counter(slot.pool for slot in slots)


@pytest.mark.parametrize("gpus", [1, 2, 8])
def test_by_default_each_gpu_holds_every_model(gpus):
    needs = {"sample": sampler(replicas_per_gpu=4), "check": Needs("cpus"), "score": scorer()}
    slots = plan([Node("a", 16, gpus, True)], needs | {"judge": sampler()}, H100)
    assert pools(slots) == {"sample": 4 * gpus, "score": gpus, "judge": gpus, "check": 4}
    assert sum(slot.memory for slot in slots) == pytest.approx(0.9 * gpus)
    firsts = [slot for slot in slots if slot.pool == "sample"][:gpus]
    assert len({slot.block for slot in firsts}) == gpus


def test_a_small_job_does_not_divide_a_gpu_among_replicas_that_it_will_not_start():
    needs = {"sample": sampler(replicas_per_gpu=4, work=40)}
    assert [slot.memory for slot in plan([Node("a", 16, 1)], needs, H100)] == [0.45, 0.45]


def test_scorer_gpus_are_set_apart_across_nodes():
    needs = {"sample": sampler(gpus=2), "score": scorer(own_gpus=3)}
    slots = plan([Node("a", 4, 1), Node("b", 4, 8)], needs, H100)
    assert pools(slots) == {"sample": 3, "score": 3}
    assert len({slot.block for slot in slots}) == 6


def test_a_scorer_can_span_the_gpus_of_several_samplers():
    slots = plan([Node("a", 16, 5)], {"sample": sampler(), "score": scorer(100, gpus=4)}, H100)
    assert [slot.gpus for slot in slots if slot.pool == "score"] == [(0, 1, 2, 3)]
    shares = [slot.memory for slot in slots if slot.pool == "sample"]
    assert shares[:4] == [pytest.approx(0.9 - 1.25 * 100 / 4 / 80)] * 4 and shares[4:] == [0.9]


@pytest.mark.parametrize(
    ("sample", "gib", "turns"),
    [
        (sampler(15.3), 80, False),  # Qwen3-8B keeps two thirds of its cache beside a 7B critic
        (sampler(15.3), 48, True),
        (sampler(15.3, work=8), 48, False),  # the little that it needs is still there
        (sampler(15.3, work=8, tokens=33_000), 48, True),
        (sampler(15.3, sequences=8), 48, False),
        (sampler(60), 80, True),
        (sampler(60, gpus=4), 80, False),
    ],
)
def test_models_take_turns_where_sharing_costs_most_of_the_cache(sample, gib, turns):
    needs, memory = {"sample": sample, "score": scorer(14.2)}, Memory(gib * GIB)
    assert bool(taking_turns(needs, memory)) == turns
    shares = {slot.memory for slot in plan([Node("a", 8, 4)], needs, memory)}
    assert (shares == {0.9}) == turns
    assert not taking_turns(needs | {"score": scorer(14.2, own_gpus=1)}, memory)


def test_a_server_squeezes_its_models_together_or_refuses():
    needs = {"scorer": scorer(14.2, workers=1), "critic": sampler(14.2)}
    slots = plan([Node("a", 8, 1)], needs, Memory(40 * GIB, may_take_turns=False))
    assert sum(slot.memory for slot in slots) == pytest.approx(0.9)
    assert all(slot.memory * 40 > 14.2 + 2 for slot in slots)
    with pytest.raises(InputError, match="--no-chat"):
        plan([Node("a", 8, 1)], needs, Memory(32 * GIB, may_take_turns=False))


def test_an_api_is_called_from_one_worker_beside_the_driver():
    nodes = [Node("head", 0, 0, True), Node("a", 8, 2), Node("b", 8, 0)]
    slots = plan(nodes, {"sample": Needs("api"), "score": scorer()}, H100)
    assert [(s.node, s.on_driver) for s in slots if s.pool == "sample"] == [("head", True)]
    assert {(s.node, s.memory) for s in slots if s.pool == "score"} == {("a", 0.9)}


def test_jobs_that_can_never_fit_are_refused():
    with pytest.raises(InputError, match="needs 4 of one machine's GPUs"):
        check_fit([Node("a", 4, 2)], {"sample": sampler(gpus=4)}, H100)
    with pytest.raises(InputError, match="beside the 1 of --scorer-gpus"):
        check_fit([Node("a", 4, 1)], {"sample": sampler(), "score": scorer(own_gpus=1)}, H100)
    with pytest.raises(InputError, match="--scorer-gpus is 1"):
        check_fit([Node("a", 4, 4)], {"score": scorer(gpus=2, own_gpus=1)}, H100)


SIZES, SPANS = st.integers(1, 70), st.sampled_from([1, 2, 4])


@given(
    st.lists(st.integers(0, 8), min_size=1, max_size=4),
    st.fixed_dictionaries(
        {
            "sample": st.builds(sampler, SIZES, SPANS, replicas_per_gpu=st.integers(1, 4)),
            "score": st.builds(scorer, SIZES, SPANS, own_gpus=st.integers(0, 4)),
        },
        optional={"judge": st.builds(sampler, SIZES, SPANS, replicas_per_gpu=st.integers(1, 4))},
    ),
)
def test_no_gpu_is_overbooked_and_a_new_node_moves_nothing(gpus, needs):
    nodes = [Node(str(number), 8, count) for number, count in enumerate(gpus)]
    slots, booked = plan(nodes, needs, H100), Counter()
    assert len(set(slots)) == len(slots) and set(plan(nodes[:-1], needs, H100)) <= set(slots)
    for slot in slots:
        turn = slot.pool if slot.pool in taking_turns(needs, H100) else None
        booked.update({(slot.node, slot.block.first + at, turn): slot.memory for at in slot.gpus})
        assert len(slot.gpus) == needs[slot.pool].gpus
    assert all(0 < share <= 0.9 + 1e-9 for share in booked.values())
    assert all(gpu < gpus[int(node)] for node, gpu, _ in booked)
