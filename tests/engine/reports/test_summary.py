"""One name means one figure in the closing summary, the report and the viewer."""

import random

import pytest

from report_runs import RIGHT, random_pools, write_run
from winnow.config.reports import ReportConfig
from winnow.reports.build import build_report
from winnow.reports.summary import summarise
from winnow.reports.tables import headline
from winnow.store import Run


def report_of(run):
    return build_report([run], ReportConfig()).runs[0]


def test_one_problem_with_many_candidates_does_not_set_n(tmp_path):
    pools = [["a"] * 7 + [RIGHT], *[[RIGHT]] * 4, *[["a"]] * 5]
    summary = summarise(Run(write_run(tmp_path, pools)))
    assert (summary.n, summary.pass_at_1) == (1, pytest.approx(4.125 / 10))
    assert list(headline(report_of(tmp_path))) == ["pass@1"]  # the viewer opens with these


@pytest.mark.parametrize("seed", range(4))
def test_uneven_problems_get_the_reports_figures(tmp_path, seed):
    rng = random.Random(seed)
    pools = [pool[: rng.randint(1, 12)] for pool in random_pools(15, 12, seed=seed)]
    scores = [[rng.choice([1, 2, 3]) for _ in pool] for pool in pools]
    summary = summarise(Run(write_run(tmp_path, pools, scorers={"s": scores})))
    points = {(p.method.rule, p.n): p.accuracy.value for p in report_of(tmp_path).accuracy}
    n = max(n for _, n in points)
    assert summary.n == n < max(map(len, pools))
    assert [summary.pass_at_1, summary.pass_at_n, summary.vote, summary.best_of_n] == pytest.approx(
        [points["pass", 1], points["pass", n], points["vote", n], points["best_of_n", n]]
    )


def test_an_adaptive_run_gets_the_reports_pass_at_1(tmp_path):
    write_run(tmp_path, random_pools(20, 8), job={"n": 8, "until_correct": 3})
    summary, first = summarise(Run(tmp_path)), report_of(tmp_path).accuracy[0]
    assert (first.method.rule, first.n) == ("pass", 1)
    assert summary.pass_at_1 == pytest.approx(first.accuracy.value)
    assert summary.pass_at_n is None
