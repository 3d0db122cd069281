"""Problems, candidates and `winnow check` read a row in one way, and guess at nothing."""

import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from winnow import verify
from winnow.config.data import DataConfig
from winnow.config.evaluation import BENCHMARKS
from winnow.data import read_candidates, read_problems, worked_solution, write_rows
from winnow.data.benchmarks import check_version, default_source, fingerprint
from winnow.errors import InputError
from winnow.records import Problem
from winnow_serving.cli.main import cli


@pytest.fixture(params=["problems", "candidates"])
def read(request, tmp_path):
    def run(*rows, suffix="jsonl", **settings):
        write_rows(path := tmp_path / f"rows.{suffix}", [row | {"response": "r"} for row in rows])
        if request.param == "problems":
            return list(read_problems(path, DataConfig(**settings)))
        return [one.problem for one in read_candidates(str(path), DataConfig(**settings))]

    return run


def test_a_problem_whose_picture_is_missing_is_left_out(read, caplog):
    rows = [{"question": "How many bars?", "image": "a.png"}, {"question": "1 + 2?", "image": None}]
    assert [problem.text for problem in read(*rows)] == ["1 + 2?"]
    assert "need a picture (--image-column none keeps them): 1" in caplog.text
    assert len(read(*rows, image_column="none")) == 2


@pytest.mark.parametrize(
    ("columns", "accepted"),
    [
        ({"unit": "million dollars"}, ["3.5", "3500000", "3.5 million"]),
        ({"scale": "Thousands"}, ["3.5", "3500"]),
        ({"unit": r"$\times 10^{3}$ kg"}, ["3.5", "3500"]),
        ({"单位": "百万元"}, ["3.5", "3500000", "3.5 million"]),
        ({"unit": "千米"}, ["3.5"]),
        ({"unit": "km"}, ["3.5"]),
    ],
)
def test_a_unit_column_may_hold_a_scale(read, columns, accepted):
    row = {"problem": "How much?", "answer": "3.5"}
    [scaled], [plain] = read(row | columns), read(row)
    answers = ["3.5", "3500", "3500000", "3.5 million", "35"]
    assert [a for a in answers if verify(scaled.reference, f"\\boxed{{{a}}}").correct] == accepted
    assert scaled.id == plain.id


ARGUMENT = "Write n = 2k. Then the square of n is 4k^2, which is even."


@pytest.mark.parametrize(
    ("problem", "solution", "reference"),
    [
        ("Prove that an even square is even.", ARGUMENT, None),
        ("Show that 4 divides n^2.", ARGUMENT + " So \\boxed{4 \\mid n^2}.", None),
        ("求证：偶数的平方是偶数。", ARGUMENT, None),
        ("Why is an even square even?", ARGUMENT + " $\\blacksquare$", None),
        ("Find the least n, and prove that it is least.", "Try each: \\boxed{6}.", "6"),
        ("Find the least n, and prove that it is least.", "6", "6"),
        (
            "How many are left?",
            "She eats two, so the answer is 3.",
            "She eats two, so the answer is 3.",
        ),
    ],
)
def test_a_proof_is_no_reference(read, problem, solution, reference):
    [found] = read({"problem": problem, "solution": solution})
    assert (found.reference, worked_solution(found)) == (reference, solution)
    assert found.id == read({"problem": problem, "answer": solution})[0].id  # as runs stored it


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
@pytest.mark.parametrize("other", ["7", "0.25"])
def test_a_comma_that_may_be_a_decimal_point_stops_a_spreadsheet(read, suffix, other):
    rows = [{"problem": "a", "answer": other}, {"problem": "Halve 1.", "answer": "0,5"}]
    with pytest.raises(InputError, match=r"(line|row) 3: .*'0,5'.*--no-decimal-comma$"):
        read(*rows, suffix=suffix, skip_bad_rows=1)
    assert read(*rows, suffix=suffix, decimal_comma=True)[1].reference == "0.5"


@pytest.mark.parametrize(
    ("problem", "answer"),
    [("How many?", "58,500"), ("Find all n.", "3,7"), ("Give x, y separated by commas.", "0,5")],
)
def test_a_comma_that_the_file_explains_needs_no_flag(read, problem, answer):
    rows = [{"problem": problem, "answer": answer}, {"problem": "b", "answer": "0.25"}]
    assert read(*rows, suffix="csv")[0].reference == answer


def test_the_check_command_reads_references_in_the_same_way(tmp_path):
    rows = [
        {"problem": "How much?", "solution": "3.5", "unit": "million", "response": "3500000"},
        {"problem": "What is 9 + 9?", "solution": ["18", 18], "response": "18"},
    ]
    write_rows(tmp_path / "a.jsonl", rows)
    done = CliRunner().invoke(cli, ["check", str(tmp_path / "a.jsonl"), "--workers=1", "--json"])
    assert json.loads(done.stdout)["correct"] == 2


def test_a_pinned_benchmark_is_fetched_once_and_only_if_it_is_intact(tmp_path, monkeypatch):
    from huggingface_hub import constants

    content, requests = b"problem,answer\np,1\n", []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content)

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    name = "imo-answerbench"
    entry = replace(BENCHMARKS[name], source=f"http://127.0.0.1:{server.server_port}/v2.csv")
    monkeypatch.setitem(BENCHMARKS, name, entry)
    with pytest.raises(InputError, match="not the file that was published"):
        default_source(name)
    monkeypatch.setitem(
        BENCHMARKS, name, replace(entry, sha256=hashlib.sha256(content).hexdigest())
    )
    for _ in range(2):
        assert [problem.text for problem in read_problems(default_source(name))] == ["p"]
    server.shutdown()
    assert len(requests) == 2


def test_a_whole_copy_of_another_version_is_refused(monkeypatch):
    name, problems = "imo-answerbench", [Problem("", "p", "1"), Problem("", "q", "2")]
    entry = replace(BENCHMARKS[name], size=2, fingerprint=fingerprint(problems))
    monkeypatch.setitem(BENCHMARKS, name, entry)
    check_version(name, "copy.csv", problems[::-1])
    with pytest.raises(InputError, match=r"copy\.csv differs from IMO-AnswerBench v2"):
        check_version(name, "copy.csv", [problems[0], Problem("", "q", "3")])
