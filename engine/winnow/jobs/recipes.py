"""From a job's settings to its stages. Planning checks the settings and loads no model."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from winnow import scoring
from winnow.config.checking import CheckConfig
from winnow.config.job import Job
from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.errors import InputError
from winnow.jobs.scorer import Scorer
from winnow.model.checkpoint import weight_bytes
from winnow.pipeline.station import Recipe
from winnow.sampling.choose import choose, make_sampler
from winnow.sampling.text import resolve
from winnow.stages import Checker, Sampler

_DRAWING = "temperature", "top_p", "top_k", "min_p", "max_tokens"


@dataclass(frozen=True)
class SamplerPlan:
    recipe: Recipe
    identity: dict[str, Any]  # all that decides a sample
    backend: str
    why: str
    weights: int | None = None  # bytes; None for an API or the user's class
    replicas_per_gpu: int = 1
    speculates: bool = True  # whether a sample that may not be needed is worth an idle slot


@dataclass(frozen=True)
class ScorerPlan:
    recipe: Recipe
    identity: dict[str, Any]
    name: str
    weights: int


def plan_sampler(job: Job, out: Path, card_bytes: int | None) -> SamplerPlan:
    from winnow.remote.ledger import ledger_path

    engine, precision = job.engine, job.precision
    choice = choose(engine, job.decoding, precision, job.remote, gpu_bytes=card_bytes)
    local = choice.backend not in ("openai", "custom")
    if choice.backend == "custom":
        from winnow.sampling.custom import load_class

        load_class(str(engine.model))
    identity = {"model": choice.identity, **job.prompt.stored(), **job.decoding.stored()}
    identity["chat_template_kwargs"] = engine.chat_template_kwargs
    weights = None
    if local:
        used = resolve(job.decoding)
        identity |= {name: getattr(used, name) or None for name in _DRAWING}
        identity |= {"temperature": used.temperature, "max_model_len": engine.max_model_len}
        identity |= _precision_used(precision, card_bytes)
        weights = weight_bytes(str(engine.model), precision)

    ledger = ledger_path(out.absolute(), "sampling")
    recipe: Recipe = partial(_sampler, choice.backend, engine, precision, job.remote, ledger)
    replicas = choice.replicas_per_gpu
    if job.search.search == "beam":
        guide = plan_scorer(job, card_bytes)
        if guide is None or guide.identity["readout"] != "steps":
            raise InputError("--search beam needs a --critic that scores steps (--readout steps)")
        identity |= job.search.stored() | {"beam_scorer": guide.identity["model"]["fingerprint"]}
        # The sampler's worker holds a scorer of its own, in a share by the size of their weights.
        share = 0.9 if weights is None else 0.5 * guide.weights / (guide.weights + weights) + 0.15
        recipe = partial(_beam_sampler, job, recipe, guide.recipe, share)
        weights, replicas = weights and weights + guide.weights, 1
    return SamplerPlan(recipe, identity, choice.backend, choice.why, weights, replicas, local)


def _precision_used(precision: Precision, card_bytes: int | None) -> dict[str, Any]:
    on_cpu = precision.dtype == "auto" and card_bytes is None
    return precision.stored() | ({"dtype": "float32"} if on_cpu else {})


def plan_scorer(job: Job, card_bytes: int | None) -> ScorerPlan | None:
    config, precision = job.scoring, job.precision
    if config.critic is None:
        return None
    identity = scoring.describe(config, precision) | _precision_used(precision, card_bytes)
    identity["score_reasoning"] = job.work.score_reasoning
    weights = weight_bytes(config.critic, precision)
    if config.critique != "one-pass":  # a cache for the critiques, and for a cascade a second copy
        weights *= 2 if config.critique == "written" else 3
    recipe = partial(_scorer, config, precision)
    return ScorerPlan(recipe, identity, config.critic, weights)


def checker_recipe(config: CheckConfig) -> Recipe:
    return partial(_checker, config)


def _sampler(
    backend: str,
    engine: EngineConfig,
    precision: Precision,
    remote: RemoteConfig,
    ledger: Path,
    memory: float,
) -> Sampler:
    memory = memory or engine.gpu_memory_utilization
    return make_sampler(backend, engine, precision, remote, memory=memory, ledger=ledger)


def _beam_sampler(
    job: Job, sampler: Recipe, scorer: Recipe, share: float, memory: float
) -> Sampler:
    from winnow.sampling.beam import BeamSampler

    return BeamSampler(sampler(memory * (1 - share)), scorer(memory * share), job.search)


def _scorer(config: ScoringConfig, precision: Precision, memory: float) -> Scorer:
    settings = dataclasses.asdict(config) | dataclasses.asdict(precision)
    return Scorer(settings.pop("critic"), memory=memory or 0.9, **settings)


def _checker(config: CheckConfig, _memory: float) -> Checker:
    from winnow.answers import make_checker

    return make_checker(config)
