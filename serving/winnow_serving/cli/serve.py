"""winnow serve"""

import os
from dataclasses import replace

import click

from winnow.config.checking import CheckConfig
from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.serving import ServeConfig
from winnow.config.verifying import VerifierConfig
from winnow_serving.cli.options import config_option, flags
from winnow_serving.cli.topics import TopicCommand


@click.command("serve", cls=TopicCommand)
@flags(ScoringConfig, "scoring", skip=("critique", "cascade_margin", "cascade_top"))
@flags(ServeConfig, "config")
@flags(EngineConfig, "engine")
@flags(Precision, "precision")
@flags(CheckConfig, "check")
@flags(VerifierConfig, "verifying")
@config_option
def command(
    scoring: ScoringConfig,
    config: ServeConfig,
    engine: EngineConfig,
    precision: Precision,
    check: CheckConfig,
    verifying: VerifierConfig,
) -> None:
    """Serve a critic to OpenAI clients and RL trainers, and print the address.

    With --model, also that model, and best-of-N over it. With no --critic, the checker scores.
    """
    from winnow.runtime.machines import open_machines
    from winnow_serving.http import server
    from winnow_serving.http.layout import lay_out
    from winnow_serving.http.service import Service

    if config.api_key is None:
        config = replace(config, api_key=os.environ.get("WINNOW_API_KEY"))
    with server.listen(config) as listener, open_machines(config) as machines:
        layout = lay_out(config, scoring, engine, precision, check, machines.gpu_bytes, verifying)
        service = Service(config, scoring, layout, machines.host(isolated=True))
        click.echo(server.address(listener))
        server.serve(service, listener)
