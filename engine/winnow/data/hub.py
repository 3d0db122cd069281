"""Data sets on the Hugging Face Hub. It is contacted only for an hf:// source, or an upload."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from winnow.data.formats.arrow import batch_rows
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
    """A folder's card and shards, in place of the data set's own. Returns its address."""
    from huggingface_hub import HfApi

    api = HfApi()
    try:
        made = api.create_repo(name, repo_type="dataset", private=not public, exist_ok=True)
        api.upload_folder(
            repo_id=made.repo_id,
            repo_type="dataset",
            folder_path=folder.expanduser(),
            allow_patterns=["README.md", "data/*.parquet"],
            delete_patterns=["data/*.parquet"],
            commit_message="Export with winnow",
        )
    except Exception as error:  # the client passes on the errors of every library below it
        cause = " ".join(str(error).split())
        raise WinnowError(
            f"{folder} is written, but its upload to {name} failed: {cause}"
        ) from None
    return str(made)
