"""Places in S3 and Google Cloud Storage, with the methods of `Path` that readers and writers use.

Keys come from the environment, as each store's own client finds them.
"""

import io
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlencode

from winnow.errors import InputError

# One slash is enough, since pathlib folds two into one. A `?` that starts no option is a glob's.
_URL = re.compile(r"(s3|gs):/+(.*?)/*(?:\?(\w+=.*))?", re.S)
_FILE_URL = re.compile(r"file:(?://(?:localhost)?)?(/(?!/|.*%00).*)", re.S)
_S3_KEYWORDS = {"endpoint_override", "scheme", "region", "tls_ca_file_path"}
_REQUEST_BYTES = 4 << 20


@dataclass(frozen=True)
class Url:
    scheme: str
    path: PurePosixPath  # the bucket, then the key
    options: str  # Arrow's, with the endpoint wherever it was named

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str) -> "Url":
        return replace(self, path=self.path / name)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def suffix(self) -> str:
        return self.path.suffix if self.path.parts[1:] else ""

    @property
    def parent(self) -> "Url":
        return replace(self, path=self.path.parent)

    @property
    def parents(self) -> list["Url"]:
        return [replace(self, path=path) for path in self.path.parents[:-1]]

    def with_name(self, name: str) -> "Url":
        if not self.parents:  # what lies beside a bucket is another, and perhaps a stranger's
            raise InputError(f"{self} is a whole bucket: name a place in it")
        return replace(self, path=self.path.with_name(name))

    def resolve(self) -> "Url":
        return self

    def as_uri(self) -> str:
        return f"{self}?{self.options}".removesuffix("?")

    def exists(self) -> bool:
        return self._kind() != "NotFound"

    def is_file(self) -> bool:
        return self._kind() == "File"

    def is_dir(self) -> bool:
        return self._kind() == "Directory"

    def is_symlink(self) -> bool:
        return False

    def open(self, _mode: Literal["rb"]) -> io.BufferedReader:
        return io.BufferedReader(self._store().open_input_file(str(self.path)), _REQUEST_BYTES)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def unlink(self, missing_ok: bool = True) -> None:
        with suppress(FileNotFoundError):
            self._store().delete_file(str(self.path))

    def upload(self, file: Path) -> None:
        """Arrow's `copy_files` would not report a failure."""
        from pyarrow import memory_map

        def send() -> None:
            whole = memory_map(str(file)).read_buffer()
            store = self._store(is_large=len(whole) > _REQUEST_BYTES)
            with store.open_output_stream(str(self.path), compression=None) as out:
                out.write(whole)

        # Out of Ctrl-C's reach, since a stream that is broken off is stored as if it were whole.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(send).result()

    def glob(self, pattern: str) -> list["Url"]:
        from fsspec.implementations.arrow import ArrowFSWrapper

        store = ArrowFSWrapper(self._store(), skip_instance_cache=True)
        found = store.glob(str(self.path / pattern))
        return [replace(self, path=PurePosixPath(path)) for path in found]

    def sizes(self) -> dict[str, int]:
        from pyarrow.fs import FileSelector

        under = FileSelector(str(self.path), allow_not_found=True, recursive=True)
        files = (one for one in self._store().get_file_info(under) if one.is_file)
        return {one.path.removeprefix(f"{self.path}/"): one.size for one in files}

    def _kind(self) -> str:
        return str(self._store().get_file_info(str(self.path)).type.name)

    def _store(self, *, is_large: bool = False) -> Any:
        return _file_system(f"{self.scheme}://{self.path.parts[0]}", self.options, is_large)


Place = Path | Url
Named = Place | str | os.PathLike[str]


def place_of(given: Named) -> Place:
    """A file:// URL gives a path, as a plain name does."""
    if isinstance(given, Url):
        return given
    name = os.fspath(given)
    if local := _FILE_URL.fullmatch(name):
        return Path(unquote(local[1]))
    if not (url := _URL.fullmatch(name)):
        if other := re.match(r"\w+://|(s3|gs|file):", name):
            raise InputError(f"{other[0]}...: a URL must start with s3://, gs:// or file:///")
        return Path(os.path.expanduser(name))  # noqa: PTH111 (Path raises at an unknown user)
    scheme, path, query = url.groups()
    if not re.match(r"(anonymous@)?\w[\w.-]*(/|\Z)", path):  # not shown, as it may hold a key
        raise InputError(
            f"write such a URL as {scheme}://BUCKET/PATH. Keys go in the environment, as in "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    options = {"retry_limit_seconds": "20"} if scheme == "gs" else {}  # and not 15 minutes
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if scheme == "s3" and endpoint:
        options["endpoint_override"] = endpoint
    options |= parse_qsl(re.sub(r":/+", "://", query or ""))
    return Url(scheme, PurePosixPath(path), urlencode(sorted(options.items())))


def plain_name(given: Named) -> str:
    """A URL less its options, a file:// URL's path, and any other name as it was given."""
    return str(place_of(given) if re.match(r"(s3|gs|file):/", str(given)) else given)


@cache
def _file_system(bucket: str, options: str, is_large: bool) -> Any:
    """A large upload must open at once: if a delayed opening fails, an empty object is stored."""
    from pyarrow import ArrowInvalid
    from pyarrow.fs import FileSystem, S3FileSystem

    # Only a machine at Amazon that has no keys needs to ask the cloud's metadata address.
    if "endpoint_override=" in options or "AWS_ACCESS_KEY_ID" in os.environ:
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    try:
        store = FileSystem.from_uri(f"{bucket}?{options}")[0]
    except ArrowInvalid as error:
        raise InputError(f"{bucket}: {error}") from None
    given = dict(parse_qsl(options))
    if isinstance(store, S3FileSystem) and given.keys() <= _S3_KEYWORDS:
        # Made from a URL, it would try a silent server 30 times, which takes minutes.
        return S3FileSystem(**{"region": store.region} | given, allow_delayed_open=not is_large)
    return store


def move(file: Path, to: Place) -> None:
    if isinstance(to, Url):
        to.upload(file)
    else:
        to.parent.mkdir(parents=True, exist_ok=True)
        file.replace(to)


def sizes_under(folder: Place) -> dict[str, int]:
    """The size of each file at any depth, by its path within the folder."""
    if isinstance(folder, Url):
        return folder.sizes()
    return {name: about.st_size for name, about in stats_under(folder).items()}


def stats_under(folder: Path) -> dict[str, os.stat_result]:
    found = {}
    for parent, _, names in os.walk(folder, onerror=_unless_missing, followlinks=True):
        for path in (f"{parent}/{name}" for name in names):
            with suppress(FileNotFoundError):  # deleted since it was listed
                found[path.removeprefix(f"{folder}/")] = os.stat(path)  # noqa: PTH116
    return found


def _unless_missing(error: OSError) -> None:
    """A folder that cannot be read must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error
