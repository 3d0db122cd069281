"""From a resolved model to the recipe for its workers: a job's, a grader's or the endpoint's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from winnow import scoring
from winnow.config.job import Job
from winnow.config.models import CRITIC, ModelSpec, Precision
from winnow.config.sampling import DEFAULT_MAX_TOKENS, HOSTED_THINKING_TOKENS, SearchConfig
from winnow.config.scoring import ScoringConfig
from winnow.errors import InputError
from winnow.model.cache import cache_size
from winnow.model.checkpoint import locate, weight_bytes
from winnow.plan.models import ResolvedModel
from winnow.remote.ledger import Account
from winnow.runtime.placement import Needs
from winnow.runtime.worker import Backend, In, Out, Recipe, Worker
from winnow.sampling.choose import make_sampler
from winnow.sampling.support import unhonoured
from winnow.sampling.text import context_length, resolve
from winnow.stages import Sampler

if TYPE_CHECKING:
    from winnow.sampling.openai import OpenAISampler

# A beam search's scorer gets half of its share by weights, since the sampler also needs a cache,
# and beyond that enough for a batch.
_GUIDE_WEIGHTING, _GUIDE_BATCH_SHARE = 0.5, 0.15
_PROMPT_TOKENS = 1024  # allowed for when placing; the engine itself takes any that fits
_MOST_SEQUENCES = 4096  # that any backend runs at once by default
# Long samples fill a GPU's cache at about this many, so so many are worth one more worker.
_SAMPLES_A_WORKER = 32


@dataclass(frozen=True)
class SamplerPlan:
    recipe: Recipe[Sampler]
    identity: dict[str, Any]  # all that decides a sample
    backend: str
    why: str
    needs: Needs
    fallback: "SamplerPlan | None" = None  # what takes over if this backend fails

    def chain(self) -> Iterator["SamplerPlan"]:
        yield self
        if self.fallback:
            yield from self.fallback.chain()

    def backends(
        self, worker: Callable[[Recipe[Sampler], float], Worker[In, Out]]
    ) -> list[Backend[In, Out]]:
        """For a pool whose workers each wrap one of these samplers."""
        return [
            Backend(one.backend, partial(worker, one.recipe), one.needs) for one in self.chain()
        ]


def plan_workers(model: ResolvedModel, account: Account | None = None) -> SamplerPlan:
    """Its identity is only the model's. A server's bills are written to `account`."""
    choice, spec = model.choice, model.spec
    fallback = plan_workers(replace(model, choice=choice.fallback)) if choice.fallback else None
    tuned = replace(spec, engine=replace(spec.engine, draft=choice.draft or spec.engine.draft))
    recipe = partial(_sampler, choice.backend, tuned, account)
    identity = {"model": model.identity}
    return SamplerPlan(recipe, identity, choice.backend, choice.why, _needs(model), fallback)


def sampling_identity(job: Job, model: ResolvedModel, gpu_bytes: int | None) -> dict[str, Any]:
    """What a run records of its sampling, apart from tools and beam search."""
    engine = job.engine
    identity = {"model": model.identity, **job.prompt.stored(), **job.decoding.stored()}
    identity["chat_template_kwargs"] = engine.chat_template_kwargs
    if model.place == "local":
        used = resolve(job.decoding)
        identity |= {name: getattr(used, name) or None for name in ("top_p", "top_k", "min_p")}
        identity["max_model_len"] = engine.max_model_len
        identity |= precision_used(job.precision, gpu_bytes)
        if engine.chat_template:
            identity["chat_template"] = engine.chat_template
        if engine.kv_cache_dtype != "auto":
            identity["kv_cache_dtype"] = engine.kv_cache_dtype
    return identity


def precision_used(precision: Precision, gpu_bytes: int | None) -> dict[str, Any]:
    on_cpu = precision.dtype == "auto" and gpu_bytes is None
    return precision.stored() | ({"dtype": "float32"} if on_cpu else {})


def with_beams(plan: SamplerPlan, job: Job, guide: dict[str, Any], weights: int) -> SamplerPlan:
    """Each worker also holds the critic, whose identity is `guide` and whose size is `weights`."""
    if guide["readout"] != "steps":
        raise InputError("--search beam needs a --critic that scores steps (--readout steps)")
    if why := unhonoured("beam", job.engine, job.decoding):
        raise InputError(f"--search beam cannot be used: {why}")
    needs, share = Needs("class"), 1.0  # it calls an API, but loads the scorer
    if plan.needs.kind == "model":
        needs = replace(plan.needs, weights=plan.needs.weights + weights, replicas_per_gpu=1)
        share = _GUIDE_WEIGHTING * weights / needs.weights + _GUIDE_BATCH_SHARE
    guided = job.scoring, job.spec(CRITIC).precision, job.search
    return replace(
        plan,
        recipe=partial(_beam_sampler, *guided, plan.recipe, share),
        identity=plan.identity
        | job.search.stored()
        | {"beam_scorer": guide["model"]["fingerprint"]},
        needs=needs,
        fallback=plan.fallback and with_beams(plan.fallback, job, guide, weights),
    )


def _needs(model: ResolvedModel) -> Needs:
    if model.place != "local":
        return Needs("api" if model.place == "server" else "class")
    name, engine, precision = model.spec.model, model.spec.engine, model.spec.precision
    gpus, sequences = engine.tensor_parallel_size, engine.max_num_seqs or _MOST_SEQUENCES
    context = context_length(locate(name), engine.max_model_len)
    tokens = min(context, _PROMPT_TOKENS + resolve(model.spec.decoding).max_tokens)
    cache = cache_size(name, precision, kv_cache_dtype=engine.kv_cache_dtype, tensor_parallel=gpus)
    return Needs(
        "model",
        gpus=gpus,
        weights=weight_bytes(name, precision) // gpus,
        replicas_per_gpu=model.choice.replicas_per_gpu,
        sequence_bytes=max(1, cache.sequence_bytes(tokens)),
        sequences=sequences,
        tasks_per_worker=min(sequences, _SAMPLES_A_WORKER),
    )


def _sampler(backend: str, spec: ModelSpec, account: Account | None, memory: float) -> Sampler:
    if backend == "openai":
        return served_sampler(spec, account)
    return make_sampler(backend, spec.engine, spec.precision, memory=memory, decoding=spec.decoding)


def served_sampler(spec: ModelSpec, account: Account | None = None) -> "OpenAISampler":
    """A spending limit can hold only if each reply has a token limit."""
    from winnow.sampling.openai import OpenAISampler, ReplyLimits

    limits = ReplyLimits(spec.remote.limited, DEFAULT_MAX_TOKENS, HOSTED_THINKING_TOKENS)
    return OpenAISampler(spec.engine, spec.remote, ledger=account, limits=limits)


def _beam_sampler(
    config: ScoringConfig,
    precision: Precision,
    search: SearchConfig,
    sampler: Recipe[Sampler],
    share: float,
    memory: float,
) -> Sampler:
    from winnow.sampling.beam import BeamSampler

    drawing = sampler(memory * (1 - share))
    guide = scoring.make_scorer(config, precision, memory=memory * share)
    return BeamSampler(drawing, guide, search)
