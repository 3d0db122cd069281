"""What a judge or verifier is asked, and the judgment or failure that its reply makes."""

import random

from winnow.config.sampling import Decoding
from winnow.grading import GradeRequest
from winnow.judging.rubric import Rubric
from winnow.records import Candidate, Failure, Judgment, Message, Problem
from winnow.remote.calls import ApiReply
from winnow.stages import Draw, Request

EMPTY = Failure("empty", "the answer is empty, so the judge was not asked")


def ask(
    rubric: Rubric, decoding: Decoding, name: str, problem: Problem, response: str
) -> GradeRequest[Judgment]:
    def read(reply: Candidate) -> Judgment | Failure:
        finish = "stop" if reply.finish_reason == "stop" else "length"
        whole = ApiReply(reply.text, finish, reply.reasoning, reply.prompt_tokens, reply.tokens)
        return to_judgment(rubric, problem, response, whole)

    return GradeRequest(request_for(name, rubric.prompt(problem, response), decoding), read)


def request_for(name: str, prompt: str, decoding: Decoding) -> Request:
    draw = Draw(0, random.getrandbits(63))  # a later job's try must not repeat this one
    return Request(name, (Message("user", prompt),), [draw], decoding)


def to_judgment(
    rubric: Rubric, problem: Problem, response: str, reply: ApiReply | Failure
) -> Judgment | Failure:
    if isinstance(reply, Failure):
        return reply
    if withheld := reply.withheld():
        return withheld
    if reply.finish_reason != "stop":  # a grade in it may not be the last word
        return Failure("cut_off", "the reply reached its token limit", reply=reply.text)
    grade = rubric.read(reply.text, problem, response)
    if grade is None:
        lacks = (
            "the reply gives no verdict of yes or no"
            if rubric.settles
            else "the reply gives no grade from the judge"
        )
        return Failure("unreadable", f"the reply holds {lacks}", reply=reply.text)
    return Judgment(grade.score, reply.text, grade.ratings, reply.input_tokens, reply.output_tokens)
