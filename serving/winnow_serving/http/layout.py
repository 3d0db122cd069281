"""What the endpoint loads, and on which cards. All is checked here, before anything loads."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import psutil

from winnow.answers import checker_name
from winnow.config.checking import CheckConfig
from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.serving import ServeConfig
from winnow.errors import InputError
from winnow.model.checkpoint import locate, weight_bytes
from winnow.sampling.choose import choose
from winnow.scoring.plan import Plan, make_plan
from winnow_serving.http import workers

_GIB = 1 << 30
_LEAST_ROOM = 2 * _GIB  # beside a scorer's weights; a sampler has twice its share


@dataclass(frozen=True)
class Placed:
    make: Callable[[], Any]
    cards: tuple[str, ...] = ()
    threads: int = 1

    @property
    def environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ",".join(self.cards), "OMP_NUM_THREADS": str(self.threads)}


@dataclass(frozen=True)
class Layout:
    plan: Plan | None  # the critic's
    on_gpu: bool
    checkers: Sequence[Placed]
    scorers: Sequence[Placed]
    # By model: the critic, where it can write, and --model. They may be one.
    writers: dict[str, Sequence[Placed]]
    critic_writer: str | None
    model_writer: str | None


def lay_out(
    serve: ServeConfig,
    scoring: ScoringConfig,
    engine: EngineConfig,
    precision: Precision,
    check: CheckConfig,
    cards: Sequence[str],
    gpu_bytes: int | None,
) -> Layout:
    """Each card gets one of each model, so that whichever is busy can use every card."""
    checker_name(check)
    plan = make_plan(scoring, precision) if scoring.critic else None
    engines = {engine.model: engine} if engine.model else {}
    critic_writer = None
    if plan and plan.readout == "critic" and not serve.no_chat:
        critic_writer = str(scoring.critic)
        if engine.model and _is_at(engine.model, plan):
            critic_writer = engine.model
        else:  # the engine's flags are for --model, if there is one
            own = EngineConfig(backend=engine.backend) if engine.model else engine
            engines[critic_writer] = replace(own, model=critic_writer)
    backends = {name: _backend(one, precision, gpu_bytes) for name, one in engines.items()}

    scorers = (serve.replicas or len(cards) or 1) if plan else 0
    per_card = -(-scorers // max(1, len(cards)))
    shares = dict.fromkeys([None, *engines], engine.gpu_memory_utilization)  # None: a scorer
    if gpu_bytes:
        shares = _shares(plan, per_card, engines, precision, engine, gpu_bytes)

    cores = psutil.cpu_count(logical=False) or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))

    def spread(make: Callable[[], Any], count: int, width: int = 1) -> list[Placed]:
        threads = int(os.environ.get("OMP_NUM_THREADS") or max(1, cores // max(1, count)))
        starts = [at * width % len(cards) if cards else 0 for at in range(count)]
        return [Placed(make, tuple(cards[start : start + width]), threads) for start in starts]

    writers: dict[str, Sequence[Placed]] = {}
    for name, one in engines.items():
        width = one.tensor_parallel_size
        if width > max(1, len(cards)):
            raise InputError(f"--tensor-parallel-size is {width}, but there are {len(cards)} cards")
        make = partial(workers.Writer, backends[name], one, precision, shares[name])
        writers[name] = spread(make, max(1, len(cards) // width), width)
    return Layout(
        plan,
        bool(cards),
        [Placed(partial(workers.checker, check))] * max(1, min(4, cores // 4)),
        spread(partial(workers.scorer, scoring, precision, shares[None]), scorers),
        writers,
        critic_writer,
        engine.model,
    )


def _is_at(model: str, plan: Plan) -> bool:
    return locate(model).resolve() == plan.folder.resolve()


def _backend(engine: EngineConfig, precision: Precision, gpu_bytes: int | None) -> str:
    if engine.backend != "openai":
        choice = choose(engine, Decoding(), precision, RemoteConfig(), gpu_bytes=gpu_bytes)
        if choice.backend != "custom":
            return choice.backend
    raise InputError("winnow serve runs only local models")


def _shares(
    plan: Plan | None,
    scorers: int,
    engines: dict[str, EngineConfig],
    precision: Precision,
    engine: EngineConfig,
    gpu_bytes: int,
) -> dict[str | None, float]:
    """Each replica's share of a card: its weights, and a part of what all the weights leave."""
    scorer = weight_bytes(plan.folder, precision) if plan else 0
    weights = {m: weight_bytes(m, precision) // e.tensor_parallel_size for m, e in engines.items()}
    needed = scorers * scorer + sum(weights.values())
    usable = engine.gpu_memory_utilization * gpu_bytes
    parts = scorers + 2 * len(weights)
    room = (usable - needed) / max(1, parts)
    if parts and room < min(_LEAST_ROOM, gpu_bytes / 20):
        raise InputError(
            f"{needed / _GIB:.1f} GiB of weights leave too little of a card's {usable / _GIB:.1f}: "
            "try --no-chat, --quantization fp8, or a server of its own for --model"
        )
    return {None: (scorer + room) / gpu_bytes} | {
        name: (size + 2 * room) / gpu_bytes for name, size in weights.items()
    }
