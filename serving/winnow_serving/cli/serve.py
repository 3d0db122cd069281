"""winnow serve"""

import logging
import os
from dataclasses import replace

import click

from winnow.config.commands import SERVE_SETTINGS
from winnow.config.job import Job
from winnow.config.serving import ServeConfig
from winnow_serving.cli.options import config_option, flags, job_flags
from winnow_serving.cli.topics import TopicCommand

log = logging.getLogger("winnow.serve")


@click.command("serve", cls=TopicCommand)
@flags(ServeConfig, "config")
@job_flags(SERVE_SETTINGS)
@config_option
def command(config: ServeConfig, job: Job) -> None:
    """Serve a critic to OpenAI clients and RL trainers, and print the address.

    With no --critic, the checker scores. --model also serves a model that solves problems, and
    best-of-N over it. That must be a local checkpoint.
    """
    from winnow.pipeline.asking import plan_without_run
    from winnow_serving.http import server
    from winnow_serving.http.layout import lay_out
    from winnow_serving.http.service import Service

    if config.api_key is None:
        config = replace(config, api_key=os.environ.get("WINNOW_API_KEY"))
    with (
        server.listen(config) as listener,
        plan_without_run("serve", job, config, config.replicas) as (plan, machines),
    ):
        service = Service(config, job.scoring, lay_out(config, plan), machines.host(isolated=True))
        click.echo(server.address(listener))
        server.serve(service, listener)
        if spend := plan.budget.spend():
            log.info("spent: %s", spend)
