"""The endpoint's own page. It calls the public routes, and has their replies typeset here."""

from typing import Annotated

from fastapi import FastAPI, Response
from pydantic import BaseModel, Field, FiniteFloat

from winnow_serving.web.cards import ENDINGS, Card, Opinion
from winnow_serving.web.rendering import render, static

_Text = Annotated[str, Field(max_length=200_000)]


class _Error(BaseModel):
    message: _Text


class _Solution(BaseModel):
    """The fields that the chat, score and verify routes give for one response."""

    content: _Text | None = None
    reasoning_content: _Text | None = None
    finish_reason: str = "stop"
    score: FiniteFloat | None = None
    distribution: list[FiniteFloat] | None = Field(None, max_length=10)
    steps: list[FiniteFloat] | None = None
    critique: _Text | None = None
    critique_grade: FiniteFloat | None = None
    verdict: str | None = None
    answer: _Text | None = None
    reason: _Text | None = None
    errors: list[_Error] = []


class _Results(BaseModel):
    problem: _Text
    scorer: str
    solutions: list[_Solution] = Field(max_length=64)


def add_playground(app: FastAPI) -> None:
    app.add_route("/playground/{name}", static, include_in_schema=False)

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return render("playground.html")

    @app.post("/playground", include_in_schema=False)
    def results(body: _Results) -> Response:
        ranked = len(body.solutions) > 1
        cards = [
            _card(f"Rank {rank}" if ranked else "Solution", solution, body.scorer)
            for rank, solution in enumerate(body.solutions, start=1)
        ]
        return render("results.html", problem=body.problem, cards=cards)


def _card(title: str, one: _Solution, scorer: str) -> Card:
    opinions = []
    if one.score is not None:
        opinions.append(Opinion(scorer, one.score, distribution=one.distribution, steps=one.steps))
    if one.critique:
        opinions.append(Opinion("written critique", one.critique_grade, one.critique))
    return Card(
        title,
        one.content or "",
        one.reasoning_content,
        one.verdict,
        one.answer,
        one.reason,
        facts=[ENDINGS[one.finish_reason]] if one.finish_reason in ENDINGS else [],
        opinions=opinions,
        failures=[error.message for error in one.errors],
    )
