"""Keeping a reasoning model's thinking apart from its answer."""

from collections.abc import Iterable

from winnow.model.chat import END_THINK, THINK


def is_thinking(prompt: str, prefix: str = "") -> bool:
    """Whether the template, or the start of the reply, has left a think block open."""
    opened = prompt.rstrip().endswith(THINK) or prefix.lstrip().startswith(THINK)
    return opened and END_THINK not in prefix


def split_reasoning(text: str, opened: bool | None = None) -> tuple[str, str | None]:
    """The answer and the thinking. A block that is never closed leaves an empty answer.

    `opened` says whether the prompt ended inside the block. Where that is unknown, as behind an
    API, a closing tag is taken to show it.
    """
    start = text.lstrip()
    if not (start.startswith(THINK) or opened or (opened is None and END_THINK in text)):
        return text, None
    thinking, _, answer = start.removeprefix(THINK).partition(END_THINK)
    return answer.lstrip(), thinking.strip()


def without_partial(text: str, endings: Iterable[str]) -> str:
    """The text without a tail that may yet grow into one of `endings`."""
    held = (n for end in endings for n in range(1, len(end)) if text.endswith(end[:n]))
    return text[: len(text) - max(held, default=0)]


def settled(text: str, opened: bool) -> str:
    """As much of an unfinished reply as is surely thinking, or surely answer."""
    start = text.lstrip()
    if THINK.startswith(start):
        return ""
    inside = (opened or start.startswith(THINK)) and END_THINK not in text
    return without_partial(text, [END_THINK]) if inside else text
