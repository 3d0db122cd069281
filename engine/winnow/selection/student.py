"""An example as the model that learns from it would have written it: its text, and its tokens.

Only the prompt goes through the chat template, since many templates drop or double a reply's
thinking and calls. The reply is written in the model's own markers. `winnow train` and
`winnow export --for` both do so here.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any, TypeAlias

from winnow.config.tools import ToolFormat
from winnow.errors import InputError
from winnow.families import SWITCHES, THINK, Format
from winnow.model.chat import Chat
from winnow.model.tokenizer import check_exact
from winnow.records import Message
from winnow.sampling.text import configured_ends
from winnow.thinking import opened_by, split
from winnow.tools import fenced
from winnow.tools.syntax import Fenced, Harmony, Syntax, escaped_json, escaped_outputs, syntax_of
from winnow.tools.transcript import PYTHON, call_with, defused, rounds, with_thinking_apart

IGNORED = -100  # the label of a token that takes no loss

Asked: TypeAlias = tuple[Message, ...] | str  # a conversation, or raw text with no template
# Text, or turns: the model's, each with the results of its calls, and then its last.
Reply: TypeAlias = str | tuple[Message, ...]
Tools: TypeAlias = Sequence[Mapping[str, Any]]

_SYSTEM, _QUESTION, _RESULT = "winnow-system", "winnow-question", "winnow-result"
_THOUGHT, _ANSWER = "winnow-thought", "winnow-answer"
_ASKED = {"role": "user", "content": _QUESTION}


@dataclass(frozen=True, slots=True)
class Rendered:
    """Text for `Chat.encode`. The model wrote each reply's even pieces. The rest are results."""

    prompt: str
    replies: list[list[str]]
    end: str


@dataclass(frozen=True, slots=True)
class Tokenised:
    start: int  # where the replies begin
    wholes: list[list[int]]  # for each reply: the prompt, the reply and its end
    given: list[list[int]]  # for each reply: the places of its calls' results

    @property
    def length(self) -> int:
        return max(map(len, self.wholes))

    @property
    def labels(self) -> list[int]:
        """Of the first reply."""
        labels = [IGNORED] * self.start + self.wholes[0][self.start :]
        for place in self.given[0]:
            labels[place] = IGNORED
        return labels


class Student:
    def __init__(
        self,
        folder: Path,
        template_kwargs: Mapping[str, Any] | None = None,
        tool_format: ToolFormat = "auto",
        *,
        as_scored: bool = False,
        trust_remote_code: bool = False,
    ) -> None:
        """A critic is trained `as_scored`: its reply follows the prompt as the scorer's does."""
        self.chat = chat = Chat(folder, template_kwargs, trust_remote_code=trust_remote_code)
        check_exact(folder, chat.tokenizer)
        self._stops = configured_ends(folder, chat)
        self._plain = self._thinking = _Frame(chat, tool_format, as_scored)
        # Some templates ask for thinking only when they are told to.
        switched = _Frame(chat.with_defaults(dict.fromkeys(SWITCHES, True)), tool_format, as_scored)
        if switched.prompt != self._plain.prompt:
            self._thinking = switched
        self._end, self._stop = self._ending(folder)

    def render(self, asked: Asked, replies: Sequence[Reply], tools: Tools = ()) -> Rendered:
        turns = [_turns_of(reply) for reply in replies]
        thinks = any(turn.reasoning is not None for reply in turns for turn in reply)
        frame = self._thinking if thinks else self._plain
        syntax = frame.syntax if tools and not isinstance(asked, str) else None
        prompt = frame.asking(asked, syntax, tools)
        raw = isinstance(asked, str)
        pieces = [
            frame.in_turns(own, syntax)
            if syntax and not isinstance(syntax, Fenced) and len(own) > 1
            else frame.in_one_turn(prompt, own, raw=raw, has_blocks=isinstance(reply, str))
            for reply, own in zip(replies, turns, strict=True)
        ]
        return Rendered(prompt, pieces, self._stop if raw else self._end)

    def as_exported(
        self, prompt: str, replies: Sequence[str], results: Sequence[Sequence[Sequence[int]]]
    ) -> Rendered:
        """From the text of `winnow export --for`, and the spans of each reply's calls' results."""
        end = next((end for end in (self._end, self._stop) if replies[0].endswith(end)), None)
        if end is None:
            raise InputError("it was exported --for a model with another chat template")
        pieces = []
        for reply, spans in zip(replies, results, strict=True):
            cuts = [0, *chain(*spans), len(reply) - len(end)]
            pieces.append([reply[start:stop] for start, stop in pairwise(cuts)])
        return Rendered(self.chat.raw(prompt), pieces, end)

    def through_template(
        self, messages: Sequence[Mapping[str, Any]], tools: Tools, whole: str
    ) -> str | None:
        """The template's text for these messages, if that is the prompt and reply in `whole` and
        an end of the turn. White space aside, it then neither drops nor doubles any part."""
        tail = self._plain.tail
        try:
            text = self.chat.apply(messages, False, tools=list(tools) or None)
        except InputError:
            return None
        same = "".join(text.split()) == "".join((whole + tail).split())
        return text if same and self._stop in tail else None

    def tokenise(self, examples: Sequence[Rendered]) -> Iterator[Tokenised]:
        texts = [
            text
            for one in examples
            for text in (one.prompt, *(one.prompt + "".join(r) + one.end for r in one.replies))
        ]
        encoded = iter(self.chat.encode(texts))
        for one in examples:
            prompt, wholes = next(encoded), [next(encoded) for _ in one.replies]
            # A token that spans the end of the prompt belongs to the reply.
            start = min(_shared(prompt, whole[:-1]) for whole in wholes)
            yield Tokenised(start, wholes, [self._given(one.prompt, r) for r in one.replies])

    def _given(self, prompt: str, pieces: list[str]) -> list[int]:
        """The places of the tokens that end within a call's results."""
        if len(pieces) == 1:
            return []
        [(ids, ends)] = self.chat.encode_with_ends([prompt + "".join(pieces)])
        offsets = list(accumulate(map(len, pieces), initial=len(prompt)))
        stops, places = {*self._stops, *self.chat.end_of_turn}, list[int]()
        for begin, end in zip(offsets[1::2], offsets[2::2], strict=False):
            first = bisect_left(ends, begin + 1)
            first += ids[first] in stops  # the token that ends the model's turn is its own
            places += range(first, bisect_left(ends, end + 1))
        return places

    def _ending(self, folder: Path) -> tuple[str, str]:
        """All that follows a reply, and the token at the end of that, at which sampling stops."""
        tokenizer, tail = self.chat.tokenizer, self._plain.tail
        stops = [tokenizer.convert_ids_to_tokens(token) for token in self._stops]
        # Some templates end a reply only by opening the next turn.
        opens_next = [stop for stop in stops if "".join(self.chat.after_reply).startswith(stop)]
        if found := sorted((stop for stop in stops if stop in tail), key=tail.index):
            return tail[: tail.index(found[0])] + found[0], found[0]
        if not stops:
            raise InputError(f"{folder} has no end-of-text token, so it could not learn to stop")
        stop = (opens_next or stops)[0]
        return tail.rstrip() + stop, stop


class _Frame:
    """What a chat template puts around a reply, found by rendering a made-up one."""

    def __init__(self, chat: Chat, tool_format: ToolFormat, as_scored: bool) -> None:
        self._chat, self._tool_format = chat, tool_format
        self._marks = chat.thinking or THINK
        # The templates of models that see images take a list of parts as a message's content.
        self._in_parts = False
        if chat.has_template and _QUESTION not in self._probe([_ASKED], True):
            self._in_parts = True
        self.prompt = self._probe([_ASKED], True)
        system = {"role": "system", "content": _SYSTEM}
        self._takes_system = _SYSTEM in self._probe([system, _ASKED], True)
        whole = self._probe([_ASKED, {"role": "assistant", "content": _ANSWER}], False)
        before, found, self.tail = whole.rpartition(_ANSWER)
        self.tail = self.tail if found else ""
        follows = before.startswith(self.prompt) and not as_scored
        self._head = before[len(self.prompt) :] if follows else ""  # of a reply with no thinking
        self._opened = opened_by(self.prompt)
        self._own_marks = self._marks_as_rendered()

    def _probe(self, messages: list[dict[str, Any]], open_reply: bool) -> str:
        with suppress(InputError):
            return self._apply(messages, open_reply) if self._chat.has_template else ""
        return ""

    def _apply(self, messages: list[dict[str, Any]], open_reply: bool, **keywords: Any) -> str:
        if self._in_parts:
            messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
        return self._chat.apply(messages, open_reply, **keywords)

    def _marks_as_rendered(self) -> Format:
        """The markers with the template's own white space, where it renders thinking at all."""
        marks, said = self._marks, {"role": "assistant", "content": _ANSWER}
        fields = dict.fromkeys(filter(None, ["reasoning_content", marks.field]), _THOUGHT)
        whole = self._probe([_ASKED, said | fields], False)
        reply = whole.removeprefix(self.prompt).removesuffix(self.tail)
        answer, thought, _ = split(reply, self._opened or False)
        if not whole.startswith(self.prompt) or (answer, thought) != (_ANSWER, _THOUGHT):
            return marks
        before, _, between = reply.removesuffix(_ANSWER).partition(_THOUGHT)
        before = marks.opening if self._opened else before
        return replace(marks, open=before, close=between, spacing=("", "", ""))

    @cached_property
    def syntax(self) -> Syntax:
        return syntax_of(self._chat, self._tool_format, raw=False)

    def asking(self, asked: Asked, syntax: Syntax | None, tools: Tools) -> str:
        chat, keywords = self._chat, dict(syntax.template_kwargs) if syntax else {}
        asked = syntax.offered(asked) if syntax else asked
        if isinstance(asked, str):
            return chat.raw(asked)
        if not chat.has_template:
            return chat.render(asked)
        if _QUESTION not in self.prompt:
            raise InputError("the chat template leaves the problem out of the prompt")
        if "tools" in keywords:
            keywords["tools"] = escaped_json(chat.escape, tools)
        if asked[0].role == "system" and len(asked) > 1 and not self._takes_system:
            first = replace(asked[1], content=f"{asked[0].content}\n\n{asked[1].content}")
            asked = (first, *asked[2:])
        turns = [{"role": chat.escape(m.role), "content": chat.escape(m.content)} for m in asked]
        return self._apply(turns, True, **keywords)

    def in_one_turn(
        self, prompt: str, turns: Sequence[Message], *, raw: bool, has_blocks: bool
    ) -> list[str]:
        """Any calls are fenced blocks. With `has_blocks`, the text may hold some already."""
        outputs = [self._chat.escape(defused(t.content)) for t in turns if t.role == "tool"]
        escaped = [
            replace(turn, content=_RESULT) if turn.role == "tool" else self._escaped(turn)
            for turn in turns
        ]
        marks = self._marks if raw else self._own_marks
        text = fenced.written(escaped, marks)
        if turns[0].reasoning is not None:
            text = self._after(prompt, text, marks)
        else:
            text = self._closing(prompt, "" if raw else self._head) + text
        if has_blocks:
            return fenced.pieces(text)
        first, *written = text.split(fenced.result_text(_RESULT))
        pairs = zip(map(fenced.result_text, outputs), written, strict=True)
        return [first, *(piece for pair in pairs for piece in pair)]

    def in_turns(self, turns: Sequence[Message], syntax: Syntax) -> list[str]:
        *calling, (last, _) = rounds(turns)
        pieces, escape = [self.prompt], self._chat.escape
        for turn, results in calling:
            calls, outputs = turn.tool_calls, list(escaped_outputs(self._chat, results))
            if "tools" not in syntax.template_kwargs:  # then the prompt offers only our own
                calls = tuple(replace(c, name=PYTHON) if c.code else c for c in calls)
            size = 1 if syntax.one_call_a_turn else len(calls)
            for at in range(0, len(calls), size):
                said = self._escaped(Message("assistant", "") if at else turn)
                if isinstance(syntax, Harmony):  # it has only thinking before a call
                    words = "\n\n".join(filter(None, [said.reasoning, said.content]))
                else:
                    words = self._said(pieces[-1], said, "")
                pieces.append(syntax.write(words, calls[at : at + size], escape))
                pieces.append(syntax.results(calls[at : at + size], outputs[at : at + size]))
        return [*pieces[1:], self._said(pieces[-1], self._escaped(last), self._head)]

    def _said(self, before: str, turn: Message, head: str) -> str:
        if turn.reasoning is None:
            return self._closing(before, head) + turn.content
        marks = self._own_marks
        return self._after(before, marks.write(turn.content, turn.reasoning), marks)

    def _after(self, before: str, thinking: str, marks: Format) -> str:
        """A text that begins by thinking, where the text before it may have begun that."""
        return thinking.removeprefix(marks.opening) if opened_by(before) else thinking

    def _closing(self, before: str, head: str) -> str:
        """What comes before an answer with no thinking. It is closed as the scorer closes it."""
        opened = opened_by(before)
        return f"\n{opened.close}\n\n" if opened else head

    def _escaped(self, turn: Message) -> Message:
        escape = self._chat.escape
        calls = (call_with(escaped_json(escape, c.values), c.name) for c in turn.tool_calls)
        reasoning = None if turn.reasoning is None else escape(turn.reasoning)
        return Message(turn.role, escape(turn.content), reasoning, tuple(calls))


def _turns_of(reply: Reply) -> list[Message]:
    if not isinstance(reply, str):
        return list(map(with_thinking_apart, reply))
    text, reasoning, unfinished = split(reply)
    return [Message("assistant", reply) if unfinished else Message("assistant", text, reasoning)]


def _shared(prompt: list[int], whole: list[int]) -> int:
    length = min(len(prompt), len(whole))
    while prompt[:length] != whole[:length]:
        length -= 1
    return length
