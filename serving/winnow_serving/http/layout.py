"""What the endpoint loads. All is checked here, before anything does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from winnow.answers import checker_name
from winnow.answers.settling import Referral
from winnow.config.checking import CheckConfig
from winnow.config.job import Job
from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.serving import ServeConfig
from winnow.config.verifying import VerifierConfig
from winnow.errors import InputError
from winnow.model.checkpoint import locate
from winnow.plan.limits import runs_locally
from winnow.plan.recipes import checker_backends, scorer_backends
from winnow.plan.samplers import plan_choice
from winnow.plan.verifier_setup import VerifierSetup
from winnow.records import Check, Group, Judgment, Score
from winnow.runtime.placement import Memory
from winnow.runtime.worker import Backend
from winnow.sampling.choose import choose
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


def lay_out(
    serve: ServeConfig,
    scoring: ScoringConfig,
    engine: EngineConfig,
    precision: Precision,
    check: CheckConfig,
    gpu_bytes: int | None,
    verifying: VerifierConfig | None = None,
) -> Layout:
    checker, verifier = checker_name(check), None
    if verifying and verifying.verifier_model:
        setup = VerifierSetup(verifying, engine, RemoteConfig(), precision)
        verifier = setup.backends(gpu_bytes, None), setup.referral(checker)
    plan = make_plan(scoring, precision) if scoring.critic else None
    engines = {engine.model: engine} if engine.model else {}
    critic_writer = None
    if plan and plan.readout == "critic" and not serve.no_chat:
        critic_writer = str(scoring.critic)
        if engine.model and locate(engine.model).resolve() == plan.folder.resolve():
            critic_writer = engine.model
        else:  # the engine's flags are for --model, if there is one
            own = EngineConfig(backend=engine.backend) if engine.model else engine
            engines[critic_writer] = replace(own, model=critic_writer)

    if not all(runs_locally(Job(engine=one)) for one in engines.values()):
        raise InputError("winnow serve runs only local models")
    max_tokens = default_max_tokens(engine) if engine.model else None

    def writer(name: str) -> list[Backend[Request, Output]]:
        critic = Critic(plan, scoring) if plan and name == critic_writer else None
        decoding = Decoding(max_tokens=max_tokens if name == engine.model else None)
        choice = choose(engines[name], decoding, precision, RemoteConfig(), gpu_bytes=gpu_bytes)
        sampler = plan_choice(choice, engines[name], decoding, precision)
        return sampler.backends(partial(WriterWorker, name, critic))

    # Requests come for every model at any time, so each GPU holds them all.
    memory = Memory(gpu_bytes, engine.gpu_memory_utilization, may_take_turns=False)
    return Layout(
        plan,
        memory,
        checker_backends(check),
        check.checker is not None,
        scorer_backends(scoring, precision, memory, workers=serve.replicas) if plan else [],
        {name: writer(name) for name in engines},
        critic_writer,
        engine.model,
        max_tokens,
        verifier,
    )
