import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from winnow.errors import InputError, WinnowError
from winnow.records import (
    Candidate,
    Check,
    Failure,
    Judgment,
    Message,
    Problem,
    Score,
    ToolCall,
    Turn,
)
from winnow.store import Run, RunWriter, journal, segments, view

PROBLEMS = [
    Problem("b", "1 + 1?", "2", {"level": 1, "tag": "x"}, (Message("system", "Be brief."),)),
    Problem("a", "2 + 2?", None, {"level": 2, "tag": 3}),
]
COUNTING = pa.proxy_memory_pool(pa.default_memory_pool())  # it must outlive what it allocates


def texts(path):
    return [tuple(r.values()) for r in Run(path).table("candidates", ["index", "text"]).to_pylist()]


def killed_after(path, batches):
    out = RunWriter(path)
    out.add_problems(PROBLEMS)
    for index in range(batches):
        out.add_candidates([Candidate("a", index, f"solution number {index}")])
    out.close(seal=False)
    return next(path.glob("candidates/*.arrow"), None)


def test_every_record_comes_back_live_and_sealed(tmp_path):
    candidate = Candidate("a", 3, "4", "length", 7, "hmm", 5, [1, 2], [-0.5, -1.0])
    with RunWriter(tmp_path) as out:
        out.manifest.checker = "v1"
        scorer = out.register("scorers", "org/critic", {"readout": "critic"})
        judge = out.register("judges", "judge", {"rubric": "critique"})
        out.add_problems(PROBLEMS)
        out.add_candidates([candidate, Candidate("b", 0, "2")])
        out.add_labels("check", "v1", [(candidate.subject, Check("correct", "4", "same", "4"))])
        out.add_labels("score", scorer, [(candidate.subject, Score(7.5, steps=(0.25,)))])
        out.add_labels("judge", judge, [(candidate.subject, Judgment(8, "[[8]]", {"x": 9}))])
        live = out.read()
        live_outcomes = live.outcomes().to_pylist()
    run = Run(tmp_path)
    assert run.outcomes().to_pylist() == live_outcomes
    assert list(run.problems()) == PROBLEMS
    assert run.outcomes()["score"].to_pylist() == [None, 7.5]
    assert run.outcomes("judge")["score"].to_pylist() == [None, 8]
    assert run.outcomes("critic")["verdict"].to_pylist() == [None, "correct"]
    assert run.candidates(run.outcomes()["row"].to_pylist())[1] == candidate
    assert run.table("problems", ["level", "tag"]).to_pydict() == {
        "level": [1, 2],
        "tag": ["x", "3"],
    }
    assert not list(tmp_path.glob("*/*.arrow"))
    assert pq.read_table(tmp_path / "candidates").num_rows == 2


def test_a_candidate_keeps_its_turns_and_own_columns_and_is_given_the_runs_model(tmp_path):
    turns = (
        Turn("assistant", "", "Try it.", (ToolCall("c1", "python", '{"code": "2+2"}'),), tokens=9),
        Turn("tool", "4", tool_call_id="c1", seconds=0.25, error="timeout"),
    )
    own = Candidate(
        "a", 0, "4", model="theirs", extra={"seed": 3}, turns=turns, thinking_format="x"
    )
    cut_off = Candidate("a", 1, "4", "length", token_ids=[5, 6], origin="continued")
    with RunWriter(tmp_path) as out:
        out.manifest.sampling = {"model": {"name": "ours"}, "max_tokens": 2}
        out.add_problems(PROBLEMS)
        out.add_candidates([own, cut_off])
    run = Run(tmp_path)
    assert list(run.iter_candidates([0, 1])) == [own, replace(cut_off, model="ours", token_limit=2)]
    assert run.table("candidates", ["seed"])["seed"].to_pylist() == [3, None]
    # Another output of the tool makes another solution. Another id or time does not.
    other, same = (
        (replace(turns[1], content="5"),),
        (replace(turns[1], tool_call_id="c", seconds=1),),
    )
    assert set(replace(own, turns=turns[:1] + other).hashes).isdisjoint(own.hashes)
    assert replace(own, turns=turns[:1] + same).hashes == own.hashes


def test_an_empty_run_has_empty_tables(tmp_path):
    RunWriter(tmp_path).close()
    run = Run(tmp_path)
    names = "problems", "candidates", "checks", "scores", "judgments", "failures"
    assert [run.table(name).num_rows for name in names] == [0] * 6
    assert run.outcomes().num_rows == 0
    with pytest.raises(InputError, match="no table 'nope'"):
        run.table("nope")
    with pytest.raises(InputError, match="no column 'nope'"):
        run.table("checks", ["nope"])


KEYS = st.tuples(st.sampled_from("ab"), st.integers(0, 2), st.sampled_from(["x", "y"]))
STEPS = st.one_of(
    st.tuples(st.just("candidate"), KEYS),
    st.tuples(st.sampled_from(["score", "fail"]), KEYS),
    st.tuples(st.sampled_from(["close", "kill"]), KEYS),
)


@settings(max_examples=40)
@given(st.lists(STEPS, max_size=20))
def test_first_written_wins_and_labels_stay_with_their_text(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("run")
    out = RunWriter(path)
    out.register("scorers", "s", {})
    out.add_problems(PROBLEMS)
    first, scores, failed = {}, {}, set()
    for number, (step, (problem, index, text)) in enumerate(steps):
        candidate = Candidate(problem, index, text)
        if step == "candidate":
            out.add_candidates([candidate])
            first.setdefault((problem, index), text)
        elif step == "score":
            out.add_labels("score", "s", [(candidate.subject, Score(number))])
            scores.setdefault((problem, index, text), number)
        elif step == "fail" and (problem, index) in first:
            out.add_labels("score", "s", [(candidate.subject, Failure("error", "no"))])
            failed.add((problem, index, text))
        elif step in ("close", "kill"):
            out.close(seal=step == "close")
            out = RunWriter(path)
    out.close(seal=False)
    run = Run(path)
    held = sorted(((*key, text) for key, text in first.items()), key=lambda k: (k[0] == "a", k[1]))
    rows = run.table("candidates", ["problem_id", "index", "text"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == held
    assert run.outcomes()["score"].to_pylist() == [scores.get(key) for key in held]
    assert run.table("scores").num_rows == sum(key in scores for key in held)
    still_failed = [key[:2] for key in held if key in failed and key not in scores]
    rows = run.table("failures", ["problem_id", "index"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == still_failed


def test_a_segment_torn_anywhere_keeps_its_whole_batches(tmp_path):
    segment = killed_after(tmp_path, 4)
    whole, data = texts(tmp_path), segment.read_bytes()
    counts = []
    for size in range(0, len(data), 131):
        segment.write_bytes(data[:size])
        counts.append(len(found := texts(tmp_path)))
        assert found == whole[: len(found)]
    assert counts == sorted(counts) and set(counts) == {0, 1, 2, 3}


def test_a_changed_byte_costs_only_its_batch(tmp_path, caplog):
    segment = killed_after(tmp_path, 3)
    segment.write_bytes(segment.read_bytes().replace(b"number 1", b"number 7"))
    RunWriter(tmp_path).close()
    assert texts(tmp_path) == [(0, "solution number 0"), (2, "solution number 2")]
    assert "1 damaged batches" in caplog.text
    assert len(list(tmp_path.glob("damaged/*"))) == 1


def test_a_segment_copied_without_its_checksums_is_read(tmp_path):
    segment = killed_after(tmp_path, 3)
    next(segment.parent.glob(".*.crc")).unlink()
    segment.write_bytes(segment.read_bytes()[:-9])
    assert len(texts(tmp_path)) == 2


def test_a_crash_while_sealing_doubles_nothing(tmp_path):
    segment = killed_after(tmp_path / "run", 3)
    shutil.copy(segment, tmp_path)
    RunWriter(tmp_path / "run").close()
    shutil.copy(tmp_path / segment.name, segment)
    assert len(Run(tmp_path / "run").view("candidates")) == 3
    RunWriter(tmp_path / "run").close()
    assert not segment.exists()


def test_a_damaged_parquet_file_is_named(tmp_path):
    killed_after(tmp_path, 50)
    RunWriter(tmp_path).close()
    part = next(tmp_path.glob("candidates/*.parquet"))
    text = pq.read_metadata(part).row_group(0).column(2)
    data = bytearray(part.read_bytes())
    data[text.data_page_offset + text.total_compressed_size - 5] ^= 1
    part.write_bytes(data)
    with pytest.raises(WinnowError, match=f"{part.name} is damaged"):
        texts(tmp_path)


def test_rows_are_found_across_many_sealed_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_SEGMENT_BYTES", 3000)
    killed_after(tmp_path, 40)
    assert len(list(tmp_path.glob("candidates/*.parquet"))) > 5
    assert [c.index for c in Run(tmp_path).candidates([39, 0, 17, 0])] == [39, 0, 17, 0]


def long_run(path, count):
    """Candidates of 10 kB, written at once and in no order."""
    order = np.random.default_rng(0).permutation(count).tolist()
    with RunWriter(path) as out:
        out.add_problems(PROBLEMS)
        out.add_candidates([Candidate("a", index, f"{index:10}" * 1000) for index in order])


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(journal, "_BATCH_BYTES", 50_000)
    monkeypatch.setattr(journal, "_SEGMENT_BYTES", 400_000)
    monkeypatch.setattr(segments, "_GROUP_BYTES", 50_000)
    monkeypatch.setattr(view, "_BATCH_BYTES", 50_000)


def test_long_samples_are_written_and_read_in_batches_of_so_many_bytes(tmp_path, small_batches):
    long_run(tmp_path, 200)
    run = Run(tmp_path)
    assert max(part.stop - part.start for part in run.view("candidates").parts) < 50
    batches = list(run.view("candidates").take_batches(run.index.rows, ["index", "text"]))
    assert max(map(len, batches)) <= 6
    assert pa.concat_tables(batches)["index"].to_pylist() == list(range(200))


def test_candidates_asked_for_one_at_a_time_are_the_same(tmp_path, small_batches):
    long_run(tmp_path, 60)
    run = Run(tmp_path)
    rows = [*range(60), *run.index.rows.tolist()]
    assert [run.candidates([row])[0] for row in rows] == list(run.iter_candidates(rows))


def test_a_table_takes_little_more_memory_than_its_data(tmp_path, small_batches):
    long_run(tmp_path, 600)
    before = pa.default_memory_pool()
    pa.set_memory_pool(COUNTING)
    try:
        table = Run(tmp_path).table("candidates")
    finally:
        pa.set_memory_pool(before)
    assert table["text"].to_pylist() == [f"{index:10}" * 1000 for index in range(600)]
    assert table.nbytes < COUNTING.max_memory() < 1.5 * table.nbytes


def test_mended_failures_leave_the_files(tmp_path):
    with RunWriter(tmp_path) as out:
        out.add_problems(PROBLEMS)
        out.add_sample_failures([Failure("error", "1st", "a", i) for i in range(2)])
    with RunWriter(tmp_path) as out:
        out.add_candidates([Candidate("a", 0, "4")])
        out.add_sample_failures([Failure("error", "2nd", "a", 1)])
    assert pq.read_table(tmp_path / "failures")["message"].to_pylist() == ["2nd"]


def test_an_equivalence_judge_settles_only_undecided_verdicts(tmp_path):
    verdicts = ["undecided", "undecided", "undecided", "incorrect", None]
    candidates = [Candidate("b", index, "2") for index in range(5)]
    subjects = [candidate.subject for candidate in candidates]
    with RunWriter(tmp_path) as out:
        out.manifest.checker = "v1"
        out.register("judges", "j", {"rubric": "equivalence"})
        out.add_problems(PROBLEMS)
        out.add_candidates(candidates)
        out.add_labels("check", "v1", zip(subjects, map(Check, verdicts), strict=True))
        rulings = {0: 1, 1: 0, 3: 1}
        out.add_labels("judge", "j", [(subjects[i], Judgment(s, "")) for i, s in rulings.items()])
    run = Run(tmp_path)
    expected = ["correct", "incorrect", "undecided", "incorrect", None]
    assert run.outcomes()["verdict"].to_pylist() == expected
    assert run.scorer() is None


def test_a_scorer_is_known_by_its_identity_not_its_name(tmp_path):
    model = {"name": "here", "fingerprint": "f1"}
    with RunWriter(tmp_path) as out:
        assert out.register("scorers", "c", {"model": model}) == "c"
        assert out.register("scorers", "c", {"model": model, "hide": True}) == "c#2"
        moved = {"model": model | {"name": "there"}, "hide": False}
        assert out.register("scorers", "there", moved) == "c"
        assert out.read().scorer() == "c"
        assert out.register("scorers", "c", {"model": model | {"fingerprint": "f2"}}) == "c#3"


def test_half_a_surrogate_pair_keeps_its_label(tmp_path):
    candidate = Candidate("a", 0, "broken \ud83d text")
    with RunWriter(tmp_path) as out:
        out.add_problems(PROBLEMS)
        out.add_candidates([candidate])
    assert Run(tmp_path).candidates([0])[0].subject == candidate.subject


def test_a_second_writer_is_refused(tmp_path):
    with RunWriter(tmp_path), pytest.raises(InputError, match="being written by process"):
        RunWriter(tmp_path)
    RunWriter(tmp_path).close()


def test_folders_that_are_not_ours_are_refused(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="holds other files"):
        RunWriter(tmp_path)
    with pytest.raises(InputError, match="not a run"):
        Run(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 99, "new": 1}))
    with pytest.raises(InputError, match="newer winnow"):
        Run(tmp_path)
