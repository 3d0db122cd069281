"""Back from text to turns. Trainers send conversations with a chat template already applied,
perhaps another model's, and the scorer needs the problem and the response apart."""

import re
from collections.abc import Sequence

from winnow.records import Message, Problem
from winnow.thinking import opened_by

# How each family of templates opens a turn. The group is the role.
_OPENINGS = tuple(
    map(
        re.compile,
        (
            r"<\|im_start\|>(\w{1,20})(?:\n|<\|im_sep\|>)",  # ChatML: Qwen, SmolLM, Phi-4
            r"<\|start_header_id\|>(\w{1,20})<\|end_header_id\|>\n\n",  # Llama 3
            r"<start_of_turn>(\w{1,20})\n",  # Gemma
            r"<\|(system|user|assistant)\|>\n?",  # Phi-3, Tulu, GLM
            r"<｜(User|Assistant)｜>",  # DeepSeek
            r" ?\[(/?INST|SYSTEM_PROMPT)\] ?",  # Mistral, Llama 2
        ),
    )
)
_ROLES = {"model": "assistant", "inst": "user", "/inst": "assistant", "system_prompt": "system"}
_ENDINGS = (
    *("<|im_end|>", "<|eot_id|>", "<|end_of_text|>", "<|endoftext|>", "<|end|>", "</s>", "<s>"),
    *("<end_of_turn>", "<eos>", "<pad>", "<｜end▁of▁sentence｜>", "[/SYSTEM_PROMPT]"),
)
# What templates add by themselves, and would add again.
_ADDED = re.compile(r"\A(?:Cutting Knowledge Date: .*\nToday Date: .*\n\n|<think>\n\n</think>\n\n)")


def read_turns(text: str) -> list[Message]:
    """The turns, or none if the text is in no known template."""
    found = [(match.start(), match.re) for one in _OPENINGS if (match := one.search(text))]
    if not found:
        return []
    _, *parts = min(found, key=lambda pair: pair[0])[1].split(text)
    return [
        Message(_ROLES.get(role.lower(), role.lower()), _ADDED.sub("", without_ending(content)))
        for role, content in zip(parts[::2], parts[1::2], strict=True)
    ]


def without_ending(text: str) -> str:
    """The text without the end-of-turn and padding tokens that close it."""
    end = len(text)
    while True:
        at = end - text.endswith("\n", 0, end)
        ending = next((one for one in _ENDINGS if text.endswith(one, 0, at)), None)
        if ending is None:
            return text[:end]
        end = at - len(ending)


def as_problem(turns: Sequence[Message], reference: str | None = None) -> Problem | None:
    """The last turn, if it is the user's, with those before it as its history."""
    if not turns or turns[-1].role != "user":
        return None
    history = tuple(turn for turn in turns[:-1] if turn.content)
    return Problem("", turns[-1].content, reference, history=history)


def as_pair(turns: Sequence[Message], reference: str | None = None) -> tuple[Problem, str] | None:
    """The assistant's closing turn, and the problem that it answers."""
    problem = as_problem(turns[:-1], reference)
    return (problem, turns[-1].content) if problem and turns[-1].role == "assistant" else None


def split_query(
    query: str, prompt: str | None, reference: str | None
) -> tuple[Problem, str] | None:
    """OpenRLHF's query is its prompt and then the response, decoded together.

    Cutting at the prompt's end keeps a response from forging turns. Decoding can change a prompt's
    text, and a long one loses its start, so its end alone is tried next.
    """
    for known in (prompt, prompt[-48:]) if prompt else ():
        if prompt and (at := query.find(known)) >= 0:
            turns = read_turns(prompt) or [Message("user", prompt)]
            begun = turns.pop().content if turns[-1].role == "assistant" else ""
            problem = as_problem(turns, reference)
            if not begun and (opened := opened_by(prompt)):
                begun = opened.open
            response = begun + without_ending(query[at + len(known) :])
            return (problem, response) if problem else None
    return as_pair(read_turns(query), reference)
