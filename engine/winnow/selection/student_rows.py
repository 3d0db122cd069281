"""The rows of `winnow export --for MODEL`, each proven on that model's chat template."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice, starmap
from typing import Any

from winnow.config.export import ExportConfig
from winnow.data.scratch import spooled
from winnow.errors import InputError
from winnow.families import THINK
from winnow.model.checkpoint import locate
from winnow.sampling.text import context_length
from winnow.selection.examples import Row
from winnow.selection.exported import Exported
from winnow.selection.names import public_name
from winnow.selection.student import Rendered, Reply, Student, Tokenised
from winnow.tools.transcript import from_message

log = logging.getLogger(__name__)

_TURNS = {"messages", "chosen", "rejected"}  # the columns that hold a reply
_TOKENISED_AT_ONCE = 32


class StudentRows:
    """Rows stay messages if the template keeps every one of them whole, with the thinking either
    inline or in a field. Otherwise all of them become text, so that an export has one shape."""

    def __init__(self, config: ExportConfig, result: Exported) -> None:
        self._result, trusted = result, config.trust_remote_code
        self._folder = locate(str(config.student), with_code=trusted, with_weights=False)
        keywords = config.chat_template_kwargs
        self._student = Student(self._folder, keywords, trust_remote_code=trusted)
        result.student = public_name(str(config.student))
        self._longest = Counter[str]()  # by shape, the most tokens of a row
        self._pairs = config.format == "dpo"
        self._halves = ("chosen", "rejected") if self._pairs else ("completion",)
        shapes = {"auto": ["inline", "field"], "none": ["inline"]}
        self._shapes = shapes.get(config.thinking, [config.thinking])  # that have held so far
        # A trainer would not know the keywords, and axolotl keeps only a half's last message.
        if keywords or (config.trainer, config.format) == ("axolotl", "dpo"):
            self._shapes = []

    @property
    def shape(self) -> str:
        """inline, field or text. It is known once the first row has been given."""
        return self._shapes[0] if self._shapes else "text"

    def rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """From TRL's rows, with their thinking in `reasoning_content` where they have turns."""
        with spooled(self._proven(iter(rows))) as spool:
            self._result.as_text = not self._shapes
            self._result.max_length = self._longest.get(self.shape)
            self._warn_if_too_long()
            yield from starmap(self._final, spool.values())

    def _proven(self, rows: Iterator[Row]) -> Iterator[tuple[Row, Row, dict[str, int], Row]]:
        """Each row with its texts, its length in each shape that has held, and its tokens."""
        while batch := list(islice(rows, _TOKENISED_AT_ONCE)):
            rendered = list(map(self._rendered, batch))
            tokenised = self._student.tokenise(rendered)
            for row, one, ids in zip(batch, rendered, tokenised, strict=True):
                texts = self._texts(one)
                lengths = self._lengths(self._templated(row, one), texts, ids)
                self._longest |= Counter(lengths)
                tokens = {} if self._pairs else {"input_ids": ids.wholes[0], "labels": ids.labels}
                yield row, texts, lengths, tokens

    def _final(self, row: Row, texts: Row, lengths: dict[str, int], tokens: Row) -> Row:
        if self._shapes:
            row |= {name: self._shaped(row[name], self.shape) for name in _TURNS & row.keys()}
        else:
            row = texts | {n: v for n, v in row.items() if n not in {*_TURNS, *texts, "tools"}}
        return row | {"length": lengths[self.shape]} | tokens

    def _parts(self, row: Row) -> tuple[Any, list[Any]]:
        """The prompt and each reply, as messages or as plain text."""
        if "messages" not in row:
            return row["prompt"], [row[name] for name in self._halves]
        turns = row["messages"]
        start = max(at for at, turn in enumerate(turns) if turn["role"] == "user") + 1
        return turns[:start], [turns[start:]]

    def _rendered(self, row: Row) -> Rendered:
        prompt, replies = self._parts(row)
        asked = prompt if isinstance(prompt, str) else tuple(map(from_message, prompt))
        try:
            return self._student.render(asked, list(map(_reply, replies)), row.get("tools") or ())
        except InputError as error:
            where = f"problem {row['problem_id']!r} cannot be written --for {self._result.student}"
            raise InputError(f"{where}: {error}") from None

    def _texts(self, one: Rendered) -> Row:
        portable = self._student.chat.portable
        texts, spans = {"prompt": portable(one.prompt)}, []
        for name, pieces in zip(self._halves, one.replies, strict=True):
            parts = list(map(portable, pieces))
            texts[name], ends = "".join(parts) + one.end, list(accumulate(map(len, parts)))
            spans.append(list(zip(ends[::2], ends[1::2], strict=False)))
        return texts | {"tool_results": json.dumps(spans)}

    def _templated(self, row: Row, one: Rendered) -> dict[str, list[str]]:
        """By shape, the template's text with each reply. A shape that fails is not tried again."""
        (prompt, replies), tools, found = self._parts(row), row.get("tools") or (), {}
        for shape in () if isinstance(prompt, str) else self._shapes:
            texts = [
                self._student.through_template(
                    self._shaped(prompt + reply, shape), tools, one.prompt + "".join(pieces)
                )
                for reply, pieces in zip(replies, one.replies, strict=True)
            ]
            if all(texts):
                found[shape] = list(map(str, texts))
        self._shapes = list(found)
        return found

    def _lengths(
        self, templated: dict[str, list[str]], texts: Row, ids: Tokenised
    ) -> dict[str, int]:
        """By shape. A pair has no tokens of ours, so it is counted as TRL will tokenise it."""
        if not self._pairs:
            return dict.fromkeys([*templated, "text"], ids.length)
        chat = self._student.chat
        end = chat.tokenizer.eos_token or ""
        plain = [texts["prompt"] + texts[name].removesuffix(end) + end for name in self._halves]
        encoded = {shape: chat.encode(wholes) for shape, wholes in templated.items()}
        encoded["text"] = chat.tokenizer(plain, verbose=False)["input_ids"]
        return {shape: max(map(len, halves)) for shape, halves in encoded.items()}

    def _shaped(self, messages: list[Row], shape: str) -> list[Row]:
        marks, shaped = self._student.chat.thinking or THINK, []
        for message in messages:
            one = dict(message)
            if "reasoning_content" in one and shape == "inline":
                one["content"] = marks.write(one["content"], one.pop("reasoning_content"))
            elif "reasoning_content" in one and marks.field:
                one[marks.field] = one["reasoning_content"]
            shaped.append(one)
        return shaped

    def _warn_if_too_long(self) -> None:
        if (self._folder / "config.json").exists():
            context, longest = context_length(self._folder, None), self._result.max_length or 0
            if longest > context:
                log.warning(
                    "the longest row has %d tokens, and %s takes %d: leave long solutions out "
                    "with --max-tokens",
                    *(longest, self._result.student, context),
                )


def _reply(reply: list[Row] | str) -> Reply:
    return reply if isinstance(reply, str) else tuple(map(from_message, reply))
