"""The kinds of layout that published benchmarks have. Every row here is made up."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow import verify
from winnow.config.data import DataConfig
from winnow.data import read_candidates, read_problems, write_rows
from winnow.data.problems import content_id
from winnow.errors import InputError
from winnow.records import Problem

ASKED = "What is 3 * 4?"
CHOICE = f"{ASKED}\n(A) 7\n(B) 12\n(C) 34", "B"
VALUES = ["7", "12", "34"]
MULTIPLE_CHOICE = {
    "labelled": {"options": ["A)7", "B)12", "C)34"], "correct": "B"},
    "labelled twice": {"options": ["A)A) 7", "B)B) 12", "C)C) 34"], "correct": "b"},
    "bracketed, empty answer": {
        "options": ["(A)7", "(B)12", "(C)34"],
        "answer": None,
        "label": "B",
    },
    "one text": {"options": "A. 7 B. 12 C. 34", "Answer": "(B)"},
    "one text with commas": {"options": "a ) 7 , b ) 12 , c ) 34", "correct": "b"},
    "one text of lines": {"choices": "7\n12\n34", "answer": "B) 12"},
    "printed by numpy": {"choices": "['7' '12'\n '34']", "answer": "B"},
    "value": {"choices": [7, 12, 34], "answer": 12},
    "boxed value": {"choices": VALUES, "solution": "So \\boxed{12}."},
    "key before explanation": {"choices": VALUES, "solution": "Multiply.", "answer_key": "B"},
    "by letter": {"options": dict(zip("ABC", VALUES, strict=True)), "answer": "B"},
    "two lists": {"choices": {"text": VALUES, "label": ["1", "2", "3"]}, "answerKey": "2"},
    "objects": {
        "choices": [{"label": k, "text": v} for k, v in zip("FGH", VALUES, strict=True)],
        "answer": "G",
    },
    "letter columns": {"A": 7, "B": 12, "C": 34, "D": None, "answer": "B"},
    "small letter columns": {"a": 7, "b": 12, "c": 34, "answer": "B"},
    "named columns": {"Option A": 7, "Option B": 12, "Option C": 34, "answer": "B"},
    "numbered columns": {"choice1": 7, "choice2": 12, "choice3": 34, "answer": "12"},
}


def posed(problems):
    return [(problem.text, problem.reference) for problem in problems]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("kind", MULTIPLE_CHOICE)
def test_options_join_the_problem_and_the_reference_is_a_letter(read, caplog, kind, suffix):
    assert posed(read({"question": ASKED} | MULTIPLE_CHOICE[kind], suffix=suffix)) == [CHOICE]
    assert "options: '" in caplog.text


def test_the_checker_reads_the_options_as_they_are_joined():
    text, reference = CHOICE
    verdicts = [
        verify(reference, f"\\boxed{{{a}}}", problem=text).verdict for a in ("12", "B", "7")
    ]
    assert verdicts == ["correct", "correct", "incorrect"]


def numbered(answers, choices=("2", "1", "9")):
    return [{"question": f"q{at}", "choices": choices, "answer": a} for at, a in enumerate(answers)]


@pytest.mark.parametrize(
    ("answers", "settings", "letters"),
    [
        ([2, 0], {}, "CA"),
        ([2, 3], {}, "BC"),
        (["2", "9"], {}, "AC"),
        ([2, 1], {"option_reference": "index-from-1"}, "BA"),
        ([2, 1], {"option_reference": "value"}, "AB"),
        ([1] * 1500 + [0], {}, "B" * 1500 + "A"),
    ],
    ids=range(6),
)
def test_the_whole_file_says_what_a_number_means(read, answers, settings, letters):
    problems = read(*numbered(answers), **settings)
    assert "".join(problem.reference for problem in problems) == letters


@pytest.mark.parametrize("answers", [[2, 1], ["2", "1"]])
def test_a_tie_in_what_a_number_means_stops_the_file(read, answers):
    with pytest.raises(InputError, match=r"line 1: 'answer' is 2, .*--option-reference$"):
        read(*numbered(answers), skip_bad_rows=5)


def test_meanings_that_pick_the_same_options_are_no_tie(read):
    assert [one.reference for one in read(*numbered([3, 1], ["1", "2", "3"]))] == ["C", "A"]


@pytest.mark.parametrize("answer", ["AC", "A C", ["A", "C"], [0, 2]])
def test_several_options_may_be_right(read, answer):
    assert read({"question": ASKED, "options": VALUES, "answer": answer})[0].reference == "A, C"


def test_an_index_past_the_options_is_a_bad_row(read):
    with pytest.raises(InputError, match=r"line 1: 'answer' is 3, .* none of the 3 options"):
        read({"question": "q", "options": VALUES, "answer": 3}, option_reference="index-from-0")


@pytest.mark.parametrize("options", [["1.5", "2.5", "3.5"], ["1:2", "2:3"], ["a:b", "b:c"]])
def test_the_start_of_an_option_is_not_taken_for_its_label(read, options):
    (problem,) = read({"question": "q", "options": options, "answer": "A"})
    assert [line[4:] for line in problem.text.splitlines()[1:]] == options


@pytest.mark.parametrize(
    ("row", "settings", "text"),
    [
        ({"Question": "How many?", "Body": "Ann has 3"}, {}, "Ann has 3\n\nHow many?"),
        (
            {"question": "Sum?", "table": [["a", 1], ["b", 2]], "table_title": "T"},
            {},
            "T\n\na | 1\nb | 2\n\nSum?",
        ),
        ({"question": "Why?", "passage": ["One.", "Two."]}, {}, "One.\nTwo.\n\nWhy?"),
        ({"instruction": "Add 1 to this.", "input": "1"}, {}, "Add 1 to this.\n\n1"),
        (
            {"q": "Why?", "x": "X", "y": "Y"},
            {"problem_column": "q", "context_column": ("y", "x")},
            "Y\n\nX\n\nWhy?",
        ),
        (
            {"question": "Q", "yes": "Y", "no": "N"},
            {"options_column": ("yes", "no")},
            "Q\n(A) Y\n(B) N",
        ),
        (
            {"question": "Q", "body": "B", "options": VALUES},
            {"context_column": "none", "options_column": "none"},
            "Q",
        ),
    ],
)
def test_a_problem_is_read_whole(read, row, settings, text):
    assert read(row, **settings)[0].text == text


def test_one_question_about_two_stories_is_two_problems(read, caplog):
    rows = [{"Body": f"{name} has 3.", "Question": "How many?", "Answer": 3} for name in "AB"]
    assert len(read(*rows)) == 2 and "problem: 'Body' + 'Question'" in caplog.text


@pytest.mark.parametrize(
    "other",
    [
        {"context": None, "options": [], "image": None},
        {"context": "Which is larger, 2 or 3?"},
        {"context": [{"role": "user", "content": "Solve it."}]},
        {"options": ["two", "three"]},
        {"options": {"temperature": 0.5, "top_p": 1}},
        {"choices": [{"index": 0, "text": "3"}, {"index": 1, "text": "2"}]},
        {"A": 1, "B": 2, "C": 3},
        {"label": "algebra", "input": "x", "target": "y", "problem_id": "p1", "figure": "3"},
    ],
)
def test_a_problem_that_was_whole_keeps_its_text_and_its_id(read, other):
    text = "Which is larger, 2 or 3? (A) two (B) three"
    (problem,) = read({"problem": text, "answer": "3"} | other)
    assert (problem.text, problem.id) == (text, content_id(Problem("", text, "3")))


def test_an_index_becomes_a_label_where_the_problem_lists_its_options(read):
    row = {"problem": "Pick. A. one B. two", "options": ["one", "two"], "answer": 0}
    assert posed(read(row)) == [(row["problem"], "A")]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("answer", "settings", "accepted", "refused"),
    [
        (["3", "5"], {}, ["3, 5"], ["3", "5"]),
        (["2", "2"], {}, ["2"], ["3"]),
        (["18", 18, 18.0], {}, ["18"], ["36"]),
        (["7"] * 20, {}, ["7"], ["8"]),
        (["2", "2"], {"reference_list": "parts"}, ["2, 2"], ["2"]),
        (["3", "5"], {"reference_list": "alternatives"}, ["3", "5"], ["4"]),
        (["\\frac{1}{2}\n", "0.5"], {}, ["1/2"], ["2"]),
        (["4", "4\n"], {}, ["4"], ["5"]),
        ({"x": 3, "y": "5"}, {}, ["x = 3, y = 5"], ["3", "x = 5, y = 3"]),
        ({"value": "7", "aliases": ["seven"]}, {}, ["7"], ["8"]),
        (["7"], {}, ["7"], ["8"]),
    ],
)
def test_a_reference_of_several_items(read, answer, settings, accepted, refused, suffix):
    (problem,) = read({"problem": "p", "answer": answer}, suffix=suffix, **settings)
    right = [a for a in accepted + refused if verify(problem.reference, f"\\boxed{{{a}}}").correct]
    assert right == accepted


def test_what_a_list_is_taken_for_is_told_and_moves_no_id(read, caplog):
    row = {"problem": "p", "answer": [[1, 2], [3, 4]]}
    (alternatives,) = read(row, reference_list="alternatives")
    assert "--reference-list" not in caplog.text
    (parts,) = read(row)
    assert parts.reference == "(1, 2); (3, 4)" and "--reference-list" in caplog.text
    assert parts.id == alternatives.id


@pytest.mark.parametrize(
    "names", [("content", "label"), ("input", "target"), ("Problem Text", "Short Answer")]
)
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_other_usual_names(read, names, suffix):
    assert posed(read(dict(zip(names, ("p", 4), strict=True)), suffix=suffix)) == [("p", "4")]


def test_a_column_is_passed_over_only_if_it_is_empty_to_the_end(read, caplog):
    rows = [{"problem": "", "question": f"q{i}", "answer": None, "gold": i} for i in range(1500)]
    assert posed(read(*rows, limit=1)) == [("q0", "0")]
    assert "'answer' is empty throughout" in caplog.text
    problems = read(*rows, rows[0] | {"answer": "x"})
    assert [problem.reference for problem in problems] == [None] * 1500 + ["x"]


@pytest.mark.parametrize(
    ("other", "reference"),
    [
        ({"response": "r", "label": "12"}, "12"),
        ({"response": "r", "label": 1}, None),
        ({"responses": ["r", "s"], "label": [True, False], "answers": ["3", "4"]}, None),
        ({"steps": ["r", "s", "t"], "label": 2}, None),
        ({"problem": ASKED * 3, "response": "r", "label": ASKED * 3 + " Step 1: r +"}, None),
        ({"response": "r", "options": VALUES, "correct": True}, None),
        ({"response": "r", "options": VALUES, "answer": "12"}, "B"),
    ],
)
def test_a_label_of_a_candidate_is_no_reference(tmp_path, other, reference):
    write_rows(tmp_path / "a.jsonl", [{"problem": ASKED} | other])
    assert next(read_candidates(str(tmp_path / "a.jsonl"))).problem.reference == reference


def test_a_problem_that_needs_a_picture_is_left_out_and_named(read, caplog):
    pictures = [None, "images/a.png", "NONE", {"path": "b.jpg", "bytes": None}]
    rows = [{"problem": f"p{i}", "Picture": one} for i, one in enumerate(pictures)]
    assert [problem.text for problem in read(*rows)] == ["p0", "p2"]
    assert "rows.jsonl, line 2, line 4)" in caplog.text
    assert len(read(*rows, image_column="none")) == 4


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.csv", f"{ASKED},7,12,34,B\n", CHOICE),
        ("a.tsv", f"{ASKED}\t12\n", (ASKED, "12")),
        ("a.jsonl", json.dumps({"Problem_1": {"question": ASKED, "answer": 12}}), (ASKED, "12")),
    ],
)
def test_a_file_with_no_header_or_a_key_around_each_row(tmp_path, name, content, problem):
    (tmp_path / name).write_text(content)
    assert posed(read_problems(tmp_path / name)) == [problem]


def texts(path, **settings):
    return [problem.text for problem in read_problems(path, DataConfig(**settings))]


def test_bad_rows_stop_the_file_until_the_user_lets_so_many_be_skipped(tmp_path, caplog):
    good = [json.dumps({"id": i, "problem": f"p{i}", "response": "r"}) for i in range(3)]
    bad = ['{"problem": "cut', '{"id": 9, "problem": " ", "response": "r"}', "7"]
    (path := tmp_path / "a.jsonl").write_text("\n".join([good[0], *bad, *good[1:]]))
    with pytest.raises(InputError, match=r"line 2: not valid JSON.*add --skip-bad-rows"):
        texts(path)
    with pytest.raises(InputError, match=r"line 4: .*3 bad rows, over --skip-bad-rows"):
        texts(path, skip_bad_rows=2)
    assert texts(path, skip_bad_rows=3) == ["p0", "p1", "p2"]
    assert all(f"left out {path}, line {line}: " in caplog.text for line in (2, 3, 4))
    assert len(list(read_candidates(str(path), DataConfig(skip_bad_rows=3)))) == 3


def quoted_rows(count):
    return [f'"Let a, b\nbe {i}",{i},"x"' for i in range(count)]


def test_a_stray_quote_stops_the_file_until_its_row_may_be_skipped(tmp_path, caplog):
    rows = quoted_rows(120)
    rows[2] = rows[2].replace("Let a", 'Let "a"')
    (path := tmp_path / "a.csv").write_text("\n".join(["problem,answer,note", *rows]))
    with pytest.raises(InputError, match=r"line 6: a quote opens.*--skip-bad-rows"):
        texts(path)
    assert texts(path, skip_bad_rows=1) == [f"Let a, b\nbe {i}" for i in range(120) if i != 2]
    assert "left out" in caplog.text and "line 6: a quote opens" in caplog.text


def test_a_closing_quote_that_fits_in_one_place_is_put_there(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text('problem,answer,note\n"Let a, b\nbe 1,"x, y",n\nq,2,n\n')
    assert posed(read_problems(path)) == [("Let a, b\nbe 1", "x, y"), ("q", "2")]
    path.write_text('problem,answer\n"p,1\nq,"2"\n')  # one row of two lines, or two rows
    with pytest.raises(InputError, match="line 2: a quote opens"):
        texts(path)


def test_rows_that_an_open_quote_swallows_count_as_bad(tmp_path):
    rows = [f"p{i},{i}" for i in range(300)]
    rows[290] = '"' + rows[290]
    (path := tmp_path / "a.csv").write_text("\n".join(["problem,answer", *rows]))
    for settings in {}, {"skip_bad_rows": 9}:
        with pytest.raises(InputError, match=r"line 292: .* by line 301"):
            texts(path, **settings)
    assert len(texts(path, skip_bad_rows=10)) == 290


@given(st.data())
def test_no_piece_of_a_broken_row_becomes_a_problem(tmp_path_factory, data):
    body = "\n".join(quoted_rows(12))
    # Without its opening quote, a cell of two lines is two valid rows.
    at = data.draw(st.sampled_from([found.start() for found in re.finditer('"(?!Let)', body)]))
    path = tmp_path_factory.getbasetemp() / "stray.csv"
    path.write_text(f"problem,answer,note\n{body[:at]}{body[at + 1 :]}")
    found = posed(read_problems(path, DataConfig(skip_bad_rows=9)))
    assert len(found) >= 10
    assert set(found) <= {(f"Let a, b\nbe {i}", str(i)) for i in range(12)}


PUBLISHED = {  # problems, and the notices that name a row
    "aime25.jsonl": (30, []),
    "aqua.jsonl": (254, []),
    "college_math.jsonl": (2808, []),
    "gaokao2023en.jsonl": (385, ["no verdicts: 2 (", "line 168, line 193)"]),
    "imo_answerbench.csv": (400, []),
    "mawps.jsonl": (1981, []),  # the rest are exact repeats
    "minerva.json": (272, []),
    "olympiadbench.jsonl": (675, []),
    "sat_math.jsonl": (32, []),
    "svamp.jsonl": (1000, []),
    "theoremqa.json": (747, ["keeps them): 53 ("]),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_files_need_no_flag(shared_data, caplog, name):
    count, notices = PUBLISHED[name]
    problems = list(read_problems(shared_data / "benchmarks" / f"{name}.gz"))
    assert len(problems) == count and all(notice in caplog.text for notice in notices)
    assert sum(problem.reference is None for problem in problems) == 2 * name.startswith("gaokao")
    for problem in problems:
        assert problem.extra.get("Body", "").strip() in problem.text
        if "options" in problem.extra:
            assert f"\n({problem.reference}) " in problem.text and "\n(D) " in problem.text


@pytest.mark.parametrize(
    "row",
    [
        {"question": ASKED, "mcq_options": VALUES, "answer": "B"},
        {"inputs": ASKED, "multiple_choice_targets": VALUES, "targets": ["12"]},
        {"question": ASKED, "answers": VALUES, "label": 1},
        {"question": ASKED, "answerA": 7, "answerB": 12, "answerC": 34, "answer_value": "B"},
        {"question": {"stem": ASKED, "choices": VALUES}, "answerKey": "B"},
        {
            "question_stem": ASKED,
            "options": [{"id": k, "text": v} for k, v in zip("abc", VALUES, strict=True)],
            "correct_options": ["b"],
        },
    ],
)
def test_options_under_other_names(read, row):
    settings = {"option_reference": "index-from-0"} if "label" in row else {}
    assert posed(read(row, **settings)) == [CHOICE]


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        ({"story": "Tom has 3."}, "Tom has 3.\n\nWhy?"),
        ({"paragraphs": [{"order": 1, "text": "One."}, {"text": "Two."}]}, "One.\nTwo.\n\nWhy?"),
        (
            {"table": {"header": ["a", "b"], "rows": [[1, 2], [3, 4]]}},
            "a | b\n1 | 2\n3 | 4\n\nWhy?",
        ),
        ({"sub_questions": ["(1) Who?", "(2) When?"]}, "Why?\n\n(1) Who?\n(2) When?"),
    ],
)
def test_context_in_other_shapes(read, columns, text):
    assert posed(read({"question": "Why?", "answer": "3"} | columns)) == [(text, "3")]


def test_signs_of_a_column_that_was_not_joined_get_a_warning(tmp_path, caplog):
    def warnings(*rows):
        caplog.clear()
        write_rows(tmp_path / "in.jsonl", rows)
        list(read_problems(tmp_path / "in.jsonl"))
        return "".join(one.message for one in caplog.records if one.levelname == "WARNING")

    rows = [{"setting": f"Tom has {n}.", "question": "Twice?", "answer": 2 * n} for n in (1, 2)]
    assert "--context-column" in warnings(*rows)
    rows = [{"question": f"{n}?", "picks": VALUES, "answer": "B"} for n in (1, 2)]
    assert "--options-column" in warnings(*rows)
    assert not warnings({"question": CHOICE[0], "answer": "B"}, {"question": "Who?", "answer": "7"})
