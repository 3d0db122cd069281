"""From a model's settings to where it runs, what it is, and the decoding that it gets."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from winnow.config.base import flag
from winnow.config.job import Job
from winnow.config.models import SAMPLER, ModelSpec
from winnow.config.sampling import DEFAULT_MAX_TOKENS, DEFAULT_TEMPERATURE, HOSTED_THINKING_TOKENS
from winnow.errors import InputError
from winnow.plan.servers import Place, place_of
from winnow.sampling.choose import BackendChoice, choose
from winnow.sampling.custom import load_class
from winnow.sampling.defaults import default_max_tokens, makers_settings, thinks
from winnow.sampling.support import unhonoured

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResolvedModel:
    """Making one checks the settings. It calls no server and loads no weights."""

    spec: ModelSpec
    place: Place
    choice: BackendChoice

    @property
    def identity(self) -> dict[str, Any]:
        return self.choice.identity


def resolve(
    spec: ModelSpec, place: Place, gpu_bytes: int | None, last_backend: str | None = None
) -> ResolvedModel:
    """`gpu_bytes` is one GPU's memory, or None with no GPU."""
    named = {"name": spec.model}
    if place != "local" and spec.engine.chat_template:
        raise InputError(
            f"{spec.model} is not loaded by winnow, so --chat-template cannot reach it: set the "
            "template in its server or class"
        )
    if place == "server":
        return ResolvedModel(spec, place, BackendChoice("openai", "a server is named", 1, named))
    if place == "class":
        load_class(spec.model)
        if obstacle := unhonoured("custom", spec.engine, spec.decoding):
            raise InputError(f"{spec.model} cannot be used: {obstacle}")
        return ResolvedModel(spec, place, BackendChoice("custom", "it is a class", 1, named))
    choice = choose(
        spec.engine, spec.decoding, spec.precision, gpu_bytes=gpu_bytes, last_backend=last_backend
    )
    return ResolvedModel(spec, place, choice)


def with_sampling_defaults(job: Job) -> Job:
    """A local model gets every value. A server keeps its own, unless a token budget needs one."""
    decoding, values = job.decoding, dict[str, Any]()
    if samples_locally(job):
        reasons = sampler_thinks(job)
        if decoding.temperature is None:
            values = _advised(job) if reasons else {"temperature": DEFAULT_TEMPERATURE}
        if decoding.max_tokens is None:
            values["max_tokens"] = limit = default_max_tokens(job.engine, _raw_prompt(job))
            if reasons:
                log.info("this model thinks, so a sample may have %s tokens", f"{limit:,}")
    elif decoding.max_tokens is None and job.stopping.token_budget:
        limit = HOSTED_THINKING_TOKENS if sampler_thinks(job) else DEFAULT_MAX_TOKENS
        values["max_tokens"] = limit
        log.info("--token-budget needs a limit, so a sample may have %s tokens", f"{limit:,}")
    elif decoding.max_tokens is None and _samples_in(job, "class"):
        values["max_tokens"] = DEFAULT_MAX_TOKENS
    return job.updated(**values)


def with_grading_defaults(spec: ModelSpec, place: Place, *, batch: bool = False) -> ModelSpec:
    """A grader is greedy, unless a server has its own settings."""
    decoding = spec.decoding
    if place != "server":
        decoding = replace(decoding, temperature=decoding.temperature or 0.0)
    if decoding.max_tokens is None and place == "local":
        decoding = replace(decoding, max_tokens=default_max_tokens(spec.engine))
    elif decoding.max_tokens is None and (place == "class" or (batch and spec.remote.limited)):
        decoding = replace(decoding, max_tokens=DEFAULT_MAX_TOKENS)  # a batch's cost needs a bound
    return replace(spec, decoding=decoding)


def sampler_thinks(job: Job) -> bool:
    return thinks(job.engine, local=samples_locally(job), raw_prompt=_raw_prompt(job))


def samples_locally(job: Job) -> bool:
    return _samples_in(job, "local")


def _samples_in(job: Job, place: Place) -> bool:
    named = SAMPLER in job.roles and job.engine.backend != "openai"  # which needs a server named
    return named and place_of(job, SAMPLER) == place


def _raw_prompt(job: Job) -> str | None:
    return job.prompt.prompt if job.prompt.raw_prompt else None


def _advised(job: Job) -> dict[str, Any]:
    advised, source = makers_settings(job.engine)
    values = {name: value for name, value in advised.items() if name not in job.given}
    said = " ".join(f"{flag(name)} {value:g}" for name, value in values.items())
    log.info("this model thinks, so it is sampled with %s (%s)", said, source)
    return values
