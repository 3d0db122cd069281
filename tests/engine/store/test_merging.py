"""A merge holds the union of its sources, and the latest of their corrections."""

import json
import random
import shutil
from collections import Counter
from dataclasses import replace

import pytest

import winnow
from run_files import assert_reads_without_winnow, tables
from winnow.ingest.merge import merge
from winnow.records import Candidate, Check, Failure, Problem, Score
from winnow.remote.ledger import ledger_path, read_spend
from winnow.store import Run, RunWriter


def add(path, samples, reference="1", max_tokens=100):
    """Of candidates, or of (problem, index, text). A text is right if it is the reference."""
    with RunWriter(path) as out:
        out.manifest.checker, out.manifest.sampling = "c", {"max_tokens": max_tokens}
        scorer = out.register("scorers", "s", {"readout": "outcome"})
        references = {one.id: one.reference for one in out.read().problems()}
        for one in samples:
            one = one if isinstance(one, Candidate) else Candidate(*one)
            if one.problem_id not in references:
                references[one.problem_id] = reference
                out.add_problems([Problem(one.problem_id, one.problem_id, reference, {"level": 1})])
            right = references[one.problem_id]
            check = Check("correct" if one.text == right else "incorrect", reference=right)
            out.add_candidates([one])
            out.add_labels("check", "c", [(one.subject, check)])
            out.add_labels("score", scorer, [(one.subject, Score(float(one.text)))])
    return path


def mend(path, name, **changes):
    with RunWriter(path) as out:
        [problem] = (one for one in out.read().problems() if one.id == name)
        out.correct_problems([replace(problem, **changes)])


def label(path, name, index, correct):
    winnow.correct(path, labels=[{"problem_id": name, "index": index, "correct": correct}])


def samples_of(path):
    """By problem, index as drawn and text: the sample's check and score."""
    found = tables(path)
    checks, scores = (
        {(row["problem_id"], row["index"]): row for row in found[name]}
        for name in ("checks", "scores")
    )
    samples = {}
    for row in found["candidates"]:
        key, first = (row["problem_id"], row["index"]), row["first_index"]
        name = key[0], key[1] if first is None else first, row["text"]
        assert name not in samples
        samples[name] = checks.get(key), scores[key]["score"]
    return samples


def problems_of(path):
    return {one.id: (one.reference, one.extra["level"]) for one in Run(path).problems()}


@pytest.mark.parametrize("seed", range(8))
def test_a_merge_is_the_union_of_its_sources_in_any_order_and_repeated(tmp_path, seed):
    draw, runs = random.Random(seed), []
    for name in "abc":
        keys = draw.sample([(problem, index) for problem in "pqr" for index in range(3)], 5)
        runs.append(add(tmp_path / name, [(*key, draw.choice("123")) for key in keys]))
    union = {name for run in runs for name in samples_of(run)}
    problems, verdicts = {name: ("1", 1) for name, _, _ in union}, {}
    mended = set()
    for step in range(6):  # in the order of time, each in some run
        run = draw.choice(runs)
        name, index, _ = sample = draw.choice(sorted(samples_of(run)))
        kind = draw.choice(["reference", "column", "verdict", "verdict"])
        if kind != "verdict":
            mended.add(name)
        if kind == "reference":
            reference = draw.choice(sorted({*"1234"} - {problems_of(run)[name][0]}))
            mend(run, name, reference=reference)
            problems[name] = reference, problems[name][1]
        elif kind == "column":
            mend(run, name, extra={"level": step + 2})
            problems[name] = problems[name][0], step + 2
        else:
            verdicts[sample] = draw.choice(["correct", "incorrect"])
            label(run, name, index, verdicts[sample] == "correct")

    merge(draw.sample(runs, 3), at_once := tmp_path / "at once")
    for run in draw.sample(runs * 2, 6):
        merge([run], one_by_one := tmp_path / "one by one")
    merge([one_by_one, at_once], both := tmp_path / "both")
    for merged in at_once, one_by_one, both:
        found = samples_of(merged)
        assert set(found) == union and problems_of(merged) == problems
        for sample, (check, score) in found.items():
            assert score == float(sample[2])
            if sample in verdicts:
                assert (check["checker"], check["verdict"]) == ("user", verdicts[sample])
            elif check:
                assert (check["verdict"] == "correct") == (sample[2] == problems[sample[0]][0])
                assert check["reference"] == problems[sample[0]][0]
            else:
                assert sample[0] in mended
    before = tables(at_once)
    merge(runs, at_once)
    assert tables(at_once) == before
    assert_reads_without_winnow(at_once)


def test_samples_that_share_a_key_are_all_kept_with_their_failures(tmp_path, caplog):
    a = add(tmp_path / "a", [("p", 0, "1"), ("p", 1, "2")])
    b = add(tmp_path / "b", [("p", 0, "3"), ("p", 1, "2"), ("p", 2, "4")])
    with RunWriter(b) as out:
        out.add_labels("judge", "j", [(Candidate("p", 0, "3").subject, Failure("error", "no"))])
    merge([a, b], out := tmp_path / "out")
    found = tables(out)
    assert [(row["index"], row["text"]) for row in found["candidates"]] == list(enumerate("1243"))
    assert [row["index"] for row in found["failures"]] == [3]
    assert "1 samples differ" in caplog.text


def test_where_the_order_is_unknown_the_destination_stands(tmp_path, caplog):
    a, b = add(tmp_path / "a", [("p", 0, "1")]), add(tmp_path / "b", [("p", 1, "2")], "2")
    merge([a, b], out := tmp_path / "out")
    assert problems_of(out)["p"][0] == "1" and samples_of(out)["p", 1, "2"][0] is None
    assert "differ in the reference. It is not known which is newer" in caplog.text
    assert "1 samples were checked against a value" in caplog.text


def test_a_correction_in_the_merged_run_outlasts_another_merge(tmp_path):
    shard, out = add(tmp_path / "shard", [("p", 0, "2"), ("q", 0, "1")]), tmp_path / "out"
    label(shard, "q", 0, False)
    merge([shard], out)
    mend(out, "p", reference="2")
    label(out, "q", 0, True)
    mend(shard, "p", extra={"level": 5})  # later, but of another field
    merge([shard], out)
    assert problems_of(out)["p"] == ("2", 5)
    assert samples_of(out)["q", 0, "1"][0]["verdict"] == "correct"


def test_a_restored_problem_is_not_dropped_again(tmp_path):
    shard, out = add(tmp_path / "shard", [("p", 0, "1"), ("q", 0, "1")]), tmp_path / "out"
    winnow.correct(shard, drop="p")
    merge([shard], out)
    winnow.correct(out, restore="p")
    add(out, [("p", 0, "2")])
    merge([shard], out)
    assert set(samples_of(out)) == {("p", 0, "2"), ("q", 0, "1")}
    merge([out], shard)
    assert set(samples_of(shard)) == set(samples_of(out))


@pytest.mark.parametrize("order", [1, -1])
def test_a_sample_takes_the_place_of_the_cut_off_one_that_it_continues(tmp_path, order):
    cut = add(tmp_path / "a", [Candidate("p", 0, "1", "length", token_limit=10)])
    whole = add(tmp_path / "b", [Candidate("p", 0, "12", origin="continued")])
    merge([cut, whole][::order], out := tmp_path / "out")
    assert set(samples_of(out)) == {("p", 0, "12")}


def test_a_later_verdict_of_the_verifier_and_a_candidates_columns_come_along(tmp_path):
    shard, out = add(tmp_path / "shard", [one := Candidate("p", 0, "2")]), tmp_path / "out"
    merge([shard], out)
    stale = shutil.copytree(shard, tmp_path / "stale")
    with RunWriter(shard) as writer:
        writer.settle_checks("v", [(one.subject, Check("correct"))])
        writer.correct_candidates({("p", 0): ("teacher", json.dumps({"seed": 7}))})
    merge([shard, stale], out)
    [check], [candidate] = tables(out)["checks"], tables(out)["candidates"]
    assert (check["verdict"], check["verifier"]) == ("correct", "v")
    assert (candidate["model"], json.loads(candidate["extra"])) == ("teacher", {"seed": 7})


def test_a_row_with_no_id_stays_one_problem_when_its_reference_was_mended(tmp_path):
    def scored(name, answer, responses):
        rows = [{"problem": "Q", "answer": answer, "responses": responses}]
        return winnow.score(rows, out=tmp_path / name, in_process=True).path

    scored("mended", "41", ["42"])
    runs = scored("mended", "42", ["42"]), scored("fresh", "42", [r"\boxed{42}"])
    for order in 1, -1:
        for run in runs[::order]:
            merge([run], out := tmp_path / f"out{order}")
        assert Counter(row["verdict"] for row in tables(out)["checks"]) == {"correct": 2}
        assert len(tables(out)["problems"]) == 1


def test_one_id_for_two_texts_is_refused_before_anything_is_added(tmp_path):
    merge([add(tmp_path / "a", [("p", 0, "1")])], out := tmp_path / "out")
    add(other := tmp_path / "b", [("q", 0, "1")])
    with RunWriter(other) as writer:
        writer.add_problems([Problem("p", "Something else", "1")])
    with pytest.raises(winnow.WinnowError, match="'p' with different texts"):
        merge([other], out)
    assert list(problems_of(out)) == ["p"]


def test_what_the_sources_spent_is_counted_once(tmp_path):
    runs = [add(tmp_path / name, [(name, 0, "1")]) for name in "ab"]
    for run in runs:
        usage = {"calls": 1, "input": 10, "output": 5, "cost": 0.25}
        (run / "spend").mkdir()
        lines = (json.dumps({verb: run.name} | usage) for verb in ("hold", "settle"))
        ledger_path(run, "sampling").write_text("\n" + "\n".join(lines))
    for _ in range(2):
        merge(runs, tmp_path / "out")
    spent = read_spend(tmp_path / "out")["sampling"]
    assert (spent.calls, spent.cost, spent.unconfirmed_calls) == (2, 0.5, 0)
