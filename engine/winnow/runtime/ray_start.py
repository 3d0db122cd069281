"""Starting Ray so that it contacts nothing, writes nothing home, and leaves nothing behind."""

import logging
import os
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from winnow.errors import InputError, WinnowError
from winnow.runtime import reaper
from winnow.runtime.worker import debugging

SILENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_ONE_MACHINE = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
_REAL_HOME = "WINNOW_REAL_HOME"
PRIVATE = "winnow_private"  # a resource that marks a private instance's one node
_STORE_BYTES = 512 << 20  # batches pass through Ray's object store, and nothing stays in it


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """A private Ray on loopback, or the cluster at `address`. A Ray already started is used."""
    loopback = address is None or address.rsplit(":", 1)[0] in ("127.0.0.1", "localhost", "[::1]")
    with ExitStack() as stack:
        stack.enter_context(_environment(SILENT | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}))
        if loopback:  # otherwise Ray finds its own address by opening a socket to a public one
            stack.enter_context(_environment({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}))
        import ray
        import ray._private.node

        if not ray.is_initialized():
            if loopback:  # Ray reads that variable once, at an import that may have come first
                stack.enter_context(_replaced(ray._private.ray_constants, ENABLE_RAY_CLUSTER=False))
            if address is None:
                _start_private(ray, stack)
            else:
                _join(ray, stack, address)
        yield


def restore_home() -> None:
    """An actor's first act: a private Ray's processes start with a private home folder."""
    if home := os.environ.pop(_REAL_HOME, None):
        os.environ["HOME"] = home


def _start_private(ray: Any, stack: ExitStack) -> None:
    # A socket's path holds about 100 characters, of which Ray takes 70.
    short = len(tempfile.gettempdir()) < 20
    folder = Path(tempfile.mkdtemp(prefix="winnow-", dir=None if short else "/tmp"))
    watcher = subprocess.Popen(
        [sys.executable, "-P", reaper.__file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    stack.callback(watcher.communicate)
    # Without a token Ray writes one into the home folder. It keeps the first that it sees.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Without this file in its home folder, Ray asks each cloud's metadata service where it runs.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    private = {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase(), **reaper.mark(folder)}
    private["RAY_JOB_CONFIG_JSON_ENV_VAR"] = "{}"  # within a Ray job, that is for its own cluster
    private["RAY_worker_niceness"] = "0"  # by default any other program would starve the job
    # Workers inherit these. With a runtime_env, those that Ray starts in advance would be no use.
    private |= _ONE_MACHINE | {_REAL_HOME: str(Path.home())}
    # A private instance has no use for these, and each is a Python process that takes seconds.
    spare = ["start_monitor", "start_api_server", *([] if debugging() else ["start_log_monitor"])]
    skipped = dict.fromkeys(spare, lambda *_, **__: None)
    # Its agent then runs as under a plain `pip install ray`: no web server, and no metrics.
    private["RAY_enable_metrics_collection"] = "0"
    # A signal to the job's process group must leave the workers alive, to hand their samples over.
    apart = partial(subprocess.Popen, start_new_session=True)
    with (
        _environment(private),
        _replaced(ray._private.services, ConsolePopen=apart),
        _replaced(ray._private.node.Node, **skipped),
        _replaced(ray._private.utils, get_dashboard_dependency_error=ImportError),
    ):
        _init(
            ray,
            stack,
            address="local",
            include_dashboard=False,
            num_gpus=0,  # we place workers on this machine's GPUs ourselves
            resources={PRIVATE: 1},
            object_store_memory=_STORE_BYTES,
            _temp_dir=str(folder),
        )


def _join(ray: Any, stack: ExitStack, address: str) -> None:
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not host or not port.isdigit() or "/" in host:
            raise InputError(
                f"--ray-address or RAY_ADDRESS must be host:port, auto or local, not {address!r}"
            )
        try:  # Ray itself would try for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, OverflowError) as error:
            raise InputError(f"no Ray cluster answers at {address}: {error}") from None
    _init(ray, stack, address=address)  # a runtime_env could conflict with a Ray job's own


def _init(ray: Any, stack: ExitStack, **options: Any) -> None:
    on_main = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGTERM)
    stack.callback(ray.shutdown)
    try:
        ray.init(log_to_driver=debugging(), logging_level=logging.ERROR, **options)
    except Exception as error:
        raise WinnowError(f"Ray did not start: {str(error).strip().splitlines()[0]}") from None
    finally:
        if on_main and handler is not None:
            signal.signal(signal.SIGTERM, handler)  # Ray has put its own in


@contextmanager
def _replaced(owner: object, **values: object) -> Iterator[None]:
    """For Ray's private attributes. One that a version lacks is left out."""
    before = {name: getattr(owner, name) for name in values if hasattr(owner, name)}
    try:
        for name in before:
            setattr(owner, name, values[name])
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
