"""A judge: a rubric, and a model to put it to."""

from collections.abc import Awaitable, Callable

from winnow.judging.rubric import Rubric
from winnow.records import Failure, Judgment, Problem
from winnow.remote.calls import Reply

Ask = Callable[[str], Awaitable[Reply | Failure]]


class RubricJudge:
    def __init__(self, rubric: Rubric, ask: Ask, *, ask_twice: bool = True) -> None:
        """With `ask_twice`, an unreadable reply gets one more chance."""
        self._rubric, self._ask, self._ask_twice = rubric, ask, ask_twice

    async def judge(self, problem: Problem, response: str) -> Judgment | Failure:
        prompt = self._rubric.prompt(problem, response)
        result = to_judgment(self._rubric, problem, response, await self._ask(prompt))
        if self._ask_twice and isinstance(result, Failure) and result.kind == "unreadable":
            result = to_judgment(self._rubric, problem, response, await self._ask(prompt))
        return result


def to_judgment(
    rubric: Rubric, problem: Problem, response: str, reply: Reply | Failure
) -> Judgment | Failure:
    if isinstance(reply, Failure):
        return reply
    if withheld := reply.withheld():
        return withheld
    if reply.finish_reason == "length":  # a grade in it may not be the last word
        return Failure("cut_off", "the reply reached the judge's token limit", reply=reply.text)
    grade = rubric.read(reply.text, problem, response)
    if grade is None:
        return Failure(
            "unreadable", "the reply holds no grade of the judge's own", reply=reply.text
        )
    return Judgment(grade.score, reply.text, grade.ratings, reply.input_tokens, reply.output_tokens)
