"""A command that cannot write says where, leaves no part of a file, and keeps the earlier file."""

import errno
import resource
import signal
import tempfile
from contextlib import contextmanager

import pytest

import scripted
import winnow
from winnow.data import write_rows
from winnow.reports.plots import Chart, Line, save_chart


@contextmanager
def full_after(size):
    """No file of this process may grow past so many bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            yield raised
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert raised.value.errno == errno.EFBIG


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    scripted.job(out := tmp_path_factory.mktemp("full") / "run", 5, n=4)
    return out


def report(run, out):
    winnow.report(run, out=out)


def chart(_, out):
    save_chart(Chart("title", "x", "y", [Line("line", [1, 2], [3, 4])]), out)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        *((report, f"a.{suffix}") for suffix in ("html", "json", "xlsx")),
        (chart, "a.png"),
        (winnow.export, "a.jsonl"),
    ],
)
def test_the_earlier_file_stays(run, tmp_path, write, name):
    write(run, out := tmp_path / name)
    whole = out.read_bytes()
    with full_after(100) as raised:
        write(run, out)
    assert raised.value.filename == str(out)
    assert list(tmp_path.iterdir()) == [out] and out.read_bytes() == whole


def test_a_data_set_names_its_folder(run, tmp_path):
    with full_after(100) as raised:
        winnow.export(run, tmp_path / "set", require="no row passes")
    assert raised.value.filename == str(tmp_path / "set") and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
def test_a_full_temporary_folder_is_named_and_not_the_output(run, tmp_path, name):
    with full_after(100) as raised:
        winnow.export(run, tmp_path / name)
    assert raised.value.filename.startswith(f"{tempfile.gettempdir()} (")
    assert not list(tmp_path.iterdir())


def test_an_import_names_the_temporary_folder(tmp_path):
    write_rows(source := tmp_path / "a.jsonl", [{"problem": "p", "response": "a" * 200}])
    with full_after(100) as raised:
        winnow.score(source, out=tmp_path / "run")
    assert "TMPDIR" in raised.value.filename
