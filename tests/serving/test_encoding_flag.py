"""--encoding reaches each kind of file that a command reads."""

import json

import pytest
from click.testing import CliRunner

from winnow.config.job import Job
from winnow.records import Candidate, Problem
from winnow.store import RunWriter
from winnow_serving.cli.main import cli

POLISH = "Ile wynosi różnica między liczbą pięć a liczbą sześć?"  # cp1250 is never detected


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    "command",
    [
        *("run", "score", "judge", "check", "export", "improve", "serve"),
        *(
            "train sft",
            "train dpo",
            "train critic",
            "eval math",
            "eval mathusereval",
            "eval critic",
        ),
    ],
)
def test_every_command_that_reads_a_file_has_the_flag(command):
    page = invoke(*command.split(), "--help")
    assert "--encoding" in (
        invoke(*command.split(), "--help-all") if "--help-all" in page else page
    )


def test_an_export_reads_its_labels_and_its_test_set_in_it(tmp_path):
    with RunWriter(tmp_path / "run") as writer:
        writer.add_problems([Problem("ż", POLISH, "1"), Problem("ó", "What is 3 - 2?", "1")])
        writer.add_candidates([Candidate(p, i, str(i + 1)) for p in "żó" for i in (0, 1)])
    (tmp_path / "test.csv").write_bytes(f"problem\n{POLISH}".encode("cp1250"))
    labels = "problem_id,index,grade\nż,0,9\nż,1,2\nó,0,9\nó,1,2"
    (tmp_path / "labels.csv").write_bytes(labels.encode("cp1250"))
    export = "export", tmp_path / "run", "--out", tmp_path / "a.jsonl", "--format", "critic"
    flags = "--labels", tmp_path / "labels.csv", "--encoding", "cp1250", "--test-share", 0, "--json"
    assert json.loads(invoke(*export, *flags))["rows"] == 4
    assert json.loads(invoke(*export, *flags, "--exclude", tmp_path / "test.csv"))["excluded"] == 1


def test_a_prompts_file_is_read_in_it(tmp_path):
    (tmp_path / "system.txt").write_bytes(POLISH.encode("cp1250"))
    values = {"system": f"@{tmp_path / 'system.txt'}", "encoding": "cp1250"}
    assert Job.from_values(values, read_files=True).prompt.system == POLISH
    command = cli.get_command(None, "run")
    flags = ["a", "--out", "b", "--system", values["system"], "--encoding", "cp1250"]
    assert command.make_context("run", flags).params["system"] == POLISH
