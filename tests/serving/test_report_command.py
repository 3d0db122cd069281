import json

import openpyxl
import pytest

from report_runs import noisy_scores, random_pools, write_run

NAME = "=[red]<b>rm</b>"


def test_every_form_holds_the_same_figures(cli, tmp_path):
    pools = random_pools(40, 4)
    scorers = {NAME: noisy_scores(pools, 3), "other": noisy_scores(pools, 1, seed=1)}
    runs = [write_run(tmp_path / "a", pools, scorers=scorers), write_run(tmp_path / "b", pools)]
    outs = [f"--out={tmp_path}/new/report.{suffix}" for suffix in ("html", "xlsx", "json")]
    printed = cli("report", *runs, "--by", "level", *outs).stdout
    report = json.loads((tmp_path / "new/report.json").read_text())
    assert report == json.loads(cli("report", *runs, "--by", "level", "--json").stdout)

    first = report["runs"][0]
    share = sum(pool.count("right") for pool in pools) / 160
    assert first["accuracy"][0]["accuracy"]["value"] == pytest.approx(share)
    page = (tmp_path / "new/report.html").read_text()
    for text in printed, page:
        assert f"{100 * share:.1f}" in text
        assert f"{first['agreement'][0]['kendall']:.3f}" in text
        assert report["comparisons"][0]["sentence"] in text
        assert "By level" in text
    assert first["findings"][0]["sentence"] in printed
    assert "<b>" not in page
    assert "http" not in page.replace("http-equiv", "")

    book = openpyxl.load_workbook(tmp_path / "new/report.xlsx")
    header, *rows = book["Accuracy"].values
    assert dict(zip(header, rows[0], strict=True))["value"] == pytest.approx(share)
    assert (book["Scorers"]["B2"].value, book["Scorers"]["B2"].data_type) == (NAME, "s")
    assert {"Comparison", "Splits", "Agreement", "Calibration", "Counts"} < set(book.sheetnames)


def test_bad_input_is_one_line(cli, tmp_path):
    assert "is not a run" in cli("report", tmp_path, code=2).stderr
    assert ".html, .xlsx" in cli("report", tmp_path, "--out", "report.pdf", code=2).stderr
