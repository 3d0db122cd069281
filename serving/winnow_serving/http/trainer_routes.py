"""Routes in other servers' shapes, so that their clients need only our address.

An item that cannot be scored gets null or an error, unless `--on-failure` gives it a number.
"""

import itertools
import secrets
import time
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import FastAPI, Response
from pydantic import AliasChoices, Field

from winnow.records import Failure, Problem, Score
from winnow_serving.http.errors import ApiError, from_failure, reply
from winnow_serving.http.labelling import Pair
from winnow_serving.http.schemas import Body, Label, Texts, Turns, as_messages, only
from winnow_serving.http.score_routes import error_fields, tokens_read, usage
from winnow_serving.http.service import Service, log
from winnow_serving.http.turns import as_pair, continued, read_exchange, read_turns, split_query

_UNREADABLE = Failure(
    "refused",
    "expected one turn of the user and then one of the assistant, in a chat template that this "
    "server knows: send messages for any other conversation",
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
    labels: list[Label] | None = None


class SampleRequest(Body):
    prompt: str | Turns | None = Field(None, description="Only the checker can do without it.")
    response: str
    label: Label = Field(None, description="The reference.")


def add_trainer_routes(app: FastAPI, service: Service) -> None:
    activation, stand_in = service.scale.activation, service.config.on_failure
    failures = itertools.count(1)

    async def score(
        pairs: Sequence[Pair | None], texts: Sequence[str] = ()
    ) -> list[Score | Failure]:
        # A wrong set-up is an error, which nulls would hide. In a known template, the fault may
        # be one response's forged turn, which must not stop a run that has `--on-failure`.
        if pairs and not any(pairs) and (stand_in is None or not any(map(read_turns, texts))):
            raise ApiError(400, _UNREADABLE.message)
        with service.admit(len(pairs)):
            scores = iter(await service.score([pair for pair in pairs if pair], as_reward=True))
        return [next(scores) if pair else _UNREADABLE for pair in pairs]

    def number(route: str, score: Score | Failure, activate: bool = False) -> float | None:
        if isinstance(score, Score):
            return activation(score.value) if activate else score.value
        service.metrics.stand_ins.labels(route).inc()
        if str(count := next(failures)).rstrip("0") == "1":  # the 1st, 10th, 100th...
            log.warning("%d items so far could not be scored (%s)", count, score.message)
        return stand_in

    def envelope(kind: str, scores: Sequence[Score | Failure]) -> dict[str, Any]:
        name, counted = service.scoring.critic, usage(tokens_read(scores))
        return {"id": f"{kind}-{secrets.token_hex(12)}", "model": name, "usage": counted}

    def need_critic() -> None:
        if not service.plan:
            raise ApiError(400, "this route needs a server started with --critic")

    @app.post("/classify")
    async def classify(body: ClassifyRequest) -> Response:
        """As vLLM's: the reward is `data[i].probs[-1]`."""
        need_critic()
        if (body.input is None) == (body.messages is None):
            raise ApiError(400, "give either input or messages", param="input")
        texts = body.input or ()
        service.check_count(len(texts))
        if body.messages:
            scores = await score([as_pair(as_messages(body.messages))])
        else:
            scores = await score(list(map(read_exchange, texts)), texts)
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
        results.sort(key=lambda result: ("error" in result, -(result["relevance_score"] or 0)))
        return reply(envelope("rerank", scores) | {"results": results[: body.top_n or None]})

    @app.post("/get_reward")
    async def get_reward(body: RewardRequest) -> Response:
        """As OpenRLHF's reward server. `scores`, which its filter reads, run from 0 to 1."""
        nothing = [None] * len(body.query)
        prompts, labels = body.prompts or nothing, body.labels or nothing
        if not len(body.query) == len(prompts) == len(labels):
            raise ApiError(400, "query, prompts and labels must be equally long")
        # OpenRLHF sends "" when no column of labels is named. A null fails only its own sample.
        if body.query and service.needs_reference and set(body.labels or [""]) == {""}:
            raise ApiError(400, "with no critic, rewards need labels", param="labels")
        service.check_count(len(body.query))
        references = [label or None for label in labels]
        scores = await score(list(map(split_query, body.query, prompts, references)))
        rewards = [number("/get_reward", one) for one in scores]
        failed = [float(isinstance(one, Failure)) for one in scores]
        missing = None if stand_in is None else 0.0
        unit = [activation(one.value) if isinstance(one, Score) else missing for one in scores]
        return reply({"rewards": rewards, "scores": unit, "extra_logs": {"failed": failed}})

    @app.post("/reward")
    async def reward(
        body: SampleRequest, use_activation: bool = False, details: bool = False
    ) -> Response:
        """For slime's `remote_rm`: the reply is one number. With `?details=true` it is an object,
        with the `reward`, and an `error` where that is null or `--on-failure`."""
        if service.plan and not body.prompt:
            raise ApiError(400, "a critic needs the problem", param="prompt")
        prompt = as_messages(body.prompt) if isinstance(body.prompt, list) else body.prompt or ""
        [one] = await score([continued(prompt, body.response, body.label or None)])
        paid = number("/reward", one, use_activation)
        if isinstance(one, Failure) and paid is None and not details:
            raise from_failure(one)
        return reply({"reward": paid} | _error(one) if details else paid)


def _error(score: Score | Failure) -> dict[str, Any]:
    return {"error": error_fields(score)} if isinstance(score, Failure) else {}
