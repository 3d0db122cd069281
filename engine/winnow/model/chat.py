"""Text to token ids and back, as the model's own template and tokenizer would have it.

Text from outside goes through `escape`, which marks whatever spells a control token. `encode`
reads marked text as ordinary characters, so that a problem or a response cannot forge a turn.
"""

import copy
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from winnow.config.sampling import EngineConfig
from winnow.errors import InputError, WinnowError
from winnow.families import SWITCHES, family_of
from winnow.model.checkpoint import locate, model_name, read_config
from winnow.model.tokenizer import load_tokenizer, vllm_encoder
from winnow.records import Message
from winnow.thinking import THINK, Format, formats_in

_MARK = "\ufdd0"  # a Unicode noncharacter: reserved for a program's own use
# Stands for the BOS id. After the BOS's own text, SentencePiece would add no first space.
_BOS = 2 * _MARK
_SURROGATE = re.compile("[\ud800-\udfff]")
_PROBE = (Message("user", "winnow-asks"), Message("assistant", "winnow-says"), Message("user", "?"))


class Chat:
    """A model's tokenizer and chat template."""

    def __init__(
        self,
        folder: Path | str,
        template_kwargs: Mapping[str, Any] | None = None,
        *,
        template: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        """`template` is Jinja text to use in place of the model's own."""
        folder = Path(folder)
        self.tokenizer = load_tokenizer(folder, trust_remote_code=trust_remote_code)
        if template:
            self.tokenizer.chat_template = template
        self.template = str(self.tokenizer.chat_template or "")
        kinds = _architectures(folder)
        self.family = family_of(model_name(folder), self.template, kinds)
        encoders = self.family.encoders if self.family and not self.template else {}
        self._encoder = next((encoders[kind] for kind in kinds if kind in encoders), None)
        self.has_template = bool(self.template or self._encoder)
        self._template_kwargs = dict(template_kwargs or {})
        self._fast = self.tokenizer.backend_tokenizer
        self._fast.no_truncation()
        self._fast.no_padding()
        self._controls = self._control_tokens()
        added = {t.content: index for index, t in self._fast.get_added_tokens_decoder().items()}
        formats = formats_in(self.template, added)
        self.thinking: Format | None = formats[0] if formats else None  # how the model marks it
        own = self.family and self.family.thinking
        if self.thinking and own and own.name == self.thinking.name:
            self.thinking = replace(self.thinking, spacing=own.spacing)
        markers = "".join(one.open + one.close for one in formats)
        self.hidden = {i for i, token in self._controls.items() if token.content not in markers}
        spellings = sorted((t.content for t in self._controls.values()), key=len, reverse=True)
        control = "|".join(map(re.escape, spellings)) or "(?!)"
        self._control = re.compile(control)
        self._control_start = re.compile(f"(?={control})")
        self._marked_or_control = re.compile(f"{_MARK}(.?)|{control}", re.DOTALL)
        # Decoded alone, a SentencePiece continuation would lose its first space.
        self._anchor: list[int] = self.encode(["a"])[0]
        self._anchor_length = len(self._fast.decode(self._anchor, skip_special_tokens=False))

    @classmethod
    def of(cls, engine: EngineConfig, folder: Path | None = None) -> "Chat":
        """The chat of a model that samples, with the user's settings."""
        trusted = engine.trust_remote_code
        if trusted or folder is None:
            folder = locate(str(engine.model), with_code=trusted)
        keywords, template = engine.chat_template_kwargs, engine.chat_template
        return cls(folder, keywords, template=template, trust_remote_code=trusted)

    def with_defaults(self, template_kwargs: Mapping[str, Any]) -> "Chat":
        """A copy whose template also gets these keywords, unless the user has set them."""
        other = copy.copy(self)
        other._template_kwargs = {**template_kwargs, **self._template_kwargs}
        return other

    def portable(self, text: str) -> str:
        """Rendered text for other software to tokenise. It has no BOS that the tokenizer would add
        again, and text that spells a control token has an invisible break in it."""
        text = text.removeprefix(_BOS)
        if self._adds_bos:
            text = text.removeprefix(self.tokenizer.bos_token)
        return re.sub(f"{_MARK}(.)", "\\1\u200b", text)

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

    def decode(self, ids: Iterable[int], *, controls: bool = False) -> str:
        """The text that generated ids add to a prompt.

        Of control tokens, only the markers of thinking show, unless `controls` asks for all.
        """
        hidden = () if controls else self.hidden
        shown = self._anchor + [token for token in ids if token not in hidden]
        text: str = self._fast.decode(shown, skip_special_tokens=False)
        return text[self._anchor_length :]

    @cached_property
    def after_reply(self) -> tuple[str, ...]:
        """What the template writes after a reply: at the end of a chat, and before a next turn."""
        texts = []
        for turns in (_PROBE[:2], _PROBE) if self.has_template else ():
            with suppress(WinnowError):
                _, found, after = self._templated(turns, False).rpartition(_PROBE[1].content)
                if found and after.strip():
                    texts.append(after.lstrip())
        return tuple(texts)

    @cached_property
    def end_of_turn(self) -> list[int]:
        """The tokens with which the template ends a reply. A base model's config lacks them."""
        firsts = (ids[0] for ids in self.encode(self.after_reply))
        return [token for token in dict.fromkeys(firsts) if token in self.hidden]

    def prove(self, template_kwargs: Mapping[str, Any] | None) -> None:
        """Raises InputError if no problem would reach the model."""
        try:
            prompt = self.render(_PROBE[:1], template_kwargs=template_kwargs)
        except InputError:
            return  # it may take other conversations, and each that it refuses is a failure
        if _PROBE[0].content not in prompt:
            raise InputError(
                "the chat template leaves the problem out of the prompt: give the model's own "
                "with --chat-template"
            )

    def _templated(self, messages: Sequence[Message], open_reply: bool, /, **kwargs: Any) -> str:
        turns = [{"role": m.role, "content": m.content} for m in messages]
        return self.apply(turns, open_reply, **kwargs)

    def apply(self, turns: Sequence[Mapping[str, Any]], open_reply: bool, /, **kwargs: Any) -> str:
        """The template on messages as they are. Nothing is escaped."""
        keywords = self._template_kwargs | kwargs
        keywords |= {"tokenize": False, "add_generation_prompt": open_reply}
        renderer = self._renderer
        if self._encoder and not keywords.keys() & SWITCHES:
            keywords |= dict.fromkeys(SWITCHES, True)  # as its makers' own examples do
        try:
            text: str = renderer.apply_chat_template(list(turns), **keywords)
        except Exception as error:  # a template is a program: it may raise anything
            raise InputError(f"the chat template refuses this conversation: {error}") from None
        return text

    @cached_property
    def _renderer(self) -> Any:
        return vllm_encoder(self._encoder, self.tokenizer) if self._encoder else self.tokenizer

    def _control_tokens(self) -> dict[int, Any]:
        """Special tokens, and role markers not flagged as special, such as DeepSeek's."""
        try:
            frame = self._templated(_PROBE, True) if self.has_template else ""
        except WinnowError:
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


def _architectures(folder: Path) -> list[str]:
    has_config = (folder / "config.json").exists()
    return list(read_config(folder).get("architectures") or ()) if has_config else []
