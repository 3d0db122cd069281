"""Telling a reasoning model's thinking from its answer, in every family's format.

Samplers, the checker, the scorer, the importer and the rewards all read replies here. Rewards run
inside a trainer, so this module imports only the standard library.
"""

import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from winnow import families
from winnow.families import THINK as THINK
from winnow.families import Format as Format
from winnow.families import family_of, pattern

FORMATS = tuple(families.FORMATS.values())
# Tags that a prompt asks for. They hold no answer, but stay in the text: it was asked for so.
_PROMPTED_TAGS = "think|thinking|thought|reasoning|scratchpad|analysis"
_PROMPTED = Format(
    "prompted",
    "<thinking>",
    "</thinking>",
    cues=("<",),
    opens=rf"<(?i:(?:{_PROMPTED_TAGS}) ?|\|begin_of_thought\|)>",
    closes=rf"<(?i:/(?:{_PROMPTED_TAGS}) ?|\|end_of_thought\|)>",
)

_PARTIAL_TAG = re.compile(r"<[^\s<>]{0,48}\Z")


class Split(NamedTuple):
    text: str  # the answer: empty if the thinking never ended
    reasoning: str | None  # None if the reply has no thinking
    unfinished: bool = False  # the reply ended while it was thinking


def split(reply: str, opened: Format | bool | None = None, *, cut_off: bool = False) -> Split:
    """A reply's answer and thinking. One that does not begin by thinking comes back as it is.

    `opened` says whether the prompt left the thinking open, as `opened_by` finds. Where that is
    unknown, as behind an API, a closing marker is taken to show it.
    """
    format, inside = _beginning(reply, opened, cut_off)
    if format is None:
        return Split("", reply.strip(), True) if inside else Split(reply, None)
    thoughts: list[str] = []
    answers: list[str] = []
    done = 0
    for marker in format.markers.finditer(reply):
        if _closes(marker) and not inside and done and reply[done : marker.start()].strip():
            continue  # nothing is open: it is part of the answer
        (thoughts if inside else answers).append(reply[done : marker.start()])
        inside, done = not _closes(marker), marker.end()
    (thoughts if inside else answers).append(reply[done:])
    text = "\n\n".join(part for part in map(format.unframed, answers) if part.strip())
    reasoning = "\n\n".join(filter(None, (format.unframed(part).strip() for part in thoughts)))
    return Split(text.lstrip(), reasoning if thoughts else None, inside)


def answer(reply: str, opened: Format | bool | None = None) -> str | None:
    """What follows the last of the thinking, wherever that began. None if it never ends."""
    last = _last_marker(reply, (*FORMATS, _PROMPTED))
    if last is None:
        return None if opened else reply
    format, marker = last
    if not _closes(marker) or (opened and format is _PROMPTED and split(reply, opened).unfinished):
        return None
    return format.unframed(reply[marker.end() :])


def opened_by(prompt: str, prefix: str = "") -> Format | None:
    """The format of the thinking that a rendered prompt, and the start of its reply, leave open."""
    opened = None
    if last := _last_marker(prompt, FORMATS):
        format, marker = last
        before, after = prompt[max(0, marker.start() - 40) : marker.start()], prompt[marker.end() :]
        # Anywhere else the prompt only speaks of the marker.
        begins_reply = pattern("before_reply").search(before) and not pattern("token").search(after)
        if not _closes(marker) and (begins_reply or not after.strip()):
            opened = format
    if not split(prefix, opened or False).unfinished:
        return None
    return opened or _beginning(prefix, False, cut_off=False)[0]


def stray_close(text: str) -> re.Match[str] | None:
    """A marker that closes thinking which this text did not open."""
    formats = (one for one in _cued(text, FORMATS) if not (one.prose or one.decoded_from))
    firsts = filter(None, (format.markers.search(text) for format in formats))
    return next(filter(_closes, firsts), None)


def format_name(
    reply: str, opened: Format | bool | None = None, *, cut_off: bool = False
) -> str | None:
    """What a candidate records of the format of this reply. None for `<think>`, and for none."""
    format, _ = _beginning(reply, opened, cut_off)
    if format is None or format.name == THINK.name:
        return None
    return format.decoded_from or format.name


def format_name_for(model: str) -> str | None:
    """The same from a model's name, for a server that has set the thinking apart itself."""
    family = family_of(model)
    format = family.thinking if family else None
    return format.name if format and format.name != THINK.name else None


def format_named(name: str | None) -> Format:
    return families.FORMATS.get(name or "", THINK)


def as_written(text: str, reasoning: str | None, format: Format, opened: Format | bool) -> str:
    """An unfinished reply with its thinking put back, and left open if no answer has begun."""
    if reasoning is None:
        return text
    thinking = reasoning if opened else format.opening + reasoning.lstrip("\n")
    return thinking.rstrip("\n") + format.closing + text.lstrip("\n") if text else thinking


def settled(reply: str, opened: Format | bool) -> str:
    """As much of a reply in progress as is surely thinking, or surely answer."""
    start = reply.lstrip()
    if any(one.open.lstrip().startswith(start) for one in FORMATS) or _PARTIAL_TAG.match(start):
        return ""
    format, _ = _beginning(reply, opened, cut_off=True)
    if format is None:
        return reply
    if format.prose and not re.search(format.closes, reply):
        return ""
    return _PARTIAL_TAG.sub("", without_partial(reply, (format.open, format.close)))


def without_partial(text: str, endings: Iterable[str]) -> str:
    """The text without a tail that may yet grow into one of `endings`."""
    held = (n for end in endings for n in range(1, len(end)) if text.endswith(end[:n]))
    return text[: len(text) - max(held, default=0)]


def formats_in(template: str, tokens: Collection[str] = ()) -> list[Format]:
    """The formats that a chat template names, and then those that a tokenizer has `tokens` for."""
    marked = [one for one in FORMATS if not one.decoded_from]
    found = dict.fromkeys([*_cued(template, marked), *_cued("\n".join(tokens), marked)])
    return [_as_spelled(one, tokens) if one is THINK else one for one in found]


def _as_spelled(format: Format, tokens: Collection[str]) -> Format:
    markers = filter(None, map(format.markers.fullmatch, sorted(tokens, key=len, reverse=True)))
    spelled = {"close" if _closes(marker) else "open": marker[0] for marker in markers}
    return replace(
        format, open=spelled.get("open", format.open), close=spelled.get("close", format.close)
    )


def _closes(marker: re.Match[str]) -> bool:
    return marker["close"] is not None


def _cued(text: str, formats: Iterable[Format]) -> Iterator[Format]:
    tagged = ">" in text  # most replies have no tag at all, and this runs on each
    possible = (one for one in formats if tagged or ">" not in one.close)
    # A search for one character is many times faster, and rules out most cues.
    return (one for one in possible for cue in one.cues if cue[0] in text and cue in text)


def _beginning(
    reply: str, opened: Format | bool | None, cut_off: bool
) -> tuple[Format | None, bool]:
    """The reply's format, and whether its first words are thinking that it did not open itself."""
    if isinstance(opened, Format):
        return opened, True
    closings: list[tuple[int, Format]] = []
    for format in dict.fromkeys(_cued(reply, FORMATS)):
        markers = list(format.markers.finditer(reply))
        closing = next(filter(_closes, markers), None)
        if format.prose and (not markers or _closes(markers[0]) or not (closing or cut_off)):
            continue
        if markers and not format.unframed(reply[: markers[0].start()]).strip():
            return format, bool(opened)
        if closing:
            closings.append((closing.start(), format))
    if closings and opened is not False:
        return min(closings, key=lambda closing: closing[0])[1], True
    return None, bool(opened)


def _last_marker(text: str, formats: Iterable[Format]) -> tuple[Format, re.Match[str]] | None:
    found = [
        (format, marker)
        for format in dict.fromkeys(_cued(text, formats))
        for marker in deque(format.markers.finditer(text), 1)
        if not format.prose or (_closes(marker) and re.match(format.opens, text))
    ]
    return max(found, key=lambda one: one[1].end(), default=None)
