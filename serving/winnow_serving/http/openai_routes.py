"""OpenAI's routes. Besides the real models, two aliases put the scorer behind them."""

import time
from collections.abc import Sequence
from typing import Any, Literal

from fastapi import FastAPI, Response

from winnow.answers.voting import tally
from winnow.records import Candidate, Check, Failure, Problem, Score
from winnow.sampling.text import StepRequest
from winnow.selection.verdicts import verdict_of
from winnow.stages import Request
from winnow_serving.http.errors import ApiError, from_failure, reply
from winnow_serving.http.openai_replies import Chosen, Replier, whole_samples
from winnow_serving.http.openai_requests import ChatRequest, CompletionRequest, Generating
from winnow_serving.http.schemas import as_messages
from winnow_serving.http.score_routes import score_fields, usage
from winnow_serving.http.service import Service, as_score
from winnow_serving.http.turns import as_pair, as_problem
from winnow_serving.http.workers import Output

CRITIC, GRADE, BEST_OF_N = "winnow-critic", "winnow-grade", "winnow-best-of-n"
_Role = Literal["critic", "model", "grade", "best"]


def add_openai_routes(app: FastAPI, service: Service) -> None:
    roles, created = _roles(service), int(time.time())

    def role_of(name: str) -> _Role:
        if name not in roles:
            message = f"no model is called {name[:200]!r}; there are: {', '.join(roles) or 'none'}"
            raise ApiError(404, message, param="model", code="model_not_found")
        return roles[name]

    def listing(name: str) -> dict[str, Any]:
        about = {"id": name, "object": "model", "created": created, "owned_by": "winnow"}
        graded = role_of(name) == "grade" and service.plan
        return about | ({"readout": graded.readout} if graded else {})

    async def generate(body: ChatRequest | CompletionRequest, requests: list[Request]) -> Response:
        writer = service.model if roles[body.model] == "model" else service.critic
        assert writer
        if body.best_of not in (None, body.n):
            raise _unsupported("best_of", f"it is for the model {BEST_OF_N}")
        if body.reference is not None:
            raise _unsupported("reference", f"it is for the models {GRADE} and {BEST_OF_N}")
        return await Replier(body).sampled(service.generate(writer, requests))

    @app.get("/v1/models")
    async def list_models() -> Response:
        """The models and aliases that this server answers to."""
        return reply({"object": "list", "data": list(map(listing, roles))})

    @app.get("/v1/models/{name:path}")
    async def get_model(name: str) -> Response:
        """One of them."""
        return reply(listing(name))

    @app.post("/v1/chat/completions")
    async def chat(body: ChatRequest) -> Response:
        """As OpenAI's. `winnow-grade` grades the last turn; `winnow-best-of-n` picks the best."""
        role = role_of(body.model)
        if role == "grade":
            return Replier(body).chosen(await _grade(service, body))
        if body.top_logprobs and not body.logprobs:
            raise _unsupported("top_logprobs", "it needs logprobs")
        count = _draw_count(service, body) if role == "best" else body.n
        service.check_count(count)
        messages = as_messages(body.messages)
        if role != "critic":
            body.max_tokens = body.max_tokens or service.model_max_tokens
        decoding = body.decoding(body.logprobs, body.top_logprobs, "top_logprobs")
        if role != "best":
            request = Request("", messages, body.draws(count), decoding, stream=body.stream)
            return await generate(body, [request])
        if not (problem := as_problem(messages, body.reference)) or not problem.text.strip():
            raise ApiError(400, "the last message must be the user's problem", param="messages")
        request = Request("", messages, body.draws(count), decoding)
        return Replier(body).chosen(await _best(service, problem, request, body.n))

    @app.post("/v1/completions")
    async def complete(body: CompletionRequest) -> Response:
        """As OpenAI's: the prompt is continued as it is, with no chat template."""
        if role_of(body.model) in ("grade", "best"):
            raise _unsupported("model", f"{body.model} is for /v1/chat/completions")
        service.check_count(body.n * len(body.prompt))
        decoding = body.decoding(body.logprobs is not None, body.logprobs or 0, "logprobs")
        requests: list[Request] = [
            # As a last step, which leaves any thinking in the text.
            StepRequest("", prompt, body.draws(body.n), decoding, stream=body.stream, to_end=True)
            for prompt in body.prompt
        ]
        return await generate(body, requests)


def _roles(service: Service) -> dict[str, _Role]:
    roles: dict[str, _Role] = {}
    names = [str(service.scoring.critic), *service.config.served_model_name]
    if service.critic:
        roles |= dict.fromkeys([*names, CRITIC], "critic")
    if service.plan:
        roles |= dict.fromkeys([GRADE] if service.critic else [*names, GRADE], "grade")
    if service.model_name:
        roles |= {service.model_name: "model", BEST_OF_N: "best"}
    return roles


def _unsupported(param: str, why: str) -> ApiError:
    message = f"{param} cannot be honoured: {why}"
    return ApiError(400, message, param=param, code="unsupported_parameter")


def _draw_count(service: Service, body: Generating) -> int:
    if body.best_of is not None and body.best_of < body.n:
        raise ApiError(400, "best_of must be at least n", param="best_of")
    return body.best_of or max(body.n, service.config.best_of)


async def _grade(service: Service, body: ChatRequest) -> Chosen:
    asked = {"n": body.n > 1, "best_of": body.best_of, "stop": body.stop, "logprobs": body.logprobs}
    for param, value in asked.items():
        if value:
            raise _unsupported(param, "a grade is read in one pass, not written")
    if not (pair := as_pair(as_messages(body.messages), body.reference)):
        message = "to be graded, the messages must end with a user's and then an assistant's"
        raise ApiError(400, message, param="messages")
    with service.admit(1):
        [score] = await service.score([pair])
    if isinstance(score, Failure):
        raise from_failure(score)
    sample = Output(Candidate("", 0, f"{score.value:.4f}"), finished=True)
    return Chosen([sample], [score_fields(score)], usage(score.tokens or 0))


async def _best(service: Service, problem: Problem, request: Request, kept: int) -> Chosen:
    """A solution that was cut off, or has no score, ranks below all that are whole and scored."""
    assert service.model
    with service.generate(service.model, [request]) as generation:
        samples = whole_samples(await generation.finished())
        pairs = [(problem, sample.candidate.text) for sample in samples]
        cut_off = [sample.candidate.finish_reason != "stop" for sample in samples]
        if service.plan:
            scores = await service.score(pairs)
        else:
            scores = _by_checks(problem, await service.check(pairs, cut_off))
    failures = [score for score in scores if isinstance(score, Failure)]
    if kept < len(samples) == len(failures):  # with no score, nothing can be chosen
        raise from_failure(failures[0])

    def rank(at: int) -> tuple[bool, bool, float]:
        value = scores[at].value
        return value is None, samples[at].candidate.finish_reason != "stop", -(value or 0)

    best = sorted(range(len(samples)), key=rank)[:kept]
    written = sum(sample.candidate.tokens or 0 for sample in samples)
    counted = usage(samples[0].candidate.prompt_tokens or 0, written)
    return Chosen([samples[at] for at in best], [score_fields(scores[at]) for at in best], counted)


def _by_checks(problem: Problem, checks: Sequence[Check | Failure]) -> list[Score | Failure]:
    """By their verdicts if the problem is graded, and else by their shares of the vote."""
    made = [check if isinstance(check, Check) else Check(None) for check in checks]
    if any(verdict_of(check.verdict, problem.reference is not None) for check in made):
        return [as_score(check, as_reward=True) for check in checks]
    votes = {at: count for count, voters in tally(c.answer_key for c in made) for at in voters}
    return [
        check if isinstance(check, Failure) else Score(votes.get(at, 0) / len(checks))
        for at, check in enumerate(checks)
    ]
