"""winnow judge"""

import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from winnow.config.data import CandidatesConfig, DataConfig
from winnow.config.files import read_settings_file
from winnow.config.hosting import HostConfig
from winnow.config.judging import JudgeConfig, JudgeJob, from_original_config
from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import EngineConfig
from winnow_serving.cli.options import INCOMPLETE, Command, apply_config, flags, json_option
from winnow_serving.cli.topics import TopicCommand

if TYPE_CHECKING:
    from winnow.pipeline.judge import Estimate, JudgeSummary


def config_option(renamed: Mapping[str, str | None]) -> Callable[[Command], Command]:
    """--config, which also takes the original MathUserEval tool's file."""

    def load(ctx: click.Context, _param: click.Parameter, path: Path | None) -> None:
        if path is not None:
            values = read_settings_file(path)
            ours = from_original_config(values, path)
            names = {key: key if key in values else renamed.get(key, key) for key in ours}
            apply_config(ctx, {new: ours[old] for old, new in names.items() if new}, path)

    return click.option(
        "--config",
        "--config-path",
        type=click.Path(path_type=Path),
        is_eager=True,
        expose_value=False,
        callback=load,
        help="A TOML, YAML or JSON file of flags, or the original MathUserEval tool's config. "
        "The command line wins.",
    )


@click.command("judge", cls=TopicCommand)
@click.argument("source")
@click.option(
    "--out", type=click.Path(path_type=Path), help="The run folder for a file's candidates."
)
@flags(JudgeConfig)
@flags(RemoteConfig)
@click.option("--temperature", type=float, help="[default: the API's own; 0 for a local judge]")
@click.option("--max-tokens", type=int, help="Most tokens in a reply. [default: the API's own]")
@click.option("--reasoning-effort", help="Passed to an API's model, such as low or high.")
@flags(EngineConfig, skip=["model"])
@flags(Precision)
@flags(HostConfig)
@flags(DataConfig, "data")
@flags(CandidatesConfig, "candidates")
@config_option(
    {
        "judge_api_key": "api_key",
        "judge_base_url": "base_url",
        "answer_dir": None,
        "judgment_dir": None,
    }
)
@json_option
def command(
    source: str,
    out: Path | None,
    data: DataConfig,
    candidates: CandidatesConfig,
    as_json: bool,
    **values: Any,
) -> None:
    """Grade the candidates of SOURCE with an API's model or a local one. Resumes.

    SOURCE is a run, a file of candidates, or a MathUserEval answer file.
    """
    from winnow.evaluation.judge_source import judge_source
    from winnow.pipeline.judge import Estimate

    job = JudgeJob.from_values(values | data.stored())
    done = judge_source(source, out, job, data, candidates)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(done)))
    else:
        click.echo(estimate_text(done) if isinstance(done, Estimate) else summary_text(done))
    if not (isinstance(done, Estimate) or done.complete):
        raise SystemExit(INCOMPLETE)


def estimate_text(guess: "Estimate") -> str:
    return (
        f"{guess.calls:,} calls to make: about {guess.input_tokens:,} prompt tokens and "
        f"{guess.output_tokens:,} reply tokens\nestimated cost: {_money(guess.cost)}"
    )


def summary_text(summary: "JudgeSummary") -> str:
    lines = [
        f"{summary.judge} has judged {summary.judged:,} of {summary.candidates:,} in {summary.run}"
    ]
    if summary.mean_score is not None:
        passing = f"{summary.share_passing:.1%} score {summary.threshold:g} or more"
        lines.append(f"mean score {summary.mean_score:.2f}; {passing}")
    if summary.failures:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(summary.failures.items()))
        lines.append(f"failures, left out of the mean and tried again by the next run: {kinds}")
    if spend := summary.spend:
        tokens = f"{spend.input_tokens:,} prompt and {spend.output_tokens:,} reply tokens"
        lines.append(f"{spend.calls:,} calls, {tokens}; cost: {_money(spend.cost)}")
        if spend.unconfirmed_calls:
            lines.append(
                f"{spend.unconfirmed_calls:,} more calls reported no usage, and may be billed"
            )
    if summary.stopped:
        lines.append(summary.stopped)
    return "\n".join(lines)


def _money(cost: float | None) -> str:
    return "unknown (give --input-price and --output-price)" if cost is None else f"{cost:,.4f}"
