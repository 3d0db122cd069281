"""Rows of a file as examples for SFT and DPO."""

import json
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from winnow.config.data import DataConfig
from winnow.config.job import PromptConfig
from winnow.config.training import SftConfig
from winnow.data import Row, read_rows
from winnow.data.cells import structured
from winnow.data.columns import cell, find
from winnow.data.layout import ProblemColumns, find_layout
from winnow.data.messages import as_history, read_messages, read_transcript
from winnow.data.posing import needs_image
from winnow.data.problems import to_problem
from winnow.data.row import BadRow
from winnow.data.sources import scan_rows
from winnow.data.stream import RowStream
from winnow.errors import InputError
from winnow.evaluation.styles import Style, target, template
from winnow.records import Message
from winnow.selection.critic import chance
from winnow.selection.prompts import prompt_for
from winnow.selection.student import Reply
from winnow.thinking import THINK
from winnow.tools.transcript import count_calls, schemas_of
from winnow.training.tokens import Example

log = logging.getLogger(__name__)


def sft_examples(
    sources: Sequence[tuple[str, float]], config: SftConfig, data: DataConfig, seed: int
) -> Iterator[Example]:
    """Chats and prompt-completion rows as they are; problems in the MATH paper's mix."""
    if not all(0 < weight < math.inf for _, weight in sources):
        raise InputError("--weight must be a number above 0")
    mix = _Mix(config, data)
    for place, (source, weight) in enumerate(sources):
        with RowStream(scan_rows(source, data.encoding), data.skip_bad_rows) as stream:
            for number, row in enumerate(islice(stream, data.limit)):
                copies = int(weight + chance("copies", seed, place, number))
                lots = [chance(seed, place, number, i) for i in range(copies)]
                try:
                    written = _written(row)
                    yield from [written] * copies if written else mix.examples(row, lots, stream)
                except BadRow as error:
                    stream.skip(error)
    if mix.counts:
        log.info("targets: %s", ", ".join(f"{n} {what}" for what, n in mix.counts.items()))


def dpo_examples(sources: Sequence[str], encoding: str | None = None) -> Iterator[Example]:
    for row in (row for source in sources for row in read_rows(source, encoding)):
        for name in ("prompt", "chosen", "rejected"):
            if row.values.get(name) is None:
                raise row.error(f"no {name}: a pair has a prompt, a chosen and a rejected reply")
        chosen, rejected = _reply(row, "chosen"), _reply(row, "rejected")
        if chosen == rejected:
            raise row.error("chosen and rejected are the same")
        yield _example(row, _prompt(row), chosen, rejected)


class _Mix:
    """A problem's target is its answer alone or its worked solution, each under its own prompt."""

    def __init__(self, config: SftConfig, data: DataConfig) -> None:
        self._share, self._data, raw = config.answer_only, data, config.raw_prompt
        styles: tuple[Style, ...] = ("answer", "steps")
        self._prompts = {
            s: PromptConfig(prompt=template(s, raw=raw), raw_prompt=raw) for s in styles
        }
        self._layouts: dict[tuple[str, ...], ProblemColumns] = {}
        self.counts: Counter[str] = Counter()

    def examples(self, row: Row, lots: Sequence[float], stream: RowStream) -> Iterator[Example]:
        if (keys := tuple(row.values)) not in self._layouts:
            if "response" in keys or "chosen" in keys:
                raise row.error("these are candidates or pairs: export them with --format sft")
            self._layouts[keys] = find_layout(row, self._data, stream)
        if needs_image(row, self._layouts[keys]):
            self.counts["left out, as they need a picture"] += 1
            return
        problem = to_problem(row, self._layouts[keys], self._data)
        answer, steps = target(problem, "answer"), target(problem, "steps")
        if answer is None and steps is None:
            self.counts["left out, with neither answer nor solution"] += 1
            return
        if steps == problem.reference:  # no answer is marked in it, so it has no short form
            answer = None
        for lot in lots:
            # A row that has only one of the two gives that one, unless it was ruled out.
            if answer and self._share > 0 and (lot < self._share or not steps):
                self.counts["answers alone"] += 1
                yield Example(prompt_for(problem, self._prompts["answer"]), (answer,), row.where)
            elif steps and self._share < 1:
                self.counts["worked solutions"] += 1
                yield Example(prompt_for(problem, self._prompts["steps"]), (steps,), row.where)
            else:
                self.counts["left out by --answer-only"] += 1


def _written(row: Row) -> Example | None:
    """The row as an example, if it has its prompt and reply written out."""
    if row.values.get("prompt") is not None and row.values.get("completion") is not None:
        return _example(row, _prompt(row), _reply(row, "completion"))
    turns = read_messages(row, cell(row, find(row, ["messages", "conversations"])))
    if turns is None:
        return None
    if len(turns) < 2 or turns[-1].role != "assistant" or not turns[-1].content.strip():
        raise row.error("the messages must end with the assistant's reply to a turn")
    # A reply that calls tools is all that follows the last question.
    start = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=0) + 1
    if not count_calls(turns[start:]):
        start = len(turns) - 1
    return _example(row, as_history(turns[:start]), _of_turns(row, "messages", turns[start:]))


def _example(row: Row, prompt: tuple[Message, ...] | str, *replies: Reply) -> Example:
    if isinstance(prompt, str) and (spans := row.values.get("tool_results")) is not None:
        return Example(prompt, replies, row.where, results=_spans(row, spans, len(replies)))
    tools = structured(row.values.get("tools"))
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        tools = []
    turns = [turn for reply in replies if not isinstance(reply, str) for turn in reply]
    return Example(prompt, replies, row.where, tools or schemas_of(turns))


def _spans(row: Row, cell: Any, replies: int) -> list[list[list[int]]]:
    try:
        given = json.loads(cell) if isinstance(cell, str) else cell
        return [[[int(start), int(end)] for start, end in given[at]] for at in range(replies)]
    except (ValueError, TypeError, LookupError):
        raise row.error("tool_results is not as `winnow export --for` wrote it") from None


def _prompt(row: Row) -> tuple[Message, ...] | str:
    value = row.values["prompt"]
    turns = read_messages(row, value)
    return as_history(turns) if turns else _text(row, "prompt", value)


def _reply(row: Row, name: str) -> Reply:
    value = row.values[name]
    turns = read_messages(row, value)
    return _of_turns(row, name, turns) if turns else _text(row, name, value)


def _of_turns(row: Row, name: str, turns: list[Message]) -> Reply:
    if count_calls(turns):
        transcript = read_transcript(row, turns)
        if transcript[-1].role != "assistant" or transcript[-1].tool_calls:
            raise row.error(f"{name} must end with the assistant's answer, not with a call")
        return transcript
    if [turn.role for turn in turns] != ["assistant"]:
        raise row.error(f"{name} must be text, or one assistant message")
    return _text(row, name, THINK.write(turns[0].content, turns[0].reasoning))


def _text(row: Row, name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise row.error(f"{name} must be text or messages, and not empty")
    return value
