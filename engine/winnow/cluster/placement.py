"""Which workers run on which cards, and with how much of their memory."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from winnow.errors import InputError
from winnow.pipeline.station import Stage

_GIB = 1 << 30


@dataclass(frozen=True)
class Node:
    id: str
    cpus: int
    gpus: int
    has_driver: bool = False


@dataclass(frozen=True)
class Unit:
    """Cards of one node that are reserved together: those of one replica of the model."""

    node: str
    number: int
    size: int


@dataclass(frozen=True)
class Post:
    """A place for one worker."""

    stage: Stage
    node: str
    number: int = 0  # among those that are otherwise alike
    unit: Unit | None = None
    cards: tuple[int, ...] = ()  # of the unit's
    memory: float = 0.0  # the share of each of those cards
    threads: int = 1
    on_driver: bool = False  # it needs the driver's files and environment


@dataclass(frozen=True)
class Needs:
    samples: bool = False
    scores: bool = False
    # Bytes of weights. A sampler without any is an API or the user's class: one, by the driver.
    sampler_bytes: int | None = None
    scorer_bytes: int = 0
    card_bytes: int | None = None  # None where it is not known; the models then share evenly
    memory: float = 0.9
    tensor_parallel: int = 1
    replicas_per_gpu: int = 1
    scorer_gpus: int = 0

    @property
    def samples_on_cards(self) -> bool:
        return self.samples and self.sampler_bytes is not None


@dataclass(frozen=True)
class Shares:
    """How a card that does both is divided."""

    sampler: float  # each replica's
    scorer: float
    replicas: int
    take_turns: bool = False


def shares(needs: Needs) -> Shares:
    whole, replicas = needs.memory, needs.replicas_per_gpu
    alone = Shares(whole / replicas, whole, replicas)
    if not (needs.samples_on_cards and needs.scores) or needs.scorer_gpus:
        return alone
    if needs.card_bytes is None:
        return Shares(whole / 2 / replicas, whole / 2, replicas)
    # Scoring keeps no cache, so it gets its weights and room for one batch. Sampling gets the rest.
    scorer = (needs.scorer_bytes + max(3 * _GIB, needs.scorer_bytes // 4)) / needs.card_bytes
    weights = (needs.sampler_bytes or 0) / needs.tensor_parallel
    least = (weights + max(3 * _GIB, weights / 2)) / needs.card_bytes
    replicas = min(replicas, int((whole - scorer) / least))
    if replicas < 1:
        return Shares(alone.sampler, whole, alone.replicas, take_turns=True)
    return Shares((whole - scorer) / replicas, scorer, replicas)


def plan(nodes: Sequence[Node], needs: Needs) -> list[Post]:
    """Every post on these nodes. One that joins at the end moves no post of the others."""
    posts = []
    working = [node for node in nodes if node.cpus or node.gpus]
    for node in working:
        checkers = max(1, min(2, node.cpus), min(8, node.cpus // 4))
        posts += [Post("check", node.id, number) for number in range(checkers)]
    if needs.samples and not needs.samples_on_cards:
        posts += [Post("sample", node.id, on_driver=True) for node in nodes if node.has_driver]
    if needs.card_bytes is not None or any(node.gpus for node in nodes):
        return [*posts, *_on_cards(working, needs)]
    for node in working:
        if needs.samples_on_cards:
            posts.append(Post("sample", node.id, threads=node.cpus))
        if needs.scores:
            posts.append(Post("score", node.id, threads=node.cpus))
    return posts


def _on_cards(nodes: Sequence[Node], needs: Needs) -> Iterator[Post]:
    share, size = shares(needs), needs.tensor_parallel
    apart = needs.scorer_gpus if needs.scores else 0
    for node in (node for node in nodes if node.gpus):
        threads = max(1, node.cpus // node.gpus // (share.replicas + 1))
        scoring = min(apart, node.gpus)
        apart -= scoring
        units = (node.gpus - scoring) // size if needs.samples_on_cards else 0
        if needs.scores and not needs.scorer_gpus:
            scoring = node.gpus - units * size  # those that no replica can use
        for number in range(scoring):
            unit = Unit(node.id, -1 - number, 1)
            yield Post("score", node.id, 0, unit, (0,), needs.memory, threads)
        for unit in (Unit(node.id, number, size) for number in range(units)):
            cards = tuple(range(size))
            for replica in range(share.replicas):
                yield Post("sample", node.id, replica, unit, cards, share.sampler, threads)
            if needs.scores and not needs.scorer_gpus:
                for card in cards:
                    yield Post("score", node.id, 0, unit, (card,), share.scorer, threads)


def check_fit(nodes: Sequence[Node], needs: Needs) -> None:
    """Refuse a job that these nodes can never run."""
    gpus = sum(node.gpus for node in nodes)
    if needs.scorer_gpus > gpus:
        raise InputError(f"--scorer-gpus {needs.scorer_gpus}: there are only {gpus} GPUs")
    if needs.samples and not any(post.stage == "sample" for post in plan(nodes, needs)):
        apart = f" beside the {needs.scorer_gpus} of --scorer-gpus" if needs.scorer_gpus else ""
        raise InputError(
            f"sampling needs {needs.tensor_parallel} of one machine's GPUs{apart}, "
            f"and there are {gpus} in all"
        )


def local_card_bytes() -> int | None:
    """The memory of this machine's smallest visible NVIDIA card, found without loading CUDA."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.check_output(query, text=True, timeout=60).splitlines()
        cards = [[cell.strip() for cell in line.split(",")] for line in lines]
        named = [card for card in cards if set(card[:2]) & set((visible or "").split(","))]
        return min(int(card[2]) << 20 for card in named or cards)
    except (OSError, ValueError, IndexError, subprocess.SubprocessError):
        return None
