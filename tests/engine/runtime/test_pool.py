"""Pools and their supervisor, in this process, with workers that answer in capitals."""

import logging
import threading
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool_clients import Collector, words
from winnow.errors import BackendFailed, EngineDied, InputError, WinnowError
from winnow.records import Failure
from winnow.runtime import local_host, supervisor
from winnow.runtime.adapters import BatchWorker
from winnow.runtime.gpus import Gpu
from winnow.runtime.local_host import LocalHost
from winnow.runtime.placement import Memory, Needs
from winnow.runtime.pool import CANCELLED, WorkerPool
from winnow.runtime.supervisor import Supervisor
from winnow.runtime.worker import Backend, Results, WorkerInfo


def backend(name="loud", dies=lambda text: text == "poison", batches=None, **needs):
    def shout(groups):
        if batches is not None:
            batches.append({group.problem.text: group.responses for group in groups})
        for text in (text for group in groups for text in group.responses):
            if dies(text):
                raise EngineDied(f"it died of {text}")
            if text == "bug":
                raise ValueError("a bug")
        return [[text.upper() for text in group.responses] for group in groups]

    return Backend(name, lambda _: BatchWorker(shout, {"by": name}), Needs("model", **needs))


class Streamer:
    """Finishes one task a call, and shows the rest as begun if they are streams."""

    info = WorkerInfo(slots=4)

    def __init__(self, dies):
        self._held, self._dies = {}, dies

    def step(self, call):
        for first, group in call.parcels:
            self._held.update(enumerate(group.responses, first))
        if any(map(self._dies, self._held.values())):
            raise EngineDied("it died")
        done = [(ticket, self._held.pop(ticket).upper()) for ticket in list(self._held)[:1]]
        return Results(done, [(t, "S") for t, text in self._held.items() if text == "stream"])

    def close(self):
        pass


def streaming(name="stream", dies=lambda text: text == "poison"):
    return Backend(name, lambda _: Streamer(dies), Needs("model"))


class Rig:
    def __init__(self, *backends, work=10**6, in_turn=True):
        self.client = Collector()
        self.pool = WorkerPool("test", backends, self.client, work=work)
        self.supervisor = Supervisor([self.pool], LocalHost(in_turn=in_turn), Memory(None), 60)

    def do(self, *groups):
        """Each task's result, or its failure's kind."""
        tasks = [task for name, texts in enumerate(groups) for task in words(name, texts)]
        self.pool.put(tasks)
        self.drain()
        results = dict(self.client.results)
        assert len(results) == len(self.client.results)
        return [getattr(results[task], "kind", results[task]) for task in tasks]

    def drain(self):
        while self.pool.pending:
            self.supervisor.step(0.05)


@pytest.fixture
def notices(caplog):
    caplog.set_level(logging.INFO, "winnow")
    return lambda words: [message for message in caplog.messages if words in message]


@pytest.fixture
def gpus(monkeypatch):
    monkeypatch.setattr(supervisor, "_FREEING_SECONDS", 0)
    monkeypatch.setattr(local_host, "local_gpus", lambda: [Gpu(name, 1) for name in "0123"])


def test_what_arrives_while_a_worker_is_busy_is_batched_by_group():
    rig = Rig(backend(batches=(batches := [])), work=None)
    rig.do("a")
    tasks = [*words("p", "b"), *words("q", "c"), *words("p", "de")]
    for task in tasks:
        rig.pool.put([task])
    rig.pool.cancel(tasks[-1:])
    rig.drain()
    assert batches == [{"0": ["a"]}, {"p": ["b", "d"], "q": ["c"]}]
    assert dict(rig.client.results)[tasks[-1]] is CANCELLED


def test_a_huge_group_does_not_starve_a_small_one():
    rig = Rig(backend(batches=(batches := [])))
    rig.pool.put(words("huge", "x" * 100, size=64 << 10) + words("small", "y"))
    rig.drain()
    assert ["small" in batch for batch in batches].index(True) <= 1 < len(batches) - 2


@given(
    st.lists(st.lists(st.sampled_from([*"abcdefgh", "poison"]), max_size=6), max_size=6),
    st.sampled_from([backend, streaming]),
)
def test_each_task_comes_back_once_and_only_the_fatal_ones_fail(groups, kind):
    expected = ["crashed" if t == "poison" else t.upper() for group in groups for t in group]
    assert Rig(kind(), work=None).do(*groups) == expected


def test_a_batch_that_raises_is_halved_with_no_new_worker():
    rig = Rig(backend())
    assert rig.do(["a", "bug", "b"], "cd") == ["A", "crashed", "B", "C", "D"]
    assert (len(rig.client.started), rig.client.lost) == (1, 0)


def test_a_stream_that_has_begun_is_not_drawn_again():
    rig = Rig(streaming(), work=None)
    rig.pool.put(words("first", ["a", "b", "c", "stream"]))
    while not rig.client.results:
        rig.supervisor.step(0)
    assert rig.do(["poison"]) == ["crashed"]
    results = {task.text: result for task, result in rig.client.results}
    assert results.pop("stream").kind == "crashed" and results["c"] == "C"


def test_one_problem_whose_every_sample_is_fatal_does_not_stop_a_job():
    rig = Rig(backend())
    assert rig.do("a") == ["A"]
    assert rig.do(["poison"] * 20) == ["crashed"] * 20
    with pytest.raises(WinnowError, match="keep dying: it died of poison"):
        rig.do(*[["poison"]] * 40)


@pytest.mark.parametrize("kind", [backend, streaming])
@pytest.mark.parametrize("work", [100, None], ids=["job", "server"])
@pytest.mark.parametrize("groups", [["a"], ["abcd"], ["ab"] * 8])
def test_a_backend_that_keeps_dying_gives_way_and_fails_no_task(kind, work, groups, notices):
    rig = Rig(kind("fast", lambda _: True), kind("slow"), work=work)
    assert rig.do(*groups) == [text.upper() for group in groups for text in group]
    [notice] = notices("takes over")
    assert notice.startswith("fast failed, so slow takes over") and "it died" in notice


@pytest.mark.parametrize("groups", [["a"], ["ab"] * 8])
def test_a_backend_that_breaks_in_mid_job_gives_way(groups):
    rig = Rig(backend("fast", lambda text: text != "z"), backend("slow"))
    assert rig.do("z") == ["Z"]
    assert "crashed" not in rig.do(*groups) and rig.pool.backend.name == "slow"


def test_a_backend_that_dies_now_and_then_gives_way():
    once = {"x", "y", "z"}
    rig = Rig(backend("fast", lambda text: text in once and not once.remove(text)), backend("slow"))
    for name, text in enumerate("xayb"):
        rig.pool.put(words(name, text))
        rig.drain()
    assert rig.pool.backend.name == "fast"
    rig.pool.put(words("last", "z"))
    rig.drain()
    assert rig.pool.backend.name == "slow"
    assert not any(isinstance(result, Failure) for _, result in rig.client.results)


@pytest.mark.parametrize("kind", [backend, streaming])
@pytest.mark.parametrize("work", [100, None], ids=["job", "server"])
def test_fatal_tasks_do_not_cost_a_backend_its_place(kind, work):
    rig = Rig(kind("fast"), kind("slow"), work=work)
    for _ in range(4):
        assert rig.do(["poison", "a"]) == ["crashed", "A"]
    if work is None:  # a job would try the next backend
        assert rig.do(["poison"]) == ["crashed"]
    assert rig.pool.backend.name == "fast"


def refusing(error):
    def recipe(_memory):
        logging.getLogger("winnow.kernels").warning("a kernel is off")
        raise error

    return Backend("fast", recipe, Needs("model"))


@pytest.mark.parametrize("error", [BackendFailed("too slow"), RuntimeError("too slow")])
def test_a_backend_that_cannot_start_gives_way_with_one_notice(error, notices):
    rig = Rig(refusing(error), backend("slow"))
    assert rig.do("a") == ["A"] and rig.client.started[0].used == {"by": "slow"}
    assert len(notices("too slow")) == len(notices("takes over")) == 1
    assert len(notices("a kernel is off")) == 1
    with pytest.raises(WinnowError, match="too slow"):
        Rig(refusing(error)).do("a")


def test_bad_settings_are_not_cured_by_another_backend():
    with pytest.raises(InputError, match="no such dtype"):
        Rig(refusing(InputError("no such dtype")), backend()).do("a")


def test_a_replica_that_cannot_start_does_not_end_the_job(gpus, notices):
    starts = iter([InputError("this GPU is full")])

    def recipe(memory):
        if error := next(starts, None):
            raise error
        return backend().recipe(memory)

    rig = Rig(Backend("fast", recipe, Needs("model")), backend("slow"), in_turn=False)
    with closing(rig.supervisor):
        assert rig.do("abc") == ["A", "B", "C"]
        while rig.pool.ready < 3 or not notices("going on without it"):
            rig.supervisor.step(0.05)
    assert rig.pool.backend.name == "fast" and len(notices("this GPU is full")) == 1


def test_the_scorer_loads_first_then_the_replicas_together_and_no_more_than_there_is_work_for(gpus):
    loaded, together = [], threading.Barrier(6, timeout=60)

    def load(name, ready):
        def recipe(memory):
            ready()
            loaded.append(name)
            return backend().recipe(memory)

        return recipe

    sampling = Needs("model", replicas_per_gpu=2, sequence_bytes=1, tasks_per_worker=10)
    scoring = Needs("model", tasks_per_worker=15)
    backends = {
        "sample": Backend("", load("sample", together.wait), sampling),
        "score": Backend("", load("score", lambda: time.sleep(0.1)), scoring),
    }
    pools = [WorkerPool(name, [one], Collector(), work=55) for name, one in backends.items()]
    for pool in pools:
        pool.expected = True
    with closing(Supervisor(pools, LocalHost(in_turn=False), Memory(None), 60)) as running:
        while len(loaded) < 10:
            running.step(0.05)
    assert loaded == ["score"] * 4 + ["sample"] * 6 and running.gpus == 4
    assert [pool.planned for pool in pools] == [6, 4]


def test_a_small_job_does_not_wait_for_gpus_that_another_holds_while_some_are_free(
    gpus, monkeypatch
):
    class Shared(LocalHost):
        def reserve(self, blocks):
            self.asked = {block.first for block in blocks}
            return super().reserve([block for block in blocks if block.first >= 2])

    monkeypatch.setattr(supervisor, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(supervisor, "_RESERVING_SECONDS", 0.05)
    pool, host = WorkerPool("test", [backend()], Collector(), work=1), Shared(in_turn=False)
    pool.put(words("p", "a"))
    with closing(Supervisor([pool], host, Memory(None), 1)) as running:
        while pool.pending:
            running.step(0.01)
    assert host.asked == {2}
