"""Samples as OpenAI's replies, whole or streamed."""

import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from starlette.responses import Response
from starlette.types import Send

from winnow.records import MALFORMED, Candidate, Failure
from winnow_serving.http.errors import ApiError, from_failure, reply
from winnow_serving.http.events import DONE, EVENT_HEADERS, Events, begin, event, write
from winnow_serving.http.generating import Generation
from winnow_serving.http.openai_requests import ChatRequest, CompletionRequest
from winnow_serving.http.score_routes import usage
from winnow_serving.http.workers import Output

Json = dict[str, Any]
_NOTHING = Output(Candidate("", 0, ""), finished=False)


@dataclass(frozen=True)
class Chosen:
    """Choices that are already made, with what each carries beside its text."""

    samples: Sequence[Output]
    extras: Sequence[Json]
    usage: dict[str, int]


class Replier:
    def __init__(self, body: ChatRequest | CompletionRequest) -> None:
        self._body, self._chat = body, isinstance(body, ChatRequest)
        self._id = f"{'chatcmpl' if self._chat else 'cmpl'}-{secrets.token_hex(12)}"
        self._created = int(time.time())
        self._counts = bool(body.stream_options and body.stream_options.include_usage)

    async def sampled(self, opened: AbstractContextManager[Generation]) -> Response:
        if self._body.stream:
            return Events(lambda send: self._follow(opened, send))
        with opened as generation:
            samples = whole_samples(await generation.finished())
        return self.chosen(
            Chosen(samples, [{}] * len(samples), self._usage(dict(enumerate(samples))))
        )

    def chosen(self, chosen: Chosen) -> Response:
        made = list(enumerate(zip(chosen.samples, chosen.extras, strict=True)))
        if not self._body.stream:
            choices = [self._choice(index, one, _NOTHING) | extra for index, (one, extra) in made]
            return reply(self._envelope(choices) | {"usage": chosen.usage})
        events = [self._events(index, one, None, extra) for index, (one, extra) in made]
        return Response(b"".join(events) + self._closing(chosen.usage), 200, EVENT_HEADERS)

    async def _follow(self, opened: AbstractContextManager[Generation], send: Send) -> None:
        """Nothing is sent before the first token, so a prompt too long still gets its 400."""
        with opened as generation:
            sent: dict[int, Output] = {}
            closing = b""
            async for news in generation.updates():
                try:
                    grown = dict(zip(news, whole_samples(list(news.values())), strict=True))
                except ApiError as error:
                    if not sent:
                        raise
                    closing = event(error.body)
                    break
                if not sent:
                    await begin(send)
                events = b"".join(self._events(i, one, sent.get(i), {}) for i, one in grown.items())
                sent |= grown
                await write(send, events)
        closing = closing or self._closing(self._usage(sent))
        await write(send, closing, last=True)

    def _events(self, index: int, now: Output, before: Output | None, extra: Json) -> bytes:
        choices = []
        if before is None and self._chat:
            opening = {"delta": {"role": "assistant", "content": ""}, "logprobs": None}
            choices.append({"index": index, "finish_reason": None} | opening)
        choice = self._choice(index, now, before or _NOTHING) | extra
        if now.finished or now != before:
            choices.append(choice)
        counts: Json = {"usage": None} if self._counts else {}
        return b"".join(event(self._envelope([one]) | counts) for one in choices)

    def _closing(self, counted: dict[str, int]) -> bytes:
        return event(self._envelope([]) | {"usage": counted}) + DONE if self._counts else DONE

    def _envelope(self, choices: list[Json]) -> Json:
        kind = "chat.completion.chunk" if self._body.stream else "chat.completion"
        kind = kind if self._chat else "text_completion"
        about = {"id": self._id, "object": kind, "created": self._created}
        return about | {"model": self._body.model, "choices": choices}

    def _choice(self, index: int, now: Output, before: Output) -> Json:
        """What `now` adds to `before`."""
        new, old = now.candidate, before.candidate
        text, thought = new.text[len(old.text) :], (new.reasoning or "")[len(old.reasoning or "") :]
        reason = new.finish_reason if now.finished else None
        if reason in MALFORMED:  # OpenAI's clients know no such reason, and the model did stop
            reason = "stop"
        choice = {"index": index, "logprobs": self._logprobs(now, before), "finish_reason": reason}
        if not self._chat:
            return choice | {"text": text}
        message = {"content": text} | ({"reasoning_content": thought} if thought else {})
        if self._body.stream:
            return choice | {"delta": message}
        return choice | {"message": {"role": "assistant", "refusal": None, **message}}

    def _logprobs(self, now: Output, before: Output) -> Json | None:
        if now.candidate.logprobs is None:
            return None
        start = len(before.pieces)
        drawn = zip(now.pieces[start:], now.candidate.logprobs[start:], strict=True)
        tokens: list[Json] = [
            {"token": piece.decode(errors="replace"), "logprob": logprob, "bytes": list(piece)}
            for piece, logprob in drawn
            if piece
        ]
        if isinstance(self._body, ChatRequest):
            tops = self._body.top_logprobs
            return {"content": [t | {"top_logprobs": [t] * tops} for t in tokens], "refusal": None}
        earlier = sum(len(piece.decode(errors="replace")) for piece in before.pieces)
        offsets = accumulate((len(token["token"]) for token in tokens), initial=earlier)
        return {
            "tokens": [token["token"] for token in tokens],
            "token_logprobs": [token["logprob"] for token in tokens],
            "top_logprobs": [{token["token"]: token["logprob"]} for token in tokens],
            "text_offset": list(offsets)[:-1],
        }

    def _usage(self, samples: Mapping[int, Output]) -> dict[str, int]:
        """A prompt counts once, however many choices it has."""
        firsts = [one for index, one in samples.items() if index % self._body.n == 0]
        read = sum(one.candidate.prompt_tokens or 0 for one in firsts)
        return usage(read, sum(one.candidate.tokens or 0 for one in samples.values()))


def whole_samples(results: Sequence[Output | Failure]) -> list[Output]:
    for one in results:
        if isinstance(one, Failure):
            raise from_failure(one)
    return [one for one in results if isinstance(one, Output)]
