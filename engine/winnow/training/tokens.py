"""Examples as token ids, made as the sampler and the scorer make theirs, in a file on disk."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from winnow.atomic import replacing
from winnow.config.sampling import EngineConfig
from winnow.config.tools import ToolFormat
from winnow.config.training import TrainConfig
from winnow.errors import InputError
from winnow.records import Message
from winnow.sampling.text import Prompts
from winnow.tools.syntax import Fenced, Syntax, escaped_json, syntax_of
from winnow.training.replies import Reply, meeting, pieces_of

IGNORED = -100  # the label of a token that takes no loss
_IDS = pa.list_(pa.int32())
_PAIR = "prompt_ids", "chosen_ids", "rejected_ids"
GIVEN = "chosen_given", "rejected_given"  # the places in each reply that take no loss
_COLUMNS = {1: ("input_ids", "labels"), 2: (*_PAIR, *GIVEN)}
_PROBE = "winnow-probe"


@dataclass(frozen=True, slots=True)
class Example:
    prompt: tuple[Message, ...] | str  # a conversation, or raw text with no template
    replies: tuple[Reply, ...]  # the target; for DPO, the chosen and then the rejected
    where: str
    tools: Sequence[Mapping[str, Any]] = ()  # on offer to the model


class Encoder:
    def __init__(self, model: Path, config: TrainConfig) -> None:
        self._prompts = Prompts(
            model, EngineConfig(chat_template_kwargs=config.chat_template_kwargs)
        )
        self._chat = self._prompts.chat
        self._tool_format: ToolFormat = config.tool_format or "auto"
        self._end = self._end_of_reply(model)
        self.limit = min(config.max_length, self._prompts.context)
        self.too_long: list[str] = []  # where each example that was left out stands

    def write(self, examples: Iterable[Example], path: Path, *, replies: int) -> int:
        """Write TRL's tokenised columns as an Arrow stream, and return the number of rows."""
        schema = pa.schema([(name, _IDS) for name in _COLUMNS[replies]])
        rows, count = self.rows(examples), 0
        with replacing(path) as file, pa.ipc.new_stream(file, schema) as stream:
            while batch := list(islice(rows, 1024)):
                columns = [pa.array(column, _IDS) for column in zip(*batch, strict=True)]
                stream.write_batch(pa.record_batch(columns, schema=schema))
                count += len(batch)
        return count

    def rows(self, examples: Iterable[Example]) -> Iterator[tuple[list[int], ...]]:
        examples = iter(examples)
        while batch := list(islice(examples, 256)):
            rendered = list(map(self._texts, batch))
            texts = [
                prompt + "".join(pieces)
                for prompt, replies in rendered
                for pieces in ([], *replies)
            ]
            encoded = iter(self._chat.encode(texts))
            for example, (asked, replies) in zip(batch, rendered, strict=True):
                prompt = next(encoded)
                wholes = [[*next(encoded), self._end] for _ in replies]
                if max(map(len, wholes)) > self.limit:
                    self.too_long.append(example.where)
                    continue
                # A token that spans the end of the prompt belongs to the reply.
                start = min(_shared(prompt, whole[:-1]) for whole in wholes)
                given = [self._given(asked, pieces) for pieces in replies]
                if len(wholes) == 1:
                    labels = [IGNORED] * start + wholes[0][start:]
                    for place in given[0]:
                        labels[place] = IGNORED
                    yield wholes[0], labels
                else:
                    places = ([place - start for place in some] for some in given)
                    yield prompt[:start], *(whole[start:] for whole in wholes), *places

    @cached_property
    def _syntax(self) -> Syntax:
        return syntax_of(self._chat, self._tool_format, raw=False)

    def _texts(self, example: Example) -> tuple[str, list[list[str]]]:
        """The prompt, and each reply's `pieces_of`."""
        chat, asked, keywords = self._chat, example.prompt, None
        syntax = self._syntax if example.tools and not isinstance(asked, str) else None
        if syntax:
            asked, keywords = syntax.offered(asked), dict(syntax.template_kwargs)
            if "tools" in keywords:
                keywords["tools"] = escaped_json(chat.escape, example.tools)
        try:
            if isinstance(asked, str):
                prompt = chat.raw(asked)
            else:
                prompt = chat.render(asked, template_kwargs=keywords)
            replies = [pieces_of(reply, chat, syntax) for reply in example.replies]
        except InputError as error:
            raise InputError(f"{example.where}: {error}") from None
        # Fenced blocks may lie within the thinking, which a later piece then closes.
        one_turn = syntax is None or isinstance(syntax, Fenced)
        turns = ["".join(pieces) if one_turn else pieces[0] for pieces in replies]
        prompt, fitted = meeting(prompt, turns)
        for pieces, before, after in zip(replies, turns, fitted, strict=True):
            pieces[0] = pieces[0][len(before) - len(after) :]
        return prompt, replies

    def _given(self, prompt: str, pieces: list[str]) -> list[int]:
        """The places of the tokens that end within a call's results."""
        if len(pieces) == 1:
            return []
        [(ids, ends)] = self._chat.encode_with_ends([prompt + "".join(pieces)])
        offsets = list(accumulate(map(len, pieces), initial=len(prompt)))
        places: list[int] = []
        for begin, end in zip(offsets[1::2], offsets[2::2], strict=False):
            first = bisect_left(ends, begin + 1)
            # The token that ends the model's turn is the model's own.
            first += ids[first] in self._prompts.end_tokens
            places += range(first, bisect_left(ends, end + 1))
        return places

    def _end_of_reply(self, model: Path) -> int:
        """The template's end of a turn if sampling stops at it, else the end of text."""
        turns = Message("user", "a"), Message("assistant", _PROBE)
        closing = self._chat.render(turns, open_reply=False).rpartition(_PROBE)[2]
        stops = self._prompts.end_tokens
        for token in (*self._chat.encode([closing])[0], self._chat.tokenizer.eos_token_id, *stops):
            if token in stops:
                return int(token)
        raise InputError(f"{model} has no end-of-text token, so it could not learn to stop")


def _shared(prompt: list[int], whole: list[int]) -> int:
    length = min(len(prompt), len(whole))
    while prompt[:length] != whole[:length]:
        length -= 1
    return length
