"""Settings for calls to an API."""

from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from winnow.config.base import Settings, flag, setting
from winnow.errors import InputError


@dataclass(frozen=True, kw_only=True)
class RemoteConfig(Settings):
    base_url: tuple[str, ...] | None = setting(
        None, "An OpenAI-compatible server, such as http://host/v1. May be repeated."
    )
    api_key: str | None = setting(
        None, "The server's key. Keep it in a config file, or use --api-key-env.", secret=True
    )
    api_key_env: str | None = setting(
        None,
        "The environment variable that holds the server's key, or none. "
        "[default: OPENAI_API_KEY, if this is the only server or OpenAI's]",
    )
    rpm: float | None = setting(
        None, "Requests per minute. [default: learnt from the server]", above=0
    )
    tpm: float | None = setting(
        None, "Tokens per minute. [default: learnt from the server]", above=0
    )
    concurrency: int | None = setting(
        None,
        "Maximum calls in flight to each server. [default: 256, or 1024 under a quota]",
        least=1,
    )
    max_retries: int = setting(5, "How often to retry a failed call.", least=0)
    request_timeout: float = setting(
        600.0, "Seconds of silence after which a call is sent again.", above=0
    )
    outage_timeout: float = setting(600.0, "Seconds to wait for a server that is down.", least=0)
    input_price: float | None = setting(None, "Price of a million prompt tokens.", least=0)
    output_price: float | None = setting(None, "Price of a million reply tokens.", least=0)
    max_cost: float | None = setting(
        None, "Spending limit for all models together, over all restarts.", least=0
    )
    max_total_tokens: int | None = setting(
        None, "Limit on API tokens for all models together, over all restarts.", least=0
    )
    prefix: str = ""  # that these settings' names have in a message, such as judge_

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "base_url", self.base_url or None)
        for url in self.base_url or ():
            check_url(url)
        if self.api_key and not (self.api_key.isascii() and self.api_key.strip().isprintable()):
            raise InputError("the API key holds a line break or another invalid character")

    def flag(self, name: str) -> str:
        """The flag that gives this setting to this model."""
        return flag(self.prefix + name)

    @property
    def limited(self) -> bool:
        return self.max_cost is not None or self.max_total_tokens is not None

    def cost(self, input_tokens: float, output_tokens: float) -> float | None:
        """None where the prices are unknown."""
        if self.input_price is None or self.output_price is None:
            return None
        return (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6


def check_url(url: str) -> None:
    """The address is stored and printed, so it may hold no key. The errors do not quote it."""
    try:
        parts = urlsplit(str(url))
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable():
        raise InputError("the base URL must look like http://host:8000/v1 or https://host/v1")
    if "@" in parts.netloc or set(parse_qs(parts.query, keep_blank_values=True)) - {"api-version"}:
        raise InputError(
            "the base URL may hold no password, and no query but api-version; "
            "give a key with --api-key-env or in a config file"
        )


def server_address(url: str) -> str:
    """The base URL in one spelling, with no query."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path}"
