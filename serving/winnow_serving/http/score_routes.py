"""Our own routes: /v1/score and /v1/verify."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from fastapi import FastAPI, Response
from pydantic import BaseModel, Field
from starlette.types import Send

from winnow.config.sampling import Decoding
from winnow.records import Check, Decider, Failure, Problem, Score, Verdict
from winnow.scoring.rubric import read_grade
from winnow.stages import Draw
from winnow_serving.http.errors import ApiError, from_failure, reply
from winnow_serving.http.events import DONE, Events, begin, event, write
from winnow_serving.http.generating import Generation
from winnow_serving.http.schemas import Body, Reference, Texts
from winnow_serving.http.service import Service
from winnow_serving.http.workers import CritiqueRequest, Output


class ScoreRequest(Body):
    problem: str
    responses: Texts
    reference: Reference | None = Field(None, description="Needed where there is no critic.")
    critique: bool = Field(False, description="Also have the critic write an analysis of each.")
    stream: bool = Field(False, description="Send the scores at once, then critiques as they grow.")
    model: str | None = Field(None, description="Unused: a server has one critic.")


class VerifyRequest(Body):
    reference: Reference
    responses: Texts
    problem: str = Field("", description="Lets the checker read the options and what is asked.")
    cut_off: bool | list[bool] = Field(
        False, description="Whether the responses hit a length limit: for all, or one for each."
    )


class ItemError(BaseModel):
    kind: str
    message: str


class Scored(BaseModel):
    index: int
    score: float | None = Field(description="Null where there is an error.")
    distribution: list[float] | None = Field(None, description="A critic's, over grades 1 to 10.")
    grade_mass: float | None = None
    steps: list[float] | None = None
    truncated: bool | None = None
    critique: str | None = None
    critique_grade: float | None = Field(None, description="Null if the critique ends in none.")
    error: ItemError | None = None


class ScoreReply(BaseModel):
    data: list[Scored]
    best: int | None = Field(description="The index of the highest score.")
    usage: dict[str, int]


class Verified(BaseModel):
    index: int
    correct: bool | None = Field(description="Null if undecided, or where there is an error.")
    verdict: Verdict | None
    answer: str | None = None
    reason: str | None = None
    decided_by: Decider | None = Field(None, description="rules, or model for --verifier-model.")
    error: ItemError | None = None


class VerifyReply(BaseModel):
    data: list[Verified]


def add_score_routes(app: FastAPI, service: Service) -> None:
    @app.post("/v1/score", response_model=ScoreReply)
    async def score(body: ScoreRequest) -> Response:
        """Score the responses to one problem. One that fails has an error, and no score."""
        if service.needs_reference and body.reference is None:
            raise ApiError(400, "with no critic, scoring needs a reference", param="reference")
        if body.critique and not service.critic:
            raise ApiError(400, "this server has no critic that writes", param="critique")
        problem = Problem("", body.problem, body.reference)
        if body.stream:
            return Events(partial(_stream, service, problem, body))
        with service.admit(len(body.responses)):
            scoring = service.score([(problem, response) for response in body.responses])
            if body.critique:
                with _critiques(service, problem, body) as writing:
                    scores, critiques = await scoring, await writing.finished()
            else:
                scores, critiques = await scoring, []
        return reply(_score_reply(scores, critiques))

    @app.post("/v1/verify", response_model=VerifyReply)
    async def verify(body: VerifyRequest) -> Response:
        """Check each response's final answer against the reference."""
        problem = Problem("", body.problem, body.reference)
        pairs = [(problem, response) for response in body.responses]
        cut_off = body.cut_off if isinstance(body.cut_off, list) else [body.cut_off] * len(pairs)
        if len(cut_off) != len(pairs):
            raise ApiError(400, "cut_off and responses must be equally long", param="cut_off")
        with service.admit(len(pairs)):
            checks = await service.check(pairs, cut_off)
        return reply({"data": [{"index": i} | _check_fields(c) for i, c in enumerate(checks)]})


def score_fields(score: Score | Failure) -> dict[str, Any]:
    if isinstance(score, Failure):
        return {"score": None, "error": error_fields(score)}
    names = ("distribution", "grade_mass", "steps")
    extra = {name: getattr(score, name) for name in names if getattr(score, name) is not None}
    return {"score": score.value} | extra | ({"truncated": True} if score.truncated else {})


def error_fields(failure: Failure) -> dict[str, str]:
    return {"kind": failure.kind, "message": failure.message}


def tokens_read(scores: Sequence[Score | Failure]) -> int:
    return sum(one.tokens or 0 for one in scores if isinstance(one, Score))


def usage(read: int, written: int = 0) -> dict[str, int]:
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _check_fields(check: Check | Failure) -> dict[str, Any]:
    if isinstance(check, Failure):
        return {"correct": None, "verdict": None, "error": error_fields(check)}
    correct = None if check.verdict in (None, "undecided") else check.correct
    return {
        "correct": correct,
        "verdict": check.verdict,
        "answer": check.answer,
        "reason": check.reason,
        "decided_by": check.decided_by,
    }


def _score_reply(
    scores: Sequence[Score | Failure], critiques: Sequence[Output | Failure] = ()
) -> dict[str, Any]:
    too_long = [one for one in scores if isinstance(one, Failure) and one.kind == "too_long"]
    if too_long and len(too_long) == len(scores):
        raise from_failure(too_long[0])
    data = [{"index": index} | score_fields(one) for index, one in enumerate(scores)]
    for item, critique in zip(data, critiques, strict=False):
        item |= _critique_fields(critique)
    values = {at: one.value for at, one in enumerate(scores) if isinstance(one, Score)}
    best = max(values, key=values.__getitem__, default=None)
    written = sum(one.candidate.tokens or 0 for one in critiques if isinstance(one, Output))
    return {"data": data, "best": best, "usage": usage(tokens_read(scores), written)}


async def _stream(service: Service, problem: Problem, body: ScoreRequest, send: Send) -> None:
    """The critiques start only once the scores are sent, so that they cannot delay them."""
    with service.admit(len(body.responses)):
        scores = await service.score([(problem, response) for response in body.responses])
        first = event(_score_reply(scores))
        await begin(send)
        await write(send, first)
        if body.critique:
            sent = [0] * len(scores)  # characters of each critique
            with _critiques(service, problem, body) as writing:
                async for news in writing.updates():
                    for index, one in news.items():
                        fields = _critique_news(one, sent[index])
                        sent[index] += len(fields["critique"] or "")
                        await write(send, event({"index": index} | fields))
    await write(send, DONE, last=True)


def _critiques(
    service: Service, problem: Problem, body: ScoreRequest
) -> AbstractContextManager[Generation]:
    assert service.critic
    request = partial(CritiqueRequest, "", "", [Draw(0, 0)], Decoding(), stream=body.stream)
    shown = map(service.shown, body.responses)
    return service.critic.open([request(problem=problem, response=one) for one in shown])


def _critique_news(written: Output | Failure, sent: int) -> dict[str, Any]:
    """The text after the first `sent` characters; and at the end, the grade."""
    if isinstance(written, Failure):
        return _critique_fields(written)
    piece = {"critique": written.candidate.text.strip()[sent:]}
    if not written.finished:
        return piece
    return _critique_fields(written) | piece | {"finish_reason": written.candidate.finish_reason}


def _critique_fields(written: Output | Failure) -> dict[str, Any]:
    if isinstance(written, Failure):
        return {"critique": None, "critique_grade": None, "error": error_fields(written)}
    text = written.candidate.text.strip()
    whole = written.candidate.finish_reason == "stop"  # else a grade in it may be a first thought
    return {"critique": text, "critique_grade": read_grade(text) if whole else None}
