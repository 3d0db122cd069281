"""Examples as token ids, made as the sampler and the scorer make theirs, in a file on disk."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa

from winnow.atomic import replacing
from winnow.config.training import TrainConfig
from winnow.errors import InputError
from winnow.sampling.text import context_length
from winnow.selection.student import Asked, Rendered, Reply, Student, Tokenised, Tools

log = logging.getLogger(__name__)

_IDS = pa.list_(pa.int32())
_PAIR = "prompt_ids", "chosen_ids", "rejected_ids"
GIVEN = "chosen_given", "rejected_given"  # the places in each reply that take no loss
_COLUMNS = {1: ("input_ids", "labels"), 2: (*_PAIR, *GIVEN)}


@dataclass(frozen=True, slots=True)
class Example:
    prompt: Asked
    replies: tuple[Reply, ...]  # the target; for DPO, the chosen and then the rejected
    where: str
    tools: Tools = ()  # on offer to the model
    # For text that `winnow export --for` has rendered: each reply's spans that hold calls' results.
    results: list[list[list[int]]] | None = None


class ExampleEncoder:
    def __init__(self, model: Path, config: TrainConfig, *, as_scored: bool = False) -> None:
        keywords, tool_format = config.chat_template_kwargs, config.tool_format or "auto"
        self.student = Student(model, keywords, tool_format, as_scored=as_scored)
        context = context_length(model, None)
        self.limit = min(config.max_length or context, context)
        self.longest = 0
        self.too_long: list[str] = []  # where each example that was left out stands

    def write(self, examples: Iterable[Example], path: Path, *, replies: int) -> dict[str, int]:
        """Write TRL's tokenised columns as an Arrow stream, and return the counts to record."""
        schema = pa.schema([(name, _IDS) for name in _COLUMNS[replies]])
        rows, count = self.rows(examples), 0
        with replacing(path) as file, pa.ipc.new_stream(file, schema) as stream:
            while batch := list(islice(rows, 1024)):
                columns = [pa.array(column, _IDS) for column in zip(*batch, strict=True)]
                stream.write_batch(pa.record_batch(columns, schema=schema))
                count += len(batch)
        too_long = self.too_long
        long = f"longer than {self.limit} tokens (--max-length, or the model's context)"
        if not count:
            raise InputError(f"every example is {long}" if too_long else "no example to train on")
        if too_long:
            log.warning("left out %d examples %s, first at %s", len(too_long), long, too_long[0])
        log.info("training on %d examples of up to %d tokens", count, self.longest)
        return {"examples": count, "too_long": len(too_long), "longest": self.longest}

    def rows(self, examples: Iterable[Example]) -> Iterator[tuple[list[int], ...]]:
        examples = iter(examples)
        while batch := list(islice(examples, 256)):
            tokenised = self.student.tokenise(list(map(self._rendered, batch)))
            for example, ids in zip(batch, tokenised, strict=True):
                if ids.length > self.limit:
                    self.too_long.append(example.where)
                else:
                    self.longest = max(self.longest, ids.length)
                    yield _columns(ids)

    def _rendered(self, example: Example) -> Rendered:
        try:
            if example.results is not None:
                texts = list(map(str, example.replies))
                return self.student.as_exported(str(example.prompt), texts, example.results)
            return self.student.render(example.prompt, example.replies, example.tools)
        except InputError as error:
            raise InputError(f"{example.where}: {error}") from None


def _columns(ids: Tokenised) -> tuple[list[int], ...]:
    if len(ids.wholes) == 1:
        return ids.wholes[0], ids.labels
    places = ([place - ids.start for place in some] for some in ids.given)
    return ids.wholes[0][: ids.start], *(whole[ids.start :] for whole in ids.wholes), *places
