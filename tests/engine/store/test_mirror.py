"""A mirror's rules, on a folder. tests/engine/jobs/test_object_stores.py has real jobs and S3."""

import json
import logging
import random
import shutil
import threading
from pathlib import Path

import pytest

from run_files import assert_reads_without_winnow, tables
from winnow.errors import InputError, WinnowError
from winnow.records import Candidate, Check, Problem
from winnow.store import Run, RunWriter, Status, journal
from winnow.store.mirror import lease, local, opening, readable, uploading, writable
from winnow.store.mirror.snapshot import Snapshot
from winnow.urls import sizes_under


@pytest.fixture(autouse=True)
def pushes(monkeypatch, tmp_path):
    """Each writer's periodic upload, for the test to call."""
    found = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(uploading, "PUSH_SECONDS", 0)
    monkeypatch.setattr(uploading, "repeating", lambda push, _: found.append(push) or list)
    return found


@pytest.fixture
def mirror(tmp_path):
    return tmp_path / "mirror"


def add(writer, *names, text="4"):
    samples = [Candidate(name, 0, text) for name in names]
    writer.manifest.checker = "v1"
    writer.save_manifest()
    writer.add_problems([Problem(name, f"{name}?", "4") for name in names])
    writer.add_candidates(samples)
    writer.add_labels("check", "v1", [(one.subject, Check("correct")) for one in samples])


def job(out, mirror, *names):
    with writable(out, mirror) as folder, RunWriter(folder) as writer:
        add(writer, *names)


def held(run):
    """Every row in the files, so that a doubled one shows."""
    return Run(run).view("candidates").read(["problem_id"])[0].to_pylist()


def contents(folder):
    names = local.LocalCopy(folder, folder).listing()
    return {name: (folder / name).read_bytes() for name in names}


class Breaker:
    """Makes the store fail from its nth change on, which may or may not be carried out."""

    def __init__(self, monkeypatch, mirror):
        self.left, self.lands = None, False
        for name in "replace", "unlink":
            monkeypatch.setattr(Path, name, self._breaking(getattr(Path, name), mirror))

    def _breaking(self, change, mirror):
        def broken(path, *arguments, **keywords):
            is_draft = not arguments and path.name.endswith("winnow-part")
            exempt = is_draft or "leases" in path.parts or mirror not in path.parents
            if self.left is None or exempt:
                return change(path, *arguments, **keywords)
            self.left -= 1
            if self.left >= 0:
                return change(path, *arguments, **keywords)
            if self.left == -1 and self.lands:
                change(path, *arguments, **keywords)
            raise OSError("the store is down")

        return broken


@pytest.mark.parametrize("seed", range(3))
def test_wherever_an_upload_breaks_off_the_mirror_is_the_folder_at_some_upload(
    seed, tmp_path, mirror, pushes, monkeypatch
):
    rng, out, breaker = random.Random(seed), tmp_path / "run", Breaker(monkeypatch, mirror)
    monkeypatch.setattr(journal, "_SEGMENT_BYTES", 6000)
    monkeypatch.setattr(uploading, "_OPEN_FILES", 4)
    with writable(out, mirror), RunWriter(out) as writer:
        add(writer, "first")
        pushes[0]()
        names, last = ["first"], contents(out)
        for step in range(25):
            match rng.choice(["add", "add", "add", "replace", "drop", "spend"]):
                case "add":
                    names.append(f"p{step}")
                    add(writer, names[-1], text="4" * rng.choice([1, 3000]))
                case "replace":
                    writer.replace_candidates([Candidate(rng.choice(names), 0, f"{step}")])
                case "drop" if names[1:]:
                    writer.drop_problems([names.pop(rng.randrange(len(names)))])
                case _:
                    (out / "spend").mkdir(exist_ok=True)
                    with (out / "spend" / "judge.jsonl").open("a") as ledger:
                        ledger.write(f"\n{step}")
            writer._journal._await_sealing()
            breaker.left, breaker.lands = rng.choice([None, *range(8)]), rng.random() < 0.5
            pushes[0]()
            is_whole, breaker.left = breaker.left is None or breaker.left >= 0, None
            found = contents(readable(mirror))
            assert found == contents(out) or (found == last and not is_whole)
            last = found
    assert {name: (mirror / name).read_bytes() for name in contents(out)} == contents(out)
    assert len(sizes_under(mirror)) == len(contents(out)) + 2  # a lease and a snapshot
    assert_reads_without_winnow(mirror)


def test_uploads_and_fetches_beside_a_writer_that_seals_and_compacts_see_valid_runs(
    tmp_path, mirror, pushes, monkeypatch
):
    monkeypatch.setattr(journal, "_SEGMENT_BYTES", 6000)
    with writable(tmp_path / "run", mirror) as out, RunWriter(out) as writer:
        add(writer, "0")
        pushes[0]()
        stop = lease.repeating(pushes[0], 0.001)

        def work():
            for number in range(1, 22):
                add(writer, str(number))
                writer.replace_candidates([Candidate(str(number), 0, "again")])
                if number % 10 == 0:
                    writer._compact()

        (thread := threading.Thread(target=work)).start()
        counts = []
        while thread.is_alive():
            ids = Run(mirror).table("candidates")["problem_id"].to_pylist()
            assert ids == list(map(str, range(len(ids))))
            counts.append(len(ids))
        stop()
    assert counts == sorted(counts)
    assert tables(mirror) == tables(out)


def test_a_slow_job_uploads_each_byte_of_an_open_segment_few_times(tmp_path, mirror, pushes):
    sent = {}
    with writable(tmp_path / "run", mirror) as out, RunWriter(out) as writer:
        for number in range(32):
            add(writer, str(number), text="think " * 11_000)
            pushes[0]()
            pieces = Snapshot.load(mirror).files["candidates/00000001.arrow"]
            sent |= {piece: piece.size for piece in pieces}
            assert len(pieces) <= 6
        assert len(held(mirror)) == 32
        assert sum(sent.values()) < 4 * (out / "candidates/00000001.arrow").stat().st_size


def test_a_second_writer_is_refused_and_a_reader_sees_the_first_running(
    tmp_path, mirror, pushes, monkeypatch
):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.5)
    with writable(tmp_path / "one", mirror) as out, RunWriter(out) as writer:
        add(writer, "a")
        writer.save_status(Status())
        pushes[0]()
        with pytest.raises(InputError, match=r"mirror is being written by process \d+ on"):
            job(tmp_path / "two", mirror, "b")
        with pytest.raises(InputError, match="one is being written by process"):
            job(tmp_path / "one", mirror, "b")
        assert Run(mirror).status().state == "running"
        add(writer, "c")
    assert held(mirror) == ["a", "c"]
    assert Run(mirror).status().state == "interrupted"


@pytest.fixture
def paused(monkeypatch):
    """No writer renews its lease."""
    monkeypatch.setattr(lease, "repeating", lambda *_: list)


def test_a_superseded_writer_stops_and_what_it_alone_had_is_set_aside(
    tmp_path, mirror, pushes, paused, caplog
):
    with (
        pytest.raises(WinnowError, match="another writer has taken over"),
        writable(tmp_path / "one", mirror) as out,
        RunWriter(out) as writer,
    ):
        add(writer, "a")
        pushes[0]()
        add(writer, "late")
        job(tmp_path / "two", mirror, "b")
        before = {name: (mirror / name).read_bytes() for name in contents(mirror)}
        pushes[0]()
        add(writer, "never")
    assert contents(mirror) == before
    assert held(out) == ["a", "late"]

    with caplog.at_level(logging.WARNING):
        job(out, mirror, "c")
    [aside] = out.glob(".winnow-sync/set-aside-*")
    assert str(aside) in caplog.text
    assert (held(aside), held(out), held(mirror)) == (["a", "late"], [*"abc"], [*"abc"])


@pytest.mark.parametrize("new", [["b"], []])
def test_a_snapshot_that_a_superseded_writer_had_on_its_way_does_not_count(
    new, tmp_path, mirror, pushes, paused, monkeypatch
):
    save = local.LocalCopy.save

    def pausing(*arguments):
        monkeypatch.setattr(local.LocalCopy, "save", save)
        with writable(tmp_path / "two", mirror) as folder:
            if new:
                with RunWriter(folder) as writer:
                    add(writer, *new)
        save(*arguments)

    with pytest.raises(WinnowError, match="taken over"), writable(tmp_path / "one", mirror) as out:
        with RunWriter(out) as writer:
            add(writer, "a")
        pushes[0]()
        with RunWriter(out) as writer:
            add(writer, "late", "later")
        monkeypatch.setattr(local.LocalCopy, "save", pausing)
    assert held(mirror) == ["a", *new]
    assert_reads_without_winnow(mirror)


def test_a_folder_that_is_behind_fetches_only_what_it_lacks(tmp_path, mirror):
    job(one := tmp_path / "one", mirror, "a")
    first = (one / "candidates/00000001.parquet").stat().st_ino
    job(tmp_path / "two", mirror, "b")
    job(one, mirror, "c")
    assert held(one) == held(mirror) == ["a", "b", "c"]
    assert (one / "candidates/00000001.parquet").stat().st_ino == first
    assert not any(one.glob(".winnow-sync/set-aside-*"))


def test_an_old_backup_of_the_folder_does_not_turn_the_mirror_back(tmp_path, mirror):
    job(out := tmp_path / "run", mirror, "a")
    backup = shutil.copytree(out, tmp_path / "backup")
    job(out, mirror, "b")
    job(backup, None, "private")  # a copy has no mirror until it is given one
    assert held(mirror) == ["a", "b"]
    job(backup, mirror, "c")
    assert held(mirror) == ["a", "b", "c"]


def test_later_commands_update_the_mirror_unasked_and_work_without_it(tmp_path, mirror, caplog):
    job(out := tmp_path / "run", None, "a")
    job(out, mirror, "b")
    job(out, None, "c")
    assert held(mirror) == ["a", "b", "c"]
    mirror.rename(tmp_path / "away")
    job(out, None, "d")
    assert "does not update the mirror" in caplog.text
    assert not mirror.exists()
    (tmp_path / "away").rename(mirror)
    job(out, None)
    assert held(mirror) == ["a", "b", "c", "d"]


def test_a_mirror_can_be_written_with_no_folder_and_deleting_it_starts_afresh(tmp_path, mirror):
    job(tmp_path / "run", mirror, "a")
    job(mirror.as_uri(), None, "b")
    assert held(mirror) == ["a", "b"]
    shutil.rmtree(mirror)
    job(tmp_path / "other", mirror, "z")
    assert held(mirror) == ["z"]


def test_places_that_do_not_belong_together_are_refused_and_left_alone(tmp_path, mirror):
    job(tmp_path / "run", mirror, "a")
    job(tmp_path / "other", None, "z")
    (home := tmp_path / "home").mkdir()
    (home / "diary.txt").write_text("private")
    for out, target, message in [
        (tmp_path / "other", mirror, "holds another run than"),
        (tmp_path / "new", home, "holds other files and is not a mirror"),
        (tmp_path / "new", home / "diary.txt", "holds other files and is not a mirror"),
        (home, tmp_path / "fresh", "holds other files and is not a run"),
        (tmp_path / "new", tmp_path / "new/inside", "must not be inside one another"),
        (mirror, tmp_path / "fresh", "is a mirror itself"),
        (tmp_path / "new", "", "--mirror is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            job(out, target, "b")
    assert (held(mirror), held(tmp_path / "other")) == (["a"], ["z"])
    assert list(sizes_under(home)) == ["diary.txt"]
    assert not (tmp_path / "fresh").exists()


@pytest.mark.parametrize("lost", ["*", "[!.]*"])
def test_a_folder_that_is_deleted_in_mid_job_does_not_empty_the_mirror(
    lost, tmp_path, mirror, pushes
):
    job(out := tmp_path / "run", mirror, "a")
    with pytest.raises(WinnowError, match="was deleted"), writable(out, mirror):
        for path in list(out.glob(lost)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    job(out, mirror, "b")
    assert held(mirror) == ["a", "b"]


def test_a_store_that_is_down_at_the_end_is_an_error_that_the_same_command_mends(
    tmp_path, mirror, monkeypatch
):
    job(out := tmp_path / "run", mirror, "a")
    (breaker := Breaker(monkeypatch, mirror)).left = 0
    with pytest.raises(WinnowError, match=r"is not up to date .* same command uploads the rest"):
        job(out, mirror, "b")
    breaker.left = None
    assert held(mirror) == ["a"]
    job(out, mirror)
    assert held(mirror) == ["a", "b"]


def test_a_fetch_that_was_killed_is_finished_and_never_uploaded(tmp_path, mirror, monkeypatch):
    job(tmp_path / "one", mirror, "a")
    moves = iter([local.move] * 3)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="killed"):
        patch.setattr(local, "move", lambda *places: next(moves, killed)(*places))
        job(tmp_path / "two", mirror)
    job(tmp_path / "two", mirror, "b")
    assert held(tmp_path / "two") == held(mirror) == ["a", "b"]


def killed(*_):
    raise RuntimeError("killed")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"PAR1")])
def test_a_damaged_object_is_named_and_the_writer_uploads_it_again(damage, tmp_path, mirror):
    job(out := tmp_path / "run", mirror, "a")
    damage(mirror / "candidates/00000001.parquet")
    with pytest.raises(WinnowError, match=r"cannot fetch .*/candidates/00000001\.parquet: "):
        Run(mirror)
    job(out, mirror)
    assert held(mirror) == ["a"]


def test_any_table_is_carried_and_no_file_of_the_user_is_touched(tmp_path, mirror):
    job(out := tmp_path / "run", mirror, "a")
    (mirror / "sft.jsonl").write_text("mine")
    (out / ".env").write_text("KEY=secret")
    (out / "new/table").mkdir(parents=True)
    (out / "new/table/1.bin").write_text("rows")
    job(out, mirror)
    assert (readable(mirror) / "new/table/1.bin").read_text() == "rows"
    (out / "new/table/1.bin").unlink()
    job(out, mirror)
    assert set(contents(mirror)) - set(contents(out)) == {"sft.jsonl"}
    assert not (mirror / ".env").exists()


def test_only_the_runs_own_stray_segments_are_deleted(tmp_path, mirror):
    job(out := tmp_path / "run", mirror, "a")
    job(tmp_path / "other", mirror / "inner", "z")
    (dated := mirror / "20260101.parquet").write_text("mine")
    (stray := mirror / "candidates/00000009.parquet").write_text("a killed writer's")
    job(out, mirror, "b")
    assert (held(mirror / "inner"), dated.exists(), stray.exists()) == (["z"], True, False)


def test_a_stray_or_damaged_file_of_the_bookkeeping_is_ignored_or_named(tmp_path, mirror):
    job(out := tmp_path / "run", mirror, "a")
    for folder in "leases", "snapshots":
        (mirror / ".winnow-mirror" / folder / "Thumbs.db").write_text("junk")
    job(out, mirror, "b")
    assert held(mirror) == ["a", "b"]
    (out / ".winnow-sync/link.json").write_text("")
    with pytest.raises(InputError, match=r"link\.json is damaged"):
        job(out, None)


def test_a_snapshot_that_names_a_file_outside_the_run_is_refused(tmp_path, mirror):
    job(tmp_path / "run", mirror, "a")
    [path] = mirror.glob(".winnow-mirror/snapshots/*")
    values = json.loads(path.read_text())
    values["files"]["../outside"] = values["files"]["manifest.json"]
    path.write_text(json.dumps(values))
    with pytest.raises(InputError, match=r"damaged: \.\./outside is outside the run"):
        Run(mirror)


def test_a_viewer_follows_a_mirror(tmp_path, mirror, monkeypatch):
    job(out := tmp_path / "run", mirror, "a")
    refreshes = []
    monkeypatch.setattr(opening, "repeating", lambda work, _: refreshes.append(work) or list)
    with opening.following(mirror) as copy:
        job(out, mirror, "b")
        assert held(copy) == ["a"]
        refreshes[0]()
        assert held(copy) == ["a", "b"]
