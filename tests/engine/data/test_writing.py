import csv
import errno
import signal
import subprocess
import sys

import openpyxl
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow.data import read_rows, write_rows, writing
from winnow.data.formulas import guarded, unguarded

LIVE = [
    '=HYPERLINK("http://localhost/?"&A1,"x")',
    "@SUM(A1)",
    "+A1",
    "-2+3",
    "-2+3+cmd|' /C calc'!A0",
    "-SUM(1,2)",
    "-1+\\pi+RAND ()",
    "-B2",
    "\t=1+1",
    " =1+1",
    "＝1+1",
    "- First, add.",
    "'=1",
]
PLAIN = ["-5", "-0.25", "-1e-3", "-3/4", "-12%", "+7", "-\\frac{1}{2}", "-2\\sqrt3", "-2x + 1", "-"]
PLAIN += ["-1, 2", "-\\ln(2)", "x = 1", "'tis"]


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_a_formula_in_a_csv_cell_stays_text(tmp_path, caplog, suffix, delimiter):
    rows = [{"problem": "p", "=name": text} for text in LIVE + PLAIN]
    write_rows(path := tmp_path / f"a.{suffix}", rows)
    with path.open(newline="") as file:
        cells = [cells[1] for cells in csv.reader(file, delimiter=delimiter)]
    assert cells == [f"'{text}" for text in ["=name", *LIVE]] + PLAIN
    assert f"given a leading ': {len(LIVE) + 1}" in caplog.text
    assert [row.values for row in read_rows(path)] == rows


@given(st.text("'=-+@ 1A(\\", max_size=6))
def test_guarding_a_cell_can_be_undone(text):
    assert unguarded(guarded(text)) == text


def test_a_workbook_is_read_back_as_it_was_written(tmp_path):
    texts = ["a\x0cb\x00", "_x000C_ and _x005F_", "<r>\x08", "step " * 15_000, "步" * 40_000]
    write_rows(tmp_path / "a.xlsx", rows := [{"problem": text, "answer": 1} for text in texts])
    assert [row.values for row in read_rows(tmp_path / "a.xlsx")] == rows


def test_a_workbook_holds_text_as_text_and_loses_none(tmp_path, caplog):
    long = "step " * 15_000 + "😀"
    texts = [*LIVE, "025", "<r><t>x</t></r>", "http://localhost/"]
    rows = [{"text": text, "n": 1} for text in texts]
    rows.append({"text": long, "n": 10**20, "ok": True, "list": [1, "a"], "score": -0.5})
    write_rows(tmp_path / "a.xlsx", rows)
    header, *body, last = openpyxl.load_workbook(tmp_path / "a.xlsx").active.rows
    assert [(cells[0].value, cells[0].data_type) for cells in body] == [(t, "s") for t in texts]
    found = {name.value: cell.value for name, cell in zip(header, last, strict=True)}
    assert "".join(found.pop(name) for name in list(found) if name.startswith("text")) == long
    assert found == {"n": str(10**20), "ok": True, "list": '[1,"a"]', "score": -0.5}
    assert "further columns" in caplog.text


def test_parquet_is_written_in_groups_of_so_many_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_BATCH_BYTES", 25_000)
    rows = [{"text": f"{number}" * 10_000} for number in range(9)]
    write_rows(tmp_path / "a.parquet", rows)
    assert pq.read_metadata(tmp_path / "a.parquet").num_row_groups == 3
    assert [row.values for row in read_rows(tmp_path / "a.parquet")] == rows


KILLED = """
import os, signal, sys
from winnow.data import write_rows
write_rows(sys.argv[1], (os.kill(os.getpid(), signal.SIGKILL) for _ in "a"))
"""


def test_the_next_write_removes_a_killed_ones_draft_and_no_other(tmp_path):
    def rows():
        write_rows(tmp_path / "inner.csv", [{"a": 1}])  # while the outer draft is being written
        yield {"a": 1}

    (tmp_path / ".film.mp4.1.part").touch()
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "killed.jsonl"])
    assert killed.returncode == -signal.SIGKILL and list(tmp_path.glob(".killed*-part"))
    write_rows(tmp_path / "outer.jsonl", rows())
    assert {p.name for p in tmp_path.iterdir()} == {".film.mp4.1.part", "inner.csv", "outer.jsonl"}


def test_a_full_disk_names_the_file_and_leaves_nothing(tmp_path):
    def rows():
        yield {"a": 1}
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match=r"a\.jsonl'"):
        write_rows(tmp_path / "a.jsonl", rows())
    assert not list(tmp_path.iterdir())
