import numpy as np
import openpyxl

from winnow.data.xlsx import Sheet, write_workbook


def test_text_stays_text(tmp_path):
    texts = ["=1+1", "{=SUM(A1)}", "025", "http://localhost/", "@x", "代数", "<r>&<t></r>"]
    write_workbook(tmp_path / "a.xlsx", [Sheet("s", ["=A1"], [[text] for text in texts])])
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx")["s"]["A"]
    assert [cell.value for cell in cells] == ["=A1", *texts]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_numbers_gaps_and_names(tmp_path):
    row = [np.int64(3), 1 / 3, None, float("nan"), np.True_, "x" * 40_000]
    sheets = [Sheet(name, "abcdef", [row], {"b": "0.0%"}, ["a note"]) for name in "st"]
    write_workbook(tmp_path / "new" / "a.xlsx", sheets)
    book = openpyxl.load_workbook(tmp_path / "new" / "a.xlsx")
    assert book.sheetnames == ["s", "t"]
    *values, long, rest = (cell.value for cell in book.active[2])
    assert values == [3, 1 / 3, None, None, True]
    assert long + rest == row[-1]
    assert book.active["B2"].number_format == "0.0%"
    assert book.active["A4"].value == "a note"
