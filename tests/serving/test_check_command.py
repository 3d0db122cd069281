import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from api_server import ApiServer, prompt_of
from winnow_serving.cli.check import command

ROWS = [
    {"id": 1, "answer": "0.5", "response": r"So \boxed{\frac12}.", "note": {"kept": ["好"]}},
    {"id": 2, "answer": "3", "response": "It is 4.", "note": None},
    {"id": 3, "answer": "3", "response": "We begin by", "note": None},
    {"id": 4, "answer": None, "response": "#### 3", "note": None},
    {"id": 5, "answer": "3", "response": None, "note": None},
]
VERDICTS = ["correct", "incorrect", "no_answer", "undecided", "no_answer"]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_row_keeps_its_columns_and_gains_a_verdict(cli, tmp_path):
    out = tmp_path / "out.jsonl"
    done = cli("check", write(tmp_path / "in.jsonl", ROWS), "--out", out, "--json")
    rows = read(out)
    assert [{name: row[name] for name in ROWS[0]} for row in rows] == ROWS
    assert [row["verdict"] for row in rows] == VERDICTS
    assert (rows[0]["extracted_answer"], rows[0]["reason"]) == (r"\frac12", "same value")
    assert json.loads(done.stdout) == {
        "rows": 5, "responses": 5, "correct": 1, "incorrect": 1, "no_answer": 2, "undecided": 1,
        "failures": 0,
    }  # fmt: skip


def test_the_problem_is_shown_to_the_checker(cli, tmp_path):
    problem = "What is 4 * 7?\n(A) 21\n(B) 28"
    asked = [{"question": problem}, {"prompt": [{"role": "user", "content": problem}]}, {}]
    rows = [{**columns, "answer": "B", "response": "#### 28"} for columns in asked]
    cli("check", write(tmp_path / "in.jsonl", rows), "--out", tmp_path / "out.jsonl")
    verdicts = [row["verdict"] for row in read(tmp_path / "out.jsonl")]
    assert verdicts == ["correct", "correct", "undecided"]


def test_options_an_encoding_and_a_bad_row_are_handled_as_in_a_job(cli, tmp_path):
    text = "pytanie,choices,answer,response\nIle to pięć?,4;5,1,\\boxed{5}\na,b,c,d,e\n"
    (tmp_path / "a.csv").write_bytes(text.encode("cp1250"))
    flags = "--encoding", "cp1250", "--skip-bad-rows", 1, "--option-reference", "index-from-0"
    done = cli("check", tmp_path / "a.csv", *flags, "--out", tmp_path / "b.jsonl")
    row = json.loads((tmp_path / "b.jsonl").read_text())
    assert (row["pytanie"], row["verdict"]) == ("Ile to pięć?", "correct")
    assert "line 3: 5 cells" in done.stderr


def test_lists_of_responses_get_lists_of_verdicts(cli, tmp_path):
    lists = [["#### 2", "#### 3"], ["#### 2"], []]
    rows = [{"answer": "2", "completions": responses} for responses in lists]
    cli("check", write(tmp_path / "in.jsonl", rows), "--out", tmp_path / "out.parquet")
    verdicts = pq.read_table(tmp_path / "out.parquet")["verdict"].to_pylist()
    assert verdicts == [["correct", "incorrect"], ["correct"], []]


def test_flags_and_named_columns(cli, tmp_path):
    (tmp_path / "in.csv").write_text("want,got\n007,It is 7.\n007,#### 7\n")
    names = ("--reference-column", "want", "--response-column", "got")
    done = cli("check", tmp_path / "in.csv", *names, "--strict", "--out", tmp_path / "out.jsonl")
    rows = read(tmp_path / "out.jsonl")
    assert [(r["want"], r["verdict"]) for r in rows] == [("007", "no_answer"), ("007", "correct")]
    assert "2 responses in 2 rows" in done.stdout


def test_a_response_at_the_length_limit_needs_a_marker(cli, tmp_path):
    reasons = "stop", "length", "MAX_TOKENS", "abort"
    rows = [{"answer": "4", "response": "It is 4.", "finish_reason": r} for r in reasons]
    counts = json.loads(cli("check", write(tmp_path / "in.jsonl", rows), "--json").stdout)
    assert (counts["correct"], counts["no_answer"]) == (1, 3)


def test_workers_keep_the_order(cli, tmp_path):
    rows = [{"answer": str(n), "response": f"#### {n + n % 2}"} for n in range(4000)]
    path = write(tmp_path / "in.jsonl", rows)
    cli("check", path, "--out", out := tmp_path / "out.jsonl", "--workers", 2)
    assert [(row["answer"], row["verdict"] == "correct") for row in read(out)] == [
        (str(n), n % 2 == 0) for n in range(4000)
    ]


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (None, [], "in.jsonl"),
        ("", [], "in.jsonl"),
        ('{"answer": "1", "response": "1"}\n{"answer": \n', [], "2"),
        ('{"response": "1"}\n', [], "--reference-column"),
        ('{"answer": "1"}\n', [], "--response-column"),
        ('{"answer": "1", "response": "1"}\n', ["--reference-column", "gold"], "gold"),
        ('{"answer": "1", "response": "1"}\n', ["--check-timeout", "0"], "check-timeout"),
        ('{"answer": "1", "response": "1"}\n', ["--checker", "absent:f"], "absent"),
    ],
)
def test_bad_input_is_named_and_leaves_the_output_alone(cli, tmp_path, text, flags, cause):
    if text is not None:
        (tmp_path / "in.jsonl").write_text(text)
    (tmp_path / "out.jsonl").write_text("earlier\n")
    done = cli("check", "in.jsonl", "--out", "out.jsonl", *flags, code=None, cwd=tmp_path)
    assert done.returncode
    assert cause in done.stderr
    assert (tmp_path / "out.jsonl").read_text() == "earlier\n"
    assert {path.name for path in tmp_path.iterdir()} <= {"in.jsonl", "out.jsonl"}


def test_the_users_module_checks_and_its_failure_is_reported(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def divides(reference, response, problem):\n"
        "    print('noise')\n"
        "    return problem.extra['n'] % int(response) == 0\n"
    )
    write(tmp_path / "in.jsonl", [{"n": 12, "response": text} for text in ("4", "5", "x")])
    flags = ("--checker", "mine:divides", "--check-timeout", 60, "--out", "out.jsonl", "--json")
    done = cli("check", "in.jsonl", *flags, code=None, cwd=tmp_path)
    rows = read(tmp_path / "out.jsonl")
    assert [row["verdict"] for row in rows] == ["correct", "incorrect", "undecided"]
    assert "ValueError" in rows[2]["reason"]
    assert json.loads(done.stdout)["failures"] == 1
    assert done.returncode


def test_checking_imports_neither_torch_nor_ray(tmp_path):
    script = (
        "import atexit, sys, winnow.rewards\n"
        "from winnow_serving.cli.main import main\n"
        "atexit.register(lambda: print({'torch', 'ray', 'transformers'} & set(sys.modules)))\n"
        "main()"
    )
    path = write(tmp_path / "in.jsonl", ROWS)
    command = [sys.executable, "-c", script, "check", path, "--out", tmp_path / "out.jsonl"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "set()"


def test_a_verifier_settles_each_distinct_answer_once_wherever_it_stands(tmp_path, caplog):
    def check(*flags):
        done = CliRunner().invoke(command, list(map(str, flags)), standalone_mode=False)
        assert done.return_value == 3, done.exception
        return json.loads(done.stdout)

    def rule(body):
        return {"50/7": "[[yes]]", "7.141": "[[no]]"}.get(prompt_of(body).split()[0], "Hm.")

    answers = [["50/7", "7.14"], ["7.141"], [r"\frac{50}{7}", "7.142"]]
    rows = [{"answer": "7.14", "responses": [f"#### {a}" for a in some]} for some in answers]
    with ApiServer(rule) as server:
        flags = ["--verifier-model=v", f"--verifier-base-url={server.url}", "--json"]
        flags += ["--verifier-prompt={response} {reference}", "--out", out := tmp_path / "o.jsonl"]
        summary = check(write(tmp_path / "in.jsonl", rows * 200), *flags)
        assert len(server.arrivals) == 4  # an unreadable reply is asked for twice
        assert [(row["verdict"], row["decided_by"]) for row in read(out)] == [
            (["correct", "correct"], ["model", "rules"]),
            (["incorrect"], ["model"]),
            (["correct", "undecided"], ["model", "rules"]),
        ] * 200
        assert (summary["decided_by"], summary["failures"]) == ({"rules": 400, "model": 600}, 200)
        check(tmp_path / "in.jsonl", *flags, "--verifier-max-total-tokens=1")
    assert "stopped at" in caplog.text and len(read(out)) == 600
