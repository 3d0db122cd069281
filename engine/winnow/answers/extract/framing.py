"""The part of a response that can hold its answer: not its thinking, its code or its markup."""

import re
from collections import deque

# One literal first character lets the search skip ahead: other spellings are turned into this one.
_THINKING = re.compile(
    r"<(?i:(/?)(?:think|thinking|thought|reasoning|scratchpad|analysis|seed:think) ?"
    r"|\|(?:begin|(end))_of_thought\|)>"
)
_OTHER_THINKING = re.compile(r"◁(/?)think▷|\[(/?)THINK\]")
_PROGRAM = re.compile(r"```(?:python3?|py|javascript|js|cpp|c\+\+|java|julia|sage)\b")
_NEXT_PROBLEM = re.compile(r"\n(?:\[?Question\]?|Q|Problem|Human|User|问题):")
_ANSWERED = re.compile(r"\\boxed\{[^}\s]|####\s*-?\d|answer is \W{0,3}\d|\nA: \S+\s*$")
_ANSWER_TAG = re.compile(r"<(/?)(?:final_)?answer>", re.IGNORECASE)
_SIDE_BY_SIDE = re.compile(r"[\s,;]*(?:or|and)?\s*")
_UNSEEN = re.compile(
    r"<[|｜][^<>\n]{1,40}[|｜]>|</s>|<end_of_turn>|</?solution>|<<[^<>\n]{1,200}>>|~~[^~\n]{1,40}~~"
)
_HTML_BOLD = re.compile(r"</?(?:b|strong)>")
_TYPESET_MARKER = re.compile(r"\\text(?:bf)?\{([^{}]{0,20}(?:[Aa]nswer|答案)[^{}]{0,8})\}")
_DISCARDED = r"[(（](?:[^()（）\n]{0,8}舍去?|rejected|extraneous)[)）]"
_ROOT = r"[-\w=＝/.$\\{}]{1,30}+(?: = [-\w/.$\\{}]{1,30}+)? ?"
_DISCARDED_ROOT = re.compile(
    rf"(?:或|[,，]| or) ?{_ROOT}{_DISCARDED}|\$?[a-z][\w{{}}]{{0,4}} ?[=＝] ?{_ROOT}{_DISCARDED}"
    r" ?(?:或|[,，]|or)",
    re.ASCII,
)


def reply(response: str) -> str | None:
    """What is said to the reader about this problem. None if the thinking never ends."""
    if "THINK]" in response or "◁" in response:
        response = _OTHER_THINKING.sub(r"<\1\2think>", response)
    text = _after_thinking(response) if "<" in response else response
    if text is None:
        return None
    return _before_next_problem(_without_programs(text) if "```" in text else text)


def in_answer_tags(text: str) -> str | None:
    """The content of the last pair of tags. Two pairs side by side offer two answers."""
    tags = list(deque(_ANSWER_TAG.finditer(text), 4)) if "</" in text else []
    closing = [bool(tag[1]) for tag in tags]
    if closing[-2:] != [False, True] or "\\boxed" in text[tags[-1].end() :]:
        return None
    inside = text[tags[-2].end() : tags[-1].start()].strip()
    two_pairs = closing[:-2] == [False, True]
    if two_pairs and _SIDE_BY_SIDE.fullmatch(text[tags[1].end() : tags[2].start()][:40]):
        return f"{text[tags[0].end() : tags[1].start()].strip()} or {inside}"
    return inside


def without_markup(text: str) -> str:
    """Prose without special tokens, calculator notes, and what its writer struck out."""
    text = _HTML_BOLD.sub("**", _UNSEEN.sub("", text))
    if re.search(_DISCARDED, text[-1000:]):
        text = text[:-1000] + _DISCARDED_ROOT.sub("", text[-1000:])
    return _TYPESET_MARKER.sub(r" \1 ", text)


def _after_thinking(response: str) -> str | None:
    if "<|channel|>" in response:
        _, final, text = response.rpartition("<|channel|>final<|message|>")
        return text if final else None
    for last in deque(_THINKING.finditer(response), 1):
        return response[last.end() :] if any(last.groups()) else None
    return response


def _without_programs(text: str) -> str:
    """What a program would print is not known: only its output, if shown, can be an answer."""
    before, *programs = _PROGRAM.split(text)
    return "\n```\n".join([before, *(program.partition("```")[2] for program in programs)])


def _before_next_problem(text: str) -> str:
    """A base model that has answered goes on to make up another problem."""
    for count, match in enumerate(_NEXT_PROBLEM.finditer(text)):
        if count > 3:
            break
        if _ANSWERED.search(text, max(0, match.start() - 200), match.start()):
            return text[: match.start()]
    return text
