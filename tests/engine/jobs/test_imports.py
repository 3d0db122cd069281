"""Importing and merging again adds only what is missing."""

import re

import pytest

import winnow
from run_files import assert_reads_without_winnow, tables, watch_for_kills
from winnow.config.data import CandidatesConfig
from winnow.data import write_rows
from winnow.errors import InputError
from winnow.ingest import imports
from winnow.ingest.merge import merge
from winnow.store import Run, RunWriter, Status


def rows(numbers):
    return [{"problem": f"p{n}", "responses": ["a", "b"], "reward": [0.5, n]} for n in numbers]


def imported(folder, name, numbers):
    write_rows(folder / f"{name}.jsonl", rows(numbers))
    return imports.open_source(folder / f"{name}.jsonl", folder / name)


def test_a_file_is_read_again_only_if_it_its_settings_or_the_run_have_changed(
    tmp_path, monkeypatch
):
    def is_read(**settings):
        batches.clear()
        imports.open_source(tmp_path / "run.jsonl", run, None, CandidatesConfig(**settings))
        return bool(batches)

    batches, add = [], imports._Importer.add
    monkeypatch.setattr(imports._Importer, "add", lambda *a: batches.append(add(*a)))
    run = imported(tmp_path, "run", [2, 3])
    assert not is_read()
    whole = tables(run)
    next(run.glob("scores/*.parquet")).unlink()
    assert is_read() and tables(run) == whole
    write_rows(tmp_path / "run.jsonl", rows([2, 4]))
    assert is_read() and len(tables(run)["problems"]) == 3
    assert is_read(score_column="none")


def test_merging_shards_and_runs_that_overlap_holds_each_row_once(tmp_path):
    parts = [imported(tmp_path, *part) for part in (("a", [2, 3]), ("b", [4]), ("c", [4, 5]))]
    for _ in range(2):
        merge(parts, tmp_path / "merged")
    assert tables(tmp_path / "merged") == tables(imported(tmp_path, "whole", [2, 3, 4, 5]))
    assert_reads_without_winnow(tmp_path / "merged")
    assert not (tmp_path / "merged" / "retired").exists()


@pytest.mark.parametrize("command", ["merge", "import"])
def test_a_killed_merge_or_import_is_interrupted_until_it_is_repeated(tmp_path, caplog, command):
    def bring(sources, run):
        if command == "merge":
            return merge([tmp_path / name for name in sources], run)
        return imports.open_source(tmp_path / f"{sources[-1]}.jsonl", run)

    for name, number in ("a", 2), ("b", 3):
        winnow.score(imported(tmp_path, name, [number]), in_process=True)
    merge([tmp_path / "a"], out := tmp_path / "out")
    before = tables(out)
    with watch_for_kills(out) as killed:
        bring("ab", out)
    halves = [run for run in killed if tables(run) not in (before, tables(out))]
    assert halves and {Run(run).status().state for run in halves} == {"interrupted"}
    winnow.score(half := halves[0], in_process=True)  # another job must not hide it
    bring("a", half)
    winnow.export(half, tmp_path / "sft.jsonl")
    assert Run(half).status().state == "interrupted"
    assert re.search(r"not finished \(it may lack part of b.*\): taking", caplog.text)
    bring("ab", half)
    assert Run(half).status().state == "complete"
    assert all(tables(half)[name] == tables(out)[name] for name in ("candidates", "scores"))


def test_a_merge_of_an_unfinished_run_is_unfinished(tmp_path):
    part, out = imported(tmp_path, "a", [2]), tmp_path / "merged"
    for state in "interrupted", "complete":
        Status(state).save(part)
        assert merge([part], out).complete == (state == "complete")
        assert Run(out).status().state == state


def test_a_file_that_is_refused_leaves_the_run_finished(tmp_path):
    merge([imported(tmp_path, "a", [2])], out := tmp_path / "out")
    write_rows(other := tmp_path / "b.jsonl", [{"problem": "p2", "responses": ["x", "y"]}])
    with pytest.raises(InputError, match="holds another text"):
        imports.open_source(other, out)
    assert Run(out).status().state == "complete"


def test_a_row_of_too_many_candidates_for_its_columns_is_refused(tmp_path):
    row = {"problem": "p", "responses": [""] * 10_000} | {f"c{n}": 0 for n in range(600)}
    write_rows(source := tmp_path / "a.jsonl", [row])
    with pytest.raises(InputError, match="line 1: a row's candidates x columns"):
        imports.open_source(source, tmp_path / "run")


def test_shards_must_have_had_the_same_judge_by_whatever_name(tmp_path):
    parts = [imported(tmp_path, name, [number]) for number, name in enumerate("abc", 2)]
    for part, model in zip(parts, "xxy", strict=True):
        with RunWriter(part) as writer:
            name = writer.register("judges", part.name, {"model": {"name": model}})
            writer.manifest.job = {"scorer": name, "judge": name}
            writer.save_manifest()
    merge(parts[:2], tmp_path / "merged")
    assert Run(tmp_path / "merged").manifest.job == {"scorer": "a", "judge": "a"}
    with pytest.raises(InputError, match="judge: 'x' in the run, 'y' now"):
        merge(parts, tmp_path / "other")


def owned(folder, rows, suffix="jsonl", **settings):
    """Each candidate's model and own columns, and the problems' columns."""
    write_rows(source := folder / f"own.{suffix}", rows)
    run = Run(imports.open_source(source, folder / "own", None, CandidatesConfig(**settings)))
    candidates = run.candidates(run.index.rows)
    return [(c.model, c.extra) for c in candidates], [p.extra for p in run.problems()]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_candidate_keeps_its_own_columns_wherever_its_row_lies(tmp_path, suffix):
    rows = [
        {"problem": problem, "response": name, "level": level, "generator": name}
        for name in ("small", "large")
        for problem, level in (("a", 1), ("b", 2))
    ]
    own = [(name, {"generator": name}) for name in ("small", "large")]
    assert owned(tmp_path, rows, suffix) == (own * 2, [{"level": 1}, {"level": 2}])
    checked = tables(tmp_path / "own")["candidates"][0]["text_hash"]
    rows[0]["generator"] = "tiny"
    assert owned(tmp_path, rows, suffix)[0][0] == ("tiny", {"generator": "tiny"})
    assert tables(tmp_path / "own")["candidates"][0]["text_hash"] == checked
    assert_reads_without_winnow(tmp_path / "own")


def test_a_list_is_the_candidates_only_if_it_fits_in_every_row(tmp_path):
    rows = [
        {"problem": "a", "responses": ["x", None, "y"], "seed": [1, 2, 3], "tags": ["s", "t", "u"]},
        {"problem": "b", "responses": [{"text": "x", "seed": 4, "model": "m"}], "tags": []},
    ]
    candidates, problems = owned(tmp_path, rows, model_name="ours")
    assert candidates == [
        ("ours", {"seed": 1}),
        ("ours", {"seed": 3}),
        ("m", {"seed": 4, "model": "m"}),
    ]
    assert problems[0]["tags"] == ["s", "t", "u"]


def test_a_column_for_each_system_names_the_models(tmp_path):
    row = {"problem": "a", "small": {"solution": "x", "ok": False}, "big": {"solution": "y"}}
    candidates, _ = owned(tmp_path, [row])
    assert [(model, own.get("ok")) for model, own in candidates] == [
        ("small", False),
        ("big", None),
    ]
