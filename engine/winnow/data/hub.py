"""Data sets on the Hugging Face Hub. It is contacted only for an hf:// source, or an upload."""

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from winnow.data.formats.arrow import batch_rows
from winnow.data.owned import LIST, OwnedFiles, file_hash, not_ours
from winnow.data.row import Row
from winnow.errors import InputError, WinnowError

# One slash is enough, since pathlib folds two into one.
_SOURCE = re.compile(
    r"hf:/+(?:datasets/)?(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[\w.-]+))?"
    r"(?:/(?P<subset>[^:]+))?(?::(?P<split>.+))?"
)


def is_named(source: str) -> bool:
    return source.startswith("hf:/")


def read_rows(source: str) -> Iterator[Row]:
    parts = _SOURCE.fullmatch(source)
    if not parts:
        raise InputError(f"{source}: write a Hub data set as hf://OWNER/NAME[/SUBSET][:SPLIT]")
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")  # else datasets pings Amazon S3
    try:
        import datasets
    except ImportError:
        raise InputError(f"{source}: Hub data sets need `pip install 'winnow[hub]'`") from None
    try:
        loaded = datasets.load_dataset(
            parts["repo"], parts["subset"], split=parts["split"], revision=parts["revision"]
        )
    except Exception as error:  # datasets passes on the errors of every library below it
        raise InputError(f"{source}: {' '.join(str(error).split())}") from None
    if parts["split"] is None:
        if len(loaded) > 1:
            raise InputError(f"{source} has the splits {', '.join(loaded)}: add one, as in :test")
        (loaded,) = loaded.values()
    yield from batch_rows(loaded.with_format("arrow").iter(batch_size=256), source)


def upload(folder: Path, name: str, *, public: bool) -> str:
    """An export's files, in place of those of an earlier upload. Returns the data set's address."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    api, folder = HfApi(), folder.expanduser()
    files = [*OwnedFiles(folder).hashes, LIST]
    try:
        made = api.create_repo(name, repo_type="dataset", private=not public, exist_ok=True)
        changes: list[Any] = [CommitOperationAdd(file, folder / file) for file in files]
        earlier = _uploaded_earlier(api, made.repo_id, files)
        changes += [CommitOperationDelete(file) for file in earlier if file not in files]
        api.create_commit(
            made.repo_id, changes, commit_message="Export with winnow", repo_type="dataset"
        )
    except Exception as error:  # the client passes on the errors of every library below it
        cause = " ".join(str(error).split())
        raise WinnowError(
            f"{folder} is written, but its upload to {name} failed: {cause}"
        ) from None
    return str(made)


def _uploaded_earlier(api: Any, repo: str, new: Collection[str]) -> list[str]:
    """The data set's files that are as winnow uploaded them. Any other must not be in `new`."""
    tree = api.list_repo_tree(repo, recursive=True, repo_type="dataset")
    held = {entry.path: entry for entry in tree if hasattr(entry, "blob_id")}  # not the folders
    with tempfile.TemporaryDirectory() as scratch:

        def download(file: str) -> Path:
            return Path(api.hf_hub_download(repo, file, repo_type="dataset", cache_dir=scratch))

        listed = OwnedFiles(download(LIST).parent).hashes if LIST in held else {}
        ours = []
        for file in listed.keys() & held.keys():
            large = held[file].lfs
            if (large.sha256 if large else file_hash(download(file))) in listed[file]:
                ours.append(file)
    for file in new:
        if file in held and file != LIST and file not in ours:
            raise not_ours(f"its {file}")
    return sorted(ours)
