"""The real command on a private Ray, with things going wrong around it."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
import uuid

import psutil
import pytest

import scripted
from scripted import MODEL, all_keys, keys, rows, wait_for_candidates
from winnow.store import Run, RunWriter


def write_problems(folder, count):
    path = folder / "problems.jsonl"
    lines = (
        {"id": p.id, "problem": p.text, "answer": p.reference} for p in scripted.problems(count)
    )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.fixture
def env(tmp_path):
    """Marks a test's processes, and gives them a home of their own."""
    (tmp_path / "home").mkdir()
    own = {"HOME": str(tmp_path / "home"), "TEST_MARK": uuid.uuid4().hex}
    return os.environ | own | {"OMP_NUM_THREADS": "1"}


def start(env, *arguments, **keywords):
    command = [sys.executable, "-m", "winnow_serving.cli", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=env, start_new_session=True, **pipes | keywords)


def marked(env):
    found = []
    for process in psutil.process_iter():
        try:
            if process.environ().get("TEST_MARK") == env["TEST_MARK"]:
                found.append(process)
        except psutil.Error:
            pass
    return found


def assert_nothing_is_left(env):
    deadline = time.monotonic() + 30  # Ray's own would stay for a minute
    while marked(env) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert [process.cmdline() for process in marked(env)] == []


def test_a_job_resumes_after_sigkill(tmp_path, cli, env, tiny_model):
    out, model = tmp_path / "run", tiny_model()
    command = ["run", write_problems(tmp_path, 40), "--model", model, "--critic", model, "-n", 4]
    command += ["--max-tokens", 48, "--max-num-seqs", 2, "--out", out]
    job = start(env, *command)
    wait_for_candidates(out, 8, job)
    everyone = psutil.Process(job.pid).children(recursive=True)
    assert set(everyone) <= set(marked(env))
    peers = {c.raddr.ip for p in marked(env) for c in connections(p) if c.raddr}
    listening = {c.laddr.ip for p in marked(env) for c in connections(p) if c.status == "LISTEN"}
    job.kill()
    job.communicate()
    assert_nothing_is_left(env)
    assert {address.removeprefix("::ffff:") for address in peers | listening} <= {
        "127.0.0.1",
        "::1",
    }
    assert not (tmp_path / "home" / ".ray").exists()

    tables = "candidates", "checks", "scores"
    before = {table: rows(out, table) for table in tables}
    assert len(before["candidates"]) < 160
    assert "interrupted" in cli("status", out, code=3).stdout
    summary = json.loads(cli(*command, "--json", env=env).stdout)
    assert (summary["candidates"], summary["complete"]) == (160, True)
    for table in tables:
        assert keys(out, table) == all_keys(40, 4)
        assert rows(out, table)[: len(before[table])] == before[table]
    assert not list(out.glob("*/*.arrow"))
    assert_nothing_is_left(env)


def test_a_large_job_starts_ray_early_and_its_workers_have_the_real_home(tmp_path, cli, env):
    (tmp_path / "mine.py").write_text(
        "import os\ndef at_home(reference, response):\n"
        f"    return os.environ['HOME'] == {env['HOME']!r}\n"
    )
    problems = write_problems(tmp_path, 5000)
    problems.write_text(problems.read_text().replace("}\n", "}" + " " * 900 + "\n"))  # over 4 MB
    RunWriter(tmp_path / "run").close()  # so that it resumes, and Ray starts before the reading
    command = ["run", problems, "--model", MODEL, "--out", tmp_path / "run"]
    done = cli(*command, "--checker", f"{tmp_path}/mine.py:at_home", "--json", env=env)
    assert json.loads(done.stdout)["pass_at_1"] == 1
    assert keys(tmp_path / "run") == all_keys(5000, 1)
    assert_nothing_is_left(env)


def connections(process):
    try:
        return process.net_connections("inet")
    except psutil.Error:
        return []


def heed_ctrl_c():
    """A shell's background job, which pytest may be, passes on a SIGINT that is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize(("sign", "code"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_stops_the_job_and_keeps_its_work(tmp_path, cli, env, sign, code):
    out = tmp_path / "run"
    command = ["run", write_problems(tmp_path, 500), "--model", MODEL, "--out", out]
    job = start(env | {"SCRIPTED_SECONDS": "0.2"}, *command, preexec_fn=heed_ctrl_c)
    wait_for_candidates(out, 2, job)
    assert "one writer at a time" in cli(*command, code=2, env=env).stderr
    assert json.loads(cli("status", out, "--json", code=3).stdout)["state"] == "running"
    before = rows(out)
    os.killpg(job.pid, sign)  # as a terminal or a batch system does
    errors = job.communicate()[1]
    assert job.returncode == code and "Traceback" not in errors and "lost" not in errors, errors
    assert rows(out)[: len(before)] == before
    assert_nothing_is_left(env)


def test_a_full_disk_is_a_clear_stop(tmp_path, cli, env):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    out = tmp_path / "run"
    command = ["run", write_problems(tmp_path, 20), "--model", MODEL, "-n", 5, "--in-process"]
    done = cli(*command, "--out", out, code=1, env=env, preexec_fn=small_files)
    assert f"cannot write to {out}" in done.stderr
    before = rows(out)
    assert 0 < len(before) < 100
    cli(*command, "--out", out, env=env)
    assert keys(out) == keys(out, "checks") == all_keys(20, 5)
    assert rows(out)[: len(before)] == before


@pytest.mark.parametrize("harm", ["torn", "corrupt"])
def test_a_harmed_segment_is_redrawn_and_no_label_is_inherited(tmp_path, monkeypatch, harm):
    with monkeypatch.context() as patch:  # leave the segments, as a killed job does
        patch.setattr(RunWriter, "__exit__", lambda self, *_: self.close(seal=False))
        scripted.job(tmp_path, 10, n=8)
    segment = next(tmp_path.glob("candidates/*.arrow"))
    data = segment.read_bytes()
    middle = len(data) // 2
    rest = bytes([data[middle] ^ 1]) + data[middle + 1 :] if harm == "corrupt" else b""
    segment.write_bytes(data[:middle] + rest)

    scripted.job(tmp_path, 10, lambda key: scripted.Candidate(*key, "no idea", tokens=2), n=8)
    run = Run(tmp_path)
    assert keys(tmp_path) == all_keys(10, 8)
    texts, verdicts = run.table("candidates")["text"], run.table("checks")["verdict"]
    redrawn = [text == "no idea" for text in texts.to_pylist()]
    assert 0 < sum(redrawn) < 80
    assert redrawn == [verdict == "no_answer" for verdict in verdicts.to_pylist()]
