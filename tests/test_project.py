"""The demo and the examples run, and the help lists every flag."""

import json
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from winnow_serving.cli.main import cli as root_command
from winnow_serving.cli.topics import TOPICS, SettingOption

ROOT = Path(__file__).parents[1]
CLUSTER_EXAMPLES = sorted(ROOT.glob("examples/cluster/*"))


def test_the_demo_keeps_right_solutions_in_files_that_datasets_loads(tmp_path, cli, smollm):
    """The Makefile's own commands, on half of the problems."""
    import datasets

    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run, *exports = re.findall(r"\t\$\(BIN\)/winnow (.*)", (ROOT / "Makefile").read_text())
    smaller = ["--limit", 3, "--max-tokens", 64, "--json"]
    summary = json.loads(cli(*run.split(), *smaller, cwd=tmp_path).stdout)
    assert summary["complete"] and 0 < summary["pass_at_1"] < 1
    for command in exports:
        cli(*command.split(), cwd=tmp_path)
    sft, dpo = (
        datasets.Dataset.from_json(str(tmp_path / f"runs/demo-{name}.jsonl"), cache_dir=tmp_path)
        for name in ("sft", "dpo")
    )
    assert len(sft) == summary["kept"] > 0
    assert [turn["role"] for turn in sft[0]["messages"]] == ["user", "assistant"]
    assert dpo[0]["prompt"][0]["role"] == "user" and dpo[0]["chosen"] != dpo[0]["rejected"]


def test_the_library_example(tiny_model):
    command = [sys.executable, ROOT / "examples/library.py", tiny_model()]
    verified, scores, verdicts = subprocess.check_output(command, text=True).splitlines()
    assert verified == "True"
    assert [1 <= score <= 10 for score in json.loads(scores)] == [True, True]
    assert verdicts.count(",") == 3


@pytest.mark.parametrize("path", CLUSTER_EXAMPLES, ids=lambda path: path.name)
def test_a_cluster_example_parses(path):
    if path.suffix == ".sh":
        subprocess.run(["bash", "-n", path], check=True)
    else:
        assert yaml.safe_load(path.read_text())["kind"] == "RayJob"


def _commands(group):
    for command in (group.get_command(None, name) for name in group.list_commands(None)):
        yield from _commands(command) if isinstance(command, click.Group) else [command]


def test_a_long_help_is_in_topics_and_shows_each_flag_once():
    entries, placed = set(), {entry for listed in TOPICS.values() for entry in listed}
    for command in _commands(root_command):
        (context := click.Context(command)).meta["help_all"] = True
        page = "Options:" + command.get_help(context).partition("\nOptions:")[2]
        listed = re.findall(r"^  (--?[\w-]+)", page, re.MULTILINE)
        assert len(listed) == len(set(listed))
        assert len(listed) == 1 + sum(isinstance(one, click.Option) for one in command.params)
        sections = re.split(r"^[A-Z].*:$", page, flags=re.MULTILINE)[1:]
        if len(sections) > 1:
            own = [one for one in command.params if not isinstance(one, SettingOption)]
            assert {one.entry for one in command.params if one not in own} <= placed
        entries |= {getattr(one, "entry", one.opts[0]) for one in command.params}
    assert placed <= entries


def test_help_shows_the_common_flags_and_help_all_the_rest(cli):
    def listed(flag):
        return set(re.findall(r"^  (--?[\w-]+)", cli("run", flag).stdout, re.MULTILINE))

    common, everything = listed("--help"), listed("--help-all")
    assert len(common) <= 35 and {"--model", "--max-cost", "--help-all"} <= common < everything
    assert {"--tolerance", "--judge-top-p"} <= everything


def test_the_shell_completes_commands_and_flags(cli):
    def complete(*words):
        request = {"COMP_WORDS": " ".join(["winnow", *words]), "COMP_CWORD": str(len(words))}
        return cli(env=request | {"_WINNOW_COMPLETE": "bash_complete"}).stdout.split()

    assert complete("exp") == ["plain,export"]
    assert complete("run", "--until-c") == ["plain,--until-correct"]
