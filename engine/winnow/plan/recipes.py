"""From settings to the backends of each stage. Planning checks the settings and loads no model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from winnow import scoring
from winnow.config.checking import CheckConfig
from winnow.config.job import Job
from winnow.config.models import Precision
from winnow.config.scoring import ScoringConfig
from winnow.errors import InputError
from winnow.model.checkpoint import weight_bytes
from winnow.pipeline.stages.check import CheckStage
from winnow.plan.samplers import SamplerPlan, plan_choice
from winnow.plan.scorer import divide_memory, plan_critiques
from winnow.plan.tools import with_tools
from winnow.records import Check, Group, Score
from winnow.runtime.adapters import BatchWorker
from winnow.runtime.placement import Memory, Needs
from winnow.runtime.worker import Backend, Recipe
from winnow.sampling.choose import choose
from winnow.sampling.support import unhonoured
from winnow.sampling.text import resolve
from winnow.stages import Sampler
from winnow.store import Manifest, is_run

_DRAWING = "temperature", "top_p", "top_k", "min_p", "max_tokens"
# The work that is worth starting one more worker for.
_CHECKS_A_WORKER, _SCORES_A_WORKER = 512, 64
# A beam search's scorer gets half of its share by weights, since the sampler also needs a cache,
# and beyond that enough for a batch.
_GUIDE_WEIGHTING, _GUIDE_BATCH_SHARE = 0.5, 0.15


@dataclass(frozen=True)
class ScorerPlan:
    backends: Sequence[Backend[Group, Score]]
    identity: dict[str, Any]
    name: str


def plan_sampler(job: Job, out: Path, gpu_bytes: int | None) -> SamplerPlan:
    from winnow.remote.ledger import ledger_path

    engine, precision, last = job.engine, job.precision, _last_backend(out)
    choice = choose(
        engine, job.decoding, precision, job.remote, gpu_bytes=gpu_bytes, last_backend=last
    )
    ledger = ledger_path(out.absolute(), "sampling")
    plan = plan_choice(choice, engine, job.decoding, precision, job.remote, ledger)
    identity = {**plan.identity, **job.prompt.stored(), **job.decoding.stored()}
    identity["chat_template_kwargs"] = engine.chat_template_kwargs
    if plan.needs.kind == "model":
        used = resolve(job.decoding)
        identity |= {name: getattr(used, name) or None for name in _DRAWING}
        identity |= {"temperature": used.temperature, "max_model_len": engine.max_model_len}
        identity |= _precision_used(precision, gpu_bytes)
        if engine.kv_cache_dtype != "auto":
            identity["kv_cache_dtype"] = engine.kv_cache_dtype
    if job.search.search == "beam":
        guide = plan_scorer(job, gpu_bytes)
        if guide is None or guide.identity["readout"] != "steps":
            raise InputError("--search beam needs a --critic that scores steps (--readout steps)")
        if why := unhonoured("beam", engine, job.decoding):
            raise InputError(f"--search beam cannot be used: {why}")
        identity |= job.search.stored() | {"beam_scorer": guide.identity["model"]["fingerprint"]}
        plan = _with_beams(plan, job, guide.backends[0].needs.weights)
    if job.tools.tools:
        plan, tools = with_tools(plan, job)
        identity |= tools.identity
    return replace(plan, identity=identity)


def plan_scorer(job: Job, gpu_bytes: int | None) -> ScorerPlan | None:
    config, precision = job.scoring, job.precision
    if config.critic is None:
        return None
    identity = scoring.describe(config, precision) | _precision_used(precision, gpu_bytes)
    identity["score_reasoning"] = job.work.score_reasoning
    memory = Memory(gpu_bytes, job.engine.gpu_memory_utilization)
    backends = scorer_backends(config, precision, memory, own_gpus=job.work.scorer_gpus or 0)
    return ScorerPlan(backends, identity, config.critic)


def scorer_backends(
    config: ScoringConfig,
    precision: Precision,
    memory: Memory,
    *,
    own_gpus: int = 0,
    workers: int | None = None,
) -> list[Backend[Group, Score]]:
    """The last two arguments are those of `Needs`."""
    size = scoring.footprint(config, precision, memory.gpu_bytes, memory.utilization)
    config = replace(config, critic_tensor_parallel_size=size.gpus)
    weights = weight_bytes(str(config.critic), precision) // size.gpus
    needs = Needs(
        "model", size.gpus, weights, room=size.bytes - weights, own_gpus=own_gpus, workers=workers
    )
    if config.critique == "one-pass":
        needs = replace(needs, tasks_per_worker=_SCORES_A_WORKER)
        return [Backend(size.backend, partial(_score_worker, config, precision), needs)]
    writing = plan_critiques(config, precision, memory.gpu_bytes)
    backends = writing.backends(partial(_critique_worker, config, precision))
    return [replace(backend, needs=needs) for backend in backends]


def check_stage(job: Job, checker: str) -> CheckStage:
    """`checker` is the name that its rows go by."""
    return CheckStage(checker_backends(job.checking), checker, redo_time_outs=job.work.retry_failed)


def checker_backends(config: CheckConfig) -> list[Backend[Group, Check]]:
    needs = Needs("cpus", tasks_per_worker=_CHECKS_A_WORKER)
    return [Backend(config.checker or "rules", partial(_check_worker, config), needs)]


def _last_backend(out: Path) -> str | None:
    """The one that last stored samples in the run."""
    sessions = Manifest.load(out).sessions if is_run(out) else []
    samplers = (session["sampler"] for session in reversed(sessions) if session.get("sampler"))
    return next((sampler["backend"] for sampler in samplers), None)


def _precision_used(precision: Precision, gpu_bytes: int | None) -> dict[str, Any]:
    on_cpu = precision.dtype == "auto" and gpu_bytes is None
    return precision.stored() | ({"dtype": "float32"} if on_cpu else {})


def _with_beams(plan: SamplerPlan, job: Job, guide_bytes: int) -> SamplerPlan:
    """Each of its workers holds a scorer of its own."""
    needs, share = plan.needs, 1.0
    if needs.kind == "model":
        weights = needs.weights + guide_bytes
        share = _GUIDE_WEIGHTING * guide_bytes / weights + _GUIDE_BATCH_SHARE
        needs = replace(needs, weights=weights, replicas_per_gpu=1)
    else:
        needs = Needs("class")  # it calls an API, but loads the scorer
    recipe = partial(_beam_sampler, job, plan.recipe, share)
    fallback = plan.fallback and _with_beams(plan.fallback, job, guide_bytes)
    return replace(plan, recipe=recipe, needs=needs, fallback=fallback)


def _beam_sampler(job: Job, sampler: Recipe[Sampler], share: float, memory: float) -> Sampler:
    from winnow.sampling.beam import BeamSampler

    drawing = sampler(memory * (1 - share))
    guide = scoring.make_scorer(job.scoring, job.precision, memory=memory * share)
    return BeamSampler(drawing, guide, job.search)


def _score_worker(config: ScoringConfig, precision: Precision, memory: float) -> BatchWorker[Score]:
    scorer = scoring.make_scorer(config, precision, memory=memory)
    return BatchWorker(scorer.score_groups, scorer.used, [scorer.close])


def _critique_worker(
    config: ScoringConfig, precision: Precision, writer: Recipe[Sampler], memory: float
) -> BatchWorker[Score]:
    writing, reading = divide_memory(config, memory)
    sampler = writer(writing)
    scorer = scoring.make_scorer(config, precision, memory=reading, sampler=sampler)
    return BatchWorker(scorer.score_groups, scorer.used, [scorer.close, sampler.close])


def _check_worker(config: CheckConfig, _memory: float) -> BatchWorker[Check]:
    from winnow.answers import make_checker

    return BatchWorker(make_checker(config).check)
