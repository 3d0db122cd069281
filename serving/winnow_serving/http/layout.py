"""What the endpoint loads. All is checked here, before anything does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from winnow.answers.settling import Referral
from winnow.config.models import CRITIC, SAMPLER, VERIFIER
from winnow.config.sampling import DEFAULT_MAX_TOKENS, Decoding, EngineConfig
from winnow.config.serving import ServeConfig
from winnow.model.checkpoint import locate
from winnow.plan.build import Plan
from winnow.plan.graders import checker_backends
from winnow.plan.models import resolve
from winnow.plan.samplers import plan_workers
from winnow.records import Check, Group, Judgment, Score
from winnow.runtime.placement import Memory
from winnow.runtime.worker import Backend
from winnow.sampling.defaults import default_max_tokens
from winnow.scoring.plan import ScorerSpec, make_plan
from winnow.stages import Request
from winnow_serving.http.workers import Critic, Output, WriterWorker


@dataclass(frozen=True)
class Layout:
    plan: ScorerSpec | None  # the critic's
    memory: Memory
    checker: Sequence[Backend[Group, Check]]
    own_checker: bool  # the user's
    scorer: Sequence[Backend[Group, Score]]
    # By model: the critic, where it can write, and --model. They may be one.
    writers: dict[str, Sequence[Backend[Request, Output]]]
    critic_writer: str | None
    model_writer: str | None
    model_max_tokens: int | None  # for a chat request that names no limit
    verifier: tuple[Sequence[Backend[Group, Judgment]], Referral] | None


def lay_out(serve: ServeConfig, plan: Plan) -> Layout:
    job, scoring, model = plan.job, plan.job.scoring, plan.job.spec(SAMPLER)
    critic, verifier = plan.graders.get(CRITIC), plan.graders.get(VERIFIER)
    scorer = make_plan(scoring, job.spec(CRITIC).precision) if critic else None
    specs, max_tokens, critic_writer = {}, None, None
    if model.model:
        max_tokens = default_max_tokens(model.engine)
        specs[model.model] = replace(model, decoding=Decoding(max_tokens=max_tokens))
    if scorer and scorer.readout == "critic" and not serve.no_chat:
        critic_writer = str(scoring.critic)
        if model.model and locate(model.model).resolve() == scorer.folder.resolve():
            critic_writer = model.model
        else:  # the engine's flags are for --model, if there is one
            engine = EngineConfig(backend=model.engine.backend) if model.model else model.engine
            engine = replace(engine, model=critic_writer)
            decoding = Decoding(max_tokens=DEFAULT_MAX_TOKENS)
            specs[critic_writer] = replace(job.spec(CRITIC), engine=engine, decoding=decoding)

    def writer(name: str) -> list[Backend[Request, Output]]:
        grades = Critic(scorer, scoring) if scorer and name == critic_writer else None
        sampler = plan_workers(resolve(specs[name], "local", plan.memory.gpu_bytes))
        return sampler.backends(partial(WriterWorker, specs[name].engine, grades))

    return Layout(
        scorer,
        plan.memory,
        checker_backends(job.checking),
        job.checking.checker is not None,
        critic.backends if critic else [],
        {name: writer(name) for name in specs},
        critic_writer,
        job.engine.model,
        max_tokens,
        (verifier.backends, plan.referral) if verifier else None,
    )
