"""From a choice of backend to a plan for its workers: the job's, a judge's or the endpoint's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig
from winnow.model.cache import cache_size
from winnow.model.checkpoint import locate, weight_bytes
from winnow.runtime.placement import Needs
from winnow.runtime.worker import Backend, In, Out, Recipe, Worker
from winnow.sampling.choose import Choice, make_sampler
from winnow.sampling.text import context_length, resolve
from winnow.stages import Sampler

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


def plan_choice(
    choice: Choice,
    engine: EngineConfig,
    decoding: Decoding,
    precision: Precision,
    remote: RemoteConfig | None = None,
    ledger: Path | None = None,
) -> SamplerPlan:
    """Its identity is only the model's."""
    after = choice.fallback
    fallback = plan_choice(after, engine, decoding, precision) if after else None
    tuned = replace(engine, draft=choice.draft or engine.draft)
    recipe = partial(_sampler, choice.backend, tuned, decoding, precision, remote, ledger)
    needs = _needs(choice, engine, decoding, precision)
    identity = {"model": choice.identity}
    return SamplerPlan(recipe, identity, choice.backend, choice.why, needs, fallback)


def _needs(choice: Choice, engine: EngineConfig, decoding: Decoding, precision: Precision) -> Needs:
    if choice.backend in ("openai", "custom"):
        return Needs("api" if choice.backend == "openai" else "class")
    model, gpus = str(engine.model), engine.tensor_parallel_size
    context = context_length(locate(model), engine.max_model_len)
    tokens = min(context, _PROMPT_TOKENS + resolve(decoding).max_tokens)
    cache = cache_size(model, precision, kv_cache_dtype=engine.kv_cache_dtype, tensor_parallel=gpus)
    sequences = engine.max_num_seqs or _MOST_SEQUENCES
    return Needs(
        "model",
        gpus=gpus,
        weights=weight_bytes(model, precision) // gpus,
        replicas_per_gpu=choice.replicas_per_gpu,
        sequence_bytes=max(1, cache.sequence_bytes(tokens)),
        sequences=sequences,
        tasks_per_worker=min(sequences, _SAMPLES_A_WORKER),
    )


def _sampler(
    backend: str,
    engine: EngineConfig,
    decoding: Decoding,
    precision: Precision,
    remote: RemoteConfig | None,
    ledger: Path | None,
    memory: float,
) -> Sampler:
    return make_sampler(
        backend, engine, precision, remote, memory=memory, ledger=ledger, decoding=decoding
    )
