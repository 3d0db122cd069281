"""Back from text to turns. Trainers send conversations with a chat template already applied,
perhaps another model's, and the scorer needs the problem and the response apart."""

import re
from collections.abc import Sequence

from winnow.families import ROLES, TURNS, pattern
from winnow.records import Message, Problem
from winnow.thinking import opened_by, split

_ENDINGS = [re.escape(ending) for format in TURNS.values() for ending in format.endings]
_LAST_ENDING = re.compile(rf"(?:{'|'.join(_ENDINGS)}|{pattern('padding').pattern})[\n ]?\Z")
_LONGEST_ENDING = 40
_MOST_SEARCHED = 4_000  # characters at a prompt's end
# How base models are prompted: with no special tokens, and perhaps after an instruction.
_PLAIN_ROLE = re.compile(r"\b(User|Human|Assistant): ?")
# A template's token, a tag at each end of a turn, or a heading that hands over to the model.
_SOME_TEMPLATE = re.compile(
    r"[<\[][|｜][^\s<>|｜]{3,40}[|｜][>\]]"
    r"|<[A-Za-z][\w:]{2,30}>.*</?[A-Za-z][\w:]{2,30}>\s*\Z|\[/[A-Z_]{3,30}\]\s*\Z"
    r"|(?:\n|[>\]])\W{0,4}(?i:assistant|model|response|bot|gpt|ai)\W{0,12}\Z",
    re.DOTALL,
)


def read_turns(text: str) -> list[Message]:
    """The turns, or none if the text is in no known template. The last keeps its thinking."""
    turns = _marked_turns(text)
    if len(turns) > 1 and turns[-2].role == "assistant" and not turns[-1].content:
        turns.pop()  # only the opening of the next turn
    return list(map(_cleaned, turns))


def read_exchange(text: str, reference: str | None = None) -> tuple[Problem, str] | None:
    """The problem and the response of a conversation in which the assistant speaks once.

    Nothing in a longer one tells its real turns from those that a response has forged.
    """
    turns = read_turns(text)
    replies = sum(turn.role == "assistant" for turn in turns)
    return as_pair(turns, reference) if replies == 1 else None


def _marked_turns(text: str) -> list[Message]:
    """What stands between the openings, in the format whose opening comes first."""
    possible = (format for format in TURNS.values() if format.cue in text)
    found = [(first.start(), one) for one in possible if (first := re.search(one.opening, text))]
    if not found:
        return []
    start, format = min(found, key=lambda pair: pair[0])
    openings: list[tuple[str, re.Match[str]]] = []
    for match in re.finditer(format.opening, text):
        name = match[match.lastindex or 0].lower()
        role = ROLES.get(name, name)
        goes_on = openings and role == openings[-1][0] == "assistant" and match.end() < len(text)
        if not goes_on:
            openings.append((role, match))
    ends = [match.start() for _, match in openings[1:]] + [len(text)]
    turns = [
        Message(role, text[match.end() : end])
        for (role, match), end in zip(openings, ends, strict=True)
        if role != "model_settings"
    ]
    before = re.fullmatch(format.system, text[:start], re.DOTALL) if format.system else None
    if not before and len(text[:start].split()) > 1:
        return []  # turns that follow plain text may have been written by the model
    return [Message("system", before[1]), *turns] if before and before[1] else turns


def _cleaned(turn: Message) -> Message:
    if turn.role == "assistant":
        return Message(turn.role, _reply(turn.content))
    content = without_ending(turn.content)
    if turn.role == "system":  # with a template's date in it, rewards would change by the day
        content = pattern("added_to_system").sub("", content)
    return Message(turn.role, content)


def _reply(text: str) -> str:
    """What the model wrote. The markers of thinking stay only where there is some."""
    text = without_ending(text)
    answer, reasoning, unfinished = split(text)
    return text if reasoning or unfinished else pattern("answer_start").sub("", answer)


def without_ending(text: str) -> str:
    """The text without the end-of-turn and padding tokens that close it."""
    end = len(text)
    while ending := _LAST_ENDING.search(text, max(0, end - _LONGEST_ENDING), end):
        end = ending.start()
    return text[:end]


def as_problem(turns: Sequence[Message], reference: str | None = None) -> Problem | None:
    """The last turn, if it is the user's. Those before it, without thinking, are its history."""
    if not turns or turns[-1].role != "user":
        return None
    said = (
        Message(turn.role, split(turn.content, False).text) if turn.role == "assistant" else turn
        for turn in turns[:-1]
    )
    return Problem("", turns[-1].content, reference, history=tuple(t for t in said if t.content))


def as_pair(turns: Sequence[Message], reference: str | None = None) -> tuple[Problem, str] | None:
    """The assistant's closing turn, and the problem that it answers."""
    problem = as_problem(turns[:-1], reference)
    return (problem, turns[-1].content) if problem and turns[-1].role == "assistant" else None


def continued(
    prompt: str | Sequence[Message], response: str, reference: str | None
) -> tuple[Problem, str] | None:
    """A prompt's problem, and the whole reply, which the prompt may have begun.

    None if the prompt has a chat template that we do not know.
    """
    if not isinstance(prompt, str):
        turns = list(prompt)
    elif marked := _marked_turns(prompt):
        *earlier, last = marked
        turns = [*map(_cleaned, earlier), last if last.role == "assistant" else _cleaned(last)]
    elif plain := _plain_turns(prompt):
        turns = plain
    elif _has_template(prompt):
        return None
    else:
        turns = [Message("user", prompt)]
    begun = turns.pop().content if turns and turns[-1].role == "assistant" else ""
    if not begun and isinstance(prompt, str) and (opened := opened_by(prompt)):
        begun = opened.open
    problem = as_problem(turns, reference)
    return (problem, _reply(begun + response)) if problem else None


def _plain_turns(prompt: str) -> list[Message]:
    instruction, *parts = _PLAIN_ROLE.split(prompt)
    if len(parts) < 4 or parts[-2] != "Assistant":
        return []
    roles = ("assistant" if name == "Assistant" else "user" for name in parts[::2])
    texts = [*map(str.strip, parts[1:-1:2]), parts[-1]]
    return [Message("system", instruction.strip()), *map(Message, roles, texts)]


def _has_template(prompt: str) -> bool:
    opened = opened_by(prompt)
    before = prompt.rpartition(opened.open)[0] if opened else prompt
    return bool(_SOME_TEMPLATE.search(before[-_MOST_SEARCHED:]))


def split_query(
    query: str, prompt: str | None, reference: str | None
) -> tuple[Problem, str] | None:
    """OpenRLHF's query is its prompt and then the response, decoded together.

    Cutting at the prompt's end keeps a response from forging turns. Decoding can change a prompt's
    text, and a long one loses its start, so its end alone is tried next.
    """
    if not prompt:
        return read_exchange(query, reference)
    if (at := query.find(prompt)) >= 0:
        return continued(prompt, query[at + len(prompt) :], reference)
    if (at := query.rfind(end := prompt[-48:], 0, len(prompt) + _LONGEST_ENDING)) >= 0:
        return continued(prompt, query[at + len(end) :], reference)
    return read_exchange(query, reference) if read_turns(prompt) else None
