"""A folder that `datasets` loads and the Hub shows: Parquet shards, and a data card."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from winnow.data.scratch import naming
from winnow.data.writing import Rows, arrow_batches
from winnow.errors import InputError, WinnowError

if TYPE_CHECKING:
    import pyarrow as pa

CARD, DATA = "README.md", "data"

_DRAFT, _LOCK = ".winnow-draft", ".winnow-lock"
_TAG = "winnow"  # in the card, so that a later export knows that it may replace the folder's files


def is_folder(out: str | Path) -> bool:
    """One with a dot in its name needs a closing slash, unless it is there already."""
    path = Path(out).expanduser()
    return path.is_dir() or not path.suffix or os.fspath(out).endswith("/")


def is_export(folder: str | Path) -> bool:
    card = Path(folder) / CARD
    return card.is_file() and f"\n- {_TAG}\n" in card.read_text("utf-8", errors="replace")


class Dataset:
    """Its files wait in a hidden folder until all are whole."""

    def __init__(self, path: Path) -> None:
        self.path, self.draft = path, path / _DRAFT
        self.columns: list[str] = []
        self._splits: list[str] = []

    def write(self, rows: Rows, types: "pa.Schema | None", size: int, by: str | None) -> None:
        """`size` is a shard's, in bytes. `by` is the column that names a row's split, if any."""
        import pyarrow.compute as pc

        with arrow_batches(rows, types) as (schema, batches):
            self.columns = schema.names
            named = (name for t in batches() for name in t[by].unique().to_pylist()) if by else ()
            self._splits = sorted(set(named), reverse=True) or ["train"]
            for split in self._splits:
                own = (t.filter(pc.field(by) == split) if by else t for t in batches())
                self._write_split(split, schema, own, size)

    def _write_split(
        self, split: str, schema: "pa.Schema", batches: Iterable["pa.RecordBatch"], size: int
    ) -> None:
        import pyarrow.parquet as pq

        paths: list[Path] = []
        rest = (piece for batch in batches for piece in _pieces(batch, size))
        batch = next(rest, None)
        while batch or not paths:
            paths.append(self.draft / DATA / f"{split}-{len(paths):05}")
            with paths[-1].open("wb", buffering=0) as file:
                with pq.ParquetWriter(file, schema, compression="zstd") as writer:
                    while batch:
                        writer.write_batch(batch)
                        batch = next(rest, None)
                        if file.tell() >= size:
                            break
                os.fsync(file.fileno())
        for path in paths:
            path.rename(f"{path}-of-{len(paths):05}.parquet")

    def describe(self, text: str, license: str | None) -> None:
        import yaml

        files = [{"split": split, "path": f"{DATA}/{split}-*"} for split in self._splits]
        about = {"license": license} if license else {}
        header = about | {
            "task_categories": ["text-generation"],
            "tags": ["math", "synthetic", _TAG],
            "configs": [{"config_name": "default", "data_files": files}],
        }
        card = f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n{text}"
        (self.draft / CARD).write_text(card, encoding="utf-8", errors="replace")


def _pieces(batch: "pa.RecordBatch", size: int) -> Iterator["pa.RecordBatch"]:
    """A shard ends only between batches, so none may be larger than a shard."""
    step = max(1, len(batch) * size // max(batch.nbytes, 1))
    return (batch.slice(start, step) for start in range(0, len(batch), step))


@contextmanager
def writing_dataset(path: Path) -> Iterator[Dataset]:
    """An earlier export's card and shards are replaced. Other files in the folder stay."""
    path = path.expanduser()
    _check_place(path)
    is_new, dataset = not path.exists(), Dataset(path)
    path.mkdir(parents=True, exist_ok=True)
    try:
        with naming(path), FileLock(path / _LOCK, blocking=False):
            try:
                shutil.rmtree(dataset.draft, ignore_errors=True)  # a killed export's
                (dataset.draft / DATA).mkdir(parents=True)
                yield dataset
                _put_in_place(dataset)
            finally:
                shutil.rmtree(dataset.draft, ignore_errors=True)
                (path / _LOCK).unlink(missing_ok=True)
    except Timeout:
        raise WinnowError(f"another export is writing to {path}") from None
    finally:
        if is_new and not any(path.iterdir()):
            path.rmdir()


def _put_in_place(dataset: Dataset) -> None:
    """A kill in between leaves no shards, and never the old ones under the new card."""
    if (dataset.path / DATA).exists():
        (dataset.path / DATA).rename(dataset.draft / "old")
    (dataset.draft / CARD).replace(dataset.path / CARD)
    (dataset.draft / DATA).rename(dataset.path / DATA)


def _check_place(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; a data set needs a folder, or a name such as x.jsonl")
    if not is_export(path) and any(path.glob("[!.]*")):
        raise InputError(f"{path} holds other files than an export's: name a new or empty folder")
