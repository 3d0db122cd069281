"""Reading a model's reply: its thinking, its answer, and whether it is well formed.

Every sampler and the importer read replies here, whatever a server's own parser made of them.
"""

import re
from typing import NamedTuple

from winnow.families import CALLS, ROLES, THINK, TURNS, Format, pattern
from winnow.records import FinishReason
from winnow.thinking import format_name, split, stray_close

_ROLES = {"system", "user", "assistant", "tool", *ROLES}
_OPENINGS = [(re.compile(one.opening), one) for one in TURNS.values() if not one.cue]
_ENDINGS = tuple(ending for _, one in _OPENINGS for ending in one.endings)
_ENDING = re.compile("|".join([*map(re.escape, _ENDINGS), pattern("end_of_text").pattern]))
_CALL = re.compile("|".join(dict.fromkeys(one.start for one in CALLS.values())))
_LONGEST_ENDING = 40


class Reading(NamedTuple):
    text: str
    reasoning: str | None
    finish_reason: FinishReason
    thinking_format: str | None
    had_tokens: bool = False  # template tokens were left in it, and have been removed


def read(
    text: str,
    reasoning: str | None = None,
    opened: Format | bool | None = None,
    finish_reason: FinishReason = "stop",
    *,
    transcript: bool = False,
) -> Reading:
    """A reply's parts. One that stopped by itself, is malformed, and cannot be mended for certain
    gets the finish reason that says how.

    `reasoning` is the thinking, where other software has set it apart, and `opened` is as for
    `thinking.split`. `transcript` says that its writer may have run code itself, so that the
    results in it may be real.
    """
    header = pattern("reply_header").match(text)
    text = text[header.end() :] if header else text
    stray = False
    if reasoning and _is_marked(reasoning):
        left = split(reasoning)
        if left.reasoning is not None and not left.text.strip():
            reasoning = left.reasoning
        elif left.reasoning is not None and not text.strip():  # the parser missed the end
            text, reasoning, opened = reasoning, None, None
        else:
            stray = left.reasoning is not None or stray_close(reasoning) is not None

    marked = _is_marked(text)
    turn = _next_turn(text) if marked else None
    if turn and (_has_ended(text[: turn.start()]) or turn[0].strip() in _ENDINGS):
        # The model ended its turn, and was not stopped.
        first = read(text[: turn.start()], reasoning, opened)
        if first.finish_reason == "stop" and first.text.strip():
            return first._replace(had_tokens=True)

    parts, unfinished = _parts(text, reasoning, opened, finish_reason)
    if finish_reason == "stop":
        if turn or _goes_on(parts.text, marked, transcript):
            return parts._replace(finish_reason="extra_turn")  # with its markers, to show why
        flaw = "stray_marker" if stray else _flaw(parts, unfinished, marked, transcript)
        parts = parts._replace(finish_reason=flaw or "stop")
    if marked or reasoning:
        parts = _without_tokens(parts)
    return parts._replace(had_tokens=True) if header else parts


def ending_of(text: str) -> str | None:
    """The end of a turn with which the text begins, if it is any family's."""
    found = _ENDING.match(text)
    return found[0] if found else None


def _parts(
    text: str, reasoning: str | None, opened: Format | bool | None, finish_reason: FinishReason
) -> tuple[Reading, bool]:
    """Also whether the reply ended while it was thinking."""
    known, cut_off = opened if reasoning is None else False, finish_reason in ("length", "loop")
    answer, inline, unfinished = split(text, known, cut_off=cut_off)
    if inline is not None and inline != reasoning:
        reasoning = "\n\n".join(filter(None, [reasoning, inline]))
    name = None if inline is None else format_name(text, known, cut_off=cut_off)
    return Reading(answer, reasoning, finish_reason, name), unfinished


def _is_marked(text: str) -> bool:
    """Most replies hold no marker at all, and this is much faster than a search for each."""
    return pattern("start").search(text) is not None


def _next_turn(text: str) -> re.Match[str] | None:
    for marker in pattern("start").finditer(text):
        for opening, format in _OPENINGS:
            if found := opening.match(text, marker.start()):
                name = found[found.lastindex or 0].lower()
                goes_on = format.several_messages and ROLES.get(name, name) == "assistant"
                if name in _ROLES and not goes_on:
                    return found
    return None


def _has_ended(text: str) -> bool:
    tail = text.rstrip()[-_LONGEST_ENDING:]
    return any(ending.end() == len(tail) for ending in _ENDING.finditer(tail))


def _goes_on(answer: str, marked: bool, transcript: bool) -> bool:
    """Whether the answer holds a later turn that has no opening of its own."""
    if "assistant" in answer and pattern("decoded_turn").search(answer):
        return True
    if not marked:
        return False
    if not transcript and pattern("tool_result").search(answer):
        return True
    pieces = (pattern("padding").sub("", piece) for piece in _ENDING.split(answer))
    return sum(bool(pattern("token").sub("", piece).strip()) for piece in pieces) > 1


def _flaw(parts: Reading, unfinished: bool, marked: bool, transcript: bool) -> FinishReason | None:
    text, reasoning = parts.text, parts.reasoning
    if unfinished or (reasoning and not pattern("token").sub("", text).strip()):
        return "unrun_call" if _CALL.search(reasoning or "") else "only_thinking"
    if marked and stray_close(text):
        return "stray_marker"
    if marked and _CALL.search(text) and not pattern("tool_result").search(text):
        return "unrun_call"
    if not transcript and "```" in text and pattern("fenced_result").search(text):
        return "unrun_call"
    return None


def _without_tokens(parts: Reading) -> Reading:
    token = pattern("token")
    text, reasoning = token.sub("", parts.text), parts.reasoning and token.sub("", parts.reasoning)
    if (text, reasoning) == (parts.text, parts.reasoning):
        return parts
    text = text.rstrip() if reasoning is None else THINK.unframed(text.rstrip())
    return parts._replace(text=text, reasoning=reasoning, had_tokens=True)
