"""A problem and a response, as the tokens that each kind of scorer reads.

The whole text is tokenised at once, as the model's own code would: pieces tokenised apart give
other ids. What is read is found by position, never by looking for a token.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from winnow.errors import InputError
from winnow.model.chat import Chat
from winnow.records import Message, Problem
from winnow.scoring.pack import Input, shared_length
from winnow.scoring.plan import ScorerSpec
from winnow.scoring.rubric import GRADES, critic_messages, one_pass_reply, with_history
from winnow.thinking import opened_by

_READ = "\ufdd1"  # a noncharacter that carries a place through the chat template
_STEP_NUMBER = re.compile(r"\A[#* ]*Step \d+\b[*:. ]*\s*")  # a response's own, in any Markdown
_WORD_JOINER = "\u2060"


class Solution(NamedTuple):
    problem: Problem
    response: str


class InputFormat(Protocol):
    def encode(self, items: Sequence[Solution]) -> list[Input]: ...


class CriticFormat:
    """The rubric and the cue. Where "10" is two tokens, a "1" follows, and is read as well."""

    def __init__(self, chat: Chat, plan: ScorerSpec) -> None:
        self._chat, self._rubric = chat, plan.rubric
        prompt = self._prompt(Solution(Problem("", "1 + 1"), "2"))
        replies = [
            np.array(ids) for ids in chat.encode([prompt + one_pass_reply(g) for g in GRADES])
        ]
        cue = min(shared_length(replies[0], other) for other in replies)
        self.splits_ten = bool(replies[0][cue] == replies[-1][cue])
        # The tokens of grades 1 to 9, and then the one that tells 10 from them.
        self.labels = [
            *(int(r[cue]) for r in replies[:-1]),
            int(replies[-1][cue + self.splits_ten]),
        ]
        if len(set(self.labels)) < len(GRADES):
            raise InputError(f"{plan.folder}: the tokenizer does not tell the grades apart")
        self._spare = len(replies[0]) - cue - self.splits_ten  # tokens after the last one read

    def encode(self, items: Sequence[Solution]) -> list[Input]:
        inputs = []
        for ids in self._chat.encode([self._prompt(item) + one_pass_reply(1) for item in items]):
            end = len(ids) - self._spare
            inputs.append(Input(np.array(ids[:end]), np.arange(end - 1 - self.splits_ten, end)))
        return inputs

    def _prompt(self, item: Solution) -> str:
        problem, response = item
        text = self._chat.render(
            critic_messages(problem, response, problem.reference, self._rubric)
        )
        opened = opened_by(text) if self._chat.has_template else None
        return f"{text}\n{opened.close}\n\n" if opened else text


class OutcomeFormat:
    """A conversation, read at its end."""

    def __init__(self, chat: Chat, plan: ScorerSpec) -> None:
        self._chat, self._system = chat, plan.preset.system
        # transformers' classifiers are trained on the last token that is not the padding token.
        self._skipped = plan.pad_id if plan.head == "sequence" else None

    def encode(self, items: Sequence[Solution]) -> list[Input]:
        texts = [
            self._chat.render(
                [*_opening(problem, self._system), Message("assistant", response)], open_reply=False
            )
            for problem, response in items
        ]
        inputs = []
        for ids in self._chat.encode(texts):
            last = next((i for i in reversed(range(len(ids))) if ids[i] != self._skipped), 0)
            inputs.append(Input(np.array(ids), np.array([last])))
        return inputs


class LogprobFormat:
    """A conversation, read before each token of the assistant's turn, its ending included."""

    def __init__(self, chat: Chat, plan: ScorerSpec) -> None:
        self._chat = chat
        self._ending = "" if chat.has_template else chat.tokenizer.eos_token or ""

    def encode(self, items: Sequence[Solution]) -> list[Input]:
        @cache
        def prompt_ids(opening: tuple[Message, ...]) -> list[int]:
            return self._chat.encode([self._chat.render(opening)])[0]

        openings = [_opening(item.problem) for item in items]
        texts = [
            self._chat.render([*opening, Message("assistant", item.response)], open_reply=False)
            + self._ending
            for opening, item in zip(openings, items, strict=True)
        ]
        inputs = []
        for opening, listed in zip(openings, self._chat.encode(texts), strict=True):
            ids = np.array(listed)
            start = max(1, shared_length(ids, np.array(prompt_ids(opening))))
            inputs.append(Input(ids, np.arange(start - 1, len(ids) - 1)))
        return inputs


class StepFormat:
    """The response in steps, laid out as its preset says, and read once after each."""

    def __init__(self, chat: Chat, plan: ScorerSpec) -> None:
        self._chat, self._preset = chat, plan.preset
        # As an id: after a BOS in the text, SentencePiece would not put its space before a word.
        self._bos = chat.encode([chat.raw("")])[0] if plan.preset.layout == "plain" else []
        self._forged = None
        marker = plan.preset.marker.strip()
        if len(marker) > 1 and chat.escape(marker) == marker:  # ordinary text, which escape lets by
            word = rf"\b{re.escape(marker)}\b" if marker.isalnum() else re.escape(marker)
            self._forged = re.compile(word)

    def encode(self, items: Sequence[Solution]) -> list[Input]:
        pieces = [self._text(item).split(_READ) for item in items]
        inputs = []
        encoded = self._chat.encode_with_ends(["".join(parts) for parts in pieces])
        for parts, (ids, ends) in zip(pieces, encoded, strict=True):
            reads = [_token_before(place, ends) for place in accumulate(map(len, parts[:-1]))]
            inputs.append(Input(np.array(self._bos + ids), np.array(reads) + len(self._bos)))
        return inputs

    def _text(self, item: Solution) -> str:
        preset, steps = self._preset, self._steps(item.response)
        if preset.layout == "turns":
            steps[0] = f"{self._safe(with_history(item.problem))} {steps[0]}"
            good = Message("assistant", _READ + preset.labels[-1])
            turns = [turn for step in steps for turn in (Message("user", step), good)]
            return self._chat.render(turns, open_reply=False, escaped=True)
        marked = preset.joiner.join(step + preset.marker + _READ for step in steps)
        if preset.layout == "plain":
            return f"{self._safe(with_history(item.problem))} {marked}"
        opening = _opening(item.problem, preset.system)
        turns = [Message(self._safe(turn.role), self._safe(turn.content)) for turn in opening]
        turns.append(Message("assistant", marked))
        return self._chat.render(turns, open_reply=False, escaped=True)

    def _steps(self, response: str) -> list[str]:
        if not self._preset.split:
            return [self._safe(response)]
        steps = [step.strip() for step in re.split(self._preset.split, response)]
        steps = [self._safe(step) for step in steps if step] or [""]
        if self._preset.numbered:
            return [f"Step {n}: {_STEP_NUMBER.sub('', step)}" for n, step in enumerate(steps, 1)]
        return steps

    def _safe(self, text: str) -> str:
        text = self._chat.escape(text.replace(_READ, ""))
        if self._forged is None:
            return text
        return self._forged.sub(lambda found: found[0][0] + _WORD_JOINER + found[0][1:], text)


class PiecesFormat:
    """Skywork's steps: its code tokenises each line apart, and so the model was trained."""

    def __init__(self, chat: Chat, plan: ScorerSpec) -> None:
        self._chat, self._split = chat, plan.preset.split
        self._marker = chat.encode([plan.preset.marker])[0][-1:]

    def encode(self, items: Sequence[Solution]) -> list[Input]:
        chat, texts = self._chat, []
        for problem, response in items:
            opening = (chat.tokenizer.bos_token or "") + chat.escape(with_history(problem)) + "\n"
            texts.append([opening, *map(chat.escape, re.split(self._split, response))])
        encoded = iter(chat.encode([text for pieces in texts for text in pieces]))
        inputs = []
        for pieces in texts:
            ids, reads = next(encoded), []
            for _ in pieces[1:]:
                ids += next(encoded) + self._marker
                reads.append(len(ids) - 1)
            inputs.append(Input(np.array(ids), np.array(reads)))
        return inputs


def make_format(chat: Chat, plan: ScorerSpec) -> InputFormat:
    if plan.readout == "critic":
        return CriticFormat(chat, plan)
    if plan.readout == "logprob":
        return LogprobFormat(chat, plan)
    if plan.preset.layout == "pieces":
        return PiecesFormat(chat, plan)
    if plan.readout == "steps" or plan.preset.layout == "turns":
        return StepFormat(chat, plan)
    return OutcomeFormat(chat, plan)


def _token_before(place: int, ends: list[int]) -> int:
    """The last token of the character before `place`: one character can be several tokens."""
    first = bisect_left(ends, place)
    return bisect_right(ends, ends[first]) - 1 if first < len(ends) else len(ends) - 1


def _opening(problem: Problem, system: str | None = None) -> tuple[Message, ...]:
    """The turns before the response. A preset's system prompt replaces the problem's own."""
    turns = (*problem.history, Message("user", problem.text))
    if system is None:
        return turns
    return (Message("system", system), *(turn for turn in turns if turn.role != "system"))
