"""Work and memory grow no faster than the job. Calls and bytes are counted, and never time."""

import subprocess
import sys
import weakref
from hashlib import blake2b

import pyarrow.parquet as pq
import pytest

import scripted
import winnow
from winnow.answers import parallel
from winnow.config.checking import CheckConfig
from winnow.data import candidates, read_candidates, write_rows
from winnow.data.batching import twice
from winnow.ingest.imports import open_source
from winnow.ingest.merge import merge
from winnow.records import Candidate, Group, Problem
from winnow.selection import rules
from winnow.store import RunWriter, view
from winnow.store.index import Index

TRACE = "Wait, let me check that again. " * 2300  # 70 kB


@pytest.fixture
def calls(monkeypatch):
    """Gives a list that fills with the arguments of each call of a function."""

    def watch(owner, name):
        made, function = [], getattr(owner, name)

        def watched(*arguments, **keywords):
            made.append(arguments)
            return function(*arguments, **keywords)

        monkeypatch.setattr(owner, name, watched)
        return made

    return watch


def imported(folder, numbers, text="a"):
    rows = ({"id": n, "problem": f"p{n}", "answer": 1, "response": text} for n in numbers)
    write_rows(source := folder.with_suffix(".jsonl"), rows)
    return open_source(source, folder)


@pytest.mark.parametrize("sureness", [1, 0.99])
def test_a_close_vote_is_weighed_less_than_once_a_sample(tmp_path, calls, sureness):
    def sample(key):
        return Candidate(*key, f"\\boxed{{{key[1] % 2}}}", "stop", 20)

    weighed = calls(rules, "_chance_of_upset")
    summary, _ = scripted.job(tmp_path / "run", 1, sample, 64, n=1024, until_agree=sureness)
    winnow.export(tmp_path / "run", tmp_path / "sft.jsonl")
    assert summary.candidates == 1024
    assert len(set(weighed)) < 2 * 1024 and len(weighed) < 8 * 1024


def test_a_merge_indexes_its_run_as_often_for_many_shards_as_for_few(tmp_path, calls):
    shards, indexed = [imported(tmp_path / f"s{n}", [n]) for n in range(6)], []
    made = calls(Index, "__init__")
    for some in shards[:2], shards:
        for _ in "first", "again":
            made.clear()
            merge(some, tmp_path / f"merged-{len(some)}")
            indexed.append(len(made) - len(some))
    assert indexed[:2] == indexed[2:]


def test_an_export_reads_in_as_many_steps_for_ten_times_the_problems(tmp_path, calls):
    steps = []
    for count in 200, 2000:
        run = imported(tmp_path / f"run{count}", range(count))
        takes, reads = calls(view.TableView, "take"), calls(view, "_read_parquet")
        assert winnow.export(run, tmp_path / "all.jsonl", format="candidates").rows == count
        steps.append((len(takes), len(reads)))
    (few_takes, few_reads), (takes, reads) = steps
    assert takes < few_takes + 20 and reads <= 2 * few_reads


def test_an_import_holds_long_traces_by_their_bytes(tmp_path, calls, monkeypatch):
    monkeypatch.setattr(candidates, "_LOOK_AHEAD_CHARACTERS", 10 * len(TRACE))
    write_rows(path := tmp_path / "a.jsonl", [{"problem": "p", "response": TRACE}] * 150)
    looked = calls(candidates.ScoreColumns, "of")
    sizes = [len(one.candidates) for one in read_candidates(str(path))]
    assert len(looked[0][0]) <= 10
    assert sum(sizes) == 150 and max(sizes) * len(TRACE) < 5 << 20


def test_checking_a_file_reads_ahead_by_bytes():
    groups = iter([Group(Problem("p", "p", "1"), [TRACE + "\\boxed{1}"])] * 600)
    assert next(parallel.check_stream(groups, CheckConfig(), workers=1))[0].correct
    assert (600 - len(list(groups))) * len(TRACE) < 16 << 20


def test_a_row_that_both_readers_have_had_is_let_go():
    ahead, behind = twice({number} for number in range(4))
    first = weakref.ref(next(ahead))
    assert next(ahead) == {1} and next(behind) is first()
    assert first() is None
    assert list(behind) == [{1}, {2}, {3}] and list(ahead) == [{2}, {3}]


TABLE = """
import sys, pyarrow, winnow
table = winnow.Run(sys.argv[1]).table("candidates")
print(table.nbytes, pyarrow.default_memory_pool().max_memory())
"""


def test_a_table_of_long_traces_is_held_once_and_exported_in_pieces(tmp_path):
    with RunWriter(tmp_path / "run") as writer:
        writer.add_problems([Problem(str(n), "p") for n in range(16)])
        for index in range(64):  # so that reading has to put every row in another place
            writer.add_candidates([Candidate(str(n), index, TRACE) for n in range(16)])
    printed = subprocess.check_output([sys.executable, "-c", TABLE, tmp_path / "run"])
    size, peak = map(int, printed.split())
    assert 70e6 < size <= peak < 1.5 * size
    winnow.export(tmp_path / "run", tmp_path / "all.parquet", format="candidates")
    assert pq.read_metadata(tmp_path / "all.parquet").num_row_groups >= size // (17 << 20)


def test_a_solution_hash_is_blind_to_exactly_the_white_space_of_split():
    text = "".join(map(chr, range(sys.maxunicode + 1)))
    bare = "".join(text.split()).encode(errors="replace")
    assert Candidate("p", 0, text).solution_hash == blake2b(bare, digest_size=8).hexdigest()
