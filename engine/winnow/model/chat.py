"""Text to token ids and back, as the model's own template and tokenizer would have it.

Text from outside goes through `escape`, which marks whatever spells a control token. `encode`
reads marked text as ordinary characters, so that a problem or a response cannot forge a turn.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from winnow.errors import InputError
from winnow.families import family_of
from winnow.model.tokenizer import load_tokenizer
from winnow.records import Message
from winnow.thinking import THINK, THINK_FIELD, Format, as_message, formats_in

_MARK = "\ufdd0"  # a Unicode noncharacter: reserved for a program's own use
# Stands for the BOS id. After the BOS's own text, SentencePiece would add no first space.
_BOS = 2 * _MARK
_SURROGATE = re.compile("[\ud800-\udfff]")
_PROBE = (Message("user", "a"), Message("assistant", "b"), Message("user", "c"))


class Chat:
    """A model's tokenizer and chat template."""

    def __init__(self, folder: Path | str, template_kwargs: Mapping[str, Any] | None = None):
        self.tokenizer = load_tokenizer(folder)
        self.has_template = bool(self.tokenizer.chat_template)
        self._template_kwargs = dict(template_kwargs or {})
        self._fast = self.tokenizer.backend_tokenizer
        self._fast.no_truncation()
        self._fast.no_padding()
        self._controls = self._control_tokens()
        added = {t.content: index for index, t in self._fast.get_added_tokens_decoder().items()}
        template = str(self.tokenizer.chat_template or "")
        self.family = family_of(_model_name(Path(folder)), template)
        formats = formats_in(template, added)
        self.thinking: Format | None = formats[0] if formats else None  # how the model marks it
        own = self.family and self.family.thinking
        if self.thinking and own and own.name == self.thinking.name:
            self.thinking = replace(self.thinking, spacing=own.spacing)
        markers = "".join(one.open + one.close for one in formats)
        self._hidden = {i for i, token in self._controls.items() if token.content not in markers}
        spellings = sorted((t.content for t in self._controls.values()), key=len, reverse=True)
        control = "|".join(map(re.escape, spellings)) or "(?!)"
        self._control = re.compile(control)
        self._control_start = re.compile(f"(?={control})")
        self._marked_or_control = re.compile(f"{_MARK}(.?)|{control}", re.DOTALL)
        # Decoded alone, a SentencePiece continuation would lose its first space.
        self._anchor: list[int] = self.encode(["a"])[0]
        self._anchor_length = len(self._fast.decode(self._anchor, skip_special_tokens=False))

    def escape(self, text: str) -> str:
        """Make text from outside safe to put between control tokens. Twice is as once."""
        if not text.isascii():
            text = _SURROGATE.sub("\ufffd", text.replace(_MARK, ""))
        return self._control_start.sub(_MARK, text) if self._control.search(text) else text

    def escape_reply(self, text: str) -> str:
        """As `escape`, for the model's own turn: the markers of its thinking are meant."""
        if self.thinking is None:
            return self.escape(text)
        markers = f"({re.escape(self.thinking.open)}|{re.escape(self.thinking.close)})"
        parts = re.split(markers, text)  # text, marker, text, ...
        return "".join(part if at % 2 else self.escape(part) for at, part in enumerate(parts))

    def render(
        self,
        messages: Sequence[Message],
        *,
        open_reply: bool = True,
        escaped: bool = False,
        template_kwargs: Mapping[str, Any] | None = None,
    ) -> str:
        """The conversation as text for `encode`, with any BOS in it.

        `open_reply` adds the start of the assistant's turn. `escaped` says that the caller has
        escaped the contents, and that the control tokens left in them are meant. A model with
        no template gets the contents as paragraphs.
        """
        if not escaped:
            messages = [Message(self.escape(m.role), self.escape(m.content)) for m in messages]
        if self.has_template:
            return self._templated(messages, open_reply, **template_kwargs or {})
        return self.raw("\n\n".join(m.content for m in messages) + "\n\n" * open_reply)

    def raw(self, text: str) -> str:
        """Text with no template, for `encode`: it gets the tokenizer's BOS, once."""
        text = _SURROGATE.sub("\ufffd", text)
        lacking = self._adds_bos and not text.startswith(self.tokenizer.bos_token)
        return _BOS + text if lacking else text

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of rendered texts, tokenised whole and in parallel."""
        encodings = self._fast.encode_batch_fast(list(texts), add_special_tokens=False)
        return [
            self._encode_marked(text)[0] if _MARK in text else encoding.ids
            for text, encoding in zip(texts, encodings, strict=True)
        ]

    def encode_with_ends(self, texts: Sequence[str]) -> list[tuple[list[int], list[int]]]:
        """As `encode`, with the offset in its text at which each token ends. Slower."""
        encodings = self._fast.encode_batch(list(texts), add_special_tokens=False)
        return [
            self._encode_marked(text) if _MARK in text else (e.ids, [end for _, end in e.offsets])
            for text, e in zip(texts, encodings, strict=True)
        ]

    def encode_continuation(self, text: str) -> list[int]:
        """The ids of text that follows other ids. It must not start with a letter or digit."""
        anchored, alone = self.encode(["a" + text, text])
        length = len(self._anchor)
        return anchored[length:] if anchored[:length] == self._anchor else alone

    def decode(self, ids: Iterable[int], markers: Collection[str] = ()) -> str:
        """The text that generated ids add to a prompt.

        Of control tokens, only thinking's show, and these `markers`.
        """
        hidden = self._hidden
        if markers:
            hidden = hidden - set(map(self._fast.token_to_id, markers))
        shown = self._anchor + [token for token in ids if token not in hidden]
        text: str = self._fast.decode(shown, skip_special_tokens=False)
        return text[self._anchor_length :]

    @cached_property
    def wants_thinking_field(self) -> bool:
        """Whether the template takes `<think>` thinking as `reasoning_content`, and only so."""
        asked = {"role": "user", "content": "a"}
        try:
            field, inline = (
                self.apply([asked, as_message("b", "thought", name)], False)
                for name in (THINK_FIELD, None)
            )
        except InputError:
            return False
        return "thought" in field and inline.count(THINK.close) > field.count(THINK.close)

    def _templated(self, messages: Sequence[Message], open_reply: bool, /, **kwargs: Any) -> str:
        turns = [{"role": m.role, "content": m.content} for m in messages]
        return self.apply(turns, open_reply, **kwargs)

    def apply(self, turns: Sequence[Mapping[str, Any]], open_reply: bool, /, **kwargs: Any) -> str:
        """The template on messages as they are. Nothing is escaped."""
        keywords = self._template_kwargs | kwargs
        keywords |= {"tokenize": False, "add_generation_prompt": open_reply}
        try:
            text: str = self.tokenizer.apply_chat_template(turns, **keywords)
        except Exception as error:  # a template is a program: it may raise anything
            raise InputError(f"the chat template refuses this conversation: {error}") from None
        return text

    def _control_tokens(self) -> dict[int, Any]:
        """Special tokens, and role markers not flagged as special, such as DeepSeek's."""
        try:
            frame = self._templated(_PROBE, True) if self.has_template else ""
        except InputError:
            frame = ""
        return {
            index: token
            for index, token in self._fast.get_added_tokens_decoder().items()
            if token.content not in (THINK.open, THINK.close)
            and (token.special or (token.content.strip() and token.content in frame))
        }

    @cached_property
    def _adds_bos(self) -> bool:
        return bool(self._fast.encode("a").ids[:1] == [self.tokenizer.bos_token_id])

    @cached_property
    def _literal(self) -> tuple[Any, dict[str, str], dict[int, int]]:
        """A copy of the tokenizer that knows the control tokens only by aliases.

        Also each token's alias, and each alias's true id. Tokenising the pieces between control
        tokens apart would be simpler, but gives other ids where a first space is added.
        """
        spec = json.loads(self._fast.to_str())
        for token in spec["added_tokens"]:
            token["special"] = token["id"] in self._controls
        copy = Tokenizer.from_str(json.dumps(spec))
        copy.encode_special_tokens = True
        aliases = {t.content: f"{_MARK}{index};" for index, t in self._controls.items()}
        copy.add_tokens(
            [
                AddedToken(
                    aliases[t.content], lstrip=t.lstrip, rstrip=t.rstrip, normalized=t.normalized
                )
                for t in self._controls.values()
            ]
        )
        ids = {copy.token_to_id(aliases[t.content]): i for i, t in self._controls.items()}
        return copy, aliases, ids

    def _encode_marked(self, text: str) -> tuple[list[int], list[int]]:
        if text.startswith(_BOS) and self._adds_bos:
            [(ids, ends)] = self.encode_with_ends([text[len(_BOS) :].replace(_BOS, "")])
            return [self.tokenizer.bos_token_id, *ids], [end + len(_BOS) for end in (0, *ends)]
        copy, aliases, true_ids = self._literal
        pieces, done = [], 0
        origins = [0]  # for each offset in the rewritten text, the offset in `text`
        for match in self._marked_or_control.finditer(text):
            piece = aliases[match[0]] if match[1] is None else match[1]
            pieces += [text[done : match.start()], piece]
            origins += [*range(done + 1, match.start() + 1), *[match.end()] * len(piece)]
            done = match.end()
        origins += range(done + 1, len(text) + 1)
        encoding = copy.encode("".join(pieces) + text[done:], add_special_tokens=False)
        ids = [true_ids.get(token, token) for token in encoding.ids]
        return ids, [origins[end] for _, end in encoding.offsets]


def _model_name(folder: Path) -> str:
    """Hugging Face's cache keeps a model in models--OWNER--NAME/snapshots/COMMIT."""
    if folder.parent.name == "snapshots":
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.name
