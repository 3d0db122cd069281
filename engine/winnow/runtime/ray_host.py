"""Workers as Ray actors. Ray must be running before this is imported: see `ray_start`."""

import logging
import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import ray
from ray._private.state import state as cluster_state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from winnow.errors import WinnowError
from winnow.runtime.gpus import gpu_bytes, local_gpus
from winnow.runtime.host import Host, Process
from winnow.runtime.placement import Block, Node, Slot
from winnow.runtime.ray_actors import WorkerActor
from winnow.runtime.ray_start import PRIVATE, SILENT
from winnow.runtime.worker import Backend, Call, Fault, In, Notice, Out, Reply

log = logging.getLogger(__name__)

_FOR_DOWNLOADS = ("HF_TOKEN", "HF_ENDPOINT")  # the token must go to the hub that it is for


class _Reservation:
    """Holds GPUs, whose names the workers that share them are told. Ray's fractions of a GPU
    cannot put two actors on one chosen GPU."""

    def names(self) -> list[str]:
        return sorted(map(str, ray.get_gpu_ids()))  # Ray may be told to set no variable for them


class RayHost(Host):
    def __init__(self) -> None:
        super().__init__()
        self._worker_class = ray.remote(num_cpus=0)(WorkerActor)
        self._reservation_class = ray.remote(num_cpus=0)(_Reservation)
        self._nodes: dict[str, Node] = {}
        self._reserved: dict[Block, tuple[Any, Future[list[str]]]] = {}
        self._requests: list[tuple[dict[str, int], Any]] = []  # each with its placement group
        # Nobody else uses a private instance, so its GPUs need no reserving.
        self.shared = not any(PRIVATE in node["Resources"] for node in ray.nodes())
        self._own_gpus = [] if self.shared else [gpu.name for gpu in local_gpus()]

    def nodes(self) -> list[Node]:
        here, alive = ray.get_runtime_context().get_node_id(), {}
        draining = cluster_state.get_draining_nodes() if self.shared else {}
        for node in (node for node in ray.nodes() if node["Alive"]):
            id = node["NodeID"]
            has = {} if id in draining else node["Resources"]
            gpus = len(self._own_gpus) or int(has.get("GPU", 0))
            alive[id] = Node(id, int(has.get("CPU", 0)), gpus, id == here)
        self._nodes = {id: node for id, node in (self._nodes | alive).items() if id in alive}
        return list(self._nodes.values())

    def wait_for_node(self, patience: float, *, loads_model: bool) -> None:
        """A head often cannot work. A model waits for a GPU, if the autoscaler has any to give."""
        offered = cluster_state.get_max_resources_from_cluster_config() or {}
        needs_gpu, deadline = loads_model and offered.get("GPU"), time.monotonic() + patience
        wanted = "GPUs" if needs_gpu else "CPUs or GPUs"
        while not any(node.gpus or (node.cpus and not needs_gpu) for node in self.nodes()):
            if not self._requests:
                log.info("waiting for a node with %s to join the cluster", wanted)
                self._request([{"GPU" if needs_gpu else "CPU": 1}])
            if time.monotonic() > deadline:
                raise WinnowError(f"no node with {wanted} joined in {patience:.0f} s")
            time.sleep(1)
        self._request([])

    def ask_for_gpus(self, sets: Sequence[int]) -> None:
        if self.shared:
            self._request([{"GPU": size} for size in sets])

    def gpu_bytes(self, patience: float) -> int | None:
        """The cluster's smallest GPU."""
        # With no GPU of its own, a task is shown none by older Ray versions.
        shown = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
        ask = ray.remote(num_cpus=0, runtime_env=shown)(gpu_bytes)
        asked = {n.id: ask.options(**_on(n.id)).remote() for n in self.nodes() if n.gpus}
        sizes = []
        for id, answer in asked.items():
            try:
                sizes.append(ray.get(answer, timeout=patience))
            except ray.exceptions.RayError as error:
                if any(node.id == id for node in self.nodes()):  # one that has died does no harm
                    cause = str(error).strip().splitlines()[-1]
                    message = f"a GPU node did not answer (is winnow installed?): {cause}"
                    raise WinnowError(message) from None
        return min(filter(None, sizes), default=None)

    def reserve(self, blocks: Collection[Block]) -> Mapping[Block, Sequence[str]]:
        if self._own_gpus:
            return {block: self._own_gpus[block.first :][: block.size] for block in blocks}
        names = {}
        for block, (actor, answer) in list(self._reserved.items()):
            if block not in blocks or (answer.done() and answer.exception()):
                ray.kill(actor)
                del self._reserved[block]
            elif answer.done():
                names[block] = answer.result()
        for block in (block for block in blocks if block not in self._reserved):
            actor = self._reservation_class.options(num_gpus=block.size, **_on(block.node)).remote()
            self._reserved[block] = actor, actor.names.remote().future()
        return names

    def start(self, backend: Backend[In, Out], slot: Slot, gpus: Sequence[str]) -> Process[In, Out]:
        actor = self._worker_class.options(**_on(slot.node)).remote()
        process = _Actor[In, Out](actor, self.wake)
        recipe = ray.cloudpickle.dumps(backend.recipe)
        environment = _environment(slot, gpus)
        if backend.needs.loads_model:  # as arguments: Ray stores and shows a runtime_env
            environment |= {name: os.environ[name] for name in _FOR_DOWNLOADS if name in os.environ}
        process.expect(actor.start.remote(recipe, slot.memory, environment))
        return process

    def _request(self, bundles: list[dict[str, int]]) -> None:
        """The autoscaler adds nodes for placement groups that wait. None keeps a place.

        `request_resources` would replace other jobs' requests, and outlast a driver that is killed.
        """
        before, self._requests = self._requests, []
        for bundle, group in before:
            if bundle in bundles and ray.util.placement_group_table(group)["state"] == "PENDING":
                bundles.remove(bundle)
                self._requests.append((bundle, group))
            else:
                ray.util.remove_placement_group(group)
        self._requests += [(bundle, ray.util.placement_group([bundle])) for bundle in bundles]


class _Actor(Process[In, Out]):
    """Calls and replies travel pickled: Ray's own pickler runs Python code for every record."""

    def __init__(self, actor: Any, wake: Callable[[], None]) -> None:
        self._actor, self._wake = actor, wake
        self._owed: deque[Future[bytes | None]] = deque()
        self._heard = 0.0

    def expect(self, reference: Any) -> None:
        if not self._owed:
            self._heard = time.monotonic()
        self._owed.append(answer := reference.future())
        answer.add_done_callback(lambda _: self._wake())

    def send(self, call: Call[In]) -> None:
        self.expect(self._actor.step.remote(pickle.dumps(call)))

    def ping(self) -> None:
        if not self._owed:
            self.expect(self._actor.ping.remote())

    def receive(self) -> tuple[Reply[Out], Sequence[Notice]] | None:
        while self._owed and self._owed[0].done():
            self._heard = time.monotonic()
            try:
                if answer := self._owed.popleft().result():
                    reply: tuple[Reply[Out], Sequence[Notice]] = pickle.loads(answer)
                    return reply
            except ray.exceptions.RayError as error:
                return Fault(_cause(error)), ()
        return None

    def silence(self) -> float:
        return time.monotonic() - self._heard if self._owed else 0.0

    def stop(self) -> None:
        ray.kill(self._actor)


def _on(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _environment(slot: Slot, gpus: Sequence[str]) -> dict[str, str]:
    if slot.on_driver:  # an API's key, a proxy, whatever the user's class reads
        return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return SILENT | {
        "CUDA_VISIBLE_DEVICES": ",".join(gpus),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(slot.threads)),
        # On a CPU the models share the cores, so a waiting thread must soon yield.
        "GOMP_SPINCOUNT": "3000",
    }


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "its machine ran out of memory"
    if isinstance(error, ray.exceptions.RayTaskError) or getattr(error, "actor_init_failed", False):
        return str(error).strip().splitlines()[-1]
    return "its process ended"
