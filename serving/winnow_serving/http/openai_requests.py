"""OpenAI's request bodies, and the sampler's requests that they stand for."""

import secrets
from typing import Annotated, Any

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from winnow.config.sampling import DEFAULT_MAX_TOKENS, Decoding
from winnow.records import digest
from winnow.stages import Draw
from winnow_serving.http.errors import ApiError
from winnow_serving.http.schemas import Body, Reference, Texts, Turns, only

_MOST_STOPS, _LONGEST_STOP = 16, 256


class StreamOptions(Body):
    include_usage: bool = False
    include_obfuscation: Annotated[Any, only(False)] = None


class Generating(Body):
    model: str
    n: int = Field(1, ge=1)
    best_of: int | None = Field(None, ge=1, description="The best-of-N model's N.")
    reference: Reference | None = Field(None, description="For the grade and best-of-N models.")
    max_tokens: int | None = Field(None, ge=1, lt=2**31)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    stop: Texts = Field(default_factory=list)
    seed: int | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    user: str | None = None
    frequency_penalty: Annotated[Any, only(0)] = None
    presence_penalty: Annotated[Any, only(0)] = None
    logit_bias: Annotated[Any, only({})] = None

    def decoding(self, logprobs: bool, runners_up: int, param: str) -> Decoding:
        """`runners_up` is how many of the likeliest tokens are wanted at each place."""
        greedy = self.temperature == 0 or self.top_p == 0
        if runners_up > greedy:  # only in greedy decoding is the likeliest token the one drawn
            message = f"only the drawn token's log-probability is kept: set {param} to 0"
            raise ApiError(400, message, param=param, code="unsupported_parameter")
        if len(self.stop) > _MOST_STOPS or not all(0 < len(s) <= _LONGEST_STOP for s in self.stop):
            message = f"stop takes {_MOST_STOPS} strings of 1 to {_LONGEST_STOP} characters"
            raise ApiError(400, message, param="stop")
        return Decoding(
            temperature=0 if greedy else self.temperature,
            top_p=self.top_p or None,
            top_k=max(self.top_k or 0, 0) or None,
            min_p=self.min_p,
            max_tokens=self.max_tokens or DEFAULT_MAX_TOKENS,
            stop=tuple(stop.encode(errors="replace").decode() for stop in self.stop),
            logprobs=logprobs,
        )

    def draws(self, count: int) -> list[Draw]:
        seed = secrets.token_hex(8) if self.seed is None else str(self.seed)
        return [Draw(index, int(digest(seed, str(index)), 16) >> 1) for index in range(count)]


class ChatRequest(Generating):
    messages: Turns
    max_completion_tokens: int | None = Field(None, ge=1, lt=2**31)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, description="At most 1, and only at temperature 0.")
    metadata: dict[str, str] | None = None
    prompt_cache_key: str | None = None
    safety_identifier: str | None = None
    parallel_tool_calls: bool | None = None
    modalities: Annotated[Any, only(["text"])] = None
    response_format: Annotated[Any, only({"type": "text"})] = None
    service_tier: Annotated[Any, only("auto", "default")] = None
    store: Annotated[Any, only(False)] = None
    tool_choice: Annotated[Any, only("none", "auto")] = None
    tools: Annotated[Any, only([])] = None

    @model_validator(mode="after")
    def _one_limit(self) -> "ChatRequest":
        self.max_tokens = self.max_completion_tokens or self.max_tokens
        return self


class CompletionRequest(Generating):
    prompt: Texts = Field(min_length=1)
    best_of: SkipJsonSchema[int | None] = Field(None, ge=1)  # these two are refused by the route
    reference: SkipJsonSchema[Reference | None] = None
    max_tokens: int | None = Field(16, ge=1, lt=2**31)
    logprobs: int | None = Field(None, ge=0, description="0, or 1 at temperature 0.")
    echo: Annotated[Any, only(False)] = None
    suffix: Annotated[Any, only("")] = None
