"""A problem and its solution in TRL's formats, as the run that drew it had them."""

from dataclasses import replace
from typing import Any

from winnow.config.export import Thinking
from winnow.families import THINK
from winnow.records import Candidate, Problem, Turn
from winnow.selection.pool import Member
from winnow.selection.prompts import prompt_for, reply_prefix
from winnow.thinking import opened_by, split
from winnow.tools import fenced
from winnow.tools.transcript import as_messages, schema, schemas_of

Row = dict[str, Any]


def asked(member: Member, problem: Problem) -> list[Row] | str:
    prompt = prompt_for(problem, member.prompt)
    if isinstance(prompt, str):
        return prompt
    return [{"role": turn.role, "content": turn.content} for turn in prompt]


def example(member: Member, problem: Problem, candidate: Candidate, thinking: Thinking) -> Row:
    prompt, said = asked(member, problem), reply(member, problem, candidate, thinking)
    if isinstance(prompt, str) or isinstance(said, str):  # a base model's run has no turns
        apart = {"reasoning": thoughts(problem, candidate)} if thinking == "field" else {}
        return {"prompt": prompt, "completion": said, **apart}
    return {"messages": [*prompt, *said], **tools(member, candidate)}


def reply(
    member: Member, problem: Problem, candidate: Candidate, thinking: Thinking
) -> list[Row] | str:
    """The shape goes by `thinking` alone, and never by the model that wrote the candidate."""
    turns = _turns(problem, candidate)
    if member.prompt.raw_prompt:
        return _as_text(member, turns, thinking)
    if thinking == "none":
        turns = _without_thinking(turns)
    return list(as_messages(turns, in_field=thinking == "field"))


def response(problem: Problem, candidate: Candidate, thinking: Thinking) -> Row:
    """As plain text."""
    if thinking in ("auto", "inline"):
        return {"response": reply_prefix(problem) + candidate.full_text}
    *earlier, last = _turns(problem, candidate)
    text = replace(candidate, turns=tuple(earlier), text=last.content).solution
    apart = {"reasoning": thoughts(problem, candidate)} if thinking == "field" else {}
    return {"response": text, **apart}


def thoughts(problem: Problem, candidate: Candidate) -> str:
    return "\n\n".join(filter(None, (turn.reasoning for turn in _turns(problem, candidate))))


def tools(member: Member, *candidates: Candidate) -> Row:
    """TRL's column of the tools on offer, if there were any."""
    if member.prompt.raw_prompt:
        return {}
    if (member.run.manifest.sampling or {}).get("tools"):
        return {"tools": [schema()]}
    turns = [turn for one in candidates for turn in one.turns]
    offered = turns and schemas_of(turns)
    return {"tools": offered} if offered else {}


def _turns(problem: Problem, candidate: Candidate) -> list[Turn]:
    """With the start of the reply that the problem gave."""
    first, *rest = turns = list(candidate.whole_turns)
    if not (prefix := reply_prefix(problem)):
        return turns
    if first.reasoning is not None and opened_by("", prefix):  # the prefix began the thinking
        reasoning = f"{split(prefix).reasoning} {first.reasoning}".strip()
        return [replace(first, reasoning=reasoning), *rest]
    return [replace(first, content=prefix + first.content), *rest]


def _without_thinking(turns: list[Turn]) -> list[Turn]:
    return [replace(turn, reasoning=None) for turn in turns]


def _as_text(member: Member, turns: list[Turn], thinking: Thinking) -> str:
    opened, inline = opened_by(member.prompt.prompt), thinking in ("auto", "inline")
    whole = fenced.written(turns if inline else _without_thinking(turns), opened or THINK)
    if opened is None:
        return whole
    # The prompt has opened the thinking.
    return whole.removeprefix(opened.open).lstrip("\n") if inline else f"{opened.close}\n\n{whole}"
