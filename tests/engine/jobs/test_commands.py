"""`winnow run`, `score`, `export` and `merge`, as users call them."""

import json
import subprocess
import sys

import pytest

import scripted
import winnow
from scripted import MODEL, all_keys, keys
from winnow.ingest.merge import merge

ROWS = [{"question": "What is 1 + 1?", "answer": "2"}, {"question": "And 0?", "answer": 0}]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_importing_winnow_and_its_help_load_nothing_heavy():
    code = (
        "import sys, winnow; winnow.verify('1', '1')\n"
        "from winnow_serving.cli.main import cli\n"
        "[cli.get_command(None, name) for name in cli.list_commands(None)]\n"
        "print({'torch', 'ray', 'transformers', 'pyarrow', 'openai', 'sympy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("lines", "flags", "message"),
    [
        (None, [], "no such file"),
        ('{"problem": "a"}\n{"problem": oops}\n', [], "line 2"),
        ('{"text_of_it": "a"}\n', [], "--problem-column"),
        ('{"id": 1, "problem": "a"}\n{"id": 1, "problem": "b"}\n', [], "'1' is repeated"),
        ('{"problem": "a"}\n', ["--model", "./no/such/model"], "no such folder"),
        ('{"problem": "a"}\n', ["--critic", "./no/such/critic"], "no such folder"),
        ('{"problem": "a"}\n', ["-n", 0], "-n must be at least 1"),
        ('{"problem": "a"}\n', ["--top-p", "nan"], "--top-p must be a finite number"),
        ('{"problem": "a"}\n', ["--prompt", "Solve it."], "must hold {problem}"),
        ('{"problem": "a"}\n', ["--shard", "2/2"], "from 0 to n-1"),
        ('{"problem": "a"}\n', ["--until-score", 8], "--until-score needs --critic"),
    ],
)
def test_bad_input_is_one_message_and_leaves_no_folder(tmp_path, cli, lines, flags, message):
    if lines:
        (tmp_path / "p.jsonl").write_text(lines)
    command = ["run", tmp_path / "p.jsonl", "--model", MODEL, *flags, "--out", tmp_path / "run"]
    assert message in cli(*command, code=2).stderr.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_a_config_file_stands_for_flags_and_unknown_keys_are_errors(tmp_path, cli):
    problems, config = write(tmp_path / "p.jsonl", ROWS), tmp_path / "job.toml"
    (tmp_path / "prompt.txt").write_text("Solve: {problem}\n")
    settings = f'model = "{MODEL}"\nn = 5\nin-process = true\nprompt = "@prompt.txt"\nout = "run"\n'
    config.write_text(settings)
    command = ["run", problems, "--config", config, "--json"]
    assert json.loads(cli(*command, "--dry-run", cwd=tmp_path).stdout)["samples"] == 10
    assert json.loads(cli(*command, "-n", 3, cwd=tmp_path).stdout)["candidates"] == 6
    assert winnow.Run(tmp_path / "run").manifest.sampling["prompt"] == "Solve: {problem}"
    config.write_text(settings + "temprature = 1\n")
    assert "did you mean 'temperature'" in cli(*command, code=2).stderr


def test_changed_sampling_settings_are_refused_with_the_difference(tmp_path):
    settings = {"model": MODEL, "out": tmp_path, "in_process": True}
    winnow.run(ROWS, temperature=0.5, **settings)
    with pytest.raises(winnow.WinnowError, match=r"temperature: 0.5 in the run, 0.9 now"):
        winnow.run(ROWS, temperature=0.9, **settings)
    with pytest.raises(winnow.WinnowError, match="unknown setting 'temp'"):
        winnow.run(ROWS, temp=0.5, **settings)


def test_reordering_and_extending_a_file_without_ids_keeps_the_work(tmp_path):
    settings = {"model": MODEL, "n": 2, "out": tmp_path, "in_process": True}
    before = winnow.run(ROWS, **settings).table("candidates")
    after = winnow.run([{"question": "New?"}, *reversed(ROWS), ROWS[0]], **settings)
    assert after.table("candidates")[:4] == before and len(keys(tmp_path)) == 6


def test_a_problem_too_long_for_the_model_is_a_failure_row(tmp_path, tiny_model):
    rows = [{"id": "long", "problem": "1 2 " * 200}, {"id": "short", "problem": "1?"}]
    settings = {"model": tiny_model(), "max_tokens": 8, "out": tmp_path, "in_process": True}
    run = winnow.run(rows, max_model_len=64, **settings)
    assert run.table("failures", ["problem_id", "kind"]).to_pylist() == [
        {"problem_id": "long", "kind": "too_long"}
    ]
    assert keys(tmp_path) == [("short", 0)] and run.status().state == "complete"


def test_anyones_candidates_are_imported_once_scored_and_exported(tmp_path, cli, tiny_model):
    rows = [{"problem": "1 + 1?", "answer": "2", "responses": ["It is 2.", "It is 3.", "x " * 900]}]
    source, out = write(tmp_path / "c.jsonl", rows), tmp_path / "run"
    assert "with --out" in cli("score", source, code=2).stderr
    assert "33.3%" in cli("score", source, "--out", out, "--in-process").stdout
    critic = ["--critic", tiny_model(), "--critic-max-len", 1200, "--in-process"]
    assert "1 (score: too_long)" in cli("score", source, "--out", out, *critic).stdout
    assert len(keys(out)) == len(keys(out, "checks")) == 3 and len(keys(out, "scores")) == 2
    cli("export", out, "--format", "dpo", "--min-score", 1, "--out", tmp_path / "dpo.jsonl")
    assert json.loads((tmp_path / "dpo.jsonl").read_text())["chosen"][0]["content"] == "It is 2."
    empty = cli("export", out, "--min-score", 11, "--out", tmp_path / "sft.jsonl")
    assert "try a --min-score below 11" in empty.stderr

    rows[0]["responses"].reverse()
    assert "another text" in cli("score", write(source, rows), "--out", out, code=2).stderr


def test_shards_merge_into_the_run_that_one_job_would_make(tmp_path, cli):
    whole, _ = scripted.job(tmp_path / "whole", 12, n=4)
    shards = [tmp_path / f"shard{number}" for number in range(3)]
    for number, shard in enumerate(shards):
        scripted.job(shard, 12, n=4, shard=f"{number}/3")
    assert sum(len(keys(shard)) for shard in shards) == 48
    merge(shards[:2], tmp_path / "all")
    merged = json.loads(cli("merge", *shards, "--out", tmp_path / "all", "--json").stdout)
    assert keys(tmp_path / "all") == keys(tmp_path / "all", "checks") == all_keys(12, 4)
    assert (merged["kept"], merged["vote"]) == (whole.kept, pytest.approx(whole.vote))
    assert scripted.job(tmp_path / "all", 12, n=4)[1].step == 0

    scripted.job(tmp_path / "other", 2, n=4, until_correct=1)
    with pytest.raises(winnow.WinnowError, match="until_correct"):
        merge([tmp_path / "other"], tmp_path / "all")
