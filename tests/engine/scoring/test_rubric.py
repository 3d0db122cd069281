import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow.errors import InputError
from winnow.records import Message, Problem
from winnow.scoring.rubric import (
    check_rubric,
    critic_messages,
    default_rubric,
    one_pass_reply,
    read_grade,
    written_reply,
)


def prompt(*arguments):
    (message,) = critic_messages(*arguments)
    return message.content


def test_fields_are_filled_in_one_pass():
    rubric = "\\boxed{} {problem}\n{reference}\n{response}"
    assert prompt("{response}", r"\1 {reference}", "{problem}", rubric) == (
        "\\boxed{} {response}\n{problem}\n\\1 {reference}"
    )


def test_the_lines_that_name_a_missing_reference_are_left_out():
    check_rubric(default_rubric())
    assert prompt("P", "S", "R").endswith("Problem: P\n\nReference: R\n\nSolution: S")
    assert prompt("P", "S").endswith("Problem: P\n\nSolution: S")
    assert prompt("P", "S", None, "{problem}\n={reference}\n{response}") == "P\nS"
    with pytest.raises(InputError, match="separate lines"):
        check_rubric("{problem} {reference} {response}")


def test_earlier_turns_come_before_the_problem():
    history = (Message("system", "Be brief."), Message("user", "1?"), Message("assistant", "1"))
    assert prompt(Problem("", "2?", history=history), "2", None, "{problem}|{response}") == (
        "user: 1?\n\nassistant: 1\n\nuser: 2?|2"
    )


@given(st.text(st.sampled_from("[]19 \nGrade:")), st.integers(1, 10))
def test_a_reply_reads_back_as_its_grade(analysis, grade):
    assert read_grade(written_reply(analysis, grade)) == read_grade(one_pass_reply(grade)) == grade


@pytest.mark.parametrize(
    ("reply", "grade"),
    [
        ("It claims [[10]]. Grade: [[ 2 ]]. Done.", 2),
        ("It claims [[10]].\n**Grade:** 3/10", 3),
        ("评分：[[7.5]]", 7.5),
        ("[[9]] or rather [[11]]", None),
        ("Grade: [[0]]", None),
        ("The matrix [[1, 2], [3, 4]] is right.", None),
        ("Grade: [[n]]", None),
    ],
)
def test_reading_a_grade(reply, grade):
    assert read_grade(reply) == grade
