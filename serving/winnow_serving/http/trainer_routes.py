"""Routes in other servers' shapes, so that their clients need only our address.

These must hold a number for every item, so a failure becomes `--on-failure`, and is counted.
"""

import math
import secrets
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from fastapi import FastAPI, Response
from pydantic import AliasChoices, Field

from winnow.model.checkpoint import read_config
from winnow.records import Failure, Problem, Score
from winnow.scoring.plan import Plan
from winnow_serving.http.errors import ApiError, reply
from winnow_serving.http.labelling import Pair
from winnow_serving.http.schemas import Body, Reference, Texts, Turns, as_messages, only
from winnow_serving.http.score_routes import error_fields, tokens_read, usage
from winnow_serving.http.service import Service
from winnow_serving.http.turns import as_pair, read_turns, split_query

_UNREADABLE = Failure(
    "refused", "expected a user's turn and then an assistant's, in a known chat template"
)


class _Pooling(Body):
    model: str | None = None
    user: str | None = None
    request_id: str | None = None
    priority: Annotated[Any, only(0)] = None
    use_activation: bool = Field(
        True,
        validation_alias=AliasChoices("use_activation", "activation"),  # older verl's name
        description="Give a number from 0 to 1, and not the score itself.",
    )


class ClassifyRequest(_Pooling):
    input: Texts | None = Field(None, description="Conversations, with a chat template applied.")
    messages: Turns | None = None
    add_special_tokens: bool | None = Field(None, description="Either way, there is one BOS.")


class RerankRequest(_Pooling):
    query: str
    documents: Texts
    top_n: int = Field(0, ge=0)


class RewardRequest(Body):
    query: Texts
    prompts: list[str | None] | None = None
    labels: list[Reference | None] | None = None


def _scale(plan: Plan | None) -> tuple[float, Callable[[float], float]]:
    """The bottom of the scores' scale, and what takes a score to between 0 and 1."""
    if plan and plan.readout == "critic":
        return 1.0, lambda grade: (grade - 1) / 9
    if plan and plan.readout == "logprob":
        return -1e6, lambda logprob: math.exp(min(logprob, 0))
    if plan and plan.readout == "outcome" and plan.head != "lm":
        labels = read_config(plan.folder).get("id2label") or "-+"
        if plan.head in ("v_head", "two-layer") or len(labels) == 1:
            return -100.0, lambda logit: (1 + math.tanh(logit / 2)) / 2
    return 0.0, float


def add_trainer_routes(app: FastAPI, service: Service) -> None:
    bottom, activation = _scale(service.plan)
    stand_in = service.config.on_failure

    async def score(pairs: Sequence[Pair | None]) -> list[Score | Failure]:
        if pairs and not any(pairs):  # the client's set-up is wrong: stand-ins would hide that
            raise ApiError(400, _UNREADABLE.message)
        with service.admit(len(pairs)):
            scores = iter(await service.score([pair for pair in pairs if pair], as_reward=True))
        return [next(scores) if pair else _UNREADABLE for pair in pairs]

    def number(route: str, score: Score | Failure, activate: bool = False) -> float:
        if isinstance(score, Score):
            return activation(score.value) if activate else score.value
        service.metrics.stand_ins.labels(route).inc()
        return stand_in if stand_in is not None else 0.0 if activate else bottom

    def envelope(kind: str, scores: Sequence[Score | Failure]) -> dict[str, Any]:
        name, counted = service.scoring.critic, usage(tokens_read(scores))
        return {"id": f"{kind}-{secrets.token_hex(12)}", "model": name, "usage": counted}

    def need_critic() -> None:
        if not service.plan:
            raise ApiError(400, "this route needs a server started with --critic")

    @app.post("/classify")
    async def classify(body: ClassifyRequest) -> Response:
        """As vLLM's, for verl: the reward is `data[i].probs[-1]`."""
        need_critic()
        if (body.input is None) == (body.messages is None):
            raise ApiError(400, "give either input or messages", param="input")
        service.check_count(len(body.input or ()))
        talks = [as_messages(body.messages)] if body.messages else map(read_turns, body.input or ())
        scores = await score([as_pair(turns) for turns in talks])
        data = [
            {"index": index, "label": "LABEL_0", "num_classes": 1}
            | {"probs": [number("/classify", one, body.use_activation)]}
            | _error(one)
            for index, one in enumerate(scores)
        ]
        listing = {"object": "list", "created": int(time.time()), "data": data}
        return reply(envelope("classify", scores) | listing)

    @app.post("/v1/rerank")
    async def rerank(body: RerankRequest) -> Response:
        """As vLLM's: the query is a problem, and the documents are responses to it."""
        need_critic()
        problem = Problem("", body.query)
        scores = await score([(problem, document) for document in body.documents])
        results: list[dict[str, Any]] = [
            {"index": index, "document": {"text": body.documents[index], "multi_modal": None}}
            | {"relevance_score": number("/v1/rerank", one, body.use_activation)}
            | _error(one)
            for index, one in enumerate(scores)
        ]
        results.sort(key=lambda result: ("error" in result, -result["relevance_score"]))
        return reply(envelope("rerank", scores) | {"results": results[: body.top_n or None]})

    @app.post("/get_reward")
    async def get_reward(body: RewardRequest) -> Response:
        """As OpenRLHF's reward server. The labels are the references."""
        nothing = [None] * len(body.query)
        prompts, labels = body.prompts or nothing, body.labels or nothing
        if not len(body.query) == len(prompts) == len(labels):
            raise ApiError(400, "query, prompts and labels must be equally long")
        if body.query and service.needs_reference and not any(labels):
            raise ApiError(400, "with no critic, rewards need labels", param="labels")
        service.check_count(len(body.query))
        references = [label or None for label in labels]
        scores = await score(list(map(split_query, body.query, prompts, references)))
        rewards = [number("/get_reward", one) for one in scores]
        failed = [float(isinstance(one, Failure)) for one in scores]
        return reply({"rewards": rewards, "scores": rewards, "extra_logs": {"failed": failed}})


def _error(score: Score | Failure) -> dict[str, Any]:
    return {"error": error_fields(score)} if isinstance(score, Failure) else {}
