"""Settings for calls to an API."""

from dataclasses import dataclass

from winnow.config.base import Settings, setting


@dataclass(frozen=True, kw_only=True)
class RemoteConfig(Settings):
    base_url: str | None = setting(None, "An OpenAI-compatible server, such as http://host/v1.")
