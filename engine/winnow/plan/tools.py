"""A sampler's plan, with the loop of turns around it."""

import logging
from dataclasses import replace
from functools import partial

from winnow.config.job import Job
from winnow.config.sampling import EngineConfig
from winnow.config.tools import ToolConfig
from winnow.errors import InputError
from winnow.families import family_of
from winnow.model.chat import Chat
from winnow.model.checkpoint import locate
from winnow.plan.samplers import SamplerPlan
from winnow.runtime.worker import Recipe
from winnow.sampling.text import Prompts
from winnow.stages import Sampler
from winnow.tools.exchanges import ByMessages, ByText, ByTokens, Exchange
from winnow.tools.sandbox.launch import find_bubblewrap
from winnow.tools.syntax import Fenced, syntax_of
from winnow.tools.turns import TurnSampler

log = logging.getLogger(__name__)


def with_tools(plan: SamplerPlan, job: Job) -> tuple[SamplerPlan, ToolConfig]:
    """Also the settings as they are used: with a format in place of `auto`."""
    config, local = job.tools, plan.needs.kind == "model"
    if not (config.sandbox_url or config.unsafe_no_sandbox or job.work.cluster):
        find_bubblewrap()  # before any model loads or is paid for
    if config.unsafe_no_sandbox:
        log.warning("the model's code runs with no isolation: it can use your files and network")
    if local:
        chat = Chat.of(job.engine)
        fenced = isinstance(syntax_of(chat, config.tool_format, raw=job.prompt.raw_prompt), Fenced)
    else:
        has_calls = plan.backend == "openai" and not job.prompt.raw_prompt
        if config.tool_format == "native" and not has_calls:
            raise InputError("a raw prompt, or a class of your own, needs --tool-format fenced")
        family = family_of(str(job.engine.model))
        trained = config.tool_format == "auto" and family is not None and family.calls == "fenced"
        fenced = config.tool_format == "fenced" or trained or not has_calls
    if fenced and config.tool_format == "auto":
        log.info("this model has no usable tool calls of its own, so its ```python blocks are run")
    config = replace(config, tool_format="fenced" if fenced else "native")
    return _wrapped(plan, config, job.engine), config


def _wrapped(plan: SamplerPlan, config: ToolConfig, engine: EngineConfig) -> SamplerPlan:
    fallback = plan.fallback and _wrapped(plan.fallback, config, engine)
    recipe = partial(_sampler, plan.recipe, config, engine, plan.needs.kind == "model")
    return replace(plan, recipe=recipe, fallback=fallback)


def _sampler(
    recipe: Recipe[Sampler], config: ToolConfig, engine: EngineConfig, local: bool, memory: float
) -> Sampler:
    exchange: Exchange = ByMessages()
    if local:
        prompts = Prompts(locate(str(engine.model)), engine)
        exchange = ByTokens(prompts, syntax_of(prompts.chat, config.tool_format, raw=False))
    elif config.tool_format == "fenced":
        exchange = ByText(Fenced(family_of(str(engine.model))))
    return TurnSampler(recipe(memory), exchange, config.max_tool_calls)
