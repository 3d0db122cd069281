"""A run follows its mended source, and takes the user's verdicts, with no sample drawn again."""

import threading

import pandas as pd
import pytest

import scripted
from run_files import assert_reads_without_winnow, tables, watch_for_kills
from winnow.answers import checker_name
from winnow.config.checking import CheckConfig
from winnow.config.correcting import CorrectConfig
from winnow.config.job import Job
from winnow.data import write_rows
from winnow.errors import InputError
from winnow.ingest.correct import correct_run
from winnow.ingest.imports import open_source
from winnow.ingest.merge import merge
from winnow.pipeline.estimate import estimate
from winnow.pipeline.run import score_run
from winnow.records import Candidate
from winnow.selection.outcomes import counted
from winnow.store import Run

LOCK = threading.Lock()


@pytest.fixture(autouse=True)
def notices(caplog):
    caplog.set_level("INFO")


def row(text, answer, **columns):
    return {"problem": text, "answer": answer, **columns}


def job(out, rows, **settings):
    """Sample i answers i. Returns how many were drawn."""
    drawn = []

    def sample(key):
        drawn.append(key)
        return Candidate(*key, f"\\boxed{{{key[1]}}}", tokens=3)

    scripted.job(out, rows, sample, **{"n": 3} | settings)
    return len(set(drawn))


def right(out):
    """The problems' texts, each with the indices of its correct samples."""
    run = Run(out)
    rows = [one for one in counted(run).to_pylist() if one["verdict"] == "correct"]
    return [
        (p.text, [one["index"] for one in rows if one["problem_id"] == p.id])
        for p in run.problems()
    ]


@pytest.mark.parametrize("ids", [[{}, {}], [{"id": 1}, {"id": 2}]], ids=["no ids", "ids"])
def test_a_mended_reference_is_checked_again(tmp_path, ids, caplog):
    def rows(answer):
        return [row("a", answer, **ids[0]), row("b", "2", **ids[1])]

    job(tmp_path, rows("0"))
    before = tables(tmp_path)["candidates"]
    assert estimate(rows("1"), tmp_path, Job.from_values({"n": 3})).samples == 0
    for answer in "1", "1", "2", "0":
        assert job(tmp_path, rows(answer)) == 0
        assert right(tmp_path) == [("a", [int(answer)]), ("b", [2])]
    assert caplog.text.count("problems with a corrected reference: 1") == 3
    assert "3 checks" in caplog.text and "does not have" not in caplog.text
    assert tables(tmp_path)["candidates"] == before
    assert_reads_without_winnow(tmp_path)


def test_a_file_saved_again_corrects_nothing(tmp_path, caplog):
    job(tmp_path, [row("é", "02", id="a", level=1, kind="x")])
    job(tmp_path, [{"kind": "x"} | row("e\u0301\r\n", 2.0, id="a", level=1)])
    job(tmp_path, [row("é", "2", id="a")])  # with fewer columns
    assert "corrected" not in caplog.text and not (tmp_path / "retired").exists()


def test_a_killed_correction_ends_as_an_unbroken_one(tmp_path):
    job(out := tmp_path / "run", [row("a", "0")])
    with watch_for_kills(out) as killed:
        job(out, [row("a", "1")])
    for run in killed:
        reference = next(Run(run).problems()).reference
        assert right(run)[0][1] in ([], [int(reference)])
        assert job(run, [row("a", "1")]) == 0 and tables(run) == tables(out)


def test_a_critic_that_saw_the_reference_scores_again(tmp_path, tiny_model):
    def scores(answer):
        job(tmp_path, [row("a", answer), row("b", "2")], n=1, critic=tiny_model())
        return Run(tmp_path).outcomes()["score"].to_pylist()

    (a, b), (mended, same) = scores("0"), scores("17")
    assert mended not in (None, a) and same == b


def test_a_changed_column_that_the_checker_reads(tmp_path, caplog):
    def checker(reference, response, problem):
        return response == f"\\boxed{{{problem.extra['wanted']}}}"

    for wanted in 0, 2:
        drawn = job(
            tmp_path, [{"problem": "a", "wanted": wanted}], checker=checker, check_timeout=60
        )
        assert right(tmp_path) == [("a", [wanted])]
    assert drawn == 0 and "other columns: wanted" in caplog.text


def test_a_function_is_known_by_what_it_holds():
    def ends_with(text):
        return CheckConfig(checker=lambda reference, response: response.endswith(text))

    first, again, other = map(checker_name, map(ends_with, "aab"))
    assert first == again != other
    with pytest.raises(InputError, match="cannot be pickled"):
        checker_name(ends_with(LOCK))


def test_problems_that_the_source_has_lost(tmp_path, caplog):
    rows = [row(text, "1") for text in "abc"]
    job(tmp_path, rows)
    job(tmp_path, rows, limit=1)
    job(tmp_path, rows, shard="0/2")
    assert "does not have" not in caplog.text
    job(tmp_path, rows[1:])
    assert "does not have: 1" in caplog.text and len(right(tmp_path)) == 3
    assert job(tmp_path, rows[1:], n=4, drop_missing=True) == 2
    assert scripted.keys(tmp_path) == scripted.keys(tmp_path, "checks")
    assert right(tmp_path) == [("b", [1]), ("c", [1])]


def test_a_dropped_problem_stays_out_until_it_is_restored(tmp_path):
    job(out := tmp_path / "run", [row("a", "0"), row("b", "1")])
    job(out, rows := [row("a", "2"), row("b", "1")])
    name = next(Run(out).problems()).id
    merge([out], tmp_path / "merged")
    write_rows(tmp_path / "drop.csv", [{"problem_id": name}])
    assert correct_run(out, CorrectConfig(drop_from=tmp_path / "drop.csv")).dropped == 1
    merge([out], tmp_path / "merged")
    for run in out, out, tmp_path / "merged":
        assert job(run, rows) == 0 and right(run) == [("b", [1])]
    correct_run(out, CorrectConfig(restore=name))
    assert job(out, rows) == 3 and right(out) == [("b", [1]), ("a", [2])]


def test_an_import_and_a_merge_follow_a_mended_reference(tmp_path):
    for answer in "0", "1":
        write_rows(tmp_path / "c.jsonl", [row("a", answer, responses=["0", "1"])])
        run = open_source(tmp_path / "c.jsonl", tmp_path / "run")
        score_run(run, Job.from_values({"in_process": True}))
        merge([run], tmp_path / "merged")
        assert right(run) == right(tmp_path / "merged") == [("a", [int(answer)])]


def test_references_wait_for_a_judges_batches(tmp_path):
    job(tmp_path, [row("a", "0")])
    (tmp_path / "batches/judge").mkdir(parents=True)
    (tmp_path / "batches/judge/receipt.json").touch()
    with pytest.raises(InputError, match="waiting for a judge's batches"):
        job(tmp_path, [row("a", "1")])


def test_the_users_verdicts_outlast_a_mended_reference_and_still_vote(tmp_path):
    job(out := tmp_path / "run", [row("a", "0", id="a")])
    keys = Run(out).outcomes()["answer_key"]
    (tmp_path / "mine.csv").write_text("Problem ID;Index;Correct\na;0;no\na;1;\na;2;TRUE\n")
    done = correct_run(out, CorrectConfig(labels=tmp_path / "mine.csv"))
    assert (done.labels, done.changed, right(out)) == (2, 2, [("a", [2])])
    job(out, [row("a", "1", id="a")])
    assert right(out) == [("a", [1, 2])] and Run(out).outcomes()["answer_key"] == keys
    assert Run(out).outcomes()["decided_by"].to_pylist() == ["user", "rules", "user"]


ANSWERS = ["50/7", "7.141", r"\frac{100}{14}", "50/7} km \\text{", "3", "50/7"]


def rounded(out, reference="7.14", n=5, **settings):
    """A job in which the rules cannot tell whether the reference is rounded."""

    def sample(key):
        return Candidate(*key, f"Try {key[1]}: \\boxed{{{ANSWERS[key[1]]}}}", tokens=3)

    scripted.job(out, [row("a", reference, id="a:1")], sample, n=n, **settings)
    return verdicts(out)


def verdicts(out):
    """As pandas finds them: one letter a candidate, in capitals where the verdict is the user's."""
    checks = pd.read_parquet(out / "checks")
    checks = checks[checks.checker.isin([Run(out).manifest.checker, "user"])].sort_values("index")
    pairs = zip(checks.verdict, checks.decided_by, strict=True)
    return "".join(verdict[0].upper() if who == "user" else verdict[0] for verdict, who in pairs)


def test_a_verdict_is_for_equal_answers_now_and_later_and_can_be_withdrawn(tmp_path, cli):
    assert rounded(tmp_path) == "uuuui"
    before = tables(tmp_path)
    assert "2 verdicts are now yours" in cli("correct", tmp_path, "--accept", "a:1:0").stdout
    assert verdicts(tmp_path) == "CuCui" and right(tmp_path) == [("a", [0, 2])]
    correct_run(tmp_path, CorrectConfig(reject="a:1:2"))
    assert verdicts(tmp_path) == "IuIui"
    done = correct_run(tmp_path, CorrectConfig(withdraw="a:1:2"))
    assert (done.withdrawn, done.unchecked, tables(tmp_path)) == (2, 0, before)
    correct_run(tmp_path, CorrectConfig(accept="a:1:0"))
    assert rounded(tmp_path, n=6) == "CuCuiC"
    assert rounded(tmp_path, n=6, ordered_lists=True) == "CuCuiC"  # by another checker
    assert_reads_without_winnow(tmp_path)


def test_no_kill_leaves_a_new_answer_correct_that_the_user_has_rejected(tmp_path):
    rounded(out := tmp_path / "run", "50/7", n=1)
    correct_run(out, CorrectConfig(reject="a:1:0"))
    with watch_for_kills(out) as killed:
        assert rounded(out, "50/7", n=3) == "IiI"
    seen = {tuple(Run(copy).outcomes()["verdict"].to_pylist()[2:]) for copy in killed}
    assert seen == {(), (None,), ("incorrect",)}


def test_a_verdict_on_an_answer_lapses_with_the_reference_and_a_label_does_not(tmp_path):
    rounded(tmp_path)
    labels = [{"problem_id": "a:1", "index": 2, "correct": False}]
    correct_run(tmp_path, CorrectConfig(), labels)
    correct_run(tmp_path, CorrectConfig(accept="a:1:0"))
    assert verdicts(tmp_path) == "CuIui"
    assert rounded(tmp_path, "3") == "iiIic"
    done = correct_run(tmp_path, CorrectConfig(withdraw="a:1:2"))
    assert (done.unchecked, verdicts(tmp_path)) == (1, "iiic")  # its old check saw 7.14
    assert rounded(tmp_path, "3") == "iiiic"


def test_a_merge_takes_the_later_of_a_verdict_and_its_withdrawal(tmp_path):
    rounded(first := tmp_path / "first", n=3)
    merge([first], merged := tmp_path / "merged")
    for run, flag, wanted in [
        *[(first, "accept", "CuC"), (merged, "withdraw", "uuu")],
        *[(first, "reject", "IuI"), (first, "withdraw", "uuu")],
    ]:
        correct_run(run, CorrectConfig.pick({flag: "a:1:0"}))
        merge([first], merged)
        assert verdicts(merged) == wanted
    correct_run(merged, CorrectConfig(accept="a:1:0"))
    rounded(first, n=6)
    manifest = Run(merged).manifest
    manifest.job = Run(first).manifest.job
    manifest.save(merged)
    merge([first], merged)
    assert verdicts(merged) == "CuCuiC"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"accept": "a"}, "as in p17:3"),
        ({"accept": ["a:1:0", "a:1:9"]}, "no candidate 9"),
        ({"accept": "a:1:0", "reject": "a:1:2"}, "an equal answer was given another verdict"),
    ],
)
def test_a_bad_verdict_changes_nothing(tmp_path, settings, message):
    before = rounded(tmp_path)
    with pytest.raises(InputError, match=message):
        correct_run(tmp_path, CorrectConfig.pick(settings))
    assert verdicts(tmp_path) == before


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ({"index": 9, "verdict": "correct"}, "label 2: .* no candidate 9 of problem 'a'"),
        ({"index": 1, "correct": "maybe"}, "label 2: correct must be true or false"),
        ({"index": 1, "correct": True, "text_hash": "0"}, "another text"),
        ({"index": 0, "correct": True}, "opposite label"),
    ],
)
def test_a_bad_label_changes_nothing(tmp_path, label, message):
    job(tmp_path, [row("a", "0", id="a")])
    labels = [{"problem_id": "a"} | one for one in ({"index": 0, "correct": False}, label)]
    with pytest.raises(InputError, match=message):
        correct_run(tmp_path, CorrectConfig(drop="a"), labels)
    assert right(tmp_path) == [("a", [0])]


def test_a_test_sets_problems_are_never_sampled(tmp_path, monkeypatch, caplog):
    leaked = "A fair coin is thrown five times. What is the chance of exactly two heads in a row"
    write_rows(tmp_path / "tests/math500.jsonl", [{"unique_id": "t/1", "problem": leaked}])
    monkeypatch.setenv("WINNOW_BENCHMARKS", str(tmp_path / "tests"))
    rows = [row(leaked.replace("a row", "all"), "1", id="near"), row("b", "1", id="b")]
    out = tmp_path / "run"
    assert job(out, rows, exclude="math500") == 3
    assert "near is 88% math500 t/1" in caplog.text
    assert Run(out).manifest.excluded == [
        {"problem_id": "near", "test_set": "math500", "test_id": "t/1", "overlap": 0.875}
    ]
    assert job(out, rows, exclude="math500", exclude_threshold=1) == 3
    with pytest.raises(InputError, match="did you mean math500"):
        job(out, rows, exclude="MATH-500")


def test_a_folder_of_problems_goes_before_the_benchmark_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WINNOW_BENCHMARKS", "copies")
    rows = [row(name, "1", id=name) for name in "ab"]
    write_rows("copies/gsm8k.jsonl", rows[:1])
    write_rows("copies/math.jsonl", rows[:1])
    write_rows("gsm8k/test.jsonl", rows[1:])
    for name, excluded in ("gsm8k", "b"), ("math", "a"), ("math", "a"):
        out = tmp_path / name.replace("gsm8k", "run")  # the last job finds a run named math
        job(out, rows, exclude=name)
        assert [match["problem_id"] for match in Run(out).manifest.excluded] == [excluded]


def test_labels_that_are_all_for_another_run_are_warned_of(tmp_path, caplog):
    job(tmp_path, [row("a", "0", id="a")])
    labels = [{"run": "other", "problem_id": "a", "index": 0, "correct": c} for c in (False, None)]
    assert correct_run(tmp_path, CorrectConfig(), labels).labels == 0
    assert "each one names another run" in caplog.text
