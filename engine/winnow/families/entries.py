"""The kinds of entry in `table.toml`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True, eq=False)
class Format:
    """How a family marks its thinking: it writes `open`, thinks, writes `close`, and answers."""

    name: str
    open: str
    close: str
    spacing: Sequence[str] = ("", "", "")  # white space after `open`, before `close` and after it
    cues: Sequence[str] = ()  # each marker holds one of these, so that most texts need no search
    opens: str = ""  # a pattern, where `open` has other spellings
    closes: str = ""
    frame: str = ""  # a pattern for what belongs to neither the thinking nor the answer
    prose: bool = False  # the markers are ordinary words, so one alone proves nothing
    field: str = ""  # a key that its templates read, beside `reasoning_content`
    decoded_from: str = ""  # the format that reads like this without its special tokens

    @cached_property
    def markers(self) -> re.Pattern[str]:
        """Matches either marker. The group "close" is set for one that ends the thinking."""
        opens, closes = self.opens or re.escape(self.open), self.closes or re.escape(self.close)
        return re.compile(f"(?:{closes})(?P<close>)|(?:{opens})")

    @property
    def opening(self) -> str:
        """`open`, with its white space."""
        return self.open + self.spacing[0]

    @property
    def closing(self) -> str:
        """`close`, with its white space."""
        return self.spacing[1] + self.close + self.spacing[2]

    def write(self, text: str, reasoning: str | None) -> str:
        """The thinking and the answer, as the family writes them."""
        return text if reasoning is None else self.opening + reasoning + self.closing + text

    def unframed(self, text: str) -> str:
        return re.sub(self.frame, "", text) if self.frame else text


@dataclass(frozen=True, eq=False)
class TurnFormat:
    """How a template marks turns."""

    name: str
    opening: str  # a pattern for the start of a turn; the group that matches is the role
    endings: Sequence[str]
    cue: str = ""  # what the text must also hold, where the opening could be ordinary text
    system: str = ""  # a pattern for a system prompt that comes before any opening
    several_messages: bool = False  # one reply opens the assistant's turn several times


@dataclass(frozen=True, eq=False)
class CallFormat:
    """How a model writes calls in its own text. All but `written` and `id` are patterns."""

    name: str
    start: str  # what comes before a turn's first call
    # One call. It has the groups `name`, `arguments` and perhaps `id`, or else `object`, which is
    # JSON that holds them.
    call: str
    argument: str = ""  # a name and its value. Without this, the arguments are JSON.
    quoted: bool = False  # each value is a JSON or Python literal
    end: str = ""  # what comes after the last call
    written: str = ""  # a call, for a template that renders none
    result: str = ""  # the tags around a result, in data sets that keep them
    id: str = ""  # the form of a call's id, where the model reads the tool's name from it


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    names: str  # a pattern for its models' names, in lower case
    template: Sequence[str] = ()  # texts that its chat template holds, all of them
    # For each architecture that has no Jinja template, the module of vLLM that encodes its chats.
    encoders: Mapping[str, str] = field(default_factory=dict)
    thinks: str = ""  # a pattern for the names of those of its models that think by default
    thinking: Format | None = None  # with this family's white space
    wrap_up: str = ""  # ends thinking that a budget cuts off, where the marker alone does not
    turns: TurnFormat | None = None
    calls: str = ""  # what it was trained on: "fenced", "harmony" or the name of a `CallFormat`
    tool_prompt: str = ""  # a system prompt that offers the tool, where the template does not
    end_tokens: Sequence[str] = ()  # that end a turn, though its checkpoints may not say so
    decoding: Mapping[str, float] = field(default_factory=dict)  # as its makers advise
