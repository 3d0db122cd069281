"""Settings of reports and of the viewer."""

from dataclasses import dataclass

from winnow.config.base import Settings, setting


@dataclass(frozen=True, kw_only=True)
class ReportConfig(Settings):
    by: tuple[str, ...] = setting(
        (), "Split the figures by this column of the problems, such as level. May be repeated."
    )
    threshold: tuple[str, ...] = setting(
        (),
        "Minimum score that passes: a number, or SCORER=number. May be repeated. [default: the "
        "job's --min-score; else 7 for grades, 0.5 for scores from 0 to 1, or 0]",
    )


@dataclass(frozen=True, kw_only=True)
class ViewConfig(Settings):
    host: str = setting("127.0.0.1", "The address to listen on. The viewer asks for no password.")
    port: int | None = setting(
        None, "The port to listen on. [default: 7600, or any free one]", least=0, most=65535
    )
