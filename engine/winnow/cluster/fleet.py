"""The job's workers as Ray actors. It keeps one at every post that the live nodes offer."""

import itertools
import logging
import os
import pickle
import time
from collections import Counter, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import ray

from winnow.cluster import nodes
from winnow.cluster.actors import Cards, Reply, Worker
from winnow.cluster.placement import Needs, Node, Post, Unit, plan, shares
from winnow.errors import WinnowError
from winnow.pipeline.fleet import Event, Lost, Returned, Started
from winnow.pipeline.station import SLOW_FACTOR, Recipe, Stage

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2.0  # between looks at the cluster's nodes
_START_TRIES = 3
_FREEING_SECONDS = 3.0  # a killed worker's process holds its card's memory for a moment


@dataclass(eq=False)
class _Actor:
    handle: Any
    post: Post | Unit
    calls: deque[Any]  # the first is its start, until it is ready
    heard: float = field(default_factory=time.monotonic)
    ready: bool = False
    visible: list[str] = field(default_factory=list)  # a unit's cards


class RayFleet:
    def __init__(self, recipes: Mapping[Stage, Recipe], needs: Needs, patience: float) -> None:
        self.takes_turns = shares(needs).take_turns
        self.gpus = 0
        self._recipes = {stage: ray.cloudpickle.dumps(one) for stage, one in recipes.items()}
        self._needs, self._patience = needs, patience
        self._worker_class, self._cards_class = ray.remote(Worker), ray.remote(Cards)
        self._stages: Collection[Stage] = ()
        self._nodes: dict[str, Node] = {}  # in the order that they joined
        self._posts: list[Post] = []
        self._actors: dict[int, _Actor] = {}
        self._numbers = itertools.count()
        self._events: list[Event] = []
        self._failed_starts: Counter[Post | Unit] = Counter()
        self._freed: dict[Unit | None, float] = {}
        self._served: dict[Stage, float] = {}  # when each stage last had a worker
        self._told: set[str] = set()
        self._next_look = 0.0

    def staff(self, stages: Collection[Stage]) -> None:
        if stages != self._stages:
            self._served = {stage: self._served.get(stage, time.monotonic()) for stage in stages}
            self._stages, self._next_look = stages, 0.0

    def size(self, stage: Stage) -> int:
        return sum(post.stage == stage for post in self._posts)

    def call(self, worker: int, *arguments: Any) -> None:
        actor = self._actors[worker]
        if not actor.calls:
            actor.heard = time.monotonic()
        actor.calls.append(actor.handle.work.remote(pickle.dumps(arguments)))

    def wait(self, timeout: float) -> list[Event]:
        firsts = {actor.calls[0]: number for number, actor in self._actors.items() if actor.calls}
        if firsts and ray.wait(list(firsts), timeout=timeout)[0]:
            done = ray.wait(list(firsts), num_returns=len(firsts), timeout=0)[0]
            for call in done:
                self._receive(firsts[call])
        elif not firsts and self._next_look:
            time.sleep(timeout)
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            self._look()
        events, self._events = self._events, []
        return events

    def close(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor.handle)
        self._actors.clear()

    def _receive(self, number: int) -> None:
        actor = self._actors[number]
        try:
            reply = ray.get(actor.calls.popleft())
        except ray.exceptions.RayError as error:
            reply = Reply(crash=_cause(error))
        for level, message in reply.notices:
            if message not in self._told:  # every replica says the same
                self._told.add(message)
                log.log(level, "%s", message)
        if reply.fatal:
            raise reply.fatal
        actor.heard = time.monotonic()
        if reply.crash:
            self._remove(number, reply.crash)
        elif isinstance(actor.post, Unit):
            actor.ready, actor.visible, self._next_look = True, reply.value, 0.0
            self.gpus = max(self.gpus, sum(len(one.visible) for one in self._actors.values()))
        elif actor.ready:
            self._events.append(Returned(actor.post.stage, number, *pickle.loads(reply.value)))
        else:
            actor.ready, self._next_look = True, 0.0
            self._failed_starts.pop(actor.post, None)
            self._events.append(Started(actor.post.stage, number, reply.value))

    def _look(self) -> None:
        """Bring the actors into line with the plan for the nodes that are alive."""
        alive = {node.id: node for node in nodes.alive()}
        self._nodes = {id: node for id, node in (self._nodes | alive).items() if id in alive}
        posts = plan(list(self._nodes.values()), self._needs)
        self._posts = [post for post in posts if self._failed_starts[post] < _START_TRIES]
        wanted = [post for post in self._posts if post.stage in self._stages]
        kept = {*wanted, *(post.unit for post in self._posts)}
        now = time.monotonic()
        for number, actor in list(self._actors.items()):
            patience = self._patience * (1 if actor.ready else SLOW_FACTOR)
            if actor.post not in kept:
                self._remove(number, None if actor.post.node in alive else "its node is gone")
            elif isinstance(actor.post, Post):
                self._served[actor.post.stage] = now
                if actor.calls and now - actor.heard > patience:
                    self._remove(number, f"silent for {patience:.0f} s; see --stall-timeout")
        self._fill(wanted)
        for stage in self._stages:
            if now - self._served[stage] > self._patience:
                raise WinnowError(f"the cluster has had no room for a {stage} worker for too long")

    def _fill(self, posts: list[Post]) -> None:
        manned = {actor.post: actor for actor in self._actors.values()}
        # Engines that share a card start one at a time: each sizes itself by what is free.
        loading = {
            (post.unit, card)
            for post, actor in manned.items()
            if isinstance(post, Post) and not actor.ready
            for card in post.cards
        }
        for post in (post for post in posts if post not in manned):
            visible = []
            if unit := post.unit:
                if unit not in manned:
                    manned[unit] = self._reserve(unit)
                cards = {(unit, card) for card in post.cards}
                freeing = time.monotonic() < self._freed.get(unit, 0.0)
                if not manned[unit].ready or cards & loading or freeing:
                    continue
                loading |= cards
                visible = [manned[unit].visible[card] for card in post.cards]
            self._start(post, visible)

    def _reserve(self, unit: Unit) -> _Actor:
        options = {"num_cpus": 0, "num_gpus": unit.size, "scheduling_strategy": nodes.on(unit.node)}
        handle = self._cards_class.options(**options).remote()
        return self._add(_Actor(handle, unit, deque([handle.visible.remote()])))

    def _start(self, post: Post, visible: list[str]) -> None:
        where = nodes.on(post.node)
        handle = self._worker_class.options(num_cpus=0, scheduling_strategy=where).remote()
        recipe, environment = self._recipes[post.stage], _environment(post, visible)
        call = handle.start.remote(post.stage, recipe, post.memory, self._patience, environment)
        self._add(_Actor(handle, post, deque([call])))

    def _add(self, actor: _Actor) -> _Actor:
        self._actors[next(self._numbers)] = actor
        return actor

    def _remove(self, number: int, why: str | None) -> None:
        actor = self._actors.pop(number)
        ray.kill(actor.handle)
        self._next_look = 0.0
        post = actor.post
        if isinstance(post, Post):
            self._freed[post.unit] = time.monotonic() + _FREEING_SECONDS
            self._events.append(Lost(post.stage, number, why))
        if why and not actor.ready and post.node in self._nodes:
            self._failed_starts[post] += 1
            if self._failed_starts[post] >= _START_TRIES:
                self._give_up(post, why)

    def _give_up(self, post: Post | Unit, why: str) -> None:
        """One bad machine does not stop a job whose stage runs elsewhere."""
        stage = post.stage if isinstance(post, Post) else "GPU"
        message = f"a {stage} worker cannot start: {why} (WINNOW_DEBUG=1 shows its output)"
        others = (actor.post for actor in self._actors.values() if actor.ready)
        if not any(isinstance(other, Post) and other.stage == stage for other in others):
            raise WinnowError(message)
        log.warning("%s; going on without it", message)


def _environment(post: Post, visible: list[str]) -> dict[str, str]:
    if post.on_driver:  # an API's key, a proxy, whatever the user's class reads
        return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(visible),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(post.threads)),
        # On a CPU the sampler and the scorer share the cores: a waiting thread must soon yield.
        "GOMP_SPINCOUNT": "20000",
    }


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "its machine ran out of memory"
    if isinstance(error, ray.exceptions.RayTaskError) or getattr(error, "actor_init_failed", False):
        return str(error).strip().splitlines()[-1]
    return "its process ended"
