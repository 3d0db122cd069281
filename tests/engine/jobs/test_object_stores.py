"""Real commands against a real S3 server on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import scripted
import seaweed
import winnow
from winnow import urls
from winnow.atomic import replace_text
from winnow.data import read_rows, source_identity, write_rows
from winnow.errors import InputError
from winnow.store import Run, RunWriter
from winnow.store.mirror import lease, uploading, writable
from winnow.store.mirror.snapshot import Snapshot
from winnow.urls import place_of, sizes_under
from winnow_serving.cli.main import cli as commands

PROBLEMS = [{"id": f"p{n}", "problem": f"What is {n} modulo 3?", "answer": n % 3} for n in range(9)]
SETTINGS = {"model": scripted.MODEL, "in_process": True}
# The real command, which uploads and renews its lease more often.
HASTY = """
from winnow.store.mirror import lease, uploading
from winnow_serving.cli.main import main
lease.RENEW_SECONDS, uploading.PUSH_SECONDS = 0.2, {}
main()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS: `weed` on PATH")
    server = seaweed.Seaweed(tmp_path_factory.mktemp("seaweed"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        server.start()
        yield server
        server.stop()


@pytest.fixture(autouse=True)
def on_a_new_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.glob("*:"))  # a URL that was taken for a folder's name


@pytest.fixture
def url(server, tmp_path):
    if server.process.poll() is not None:  # an earlier test has killed it
        server.start()
    url = f"s3://{seaweed.BUCKET}/{tmp_path.name}"
    write_rows(f"{url}/problems.jsonl", PROBLEMS)
    return url


def command(*arguments):
    done = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture
def start(url):
    """Starts the same job each time, which draws 50 samples a second."""
    started = []

    def start(n, every=0.2):
        arguments = ["run", f"{url}/problems.jsonl", "--out", "run", "--mirror", f"{url}/run"]
        arguments += ["--model", scripted.MODEL, "--in-process", "-n", str(n)]
        process = subprocess.Popen(
            [sys.executable, "-c", HASTY.format(every), *arguments],
            env=os.environ | {"SCRIPTED_SECONDS": "0.02"},
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def mirrored(url):
    return scripted.keys(f"{url}/run") if Snapshot.load(place_of(f"{url}/run")).version else []


def test_a_job_that_is_killed_and_loses_its_disk_resumes_from_the_mirror(url, start, tmp_path):
    process = start(20)
    scripted.wait_for(lambda: len(mirrored(url)) >= 20, process)
    process.kill()
    process.wait()
    uploaded = Run(f"{url}/run").table("candidates").to_pylist()
    assert 20 <= len(uploaded) <= len(scripted.keys("run")) < 180
    shutil.rmtree("run")
    shutil.rmtree("cache")

    process = start(20)
    assert process.wait() == 0, process.stderr.read()
    assert scripted.keys("run") == mirrored(url) == scripted.all_keys(9, 20)
    assert scripted.keys("run", "checks") == scripted.all_keys(9, 20)
    # The first segment is the one that was fetched, so none of its samples was drawn again.
    assert pq.read_metadata("run/candidates/00000001.parquet").num_rows == len(uploaded)
    for path in (path for path in tmp_path.rglob("*") if path.is_file()):
        assert seaweed.SECRET.encode() not in path.read_bytes()
    assert all(name.endswith(".parquet") for name in sizes_under(place_of(f"{url}/run/checks")))


def test_a_reader_never_sees_a_snapshot_or_a_lease_half_replaced(url, monkeypatch):
    monkeypatch.setattr(uploading, "PUSH_SECONDS", 0)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.01)
    with writable("run", mirror := f"{url}/run") as folder, RunWriter(folder) as writer:
        counts = [0]
        for problem in scripted.problems(10):
            writer.add_problems([problem])
            while not Snapshot.load(place_of(mirror)).version:
                pass
            counts.append(len(Run(mirror).table("problems")))
    assert counts == sorted(counts)
    assert len(Run(mirror).table("problems")) == 10


def test_sigterm_uploads_all_that_was_drawn(url, start):
    process = start(1000, every=600)
    scripted.wait_for_candidates("run", 5, process)
    assert not mirrored(url)
    process.terminate()
    assert process.wait() == 143
    assert mirrored(url) == scripted.keys("run")


def test_commands_write_and_read_a_run_at_a_url(url, server, monkeypatch):
    for name in "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3":
        monkeypatch.setenv(name, "http://127.0.0.1:1")  # the URL's own option wins
    named = f"{url}/{{}}?endpoint_override={server.endpoint}".format
    run, problems = named("run"), named("problems.jsonl")
    command("run", problems, "--out", run, "--model", scripted.MODEL, "--in-process", "-n", 3)
    shutil.rmtree("cache")
    command("judge", run, "--judge-model", scripted.MODEL, "--in-process")
    command("correct", run, "--drop", "p0")
    shutil.rmtree("cache")

    rows = json.loads(command("status", run, "--json"))["rows"]
    assert (rows["candidates"], rows["judgments"]) == (24, 24)
    assert Run(run).manifest.sources[0]["name"] == f"{url}/problems.jsonl"
    command("report", run, "--out", named("report.json"), "--out", named("report.xlsx"))
    assert json.loads(place_of(named("report.json")).read_bytes())["runs"][0]["run"] == "run"
    command("merge", run, "--out", named("merged"))
    command("export", named("merged"), "--format", "candidates", "--out", named("all.jsonl.gz"))
    assert len(list(read_rows(named("all.jsonl.gz")))) == 24
    command("generate", "--count", 3, "--out", named("made.parquet"))
    columns = "--response-column", "solution", "--out", named("checked.csv")
    command("check", named("made.parquet"), *columns)
    assert [row.values["verdict"] for row in read_rows(named("checked.csv"))] == ["correct"] * 3
    for out in problems, named("run/manifest.json"), named("run/candidates/more.parquet"):
        with pytest.raises(InputError, match=r"is a (source|part) of the run"):
            winnow.export(run, out)


def test_a_folder_of_several_runs_resumes_from_a_url(url):
    def table():
        benchmark = f"mine={url}/problems.jsonl"
        return winnow.evaluate(out=f"{url}/table", benchmark=benchmark, **SETTINGS).rows

    first = table()
    [run] = {
        name.partition("/")[0]
        for name in sizes_under(place_of(f"{url}/table"))
        if "/checks/" in name
    }
    shutil.rmtree("cache")
    assert table() == first
    assert len(Run(f"{url}/table/{run}").manifest.sessions) == 1
    assert place_of(f"{url}/table/table.md").is_file()


def test_a_model_writes_new_problems_to_a_url(url):
    flags = "--model", scripted.MODEL, "--in-process", "-n", 1, "--out", f"{url}/new.jsonl"
    said = command("generate", "--from", f"{url}/problems.jsonl", *flags)
    assert f"every reply is in {url}/new.jsonl.run" in said
    new = [{"problem": row.values["problem"]} for row in read_rows(f"{url}/new.jsonl")]
    assert len(new) == len(scripted.keys(f"{url}/new.jsonl.run"))
    write_rows("held.jsonl", new[:1])
    command("generate", "--from", f"{url}/problems.jsonl", "--exclude", "held.jsonl", *flags)
    assert place_of(f"{url}/new.jsonl.matches.csv").is_file()


def test_a_run_that_another_tool_uploaded_is_read_and_not_overwritten(url):
    run = winnow.run(PROBLEMS, out="plain", n=2, **SETTINGS)
    for name in sizes_under(run.path):
        place_of(f"{url}/plain/{name}").upload(run.path / name)
    assert scripted.keys(f"{url}/plain") == scripted.all_keys(9, 2)
    with pytest.raises(InputError, match="is not a mirror"):
        winnow.run(PROBLEMS, out="new", mirror=f"{url}/plain", **SETTINGS)
    with pytest.raises(InputError, match=f"{url}/typo is not a run"):
        Run(f"{url}/typo")
    with pytest.raises(InputError, match="is not a run"):
        winnow.correct(f"{url}/typo", drop=["p0"])
    assert not sizes_under(place_of(f"{url}/typo"))


def test_an_export_to_a_url_replaces_only_its_own_files(url):
    run = winnow.run(PROBLEMS, out="run", n=6, **SETTINGS)
    write_rows(f"{url}/tests/held-out.csv", PROBLEMS[:2])
    out, every = place_of(f"{url}/sft"), {"format": "candidates"}
    winnow.export(run, str(out), shard_size=0.002, **every)
    assert len(sizes_under(out / "data")) > 1
    replace_text(out / "data/mine.txt", "mine")
    done = winnow.export(run, str(out), exclude=[f"{url}/tests/*.csv"])
    assert set(sizes_under(out / "data")) == {"mine.txt", "train-00000-of-00001.parquet"}
    kinds = [row.values["kind"] for row in read_rows(f"{url}/sft.matches.csv")]
    assert done.excluded == kinds.count("copy") == 2
    assert len(list(read_rows(f"{out}/data/*.parquet"))) == done.rows > 0

    replace_text(out / "README.md", "my own card")
    for place in out, f"{url}/tests":
        with pytest.raises(InputError, match=r"was changed|holds other files"):
            winnow.export(run, str(place))
    assert (out / "README.md").read_bytes() == b"my own card"


def test_sources_at_a_url_read_as_they_do_on_disk(url):
    for name, rows in {
        "10.jsonl": PROBLEMS[:2],
        "2.parquet": PROBLEMS[2:4],
        "deep/a b%20.csv.gz": PROBLEMS[4:6],
        "deep/book.xlsx": PROBLEMS[6:],
        ".hidden.jsonl": PROBLEMS,
    }.items():
        write_rows(f"set/{name}", rows)
        place_of(f"{url}/set/{name}").upload(Path("set", name))
    for source in "set", "set/", "set/*", "set/**/*.gz", "set/?.*", "set/deep/book.xlsx#Sheet1":
        here, there = list(read_rows(source)), list(read_rows(f"{url}/{source}"))
        assert [(row.values, f"{url}/{row.where}") for row in here] == [
            (row.values, row.where) for row in there
        ]
        identities = map(source_identity, [source, f"{url}/{source}"])
        assert len({identity["fingerprint"] for identity in identities}) == 1
    for source, message in ("none.csv", "no such file"), ("*.tsv", "no file matches"):
        with pytest.raises(InputError, match=message):
            list(read_rows(f"{url}/{source}"))


def test_a_refused_upload_is_an_error(url, cli):
    environment = os.environ | {"AWS_ACCESS_KEY_ID": seaweed.READER_ID}
    done = cli("generate", "--count", 1, "--out", f"{url}/made.jsonl", code=1, env=environment)
    assert done.stderr.count("\n") == 1
    assert not place_of(f"{url}/made.jsonl").exists()


def test_ctrl_c_in_an_upload_leaves_no_half_object(url, monkeypatch):
    def open_output_stream(*arguments, **keywords):
        stream = store.open_output_stream(*arguments, **keywords)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return stream

    def interrupting(*_, **__):
        time.sleep(0.05)  # until the main thread waits
        return SimpleNamespace(open_output_stream=open_output_stream)

    store = (place := place_of(f"{url}/problems.jsonl"))._store()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(urls, "_file_system", interrupting)
        replace_text(place, "new")
    assert place.read_bytes() == b"new"


def test_a_large_upload_that_cannot_begin_stores_no_empty_object(url):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            methods.append(self.command)
            self.send_error(403)

        do_PUT = do_POST

    methods = []
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        place = place_of(f"{url}/big?endpoint_override=http://127.0.0.1:{server.server_port}")
        try:
            with pytest.raises(OSError, match="initiating"):
                replace_text(place, "x" * (11 << 20))
        finally:
            server.shutdown()
    assert methods == ["POST"]


def test_a_file_url_is_a_path(tmp_path):
    url = (tmp_path / "a b").as_uri()
    command("generate", "--count", 4, "--out", f"{url}/made.jsonl")
    flags = "--model", scripted.MODEL, "--in-process", "-n", 2
    command("run", f"{url}/made.jsonl", "--out", f"{url}/run", *flags)
    command("export", f"{url}/run", "--format", "candidates", "--out", f"{url}/all")
    assert len(scripted.keys("a b/run")) == len(list(read_rows("a b/all/data"))) == 8
    assert not list(tmp_path.rglob(".winnow-sync"))


@pytest.mark.parametrize(
    "url",
    [
        *("s3://id:se/cret@bucket/x.csv", "az://id:secret@x/y.csv", "s3://", "s3://./b/x.csv"),
        *("s3:bucket/x.csv", "file:x.csv", "file:///%00.csv"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused_without_showing_its_keys(url):
    with pytest.raises(InputError, match="s3://") as error:
        write_rows(url, PROBLEMS)
    assert "cret" not in str(error.value)


def test_a_job_goes_on_while_the_store_hangs_and_after_it_dies(url, start, server):
    def goes_on():
        scripted.wait_for_candidates("run", len(scripted.keys("run")) + 30, process)

    process = start(1000)
    scripted.wait_for(lambda: mirrored(url), process)
    server.process.send_signal(signal.SIGSTOP)
    goes_on()
    server.process.send_signal(signal.SIGCONT)
    drawn = len(scripted.keys("run"))
    scripted.wait_for(lambda: len(mirrored(url)) > drawn, process)
    server.stop()
    assert any("and the job goes on" in line for line in process.stderr)
    goes_on()
