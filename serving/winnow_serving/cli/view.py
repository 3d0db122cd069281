"""winnow view"""

import contextlib
import logging
import socket

import click

from winnow.config.reports import ViewConfig
from winnow.errors import InputError
from winnow_serving.cli.options import config_option, flags

log = logging.getLogger("winnow.view")

_USUAL_PORT = 7600


@click.command("view")
@click.argument("runs", nargs=-1, required=True)
@flags(ViewConfig, "config")
@config_option
def command(runs: tuple[str, ...], config: ViewConfig) -> None:
    """Browse runs in a local web page, also while they run. Prints the page's address."""
    import uvicorn

    from winnow.store.mirror import following
    from winnow.urls import place_of
    from winnow_serving.web.guard import is_loopback
    from winnow_serving.web.viewer import make_viewer

    folders = [click.get_current_context().with_resource(following(run)) for run in runs]
    app = make_viewer(folders, config.host, copies=set(folders) - set(map(place_of, runs)))
    with _listen(config) as listener, contextlib.suppress(KeyboardInterrupt):
        if not is_loopback(config.host):
            log.warning("anyone who can reach %s can read these runs", config.host)
        host = f"[{config.host}]" if ":" in config.host else config.host
        click.echo(f"http://{host}:{listener.getsockname()[1]}/")
        log.info("Ctrl-C stops the viewer.")
        settings = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=2)
        uvicorn.Server(settings).run([listener])


def _listen(config: ViewConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    if config.port is None:
        with contextlib.suppress(OSError):
            return socket.create_server((config.host, _USUAL_PORT), family=family)
    try:
        return socket.create_server((config.host, config.port or 0), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {config.host}: {error.strerror}") from None
