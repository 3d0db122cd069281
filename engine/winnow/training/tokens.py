"""Examples as token ids, made as the sampler and the scorer make theirs, in a file on disk."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa

from winnow.config.sampling import EngineConfig
from winnow.config.training import TrainConfig
from winnow.errors import InputError
from winnow.records import Message
from winnow.sampling.text import Prompts
from winnow.store.files import replacing
from winnow.thinking import THINK, joined, opened_by, split

_IGNORED = -100  # the label of a token that takes no loss
_IDS = pa.list_(pa.int32())
_COLUMNS = {1: ("input_ids", "labels"), 2: ("prompt_ids", "chosen_ids", "rejected_ids")}
_PROBE = "winnow-probe"


@dataclass(frozen=True, slots=True)
class Example:
    prompt: tuple[Message, ...] | str  # a conversation, or raw text with no template
    replies: tuple[str, ...]  # the target; for DPO, the chosen and then the rejected
    where: str


class Encoder:
    def __init__(self, model: Path, config: TrainConfig) -> None:
        self._prompts = Prompts(
            model, EngineConfig(chat_template_kwargs=config.chat_template_kwargs)
        )
        self._chat = self._prompts.chat
        self._end = self._end_of_reply(model)
        self.limit = min(config.max_length, self._prompts.context)
        self.too_long: list[str] = []  # where each example that was left out stands

    def write(self, examples: Iterable[Example], path: Path, *, replies: int) -> int:
        """Write TRL's tokenised columns as an Arrow stream, and return the number of rows."""
        schema = pa.schema([(name, _IDS) for name in _COLUMNS[replies]])
        rows, count = self.rows(examples), 0
        with replacing(path) as draft, pa.ipc.new_stream(str(draft), schema) as stream:
            while batch := list(islice(rows, 1024)):
                columns = [pa.array(column, _IDS) for column in zip(*batch, strict=True)]
                stream.write_batch(pa.record_batch(columns, schema=schema))
                count += len(batch)
        return count

    def rows(self, examples: Iterable[Example]) -> Iterator[tuple[list[int], ...]]:
        examples = iter(examples)
        while batch := list(islice(examples, 256)):
            encoded = iter(self._chat.encode([text for one in batch for text in self._texts(one)]))
            for example in batch:
                prompt = next(encoded)
                wholes = [[*next(encoded), self._end] for _ in example.replies]
                if max(map(len, wholes)) > self.limit:
                    self.too_long.append(example.where)
                    continue
                # A token that spans the end of the prompt belongs to the reply.
                start = min(_shared(prompt, whole[:-1]) for whole in wholes)
                if len(wholes) == 1:
                    yield wholes[0], [_IGNORED] * start + wholes[0][start:]
                else:
                    yield prompt[:start], *(whole[start:] for whole in wholes)

    def _texts(self, example: Example) -> list[str]:
        """The prompt, and then the prompt with each reply."""
        chat, asked = self._chat, example.prompt
        try:
            prompt = chat.raw(asked) if isinstance(asked, str) else chat.render(asked)
        except InputError as error:
            raise InputError(f"{example.where}: {error}") from None
        replies = [self._in_own_format(reply) for reply in example.replies]
        if opened := opened_by(prompt):  # the template has opened the block already
            if not any(opened.close in reply for reply in replies):
                prompt += f"\n{opened.close}\n\n"  # closed as the scorer closes it
            replies = [reply.removeprefix(opened.open).lstrip("\n") for reply in replies]
        return [prompt, *(prompt + chat.escape_reply(reply) for reply in replies)]

    def _in_own_format(self, reply: str) -> str:
        """Thinking in another family's markers is written in this model's, or else in `<think>`."""
        text, reasoning, unfinished = split(reply, False)
        own = self._chat.thinking or THINK
        if reasoning is None or unfinished or reply.lstrip().startswith(own.open.lstrip()):
            return reply
        return joined(text, reasoning, own.name)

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
