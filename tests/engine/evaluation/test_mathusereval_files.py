import json

import pytest

from winnow.errors import InputError
from winnow.evaluation.mathusereval_files import import_answers, is_answer_file, read_answers
from winnow.store import Run

ROW = {"question_id": 1, "source": "a", "question": "q", "reference": "r", "answer": "x"}


def write(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def test_only_the_original_tools_answers_are_recognised(tmp_path):
    assert is_answer_file(write(tmp_path / "answers.jsonl", ROW))
    gsm8k_like = {"question_id": 1, "question": "q", "answer": "4", "response": "x"}
    assert not is_answer_file(write(tmp_path / "other.jsonl", gsm8k_like))


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (ROW, "the key a/1 is repeated"),
        (ROW | {"question_id": None}, "question_id is missing"),
        (ROW | {"source": "b", "answer": ["x"]}, "`answer` must be text"),
        (ROW | {"source": "b", "model_id": "other"}, "a file holds one model's answers"),
    ],
)
def test_a_bad_row_is_named(tmp_path, second, cause):
    with pytest.raises(InputError, match=f"line 2: {cause}"):
        read_answers(write(tmp_path / "answers.jsonl", ROW, second))


def test_a_null_answer_is_a_failure_until_the_file_has_one_and_none_may_change(tmp_path):
    def bring(*answers):
        rows = [ROW | {"question_id": n, "answer": text} for n, text in enumerate(answers)]
        source = write(tmp_path / "answers.jsonl", *rows)
        import_answers(read_answers(source), source, tmp_path / "run")
        run = Run(tmp_path / "run")
        return run.table("candidates")["text"].to_pylist(), run.table("failures")[
            "kind"
        ].to_pylist()

    assert bring("x", None) == (["x"], ["no_answer"])
    assert bring("x", "y") == (["x", "y"], [])
    with pytest.raises(InputError, match="a/1 or its answer is not the one judged"):
        bring("x", "z")
