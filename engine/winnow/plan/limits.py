"""A job's token limit: the user's, else the one that its run has stored, else the model's."""

import logging
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc

from winnow.config.job import Job
from winnow.config.sampling import DEFAULT_MAX_TOKENS, HOSTED_THINKING_TOKENS
from winnow.sampling.custom import is_custom
from winnow.sampling.defaults import default_max_tokens, thinks
from winnow.store import Run, is_run
from winnow.store.manifest import Identity

log = logging.getLogger(__name__)


def runs_locally(job: Job) -> bool:
    """Whether winnow loads the model itself, unlike an API's or a class of the user's."""
    engine = job.engine
    if engine.backend != "auto":
        return engine.backend != "openai" and bool(engine.model)
    return bool(engine.model) and not (job.remote.base_url or is_custom(str(engine.model)))


def raw_prompt_of(job: Job) -> str | None:
    return job.prompt.prompt if job.prompt.raw_prompt else None


def stored_sampling(out: Path) -> Identity | None:
    """The settings of the samples that the run holds. None if it holds none of its own."""
    run = Run(out) if is_run(out) else None
    return run.manifest.sampling if run and len(run.view("candidates")) else None


def with_token_limit(job: Job, out: Path) -> Job:
    if job.decoding.max_tokens is not None:
        return job
    if stored := stored_sampling(out):
        limit = stored.get("max_tokens")
    elif runs_locally(job):
        limit = default_max_tokens(job.engine, raw_prompt_of(job))
        if limit != DEFAULT_MAX_TOKENS:
            log.info("this model thinks, so a sample may have %s tokens", f"{limit:,}")
    else:
        limit = None
    if limit is None and job.stopping.token_budget:
        limit = assumed_limit(job)
        log.info("--token-budget needs a limit, so a sample may have %s tokens", f"{limit:,}")
    return replace(job, decoding=replace(job.decoding, max_tokens=limit))


def assumed_limit(job: Job) -> int:
    """The limit to count with, where a server would otherwise apply its own."""
    thinking = thinks(job.engine, local=False, raw_prompt=raw_prompt_of(job))
    return HOSTED_THINKING_TOKENS if thinking else DEFAULT_MAX_TOKENS


def with_raised_limits(run: Run, wanted: Identity) -> Identity:
    """The run's sampling settings, with those of the `wanted` limits that are higher."""
    stored = dict(run.manifest.sampling or {})
    limit, before = wanted.get("max_tokens"), stored.get("max_tokens")
    if limit is None or limit == before:
        return stored
    if before is None:  # the server's own limit, which was at least the longest sample
        before = pc.max(run.table("candidates", ["tokens"])["tokens"]).as_py() or 0
    if limit >= before:
        stored["max_tokens"] = limit
        context, earlier = wanted.get("max_model_len"), stored.get("max_model_len")
        if earlier and (context is None or context > earlier):
            stored["max_model_len"] = context
    return stored
