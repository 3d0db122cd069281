"""From a model's reply to a judgment, or to the reason why there is none."""

from dataclasses import replace

from winnow.judging.rubric import Rubric
from winnow.records import Candidate, Failure, Judgment, Problem
from winnow.remote.calls import Reply

EMPTY = Failure("empty", "the answer is empty, so the judge was not asked")


def as_reply(sampled: Candidate | Failure) -> Reply | Failure:
    if isinstance(sampled, Failure):
        return replace(sampled, problem_id="", index=0)
    finish = "stop" if sampled.finish_reason == "stop" else "length"
    return Reply(sampled.text, finish, sampled.reasoning, sampled.prompt_tokens, sampled.tokens)


def to_judgment(
    rubric: Rubric, problem: Problem, response: str, reply: Reply | Failure
) -> Judgment | Failure:
    if isinstance(reply, Failure):
        return reply
    if withheld := reply.withheld():
        return withheld
    if reply.finish_reason != "stop":  # a grade in it may not be the last word
        return Failure("cut_off", "the reply reached its token limit", reply=reply.text)
    grade = rubric.read(reply.text, problem, response)
    if grade is None:
        lacks = "no yes or no of its own" if rubric.settles else "no grade of the judge's own"
        return Failure("unreadable", f"the reply holds {lacks}", reply=reply.text)
    return Judgment(grade.score, reply.text, grade.ratings, reply.input_tokens, reply.output_tokens)
