"""A folder that `datasets` loads and the Hub shows: Parquet shards, and a data card."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from winnow.atomic import replace_text
from winnow.data.owned import OwnedFiles, not_ours
from winnow.data.scratch import naming
from winnow.data.writing import Rows, arrow_batches
from winnow.errors import InputError, WinnowError
from winnow.urls import Named, Place, Url, place_of

if TYPE_CHECKING:
    import pyarrow as pa

CARD, DATA = "README.md", "data"

_DRAFT, _LOCK = ".winnow-draft", ".winnow-lock"


def is_folder(out: Named) -> bool:
    """One with a dot in its name needs a closing slash, unless it is there already."""
    path = place_of(out)
    return path.is_dir() or not path.suffix or str(out).partition("?")[0].endswith("/")


def is_export(folder: Named) -> bool:
    return CARD in OwnedFiles(place_of(folder)).hashes


class Dataset:
    """Its files wait in a hidden folder until all are whole."""

    def __init__(self, path: Place, draft: Path) -> None:
        self.path, self.draft = path, draft
        self.columns: list[str] = []
        self.files: list[str] = []  # their names within the folder
        self._shards: dict[str, list[str]] = {}  # by split

    def write(self, rows: Rows, types: "pa.Schema | None", size: int, by: str | None) -> None:
        """`size` is a shard's, in bytes. `by` is the column that names a row's split, if any."""
        import pyarrow.compute as pc

        with arrow_batches(rows, types) as (schema, batches):
            self.columns = schema.names
            named = (name for t in batches() for name in t[by].unique().to_pylist()) if by else ()
            for split in sorted(set(named), reverse=True) or ["train"]:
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
        names = [f"{DATA}/{path.name}-of-{len(paths):05}.parquet" for path in paths]
        for path, name in zip(paths, names, strict=True):
            path.rename(self.draft / name)
        self._shards[split] = names
        self.files += names

    def add_file(self, name: str, text: str) -> None:
        replace_text(self.draft / name, text)
        self.files.append(name)

    def describe(self, text: str, license: str | None) -> None:
        import yaml

        # By name, so that no file that the user has added is loaded as a part of the data.
        files = [{"split": split, "path": names} for split, names in self._shards.items()]
        about = {"license": license} if license else {}
        header = about | {
            "task_categories": ["text-generation"],
            "tags": ["math", "synthetic", "winnow"],
            "configs": [{"config_name": "default", "data_files": files}],
        }
        self.add_file(CARD, f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n{text}")


def _pieces(batch: "pa.RecordBatch", size: int) -> Iterator["pa.RecordBatch"]:
    """A shard ends only between batches, so none may be larger than a shard."""
    step = max(1, len(batch) * size // max(batch.nbytes, 1))
    return (batch.slice(start, step) for start in range(0, len(batch), step))


@contextmanager
def writing_dataset(out: Named) -> Iterator[Dataset]:
    """The files of an earlier export are replaced, if they are as it wrote them. Others stay."""
    _check_place(path := place_of(out))
    with _drafting(path) as draft:
        (draft / DATA).mkdir(parents=True)
        yield (dataset := Dataset(path, draft))
        OwnedFiles(path).replace_all({name: draft / name for name in dataset.files})


@contextmanager
def _drafting(path: Place) -> Iterator[Path]:
    if isinstance(path, Url):
        with tempfile.TemporaryDirectory(prefix="winnow-") as scratch, naming(scratch):
            yield Path(scratch)
        return
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    try:
        with naming(path), FileLock(path / _LOCK, blocking=False):
            try:
                shutil.rmtree(path / _DRAFT, ignore_errors=True)  # a killed export's
                yield path / _DRAFT
            finally:
                shutil.rmtree(path / _DRAFT, ignore_errors=True)
                (path / _LOCK).unlink(missing_ok=True)
    except Timeout:
        raise WinnowError(f"another export is writing to {path}") from None
    finally:
        if is_new and not any(path.iterdir()):
            path.rmdir()


def _check_place(path: Place) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; a data set needs a folder, or a name such as x.jsonl")
    owned = OwnedFiles(path)
    if not owned.hashes and any(path.glob("[!.]*")):
        raise InputError(f"{path} holds other files, not an export: name a new or empty folder")
    if owned.foreign([CARD]):  # now, and not only once the shards are written
        raise not_ours(path / CARD)
    if (path / DATA).is_file():
        raise not_ours(path / DATA)
