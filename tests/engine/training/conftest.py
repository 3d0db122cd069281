import pytest
from click.testing import CliRunner

from winnow_serving.cli.main import cli


@pytest.fixture
def command():
    """A command's output. It runs in this process: another would import torch and TRL again."""

    def run(*arguments):
        done = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run
