"""The models that label candidates: the critic, the judge and the verifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from winnow import scoring
from winnow.collecting import collecting_seldom
from winnow.config.base import flag, settings_of
from winnow.config.checking import CheckConfig
from winnow.config.job import Job
from winnow.config.models import CRITIC, JUDGE, MODEL_SETTINGS, VERIFIER, ModelSpec, Precision, Role
from winnow.config.sampling import Decoding
from winnow.config.scoring import ScoringConfig
from winnow.errors import InputError
from winnow.grading import Grading
from winnow.judging import compare, judge
from winnow.judging.rubric import Rubric
from winnow.model.checkpoint import weight_bytes
from winnow.plan.models import ResolvedModel, resolve, with_grading_defaults
from winnow.plan.samplers import plan_workers, precision_used
from winnow.plan.servers import place_of
from winnow.records import Check, Group, Judgment, Score
from winnow.remote.ledger import Account
from winnow.runtime.adapters import BatchWorker, GradingWorker
from winnow.runtime.placement import Memory, Needs
from winnow.runtime.worker import Backend, Recipe
from winnow.stages import Sampler
from winnow.store.manifest import Identity, MakerKind, Manifest, differences

KINDS: dict[Role, MakerKind] = {CRITIC: "scorers", JUDGE: "judges", VERIFIER: "verifiers"}

# The work that is worth starting one more worker for.
_CHECKS_A_WORKER, _SCORES_A_WORKER = 512, 64
_ONE_PASS_SETTINGS = (*settings_of(ScoringConfig), "critic_dtype", "critic_quantization")


@dataclass(frozen=True)
class Grader:
    name: str  # that its rows go by
    identity: Identity  # all that changes its labels
    model: ResolvedModel | None  # None for a critic that scores in one pass, and writes nothing
    rubric: Rubric | None = None  # a judge's or a verifier's
    backends: Sequence[Backend[Group, Any]] = ()


def describe_grader(job: Job, role: Role, gpu_bytes: int | None) -> Grader:
    """With the name that it would like, and no backends yet."""
    if role is CRITIC:
        return _critic(job, gpu_bytes)
    spec, place = job.spec(role), place_of(job, role)
    rubric = rubric_of(job, role)
    batch = role is JUDGE and job.judging.batch
    if batch and place != "server":
        raise InputError("--batch needs an API: give --base-url")
    try:
        model = resolve(with_grading_defaults(spec, place, batch=batch), place, gpu_bytes)
    except InputError as error:
        hint = f" (for an API's model, give {role.flag('base_url')})" if place == "local" else ""
        raise InputError(f"the {role.name}: {error}{hint}") from None
    identity = {"model": model.identity, **rubric.identity(), **_prompting(spec)}
    return Grader(Path(spec.model).name, identity, model, rubric)


def rubric_of(job: Job, role: Role) -> Rubric:
    if role is VERIFIER:
        return Rubric.to_verify(job.verifying.verifier_prompt)
    return Rubric.load(job.judging.judge_rubric or "critique", job.data.encoding)


def selects(job: Job) -> bool:
    """Whether the job has a judge that compares answers."""
    return JUDGE in job.roles and rubric_of(job, JUDGE).selects


def stored_name(job: Job, role: Role, manifest: Manifest) -> str | None:
    """The name that this grader has in the run, if any. It looks at none of the model's files."""
    spec = job.spec(role)
    asked = {} if role is CRITIC else rubric_of(job, role).identity() | _prompting(spec)
    for name, about in reversed(getattr(manifest, KINDS[role]).items()):
        same_model = about.get("model", {}).get("name") == spec.model
        if same_model and (role is CRITIC or not differences(about | {"model": None}, asked)):
            return str(name)
    return None


def with_backends(
    grader: Grader, job: Job, memory: Memory, account: Account, workers: int | None = None
) -> Grader:
    """A critic gets exactly so many `workers`, if that is given."""
    precision, own_gpus = job.spec(CRITIC).precision, job.work.scorer_gpus or 0
    backends: Sequence[Backend[Group, Any]]
    if grader.model and grader.rubric:
        return replace(grader, backends=prompted_backends(grader.model, grader.rubric, account))
    if grader.model:
        worker = partial(_critique_worker, job.scoring, precision, grader.model.spec.decoding)
        backends = plan_workers(grader.model, account).backends(worker)
    else:
        backends = [_one_pass_backend(job.scoring, precision, memory)]
    placed = (replace(one.needs, own_gpus=own_gpus, workers=workers) for one in backends)
    return replace(
        grader,
        backends=[replace(b, needs=needs) for b, needs in zip(backends, placed, strict=True)],
    )


def prompted_backends(
    model: ResolvedModel, rubric: Rubric, account: Account | None = None
) -> list[Backend[Group, Judgment]]:
    decoding = model.spec.decoding
    repeats_itself = model.place == "local" and not decoding.temperature
    tries = 1 if repeats_itself else 2
    worker = partial(_rubric_worker, model.spec.role.name, rubric, decoding, tries)
    return plan_workers(model, account).backends(worker)


def checker_backends(config: CheckConfig) -> list[Backend[Group, Check]]:
    needs = Needs("cpus", tasks_per_worker=_CHECKS_A_WORKER)
    return [Backend(config.checker or "rules", partial(_check_worker, config), needs)]


def _prompting(spec: ModelSpec) -> Identity:
    """The decoding that the user gave. A token limit only decides whether there is a label."""
    given = spec.decoding.stored()
    given |= {
        name: getattr(spec.engine, name) for name in ("chat_template", "chat_template_kwargs")
    }
    return {
        name: value
        for name, value in given.items()
        if name not in ("max_tokens", "logprobs", "top_logprobs")
        and value != MODEL_SETTINGS[name].default
        and value != []
    }


def _critic(job: Job, gpu_bytes: int | None) -> Grader:
    config, spec = job.scoring, job.spec(CRITIC)
    identity = scoring.describe(config, spec.precision) | precision_used(spec.precision, gpu_bytes)
    identity["score_reasoning"] = job.work.score_reasoning
    if config.critique == "one-pass":
        for name in CRITIC.settings():
            if name in job.given and name not in _ONE_PASS_SETTINGS:
                raise InputError(f"{flag(name)} needs --critique written")
        return Grader(spec.model, identity, None)
    identity |= _prompting(spec)
    gpus = scoring.footprint(config, spec.precision, gpu_bytes).gpus
    greedy = spec.decoding.temperature or 0.0
    spec = replace(
        spec,
        engine=replace(spec.engine, tensor_parallel_size=gpus),
        decoding=replace(spec.decoding, temperature=greedy, max_tokens=config.critique_tokens),
    )
    return Grader(spec.model, identity, resolve(spec, place_of(job, CRITIC), gpu_bytes))


def _one_pass_backend(
    config: ScoringConfig, precision: Precision, memory: Memory
) -> Backend[Group, Score]:
    size = scoring.footprint(config, precision, memory.gpu_bytes, memory.utilization)
    config = replace(config, critic_tensor_parallel_size=size.gpus)
    weights = weight_bytes(str(config.critic), precision) // size.gpus
    room = size.bytes - weights
    needs = Needs("model", size.gpus, weights, room=room, tasks_per_worker=_SCORES_A_WORKER)
    return Backend(size.backend, partial(_score_worker, config, precision), needs)


def _score_worker(config: ScoringConfig, precision: Precision, memory: float) -> BatchWorker[Score]:
    scorer = scoring.make_scorer(config, precision, memory=memory)
    return BatchWorker(scorer.score_groups, scorer.used, [scorer.close])


def _critique_worker(
    config: ScoringConfig,
    precision: Precision,
    decoding: Decoding,
    sampler: Recipe[Sampler],
    memory: float,
) -> GradingWorker[Score]:
    from winnow.scoring.encoder import Encoder
    from winnow.scoring.plan import make_plan
    from winnow.scoring.written import CritiquePrompts

    scorer = make_plan(config, precision)
    prompts = CritiquePrompts(scorer, config, Encoder(scorer, config.truncate), decoding)
    return GradingWorker(CRITIC.name, Grading(sampler(memory), prompts.ask))


def _rubric_worker(
    role: str,
    rubric: Rubric,
    decoding: Decoding,
    tries: int,
    sampler: Recipe[Sampler],
    memory: float,
) -> GradingWorker[Any]:
    ask: Any = compare.ask if rubric.selects else judge.ask
    return GradingWorker(role, Grading(sampler(memory), partial(ask, rubric, decoding), tries))


def _check_worker(config: CheckConfig, _memory: float) -> BatchWorker[Check]:
    from winnow.answers import make_checker

    return BatchWorker(collecting_seldom()(make_checker(config).check))
