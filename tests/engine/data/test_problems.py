import pytest

from winnow.data import worked_solution
from winnow.errors import InputError
from winnow.records import Message


def test_the_first_usual_name_wins_and_the_rest_is_carried(read, caplog):
    row = {"id": 1, "unique_id": "u", "prompt": "p", "question": "q", "solution": "s", "answer": 4}
    (problem,) = read(row)
    assert (problem.id, problem.text, problem.reference) == ("u", "q", "4")
    assert problem.extra == {"id": 1, "prompt": "p", "solution": "s"}
    assert "problem: 'question', reference: 'answer', id: 'unique_id'" in caplog.text
    (problem,) = read(row, id_column="ID", problem_column="prompt", reference_column="none")
    assert (problem.id, problem.text, problem.reference) == ("1", "p", None)


@pytest.mark.parametrize(
    ("written", "reference", "worked"),
    [
        ("9 * 2 = 18\n#### 18", "18", True),
        (
            "First \\boxed{1}.\n\nThen halve that to get $\\boxed{\\frac{1}{2}}$.",
            "\\frac{1}{2}",
            True,
        ),
        ("Any prime above 3 will do.", "Any prime above 3 will do.", False),
        ([7], "7", False),
        (0, "0", False),
        ("n/a", None, False),
    ],
)
def test_a_marked_answer_becomes_the_reference_and_its_working_is_kept(
    read, written, reference, worked
):
    (problem,) = read({"question": "q", "answer": written})
    assert problem.reference == reference
    assert worked_solution(problem) == (written if worked else None)


def test_ids_without_a_column_survive_reordering_and_respelling(read, caplog):
    a, b = {"problem": "a", "answer": 25}, {"problem": "a", "answer": 2}
    first = [problem.id for problem in read(a, b, a)]
    assert "exact repeats merged: 1" in caplog.text
    again = read(b | {"answer": "2.0"}, {"problem": "a ", "answer": "025"}, suffix="csv")
    assert [problem.id for problem in again] == first[::-1]
    assert first[0] == "431bc9fe29539c9c"  # stored in run folders


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (
            [{"id": 1, "problem": "a"}, {"id": "1", "problem": "b"}],
            {},
            "line 2: .*repeated.*line 1",
        ),
        ([{"task": "a"}], {}, "line 1: no column of problems.*'task'.*--problem-column"),
        ([{"problem": "a"}], {"reference_column": "gold"}, "no column 'gold'"),
        ([{"problem": "a"}, {"problem": " "}], {}, "line 2: the problem .* is empty"),
        ([{"problem": "a", "answer": [1] * 1001}], {}, "1,000 items at most"),
        ([{"problem": {"x": 1}}], {}, "problem.KEY"),
        ([{"prompt": [{"role": "user", "content": [{"type": "image"}]}]}], {}, "an image"),
        ([{"prompt": [{"role": "system", "content": "x"}]}], {}, "no user turn"),
    ],
)
def test_bad_rows_are_refused(read, rows, settings, message):
    with pytest.raises(InputError, match=message):
        read(*rows, **settings)


def test_limit_counts_problems_and_reads_no_further(read):
    rows = [{"problem": text} for text in ("a", "a", "b", "")]
    assert [problem.text for problem in read(*rows, limit=2)] == ["a", "b"]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_verl_layout(read, suffix):
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "1+1?"}]
    row = {"data_source": "x", "prompt": prompt, "reward_model": {"ground_truth": "2"}}
    (problem,) = read(row, suffix=suffix)
    assert (problem.text, problem.reference) == ("1+1?", "2")
    assert problem.history == (Message("system", "Be brief."),)


def test_a_closing_assistant_turn_is_the_solution_and_never_part_of_the_prompt(read):
    turns = [{"from": "human", "value": "1+1?"}, {"from": "gpt", "value": "It is \\boxed{2}."}]
    (problem,) = read({"conversations": turns})
    assert (problem.text, problem.reference, problem.history) == ("1+1?", "2", ())
    assert worked_solution(problem) == "It is \\boxed{2}."


def test_a_comma_is_a_decimal_point_only_when_the_user_says_so(read):
    rows = [{"problem": "a", "answer": answer} for answer in ("2,5", "1.250", "1.250,5", "(1,2)")]
    said = read(*rows, suffix="tsv", decimal_comma=True)
    assert [problem.reference for problem in said] == ["2.5", "1250", "1250.5", "(1,2)"]
    assert read(*rows, suffix="tsv", decimal_comma=False)[0].reference == "2,5"


def test_missing_references_and_eaten_backslashes_are_pointed_out(read, caplog):
    read({"problem": "a", "answer": 1}, {"problem": "\frac{1}{2}", "answer": None})
    assert "no reference, which get no verdicts: 1" in caplog.text
    assert "lost a backslash" in caplog.text
