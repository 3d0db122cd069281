"""Back from text to turns. Trainers send conversations with a chat template already applied,
perhaps another model's, and the scorer needs the problem and the response apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from winnow.records import Message, Problem
from winnow.thinking import opened_by, split


@dataclass(frozen=True)
class _Family:
    """Templates that mark turns alike."""

    opening: str  # a pattern for the start of a turn; the group that matches is the role
    endings: tuple[str, ...]
    cue: str = ""  # what the text must also hold, where the opening could be ordinary text
    system: str = ""  # a pattern for a system prompt that comes before any opening


_FAMILIES = (
    # ChatML: Qwen, SmolLM, Nemotron, Olmo, LFM, Phi-4
    _Family(r"<\|im_start\|>(\w{1,20})(?:\n|<\|im_sep\|>)", ("<|im_end|>",)),
    _Family(  # Llama 3
        r"<\|start_header_id\|>(\w{1,20})<\|end_header_id\|>\n\n", ("<|eot_id|>", "<|eom_id|>")
    ),
    _Family(r"<start_of_turn>(\w{1,20})\n", ("<end_of_turn>",)),  # Gemma 1 to 3
    _Family(r"<\|turn>(\w{1,20})\n", ("<turn|>",)),  # Gemma 4
    # Phi-3, Tulu, GLM. GLM ends a reply by opening the next turn.
    _Family(r"<\|(system|user|assistant)\|>\n?", ("<|end|>", "<|user|>", "<|observation|>")),
    _Family(  # DeepSeek
        r"<｜(System|User|Assistant)｜>",
        ("<｜end▁of▁sentence｜>",),
        system=r"(?:<｜begin▁of▁sentence｜>)*(.*)",
    ),
    _Family(  # Mistral, Llama 2
        r" ?\[(/?INST|SYSTEM_PROMPT|MODEL_SETTINGS)\] ?",
        ("[/SYSTEM_PROMPT]",),
        system=r"(?:<s>)?<<SYS>>\n(.*)\n<</SYS>>\s*",
    ),
    # gpt-oss, Muse. A reply is several messages, whose headers tell thinking from answer.
    _Family(
        r"<\|start\|>(?:(system|developer|user)<\|message\|>|(assistant))",
        ("<|end|>", "<|return|>", "<|call|>", "<|eot|>"),
    ),
    _Family(  # Cohere
        r"<\|START_OF_TURN_TOKEN\|><\|(SYSTEM|USER|CHATBOT)_TOKEN\|>",
        ("<|END_OF_TURN_TOKEN|>", "<|END_RESPONSE|>", "<|END_TEXT|>", "<EOS_TOKEN>", "<PAD>"),
    ),
    _Family(  # Inkling
        r"<\|message_(system|user)\|><\|content_text\|>|<\|message_(model)\|>",
        ("<|end_message|>", "<|content_model_end_sampling|>"),
    ),
    _Family(  # Laguna
        r"<(system|user|assistant)>\n{0,2}",
        (*(f"{gap}</{role}>" for role in ("system", "user", "assistant") for gap in ("\n", "")),),
        cue="</user>\n<assistant>",
    ),
    _Family(  # Idefics, SmolVLM
        r"(?:\A(?:<\|\w{1,20}\|>|<s>)?|(?<=<end_of_utterance>\n))(System|User|Assistant): ?",
        ("<end_of_utterance>",),
        cue="<end_of_utterance>",
    ),
)
_ROLES = {
    **dict.fromkeys(("model", "chatbot", "/inst"), "assistant"),
    **dict.fromkeys(("developer", "system_prompt"), "system"),
    "inst": "user",
}
_ENDINGS = (
    *(ending for family in _FAMILIES for ending in family.endings),
    *("<|end_of_text|>", "<|endoftext|>", "</s>", "<s>", "<eos>", "<pad>", "〈|EOS|〉"),
)
# What templates put in a system prompt by themselves. With a date in it, rewards change by the day.
_ADDED = re.compile(
    r"\ACutting Knowledge Date: .*\nToday Date: .*\n\n"  # Llama 3
    r"|\A(?:.*\n){1,9}# Valid channels: (?s:.*)|\A# Instructions\n\n"  # gpt-oss
    r"|\A(?:Reasoning Effort|Thinking effort level): .*\n{0,2}"  # DeepSeek, GLM, Inkling
    r"|(?m:^(?:Knowledge cutoff|Current date|Reasoning strength|# Valid recipients): .*\n*)"  # Muse
)
_RESPONSE_START = re.compile(r"\A<\|START_(?:RESPONSE|TEXT)\|>")  # Cohere


def read_turns(text: str) -> list[Message]:
    """The turns, or none if the text is in no known template. The last keeps its thinking."""
    turns = _marked_turns(text)
    if len(turns) > 1 and turns[-2].role == "assistant" and not turns[-1].content:
        turns.pop()  # only the opening of the next turn
    return list(map(_cleaned, turns))


def _marked_turns(text: str) -> list[Message]:
    """What stands between the openings, by the family whose opening comes first."""
    possible = (family for family in _FAMILIES if family.cue in text)
    found = [(first.start(), one) for one in possible if (first := re.search(one.opening, text))]
    if not found:
        return []
    start, family = min(found, key=lambda pair: pair[0])
    openings: list[tuple[str, re.Match[str]]] = []
    for match in re.finditer(family.opening, text):
        name = match[match.lastindex or 0].lower()
        role = _ROLES.get(name, name)
        goes_on = openings and role == openings[-1][0] == "assistant" and match.end() < len(text)
        if not goes_on:
            openings.append((role, match))
    ends = [match.start() for _, match in openings[1:]] + [len(text)]
    turns = [
        Message(role, text[match.end() : end])
        for (role, match), end in zip(openings, ends, strict=True)
        if role != "model_settings"
    ]
    before = re.fullmatch(family.system, text[:start], re.DOTALL) if family.system else None
    return [Message("system", before[1]), *turns] if before and before[1] else turns


def _cleaned(turn: Message) -> Message:
    if turn.role == "assistant":
        return Message(turn.role, _reply(turn.content))
    content = without_ending(turn.content)
    return Message(turn.role, _ADDED.sub("", content) if turn.role == "system" else content)


def _reply(text: str) -> str:
    """What the model wrote. The markers of thinking stay only where there is some."""
    text = without_ending(text)
    answer, reasoning, unfinished = split(text)
    return text if reasoning or unfinished else _RESPONSE_START.sub("", answer)


def without_ending(text: str) -> str:
    """The text without the end-of-turn and padding tokens that close it."""
    end = len(text)
    while True:
        at = end - text.endswith(("\n", " "), 0, end)
        ending = next((one for one in _ENDINGS if text.endswith(one, 0, at)), None)
        if ending is None:
            return text[:end]
        end = at - len(ending)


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
    """A prompt's problem, and the whole reply, which the prompt may have begun."""
    if not isinstance(prompt, str):
        turns = list(prompt)
    elif marked := _marked_turns(prompt):
        *earlier, last = marked
        turns = [*map(_cleaned, earlier), last if last.role == "assistant" else _cleaned(last)]
    else:
        turns = [Message("user", prompt)]
    begun = turns.pop().content if turns and turns[-1].role == "assistant" else ""
    if not begun and isinstance(prompt, str) and (opened := opened_by(prompt)):
        begun = opened.open
    problem = as_problem(turns, reference)
    return (problem, _reply(begun + response)) if problem else None


def split_query(
    query: str, prompt: str | None, reference: str | None
) -> tuple[Problem, str] | None:
    """OpenRLHF's query is its prompt and then the response, decoded together.

    Cutting at the prompt's end keeps a response from forging turns. Decoding can change a prompt's
    text, and a long one loses its start, so its end alone is tried next.
    """
    for known in (prompt, prompt[-48:]) if prompt else ():
        if prompt and (at := query.find(known)) >= 0:
            return continued(prompt, query[at + len(known) :], reference)
    return as_pair(read_turns(query), reference)
