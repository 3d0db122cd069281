import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import subprocess
import sys
import tarfile
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow.config.data import DataConfig
from winnow.config.files import read_text
from winnow.data import read_problems, read_rows, source_identity, write_rows
from winnow.data.cells import structured
from winnow.errors import InputError

CLEAN = [
    ('Say "half", of 5;\nexactly.', "2.5"),
    ("计算 $\\frac{54}{2}$ 的值。", "27"),
    ("What is 1\u20282?", "-1"),
]
ROWS = [{"problem": problem, "answer": answer} for problem, answer in CLEAN]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(delimiter=",", header=("problem", "answer")):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *CLEAN])
    return text.getvalue()


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def zipped(**files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def saved(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def pairs(source, **settings):
    return [(p.text, p.reference) for p in read_problems(source, DataConfig(**settings))]


SAME = {
    "bom.jsonl": LINES.encode("utf-8-sig"),
    "crlf.jsonl": LINES.replace("\n", "\r\n\r\n"),
    "utf16.jsonl": LINES.encode("utf-16"),
    "unmarked.jsonl": LINES.encode("utf-16-be"),
    "gbk.jsonl": LINES.encode("gb18030"),
    "late_utf8.jsonl": "\n" * 300_000 + LINES,
    "joined.jsonl": "".join(map(json.dumps, ROWS)),
    "fenced.jsonl": f"```jsonl\n{LINES}```",
    "array.jsonl": json.dumps(ROWS, indent=2),
    "lines.json": LINES,
    "no_suffix": LINES,
    "wrapped.json": json.dumps({"version": 2, "data": ROWS}),
    "by_id.json": json.dumps(dict(zip("abc", ROWS, strict=True))),
    "columns.json": json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}),
    "pandas.json": json.dumps({key: dict(enumerate(r[key] for r in ROWS)) for key in ROWS[0]}),
    "split.json": json.dumps({"columns": ["problem", "answer"], "data": CLEAN}),
    "a.jsonl.gz": gzip.compress(LINES.encode()),
    "unnamed_gzip.jsonl": gzip.compress(LINES.encode()),
    "a.jsonl.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "a.csv.bz2": bz2.compress(table().encode()),
    "a.csv.xz": lzma.compress(table().encode()),
    "a.zip": zipped(**{"a.csv": table(), "README.md": "notes", "__MACOSX/._a.csv": "\0\5"}),
    "crlf.csv": table().replace("\n", "\r\n").encode("utf-8-sig"),
    "mac.csv": table().replace("\n", "\r"),
    "semicolons.csv": table(";"),
    "hint.csv": "sep=|\n" + table("|"),
    "unicode_text.txt": table("\t").encode("utf-16"),
    "gbk.CSV": table().encode("gb18030"),
    "case.tsv": table("\t", (" Question ", "Final Answer")),
    "title.csv": "Week 3, with answers\nExported:;today\n\n" + table(";") + ";\n\nTotal;28\n",
    "title_is_a_name.csv": "Problem\n" + table(),
    "twice.csv": table() + table(),
    "title.xlsx": workbook(
        Notes=[["Ask Ann"]],
        Week=[
            ["Week 3"],
            [],
            [None, "Problem", "ANSWER"],
            *([None, p, float(a)] for p, a in CLEAN),
        ],
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_have_it_reads_as_the_clean_one(tmp_path, name):
    assert pairs(saved(tmp_path, name, SAME[name])) == CLEAN


HEADER = ["problem", "answer"]
REFUSED = {
    "broken.jsonl": (LINES + '{"problem": "x", "ans', "line 4: not valid JSON"),
    "latex.jsonl": ('{"problem": "\\sqrt{2}"}', "line 1: .* backslash must be doubled"),
    "broken.json": ('[\n{"problem": "a"},\n{"problem": oops}\n]', "line 3: not valid JSON"),
    "open.json": ('[{"problem": "a"},', "ends before its closing"),
    "scalar.jsonl": (LINES + "7", "line 4: a row must be an object"),
    "key.jsonl": ('{"problem": "a", "answer": 1, "answer": 2}', "'answer' is there twice"),
    "half.jsonl": ('{"problem": "a\\ud83d"}', "half a character"),
    "deep.jsonl": ('{"problem": "a", "x": ' + "[" * 64 + "]" * 64 + "}", "nested 64 deep"),
    "deeper.json": ("[" * 100_000, "nested 64 deep"),
    "byte.jsonl": (LINES.encode() + b'{"problem": "\xff"}', "line 4: not UTF-8"),
    "late_gbk.jsonl": (b"\n" * 300_000 + LINES.encode("gb18030"), "line 300002: .*--encoding"),
    "cut.jsonl.gz": (gzip.compress(LINES.encode())[:-20], "cut short"),
    "cut.jsonl.zst": (SAME["a.jsonl.zst"][:-20], "cut short"),
    "cut.parquet": (b"PAR1" + bytes(100), "cut short"),
    "cut.xlsx": (SAME["title.xlsx"][:-200], "cut short"),
    "empty.csv": ("", "no problems"),
    "comma.csv": ("problem,answer\nAdd 1, 2,3\n", "line 2: 3 cells under a header of 2"),
    "short.csv": ("problem,answer\nAdd 1\nand 2,3\n", "line 2: .* before the column 'answer'"),
    "quote.csv": ('problem,answer\n"Add,3\nb,4\n', "line 2: a quote opens"),
    "columns.csv": ("problem,answer,answer\na,1,2\n", "two columns are named 'answer'"),
    "cases.csv": ("problem,Answer,ANSWER\na,1,2\n", "could both be"),
    "decimal.csv": ("problem;answer\na;0,5\n", "line 2: .*--decimal-comma"),
    "date.xlsx": (workbook(A=[HEADER, ["a", datetime.date(2024, 3, 4)]]), "row 2: .* a date"),
    "formula.xlsx": (workbook(A=[HEADER, ["a", "=1+1"]]), "B2 has no stored result"),
    "error.xlsx": (workbook(A=[HEADER, ["a", "#DIV/0!"]]), "spreadsheet error"),
    "sheets.xlsx": (workbook(A=[HEADER, ["a", 1]], B=[HEADER, ["b", 2]]), "xlsx#A"),
    "old.xls": (b"\xd0\xcf\x11\xe0" + bytes(600), "save as .xlsx"),
    "lfs.parquet": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, name):
    content, cause = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        pairs(saved(tmp_path, name, content))


@pytest.mark.parametrize("name", ["long.jsonl.gz", "long.json.gz", "long.csv.gz"])
def test_an_endless_line_is_refused_at_the_limit(tmp_path, name):
    # Ten gigabytes once unpacked: reading to the end would not finish.
    content = (
        gzip.compress(b'{"problem": "' * ("json" in name)) + gzip.compress(b"x" * 10**7) * 1000
    )
    with pytest.raises(InputError, match=r"line 1: .*64,000,000 characters"):
        pairs(saved(tmp_path, name, content))


COMMAS, LISTS = "," * 6_000_000, "[]," * 1_000_000
CROWDED = {
    "commas.csv": (f"problem,answer\n{COMMAS}", "line 2: .*16,384 columns"),
    "header.csv": (COMMAS, "line 1: .*16,384 columns"),
    "lines.csv": ("problem,answer\n" + f'"\n"{COMMAS[:9000]}' * 600, "line 2: .*16,384 columns"),
    "lists.jsonl": (f'{{"problem": "a", "x": [{LISTS}[]]}}', "line 1: .*5,000,000 values"),
    "lists.json": (f'[{{"problem": "a", "x": [{LISTS}[]]}}]', "line 1: .*5,000,000 values"),
    "cells.csv": (
        "problem,a,b\np" + f',"[{LISTS[:1_800_000]}[]]"' * 2,
        "line 2: .*5,000,000 values",
    ),
    "zeros.jsonl": (f'{{"x": [{"0," * 5_000_001}0]}}', "line 1: .*5,000,000 values"),
    "keys.jsonl": (json.dumps(dict.fromkeys(range(20_000))), "line 1: .*16,384 columns"),
}


@pytest.mark.parametrize("name", CROWDED)
def test_a_row_of_millions_of_empty_values_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=CROWDED[name][1]):
        pairs(saved(tmp_path, name, CROWDED[name][0]))


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_commas_and_brackets_inside_text_are_not_values(tmp_path, suffix):
    text = f'\\"\n{COMMAS}\\'
    write_rows(path := tmp_path / f"a.{suffix}", [{"problem": text, "answer": "1"}])
    assert pairs(path) == [(text, "1")]
    for opening in "[", "['a',":  # a cell is not parsed as a list if that is over the limit
        assert structured(cell := f"{opening}{LISTS}[]]") is cell


def test_numbers_keep_their_digits(tmp_path):
    written = ["27.0", '"025"', "1e-7", "123456789012345678901234567890", "0.12345678901234567891"]
    lines = "\n".join(f'{{"problem": "p{i}", "answer": {a}}}' for i, a in enumerate(written))
    references = [reference for _, reference in pairs(saved(tmp_path, "a.jsonl", lines))]
    assert references == ["27", "025", "0.0000001", *written[3:]]
    assert pairs(saved(tmp_path, "a.csv", "problem,answer\n007,0110")) == [("007", "0110")]
    singles = pa.table({"problem": ["a"], "answer": pa.array([0.1], pa.float32())})
    pq.write_table(singles, tmp_path / "a.parquet")
    assert pairs(tmp_path / "a.parquet") == [("a", "0.1")]


def test_a_workbook_gives_what_it_shows_from_the_sheet_named(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(REFUSED["sheets.xlsx"][0]))
    book["B"].append(["c", 0.1 + 0.2])
    book["B"].append(["d", 0.07])
    book["B"]["B4"].number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    assert pairs(f"{tmp_path}/a.xlsx#B") == [("b", "2"), ("c", "0.3"), ("d", "7%")]


LEGACY = {
    "cp1252": "José’s café is at 30°",
    "cp1251": "Сколько будет два плюс два?",
    "cp932": "次の計算をしなさい。",
    "cp949": "다음 식의 값을 구하시오.",
    "big5hkscs": "計算下列各題的結果。",
}


@pytest.mark.parametrize("encoding", LEGACY)
def test_a_legacy_encoding_is_read_with_a_notice(tmp_path, caplog, encoding):
    text = LEGACY[encoding]
    path = saved(tmp_path, "a.csv", f"problem\n{text}".encode(encoding))
    assert pairs(path) == [(text, None)]
    assert encoding in caplog.text and "--encoding" in caplog.text
    assert read_text(f"@{path}") == f"problem\n{text}"


@pytest.mark.parametrize("encoding", ["cp1250", "iso2022_jp_2", "utf-16-le", "utf-8"])
def test_a_named_encoding_holds_inside_folders_and_archives(tmp_path, caplog, encoding):
    text = "Ile wynosi różnica?"
    content = ("\ufeff" * encoding.startswith("utf") + f"problem\n{text}").encode(encoding)
    saved(tmp_path, "in/a.csv.gz", gzip.compress(content))
    saved(tmp_path, "a.zip", zipped(**{"a.csv": content}))
    for source in "in", "a.zip":
        assert pairs(tmp_path / source, encoding=encoding) == [(text, None)]
    assert not caplog.text


def test_a_prompt_in_utf_8_may_go_with_data_in_another_encoding(tmp_path):
    for encoding in "utf-8", "cp1250":
        path = saved(tmp_path, "prompt.txt", "Rozwiąż: {problem}".encode(encoding))
        assert read_text(f"@{path}", "cp1250") == "Rozwiąż: {problem}"


def test_a_wrong_encoding_is_refused(tmp_path):
    path = saved(tmp_path, "a.csv", "problem\ncafé au lait".encode("cp1252"))
    with pytest.raises(InputError, match=r"a\.csv, line 2: not UTF-8"):
        pairs(path, encoding="utf-8")
    for name in "klingon", "zip", "":
        with pytest.raises(InputError, match="--encoding must be"):
            pairs(path, encoding=name)


def test_a_json_array_longer_than_a_block_keeps_its_line_numbers(tmp_path):
    rows = [{"problem": "é" * (i % 7) * 40_000, "n": i / 7} for i in range(20)]
    read = list(read_rows(saved(tmp_path, "a.json", json.dumps(rows, indent=1))))
    assert [row.values for row in read] == rows
    assert read[-1].where.endswith(f"line {2 + 4 * 19}")


def test_folders_and_globs_read_in_natural_order(tmp_path, caplog):
    for name, row in zip(["part2.jsonl", "part10.csv", "z/last.parquet"], ROWS, strict=True):
        write_rows(tmp_path / name, [row])
    saved(tmp_path, "figure.png", b"\x89PNG")
    (tmp_path / "z" / "loop").symlink_to(tmp_path)
    assert pairs(tmp_path) == CLEAN and "figure.png" in caplog.text
    assert pairs(tmp_path / "part*") == CLEAN[:2]
    with pytest.raises(InputError, match="no file matches"):
        pairs(tmp_path / "*.tsv")


def test_a_name_that_could_be_a_hub_data_set_is_not_fetched():
    with pytest.raises(InputError, match=r"no such file or folder.*hf://openai/gsm8k"):
        pairs("openai/gsm8k")


def test_a_hub_source_goes_through_the_datasets_library(tmp_path, monkeypatch):
    # `datasets` takes a folder of the data set's name before it would ask the Hub.
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    write_rows("owner/sums/train.parquet", ROWS[:1])
    write_rows("owner/sums/test.parquet", ROWS[1:])
    assert pairs("hf://owner/sums:test") == CLEAN[1:]
    with pytest.raises(InputError, match="has the splits train, test"):
        pairs("hf://owner/sums")
    with pytest.raises(InputError, match="validation"):
        pairs("hf://owner/sums:validation")
    datasets.Dataset.from_list(ROWS).save_to_disk("saved")
    assert pairs("saved") == CLEAN


AMPS = {
    "amps/khan/7/1.json": json.dumps({"question": "Add $1+2$.", "hints": ["Count", ", so", "$3$"]}),
    "amps/mathematica/algebra/no_steps_flist_relative.txt": "./algebra/roots/1.txt\n",
    "amps/mathematica/algebra/roots/1.txt": "Problem:\nSolve\n$x=2$.\nAnswer:\n$2$\nAnswer:\n$x=2$",
    "amps/mathematica/algebra/sums_w_steps/1.txt": (
        "Problem:\nAdd $2+2$.\nAnswer:\n$\\fbox{$2$}+2 \\\\\n \\fbox{$\n\\begin{array}{ll}\n"
        " \\text{Answer:} &  \\\\\n \\text{} & \\frac{\\fbox{$8$}}{2} \\\\\n\\end{array}\n$}$"
    ),
}


def test_amps_reads_the_same_from_a_folder_and_from_its_archive(tmp_path):
    for name, text in AMPS.items():
        saved(tmp_path, name, text)
    with tarfile.open(tmp_path / "amps.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "amps", "amps")
    problems = list(read_problems(tmp_path / "amps"))
    assert problems == list(read_problems(tmp_path / "amps.tar.gz"))
    assert [(p.text, p.reference, p.extra["kind"]) for p in problems] == [
        ("Add $1+2$.", "3", "7"),
        ("Solve\n$x=2$.", "2", "roots"),
        ("Solve\n$x=2$.", "x=2", "roots"),
        ("Add $2+2$.", "\\frac{8}{2}", "sums_w_steps"),
    ]
    assert problems[0].extra["solution"] == "Count, so $3$"


def test_real_amps_and_math_folders(shared_data):
    khan, mathematica = read_problems(shared_data / "amps")
    assert khan.reference.endswith("$28 + 6 = 34$.")
    assert mathematica.reference == "\\frac{-(2 x-27) (x+6) (x+8)}{2}"
    whole = {problem.id: problem for problem in read_problems(shared_data / "math/test.jsonl.gz")}
    tree = list(read_problems(shared_data / "math/original_layout/MATH"))
    assert len(whole) == 5000 and len(tree) == 14
    assert all(problem == whole[problem.id] for problem in tree)


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\r\x1a\ufeff"), max_size=30)
NESTED = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(
    texts=st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5),
    suffix=st.sampled_from(["jsonl", "jsonl.zst", "json", "csv", "tsv.gz", "parquet"]),
)
def test_text_survives_writing_and_reading(tmp_path_factory, texts, suffix):
    rows = [{"id": f"r{i}", "problem": a, "answer": b} for i, (a, b) in enumerate(texts)]
    path = tmp_path_factory.getbasetemp() / f"round.{suffix}"
    assert write_rows(path, rows) == len(rows)
    assert [row.values for row in read_rows(path)] == rows


@given(value=NESTED, suffix=st.sampled_from(["jsonl", "json"]))
def test_any_value_survives_json(tmp_path_factory, value, suffix):
    path = tmp_path_factory.getbasetemp() / f"nested.{suffix}"
    write_rows(path, [{"value": value}])
    assert [row.values for row in read_rows(path)] == [{"value": value}]


@given(name=st.sampled_from(sorted(SAME)), data=st.data())
def test_a_damaged_file_never_crashes_the_reader(tmp_path_factory, name, data):
    content = SAME[name].encode() if isinstance(SAME[name], str) else SAME[name]
    at = data.draw(st.integers(0, len(content)))
    damaged = content[:at] + data.draw(st.binary(max_size=3)) + content[at + 2 :]
    try:
        assert pairs(saved(tmp_path_factory.getbasetemp(), name, damaged))
    except InputError as error:
        assert name in str(error)


def test_parquet_takes_its_types_from_every_row(tmp_path):
    early, late = {"a": None, "b": 1, "c": 1}, {"a": [1], "b": 0.5, "c": "x", "d": {}}
    write_rows(tmp_path / "a.parquet", [early] * 3000 + [late])
    first, *_, last = pq.read_table(tmp_path / "a.parquet").to_pylist()
    assert first == early | {"c": "1", "d": None} and last == late | {"d": "{}"}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def rows():
        yield ROWS[0]
        raise InputError("stop")

    path = saved(tmp_path, "a.jsonl", LINES)
    with pytest.raises(InputError):
        write_rows(path, rows())
    assert list(tmp_path.iterdir()) == [path] and pairs(path) == CLEAN


def test_identity_follows_the_content_and_not_the_place(tmp_path):
    texts = {"a/x.jsonl": LINES, "b/y.jsonl": LINES, "c/x.jsonl": LINES.replace("27", "28")}
    a, b, c = (source_identity(saved(tmp_path, *one))["fingerprint"] for one in texts.items())
    assert a == b != c


def test_reading_json_lines_from_a_pipe_loads_no_heavy_library():
    script = (
        "import sys; from winnow.data import read_problems;"
        "print(len(list(read_problems('/dev/stdin'))), *sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=LINES.encode())
    count, *modules = output.decode().split()
    assert count == "3" and not {"torch", "pyarrow", "sympy", "openpyxl"} & {*modules}


def test_a_decimal_point_elsewhere_settles_a_comma_between_semicolons(tmp_path):
    path = saved(tmp_path, "a.csv", "problem;answer\na;58,500\nb;0.25\n")
    assert pairs(path) == [("a", "58,500"), ("b", "0.25")]
