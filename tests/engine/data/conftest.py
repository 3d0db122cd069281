import pytest

from winnow.config.data import DataConfig
from winnow.data import read_problems, write_rows


@pytest.fixture
def read(tmp_path, caplog):
    """read(row, ...) saves the rows as a file, and returns its problems."""
    caplog.set_level("INFO")

    def run(*rows, suffix="jsonl", **settings):
        write_rows(tmp_path / f"rows.{suffix}", rows)
        return list(read_problems(tmp_path / f"rows.{suffix}", DataConfig(**settings)))

    return run
