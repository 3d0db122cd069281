"""The part of a response that can hold its answer: not its thinking, its code or its markup."""

import re
from collections import deque
from itertools import islice

from winnow import thinking
from winnow.answers.extract.prose import Mark
from winnow.families import pattern

_PROGRAM = re.compile(r"```(?:python3?|py|javascript|js|cpp|c\+\+|java|julia|sage)\b")
_DRAWING = re.compile(r"\[asy\](?:(?!\[asy\]).)*?\[/asy\]", re.DOTALL)
_NEXT_PROBLEM = re.compile(r"\n(?:\[?Question\]?|Q|Problem|Human|User|问题):")
_ANSWERED = re.compile(r"\\boxed\{[^}\s]|####\s*-?\d|answer is \W{0,3}\d|\nA: \S+\s*$")
_ANSWER_TAG = re.compile(r"<(/?)(?:final_)?answer>", re.IGNORECASE)
_SIDE_BY_SIDE = re.compile(r"[\s,;]*(?:or|and)?\s*")
_UNSEEN = re.compile(r"<<[^<>\n]{1,200}>>|~~[^~\n]{1,40}~~")
# Special tokens and tags end what stands before them. A power in HTML does not, nor does a<b>c.
_TAG = re.compile(
    r"<(?:[|｜][^<>\n]{1,40}[|｜]>(?:assistant\b)?|/?[sp]>|/answer>"
    r"|(?!/?(?:su[bp]|em|span|(?:final_)?answer)>)"
    r"(?:/?[a-zA-Z][\w-]{1,30} ?/?>(?![\da-z])|(?<!\w<)[a-z_]{3,30}>))"
    rf"|\[/?(?:EOS|END|ANSWER)\]|{pattern('bracketed_turn').pattern}"
)
_HTML_BOLD = re.compile(r"</?(?:b|strong)>")
_TYPESET_MARKER = re.compile(r"\\text(?:bf)?\{([^{}]{0,20}(?:[Aa]nswer|答案)[^{}]{0,8})\}")


def reply(response: str, cut_off: bool) -> str | None:
    """What is said to the reader about this problem. None if the thinking never ends."""
    header = pattern("reply_header").match(response)  # without it, most replies have no tag at all
    turn = _before_next_turn(response[header.end() :] if header else response)
    text = thinking.answer(turn)
    # Only the marker of its own format closes the thinking that a reply begins with.
    may_be_thinking = cut_off or text != turn
    if text is None or (may_be_thinking and thinking.split(turn, cut_off=cut_off).unfinished):
        return None
    if "[asy]" in text:
        text = _DRAWING.sub("\n", text)
    return _before_next_problem(_without_programs(text) if "```" in text else text)


def in_answer_tags(text: str) -> Mark | None:
    """The content of the last pair of tags. Two pairs side by side offer two answers."""
    tags = list(deque(_ANSWER_TAG.finditer(text), 4)) if "</" in text else []
    closing = [bool(tag[1]) for tag in tags]
    if closing[-2:] != [False, True]:
        return None
    inside = text[tags[-2].end() : tags[-1].start()].strip()
    start, two_pairs = tags[-2].start(), closing[:-2] == [False, True]
    if two_pairs and _SIDE_BY_SIDE.fullmatch(text[tags[1].end() : start][:40]):
        start = tags[0].start()
        inside = f"{text[tags[0].end() : tags[1].start()].strip()} or {inside}"
    first = max(text.rfind("\n", 0, start), text.rfind(">", 0, start)) + 1
    return Mark(start, tags[-1].end(), inside, first=first)


def without_markup(text: str) -> str:
    """Prose without special tokens, calculator notes, and what its writer struck out."""
    if "<" in text or "~~" in text or re.search(r"\[[/AEIe]", text):
        text = pattern("token").sub("\n", _UNSEEN.sub("", text))
        text = _TAG.sub("\n", _HTML_BOLD.sub("**", text))
    return _TYPESET_MARKER.sub(r" \1 ", text)


def _without_programs(text: str) -> str:
    """What a program would print is not known: only its output, if shown, can be an answer."""
    before, *programs = _PROGRAM.split(text)
    return "\n```\n".join([before, *(program.partition("```")[2] for program in programs)])


def _before_next_turn(text: str) -> str:
    """A model that misses its stop token goes on to write the user's turn, and perhaps its own."""
    since = 0  # where the turn before began, or -1 if it was not the model's
    for turn in pattern("named_turn").finditer(text) if "<" in text else ():
        is_reply = turn["role"].lower() in ("assistant", "model")
        is_tool_result = pattern("tool_result").search(text, turn.end(), turn.end() + 60)
        if not (is_reply or is_tool_result) and since >= 0 and text[since : turn.start()].strip():
            return text[: turn.start()]
        since = turn.end() if is_reply else -1
    return pattern("next_bracketed_turn").split(text, 1)[0] if "<" in text else text


def _before_next_problem(text: str) -> str:
    """A base model that has answered goes on to make up another problem."""
    for match in islice(_NEXT_PROBLEM.finditer(text), 4):
        if _ANSWERED.search(text, max(0, match.start() - 200), match.start()):
            return text[: match.start()]
    return text
