"""Settings of the endpoint."""

from dataclasses import dataclass

from winnow.config.base import setting
from winnow.config.data import FileConfig
from winnow.config.hosting import HostConfig


@dataclass(frozen=True, kw_only=True)
class ServeConfig(HostConfig, FileConfig):
    host: str = setting("127.0.0.1", "The address to listen on.")
    port: int = setting(8000, "The port; 0 takes a free one.", least=0, most=65535)
    api_key: str | None = setting(
        None, "Ask for this key on every route but /health. [default: $WINNOW_API_KEY]", secret=True
    )
    allow_unauthenticated: bool = setting(False, "Listen beyond loopback without a key.")
    served_model_name: tuple[str, ...] = setting(
        (), "Another name for the critic. May be repeated."
    )
    no_chat: bool = setting(False, "Only score: load no second copy of the critic to write with.")
    score_reasoning: bool = setting(False, "Show the scorer a reasoning model's thinking too.")
    replicas: int | None = setting(None, "Copies of the scorer. [default: one a GPU]", least=1)
    best_of: int = setting(8, "Samples that the best-of-N model draws by default.", least=1)
    on_failure: float | None = setting(
        None, "The reward of an item that cannot be scored. [default: null, or an error]"
    )
    reward_unmarked: bool = setting(
        False, "Also reward a right answer that is only stated in a closing sentence."
    )
    max_body_mb: float = setting(32.0, "The largest request, in MiB.", above=0)
    max_responses: int = setting(8192, "Maximum responses or samples in one request.", least=1)
    max_queue: int = setting(
        32768, "Maximum responses and samples that are queued or running.", least=1
    )
    client_timeout: float = setting(
        60.0, "Seconds that a client may stall in its request, or in reading a reply.", above=0
    )
    drain_timeout: int = setting(60, "Seconds for open requests to end after SIGTERM.", least=1)
