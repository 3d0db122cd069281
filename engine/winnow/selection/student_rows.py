"""The rows of `winnow export --for MODEL`, each proven on that model's chat template."""

import json
import logging
import pickle
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice
from typing import Any

from winnow.config.export import ExportConfig
from winnow.data.scratch import scratch_file, spill
from winnow.errors import InputError
from winnow.families import THINK
from winnow.model.checkpoint import locate_tokenizer
from winnow.records import Message, ToolCall
from winnow.sampling.text import context_length
from winnow.selection.exported import Exported
from winnow.selection.names import public_name
from winnow.selection.student import Asked, Rendered, Reply, Student

log = logging.getLogger(__name__)

Row = dict[str, Any]

_TURNS = {"messages", "chosen", "rejected"}  # the columns that hold a reply
_TOKENISED_AT_ONCE = 32


class StudentRows:
    """Rows stay messages if the template keeps every one of them whole, with the thinking either
    inline or in a field. Otherwise all of them become text, so that an export has one shape."""

    def __init__(self, config: ExportConfig, result: Exported) -> None:
        self._folder = locate_tokenizer(str(config.student))
        self._student, self._result = Student(self._folder, config.chat_template_kwargs), result
        result.student = public_name(str(config.student))
        self._halves = ("chosen", "rejected") if config.format == "dpo" else ("completion",)
        shapes = {"auto": ["inline", "field"], "none": ["inline"]}
        self._shapes = shapes.get(config.thinking, [config.thinking])  # that have held so far
        # A trainer would not know the keywords, and axolotl keeps only a half's last message.
        if config.chat_template_kwargs or (config.trainer, config.format) == ("axolotl", "dpo"):
            self._shapes = []

    @property
    def shape(self) -> str:
        """inline, field or text. It is known once the first row has been given."""
        return self._shapes[0] if self._shapes else "text"

    def rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """From TRL's rows, with their thinking in `reasoning_content` where they have turns."""
        rows, count = iter(rows), 0
        with scratch_file() as spool:
            while batch := list(islice(rows, _TOKENISED_AT_ONCE)):
                spill(spool, [pickle.dumps(one) for one in self._proven(batch)])
                count += len(batch)
            self._result.as_text = not self._shapes
            self._warn_if_too_long()
            spool.seek(0)
            for _ in range(count):
                row, texts, tokens = pickle.load(spool)
                if self._shapes:
                    own = {n: self._shaped(row[n], self.shape) for n in _TURNS & row.keys()}
                    yield row | own | tokens
                else:
                    rest = {n: v for n, v in row.items() if n not in {*_TURNS, *texts, "tools"}}
                    yield texts | rest | tokens

    def _proven(self, batch: list[Row]) -> Iterator[tuple[Row, Row, Row]]:
        """Each row, its columns as text, and its columns of tokens."""
        rendered, portable = list(map(self._rendered, batch)), self._student.chat.portable
        for row, one, ids in zip(batch, rendered, self._student.tokenise(rendered), strict=True):
            texts, spans = {"prompt": portable(one.prompt)}, []
            for name, pieces in zip(self._halves, one.replies, strict=True):
                parts = list(map(portable, pieces))
                texts[name], ends = "".join(parts) + one.end, list(accumulate(map(len, parts)))
                spans.append(list(zip(ends[::2], ends[1::2], strict=False)))
            texts["tool_results"] = json.dumps(spans)
            tokens: Row = {"length": ids.length}
            if len(one.replies) == 1:
                tokens |= {"input_ids": ids.wholes[0], "labels": ids.labels}
            self._result.max_length = max(self._result.max_length or 0, ids.length)
            yield row, texts, tokens

    def _rendered(self, row: Row) -> Rendered:
        if "messages" in row:
            turns = row["messages"]
            start = max(at for at, turn in enumerate(turns) if turn["role"] == "user") + 1
            prompt, replies = turns[:start], [turns[start:]]
        else:
            prompt, replies = row["prompt"], [row[name] for name in self._halves]
        tools = row.get("tools") or ()
        try:
            asked: Asked = prompt if isinstance(prompt, str) else tuple(map(_message, prompt))
            made = self._student.render(asked, list(map(_reply, replies)), tools)
        except InputError as error:
            where = f"problem {row['problem_id']!r} cannot be written --for {self._result.student}"
            raise InputError(f"{where}: {error}") from None
        wholes = [made.prompt + "".join(pieces) for pieces in made.replies]
        self._shapes = [
            shape
            for shape in self._shapes
            if not isinstance(prompt, str)
            and all(
                self._student.template_keeps(self._shaped(prompt + reply, shape), tools, whole)
                for reply, whole in zip(replies, wholes, strict=True)
            )
        ]
        return made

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


def _message(turn: Row) -> Message:
    calls = tuple(map(ToolCall.from_message, turn.get("tool_calls", ())))
    return Message(turn["role"], turn["content"], turn.get("reasoning_content"), calls)


def _reply(reply: list[Row] | str) -> Reply:
    return reply if isinstance(reply, str) else tuple(map(_message, reply))
