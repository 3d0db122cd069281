"""Responses to inputs that the model can take, or to the reason why not."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

from winnow.errors import InputError
from winnow.model.chat import Chat
from winnow.records import Failure
from winnow.scoring.formats import Solution, make_format
from winnow.scoring.pack import Input
from winnow.scoring.plan import ScorerSpec
from winnow.scoring.rubric import NO_THINKING

_GAP = "\n[...]\n"


class Encoder:
    def __init__(self, plan: ScorerSpec, truncate: str | None) -> None:
        # A critic grades at once. Reward models take their template as it comes.
        keywords = NO_THINKING if plan.readout == "critic" else {}
        self.chat = Chat(plan.folder, keywords)
        self.format = make_format(self.chat, plan)
        self.max_len, self._truncate = plan.max_len, truncate

    def encode(self, items: Sequence[Solution]) -> list[Input | Failure]:
        try:
            inputs = self.format.encode(items)
            return [self._fitted(item, one) for item, one in zip(items, inputs, strict=True)]
        except InputError as error:  # the chat template refused one of them
            if len(items) == 1:
                return [Failure("refused", str(error))]
        return [self.encode([item])[0] for item in items]

    def shortened(self, item: Solution, limit: int) -> Solution | None:
        """The item with as much of its response as fits: the prompt and the cue are never cut."""
        text = self.chat.escape(item.response)
        ends = [0, *self.chat.encode_with_ends([text])[0][1]]

        def keeping(tokens: int) -> Solution:
            head = {"start": 0, "middle": tokens // 2, "end": tokens}[str(self._truncate)]
            tail = text[ends[len(ends) - 1 - (tokens - head)] :] if tokens > head else ""
            gap = _GAP if self._truncate == "middle" else ""
            return Solution(item.problem, text[: ends[head]] + gap + tail)

        def length(tokens: int) -> int:
            return len(self.format.encode([keeping(tokens)])[0].ids)

        most = bisect_right(range(1, min(len(ends) - 1, limit)), limit, key=length)
        return keeping(most) if most else None

    def _fitted(self, item: Solution, one: Input) -> Input | Failure:
        if not len(one.ids) or not len(one.reads):
            return Failure("empty", "the input has no token to read")
        if len(one.ids) <= self.max_len:
            return one
        if self._truncate and (short := self.shortened(item, self.max_len)):
            return replace(self.format.encode([short])[0], truncated=True)
        return too_long(len(one.ids), self.max_len, self._truncate)


def too_long(tokens: int, limit: int, truncate: str | None) -> Failure:
    advice = "even with the response cut" if truncate else "see --truncate"
    return Failure("too_long", f"{tokens} tokens, where the critic takes {limit}: {advice}")
