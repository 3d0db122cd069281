"""Settings of samples that run code."""

from dataclasses import dataclass
from typing import Any, Literal

from winnow.config.base import Settings, flag, setting
from winnow.config.remote import check_url
from winnow.errors import InputError

ToolFormat = Literal["auto", "native", "fenced"]

DECIDE_A_SAMPLE = ("tools", "tool_format", "max_tool_calls", "tool_timeout", "max_tool_output")


@dataclass(frozen=True, kw_only=True)
class ToolConfig(Settings):
    tools: Literal["python"] | None = setting(None, "Let the model run code, in a sandbox.")
    tool_format: ToolFormat = setting(
        "auto", "native uses the model's own tool calls; fenced uses python and output blocks."
    )
    max_tool_calls: int = setting(
        64, "Maximum calls in a sample (finish reason: tool_limit).", least=1
    )
    tool_timeout: float = setting(30.0, "Seconds that one call may run.", above=0)
    max_tool_output: int = setting(
        4000, "Characters of a call's output that the model sees.", least=100
    )
    sandbox_memory: int = setting(2048, "MiB of memory for each sample's interpreter.", least=1024)
    sandbox_concurrency: int | None = setting(
        None,
        "Calls that run at once on each machine, or to --sandbox-url. [default: by its cores]",
        least=1,
    )
    sandbox_url: str | None = setting(None, "Run the code on this NeMo-Skills sandbox server.")
    unsafe_no_sandbox: bool = setting(
        False, "Run the model's code with no isolation: it can use your files and your network."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sandbox_url is not None:
            try:
                check_url(self.sandbox_url)
            except InputError:
                raise InputError(
                    "--sandbox-url must look like http://host:6000, with no password or query"
                ) from None
            if self.unsafe_no_sandbox:
                raise InputError("--sandbox-url runs no code here: leave out --unsafe-no-sandbox")
        if self.tools is None:
            for name, value in self.stored().items():
                if value != getattr(ToolConfig, name):
                    raise InputError(f"{flag(name)} needs --tools python")

    @property
    def identity(self) -> dict[str, Any]:
        """What a run records of these. A run without tools records nothing."""
        return {name: getattr(self, name) for name in DECIDE_A_SAMPLE} if self.tools else {}
