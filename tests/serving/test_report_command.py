import gzip
import json

import numpy as np
import openpyxl
import pytest

from report_runs import noisy_scores, random_pools, write_run
from winnow.store import Run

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


def test_stored_rewards_give_the_files_own_figures_but_for_its_wrong_flags(
    cli, shared_data, tmp_path
):
    source = shared_data / "candidates/math_qwen_n8_rm.jsonl.gz"
    cli("score", source, "--score-column", "pred_score", "--out", tmp_path, "--in-process")
    with gzip.open(source, "rt", encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    flags = np.array([row["score"] for row in rows])
    picks = range(100), np.array([row["pred_score"] for row in rows])[..., 0].argmax(axis=1)
    assert (flags.mean(), flags[picks].mean()) == pytest.approx((0.91, 0.94))

    flags[3] = True  # "4:30 p.m.", which the file held against "4:30p.."
    flags[72, 7] = True  # 10000, against 10{,}000
    flags[[25, 45, 48], [1, 5, 3]] = False  # undecided, as they trail off into gibberish
    verdicts = Run(tmp_path).table("checks")["verdict"].to_pylist()
    assert [verdict == "correct" for verdict in verdicts] == flags.ravel().tolist()
    points = json.loads(cli("report", tmp_path, "--json").stdout)["runs"][0]["accuracy"]
    found = {(point["method"]["rule"], point["n"]): point["accuracy"]["value"] for point in points}
    assert found["pass", 1] == pytest.approx(flags.mean())
    assert found["best_of_n", 8] == pytest.approx(flags[picks].mean())
