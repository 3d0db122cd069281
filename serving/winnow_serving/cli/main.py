"""The entry point: finds the subcommand, and turns errors into one line and an exit code."""

import io
import logging
import os
import signal
import sys
from importlib import import_module

import click

from winnow import __version__
from winnow.errors import InputError, WinnowError
from winnow_serving.cli.groups import LazyGroup

_COMMANDS = {
    "run": "Sample, check and score solutions. Resumes.",
    "export": "Write a run's best solutions as training data.",
    "correct": "Override a run's verdicts, and drop problems.",
    "score": "Score a run, or a file of candidates.",
    "check": "Check a file's responses against its references.",
    "judge": "Grade candidates with an API judge or a local model.",
    "report": "Figures and plots for one or more runs.",
    "view": "Browse runs in a local web page.",
    "status": "Show how far a run is, also while it runs.",
    "merge": "Join the runs of a job's shards.",
    "eval": "Run a benchmark, or measure a critic.",
    "train": "Fine-tune a critic, or a model by SFT or DPO.",
    "improve": "The self-critique loop: critic, RFT, DPO.",
    "generate": "Make fresh problems, by rule or with a model.",
    "serve": "Serve a critic to OpenAI clients and RL trainers.",
    "tune": "Time the backends on this GPU; later jobs use the fastest.",
    "doctor": "Show devices, versions and the kernels' self-test.",
}


@click.group(
    cls=LazyGroup,
    summaries=_COMMANDS,
    load=lambda name: import_module(f"winnow_serving.cli.{name}").command,
    name="winnow",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def cli() -> None:
    """Sample many solutions to maths problems, check and score them, and keep the best."""


class _Notices(logging.Handler):
    """Writes to the stderr of the moment, which a live progress bar replaces."""

    def emit(self, record: logging.LogRecord) -> None:
        lead = "warning: " if record.levelno >= logging.WARNING else ""
        print(lead + record.getMessage(), file=sys.stderr, flush=True)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    log = logging.getLogger("winnow")
    log.addHandler(_Notices())
    log.setLevel(logging.INFO)
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII locale cannot print every problem
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _terminate)
    try:
        sys.exit(cli.main(prog_name="winnow", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(error.format_message(), 2)
    except click.Abort:
        terminated = signal.getsignal(signal.SIGTERM) == signal.SIG_IGN
        _fail("interrupted; what was written is kept", 143 if terminated else 130)
    except WinnowError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)


def _terminate(_signal: int, _frame: object) -> None:
    """SIGTERM unwinds as Ctrl-C does. A second one must not break into that."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _fail(message: str, code: int) -> None:
    click.echo(f"error: {message}", err=True)
    sys.exit(code)
