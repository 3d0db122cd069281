"""What request bodies have in common. An unknown field is refused, and null means unset."""

from decimal import Decimal
from typing import Annotated, Any, Literal, NoReturn

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticOmit

from winnow.answers.verdicts import reference_text
from winnow.records import Message


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            raise ValueError("send a JSON object, with Content-Type: application/json")
        return {name: value for name, value in values.items() if value is not None}


class _Unlisted(BeforeValidator):
    def __get_pydantic_json_schema__(self, *_: object) -> NoReturn:
        raise PydanticOmit


def only(*neutral: Any) -> Any:
    """A parameter that we cannot honour: taken only where it changes nothing, and never listed."""

    def check(value: Any) -> Any:
        if value not in neutral:
            raise ValueError("not supported by this server")
        return value

    return _Unlisted(check)


def _number_as_text(value: Any) -> Any:
    return format(Decimal(repr(value)), "f") if type(value) in (int, float) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _joined(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = [part.get("text") if isinstance(part, dict) else None for part in content]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("only text parts are supported")
    return "\n".join(map(str, texts))


Reference = Annotated[str, BeforeValidator(_number_as_text, str | float)]
# A trainer passes on whatever its data set holds, so this takes all that `winnow.verify` does.
Label = Annotated[str | None, BeforeValidator(reference_text, Any)]
Texts = Annotated[list[str], Field(fail_fast=True), BeforeValidator(_listed, str | list[str])]


class Turn(Body):
    # Clients send our own replies back, with fields of their library's added.
    model_config = ConfigDict(extra="ignore")

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_joined, str | list[dict[str, str]])]
    tool_calls: Annotated[Any, only([])] = None


Turns = Annotated[list[Turn], Field(min_length=1, fail_fast=True)]


def as_messages(turns: list[Turn]) -> tuple[Message, ...]:
    return tuple(Message("system" if t.role == "developer" else t.role, t.content) for t in turns)
