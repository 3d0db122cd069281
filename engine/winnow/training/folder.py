"""A folder of work that resumes: one writer, and a record of what it was started with."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from winnow.atomic import replace_text
from winnow.errors import InputError
from winnow.store.files import lock
from winnow.store.manifest import differences

_FORMAT = 1


@dataclass
class Record:
    """The folder's JSON file."""

    path: Path
    settings: dict[str, Any]
    results: dict[str, Any]

    def begin(self, settings: dict[str, Any], *, started: bool) -> None:
        """Take `settings`, which must be the earlier ones if work has been done under those."""
        settings = json.loads(json.dumps(settings))
        if started and (changed := differences(self.settings, settings)):
            raise InputError(
                f"{self.path.parent} was made with other settings ({'; '.join(changed)}): "
                "repeat those, or name another --out"
            )
        self.settings = settings
        self.save()

    def save(self) -> None:
        values = {"format": _FORMAT, "settings": self.settings, "results": self.results}
        replace_text(self.path, json.dumps(values, indent=1) + "\n")


@contextmanager
def claimed(path: Path) -> Iterator[Record]:
    """Lock the folder of the record at `path`. One that holds anything else is refused."""
    folder = path.parent
    if not path.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} holds something else: name a new or empty --out")
    folder.mkdir(parents=True, exist_ok=True)
    with lock(folder):
        yield _read(path) if path.exists() else Record(path, {}, {})


def _read(path: Path) -> Record:
    try:
        values = json.loads(path.read_bytes())
        if values["format"] <= _FORMAT:
            return Record(path, dict(values["settings"]), dict(values["results"]))
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged, or not winnow's: {error}") from None
    raise InputError(f"{path} needs a newer winnow")
