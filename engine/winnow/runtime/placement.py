"""Which workers run on which GPUs, and with how much of their memory."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from winnow.errors import InputError

_GIB = 1 << 30
_WORKING_BYTES = 3 * _GIB  # beside a model's weights: CUDA's context, and one batch
_SQUEEZED_BYTES = 2 * _GIB  # the least of that where models cannot take turns
_CPUS_A_WORKER = 4  # for work on CPUs alone, which leaves most cores to the models' workers
_MOST_ON_CPUS = 8  # such workers on one node


@dataclass(frozen=True)
class Node:
    id: str
    cpus: int
    gpus: int
    has_driver: bool = False


@dataclass(frozen=True)
class Needs:
    """What a pool's workers need of the machines."""

    # model: on every GPU, or once a node where there are none. cpus: a few on every node.
    # node: one on every node, which uses all its cores.
    # api and user's class: one, by the driver, whose files, keys and quota it uses.
    kind: Literal["model", "cpus", "node", "api", "class"]
    gpus: int = 1  # that one worker spans; the bytes below are on each of them
    weights: int = 0
    room: int | None = None  # the least beside its weights, where the model says
    replicas_per_gpu: int = 1  # fewer if other models leave no room
    own_gpus: int = 0  # set apart for this pool, which then uses no others
    workers: int | None = None  # exactly so many, however many GPUs there are
    sequence_bytes: int = 0  # of KV cache for the job's longest sequence; 0 if it keeps no cache
    sequences: int = 0  # the most that a worker runs at once
    work: int | None = None  # tasks to come, at most
    tasks_per_worker: int = 32  # the work that is worth starting one more for

    @property
    def loads_model(self) -> bool:
        return self.kind in ("model", "class")

    @property
    def most_workers(self) -> int | None:
        if self.workers or self.work is None:
            return self.workers
        return max(1, -(-self.work // self.tasks_per_worker))


@dataclass(frozen=True)
class Memory:
    gpu_bytes: int | None  # of the smallest GPU. None if unknown: the models then share evenly
    utilization: float = 0.9  # the share of it that all workers together may use
    may_take_turns: bool = True


@dataclass(frozen=True)
class Block:
    """GPUs of one node that are reserved together: enough for the widest worker."""

    node: str
    first: int
    size: int


@dataclass(frozen=True)
class Slot:
    """A place for one worker."""

    pool: str
    node: str
    number: int = 0  # among those that are otherwise alike
    block: Block | None = None
    gpus: tuple[int, ...] = ()  # places in the block
    memory: float = 0.0  # its share of each of those
    on_driver: bool = False
    threads: int = field(default=1, compare=False)


def plan(nodes: Sequence[Node], needs: Mapping[str, Needs], memory: Memory) -> list[Slot]:
    """Every slot on these nodes, each pool's best first. A node that joins moves no other's."""
    working = [node for node in nodes if node.cpus or node.gpus]
    models = {name: one for name, one in needs.items() if one.kind == "model"}
    if memory.gpu_bytes is not None or any(node.gpus for node in nodes):
        slots = list(_on_gpus(working, models, memory))
    else:
        slots = [
            Slot(name, node.id, number, memory=memory.utilization, threads=threads)
            for name, one in models.items()
            for node in working
            for count in [math.ceil((one.workers or 1) / len(working))]
            for threads in [max(1, node.cpus // count)]
            for number in range(count)
        ]
    for name, one in needs.items():
        if one.kind == "cpus":
            for node in working:
                count = max(1, min(2, node.cpus), min(_MOST_ON_CPUS, node.cpus // _CPUS_A_WORKER))
                slots += [Slot(name, node.id, number) for number in range(count)]
        elif one.kind == "node":
            slots += [Slot(name, node.id) for node in working]
        elif one.kind != "model":
            drivers = (node.id for node in nodes if node.has_driver)
            slots += [Slot(name, id, memory=memory.utilization, on_driver=True) for id in drivers]
    return sorted(slots, key=lambda slot: slot.number)


def taking_turns(needs: Mapping[str, Needs], memory: Memory) -> list[str]:
    """The pools that get the GPUs in turn: all that would share them, or none.

    They do if they do not fit together, or if sharing would cost one most of the KV cache that it
    could use. Two models with caches are each entitled to half.
    """
    sharing = _sharing(needs)
    if len(sharing) < 2 or memory.gpu_bytes is None or not memory.may_take_turns:
        return []
    usable = memory.utilization * memory.gpu_bytes
    if sum(one.weights + _room(one) for one in sharing.values()) > usable:
        return list(sharing)
    shares = _divide(sharing, dict.fromkeys(sharing, 1), memory)
    caching = {name: one for name, one in sharing.items() if one.sequence_bytes}
    for name, one in caching.items():
        if _cache(one, shares[name] * memory.gpu_bytes) < _cache(one, usable) / len(caching) / 2:
            return list(sharing)
    return []


def check_fit(nodes: Sequence[Node], needs: Mapping[str, Needs], memory: Memory) -> None:
    """Refuse work that these nodes can never run."""
    gpus, apart = sum(node.gpus for node in nodes), sum(one.own_gpus for one in needs.values())
    if apart > gpus:
        raise InputError(f"--scorer-gpus {apart}: there are only {gpus} GPUs")
    placed = {slot.pool for slot in plan(nodes, needs, memory)}
    for name, one in needs.items():
        if name not in placed or one.gpus > max(1, gpus):
            beside = f" beside the {apart} of --scorer-gpus" if apart and not one.own_gpus else ""
            held = f"--scorer-gpus is {apart}" if one.own_gpus else f"there are {gpus} in all"
            raise InputError(
                f"a {name} worker needs {one.gpus} of one machine's GPUs{beside}, and {held}"
            )


def _sharing(needs: Mapping[str, Needs]) -> dict[str, Needs]:
    return {name: one for name, one in needs.items() if one.kind == "model" and not one.own_gpus}


def _on_gpus(nodes: Sequence[Node], models: Mapping[str, Needs], memory: Memory) -> Iterator[Slot]:
    turns, gpus = taking_turns(models, memory), sum(node.gpus for node in nodes)
    for node, block, present in _blocks(nodes, models):
        for together in [{name: present[name]} for name in present] if turns else [present]:
            replicas = _replicas(together, gpus, memory)
            threads = max(1, node.cpus // node.gpus // sum(replicas.values()))
            for name, share in _divide(together, replicas, memory).items():
                width = together[name].gpus
                for start in range(0, block.size - width + 1, width):
                    held = tuple(range(start, start + width))
                    for number in range(replicas[name]):
                        yield Slot(name, node.id, number, block, held, share, threads=threads)


def _blocks(
    nodes: Sequence[Node], models: Mapping[str, Needs]
) -> Iterator[tuple[Node, Block, dict[str, Needs]]]:
    """Each node's GPUs in blocks, with the models that run in each."""
    sharing = _sharing(models)
    widest = max((one.gpus for one in sharing.values()), default=1)
    apart = {name: one.own_gpus for name, one in models.items()}
    for node in nodes:
        first = 0
        for name, one in models.items():
            while one.gpus <= min(apart[name], node.gpus - first):
                yield node, Block(node.id, first, one.gpus), {name: one}
                first += one.gpus
                apart[name] -= one.gpus
        for start in range(first, node.gpus, widest):
            size = min(widest, node.gpus - start)
            if fitting := {name: one for name, one in sharing.items() if one.gpus <= size}:
                yield node, Block(node.id, start, size), fitting


def _replicas(together: Mapping[str, Needs], gpus: int, memory: Memory) -> dict[str, int]:
    """How many workers of each of these models one GPU holds."""
    replicas = {
        name: math.ceil(one.workers * one.gpus / gpus)
        if one.workers
        else min(one.replicas_per_gpu, one.most_workers or one.replicas_per_gpu)
        for name, one in together.items()
    }
    if len(together) > 1 and memory.gpu_bytes is not None:
        sizes = {name: one.weights + _room(one) for name, one in together.items()}
        usable = memory.utilization * memory.gpu_bytes
        for name, one in together.items():
            if not one.workers:
                others = sum(sizes[other] * replicas[other] for other in together if other != name)
                replicas[name] = max(1, min(replicas[name], int((usable - others) / sizes[name])))
    return replicas


def _divide(
    together: Mapping[str, Needs], replicas: Mapping[str, int], memory: Memory
) -> dict[str, float]:
    """Each worker's share of a GPU: its weights, and room to work. KV caches take what is left."""
    if memory.gpu_bytes is None or (len(together) == 1 and memory.may_take_turns):
        return {name: memory.utilization / len(together) / replicas[name] for name in together}
    usable = memory.utilization * memory.gpu_bytes
    weights = sum(replicas[name] * one.weights for name, one in together.items())
    wished = sum(replicas[name] * _room(one) for name, one in together.items())
    spare, least = usable - weights, min(_SQUEEZED_BYTES, memory.gpu_bytes / 20)
    if not memory.may_take_turns and spare < least * sum(replicas.values()):
        raise InputError(
            f"{weights / _GIB:.1f} GiB of weights leave too little of a GPU's {usable / _GIB:.1f}: "
            "try --no-chat, --quantization fp8, or a server of its own for --model"
        )
    caching = [name for name, one in together.items() if one.sequence_bytes]
    if caching and wished <= spare:
        rooms = {name: _room(one) for name, one in together.items()}
        for name in caching:
            rooms[name] += (spare - wished) / len(caching) / replicas[name]
    else:
        rooms = {name: _room(one) * spare / wished for name, one in together.items()}
    return {n: (one.weights + rooms[n]) / memory.gpu_bytes for n, one in together.items()}


def _room(needs: Needs) -> float:
    """What a worker should have on each of its GPUs, beside its weights."""
    if needs.room is not None:
        return needs.room
    if not needs.sequence_bytes:
        return max(_WORKING_BYTES, needs.weights / 4)
    return max(_WORKING_BYTES + needs.sequence_bytes, needs.weights / 2)


def _cache(needs: Needs, allowed: float) -> float:
    """The KV cache that a worker would use, if allowed so many bytes of each of its GPUs."""
    sequences = min(needs.sequences, needs.work or needs.sequences)
    wanted = needs.sequence_bytes * sequences
    return max(0.0, min(wanted, allowed - needs.weights - _WORKING_BYTES))
