"""The endpoint's own page. It calls the public routes, and has their replies typeset here."""

from typing import Annotated

from fastapi import Body, FastAPI, Response
from pydantic import BaseModel, Field, FiniteFloat

from winnow.thinking import split
from winnow_serving.http.scales import Scale
from winnow_serving.web.cards import ENDINGS, Card, Opinion
from winnow_serving.web.markup import typeset
from winnow_serving.web.rendering import html, render, static

_Text = Annotated[str, Field(max_length=1_000_000)]  # a trace of 100,000 tokens fits


class _Solution(BaseModel):
    """The fields that the chat, score and verify routes give for one response."""

    content: _Text | None = None
    reasoning_content: _Text | None = None
    finish_reason: str = "stop"
    score: FiniteFloat | None = None
    distribution: list[FiniteFloat] | None = Field(None, max_length=10)
    steps: list[FiniteFloat] | None = None
    truncated: bool = False
    verdict: str | None = None
    answer: _Text | None = None
    reason: _Text | None = None
    errors: list[_Text] = []


class _Results(BaseModel):
    problem: _Text
    pasted: bool = False  # the user's own solution, and not samples
    solutions: list[_Solution] = Field(min_length=1, max_length=64)


def add_playground(app: FastAPI, scale: Scale | None) -> None:
    """`scale` is that of the critic, if there is one."""
    app.add_route("/playground/{name}", static, include_in_schema=False)

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return render("playground.html")

    @app.post("/playground", include_in_schema=False)
    def results(body: _Results) -> Response:
        ranked, checked = len(body.solutions) > 1, any(one.verdict for one in body.solutions)
        # With no critic and a reference, the score only repeats the verdict.
        scorer = f"{scale.name}, {scale.range}" if scale else "" if checked else "share of the vote"
        cards = [
            _card(f"Rank {rank}" if ranked else "Solution", solution, scorer, body.pasted)
            for rank, solution in enumerate(body.solutions, start=1)
        ]
        graded = body.solutions[0] if body.pasted and scale else None
        return render("results.html", problem=body.problem, cards=cards, graded=graded, scale=scale)

    @app.post("/playground/critique", include_in_schema=False)
    def critique(text: Annotated[_Text, Body(embed=True)]) -> Response:
        return html(typeset(text))


def _card(title: str, one: _Solution, scorer: str, pasted: bool) -> Card:
    text, reasoning = one.content or "", one.reasoning_content
    ending = ENDINGS.get(one.finish_reason)
    if pasted:
        text, reasoning, unfinished = split(text)
        ending = "the thinking never ends" if unfinished else None
    opinions = [Opinion.of(scorer, dict(one))] if scorer and one.score is not None else []
    check = one.verdict, one.answer, one.reason
    return Card(title, text, reasoning, *check, (), opinions, one.errors, ending=ending)
