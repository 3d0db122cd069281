"""No command deletes or overwrites what it did not write."""

import json
import os

import pytest

import winnow
from run_files import watch_for_kills
from winnow.data import read_rows, write_rows

ROWS = [{"problem": "Q", "answer": "1", "responses": ["\\boxed{1}", "So \\boxed{1}"]}]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows("in/source.json", ROWS)
    return winnow.score("in/source.json", out=tmp_path / "runs/r", in_process=True).path


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_folder_that_only_looks_like_an_export_is_left_alone(run, tmp_path):
    write_rows(tmp_path / "project/data/mine.csv", ROWS)
    (tmp_path / "project/README.md").write_text("---\ntags:\n- winnow\n---\n")
    before = files(tmp_path)
    with pytest.raises(winnow.WinnowError, match="holds other files"):
        winnow.export(run, "project")
    assert files(tmp_path) == before


def test_a_second_export_replaces_only_what_the_first_wrote(run, tmp_path):
    winnow.export(run, out := tmp_path / "out", shard_size=1e-6)
    changed = out / "data/train-00001-of-00002.parquet"
    mine = dict.fromkeys(("LICENSE", "data/train-extra.parquet", str(changed)), b"mine")
    for name, content in mine.items():
        (out / name).write_bytes(content)
    winnow.export(run, out)
    assert all((out / name).read_bytes() == b"mine" for name in mine)
    assert not (out / "data/train-00000-of-00002.parquet").exists()
    assert "path:\n    - data/train-00000-of-00001.parquet\n---" in (out / "README.md").read_text()

    before = files(out)
    with pytest.raises(winnow.WinnowError, match="parquet was changed"):
        winnow.export(run, out, shard_size=1e-6)
    assert files(out) == before
    (out / "README.md").write_text("My own card")
    with pytest.raises(winnow.WinnowError, match="md was changed"):
        winnow.export(run, out)


def test_an_export_killed_at_any_step_can_be_repeated(run, tmp_path):
    winnow.export(run, out := tmp_path / "out", shard_size=1e-6)
    with watch_for_kills(out) as killed:
        winnow.export(run, out)
    assert len(killed) > 5
    for folder in killed:
        winnow.export(run, folder)
        assert files(folder).keys() == files(out).keys()


@pytest.mark.parametrize(
    "name",
    ["runs/r/manifest.json", "runs/r/status.json", "runs/r/checks/new.json", "in/source.json"],
)
@pytest.mark.parametrize("how", ["as it is", "by a link", "from elsewhere"])
def test_out_cannot_name_a_runs_own_files_or_its_source(run, tmp_path, monkeypatch, name, how):
    out = tmp_path / name
    if how == "by a link":
        (tmp_path / "link").symlink_to(out.parent)
        out = tmp_path / "link" / out.name
    if how == "from elsewhere":
        monkeypatch.chdir(run)
        write_rows(tmp_path / "in/source.json", ROWS * 2)  # edited since
    before = files(tmp_path)
    for command in winnow.export, winnow.report:
        with pytest.raises(winnow.WinnowError, match=r"is a (part|source) of the run"):
            command(run, out=out)
    assert files(tmp_path) == before


def test_out_cannot_name_what_the_command_reads(run, cli):
    write_rows("tests.jsonl", [{"problem": "Something else"}])
    with pytest.raises(winnow.WinnowError, match="also read by this command"):
        winnow.export(run, "tests.jsonl", exclude="mine=tests.jsonl")
    os.link("in/source.json", "same.json")
    assert "also read" in cli("check", "in/source.json", "--out", "same.json", code=2).stderr


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet", "out"])
def test_an_empty_export_replaces_nothing(run, tmp_path, name):
    winnow.export(run, name, keep=1)
    assert winnow.export(run, name).rows == 2
    before = files(tmp_path)
    with pytest.raises(winnow.WinnowError, match=r"empty.* 2 without a --require pattern"):
        winnow.export(run, name, require="nothing has this")
    assert files(tmp_path) == before


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet", "out.csv", "out.xlsx", "out"])
def test_half_a_surrogate_pair_ends_no_export(tmp_path, name):
    arguments = json.dumps({"code": "print('\ud835')", "\udc00": 1})
    call = {"id": "a", "function": {"name": "python", "arguments": arguments}}
    turns = [
        {"role": "user", "content": "Q"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "error"},
        {"role": "assistant", "content": "\\boxed{1}"},
    ]
    run = winnow.score([{"messages": turns, "answer": "1"}], out=tmp_path / "run", in_process=True)
    winnow.export(run, out := tmp_path / name)
    [row] = read_rows(out / "data" if name == "out" else out)
    assert "print('?')" in str(row.values["messages"])
