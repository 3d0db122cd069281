"""What a run's servers say that they serve, so that no other model's replies get into the run."""

import json
import re
from pathlib import Path

from winnow.atomic import replace_text
from winnow.errors import InputError

_VERSION = re.compile(r"[-@_:](?:\d{4}-\d\d-\d\d|\d{8}|\d{3,4})\Z")


class ServedModel:
    """Listings are compared with listings, and replies with replies, as they name a model apart."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._saved = path, True
        self._listed: dict[str, str] = {}  # by server
        self._replied: str | None = None
        if path and path.exists():
            try:
                stored = json.loads(path.read_bytes())
                self._listed, self._replied = dict(stored["listed"]), stored["replied"]
            except (ValueError, LookupError, TypeError):
                raise InputError(
                    f"{path} is damaged: delete it, and the next job records the served model again"
                ) from None

    def change_in_listing(self, url: str, name: str) -> str | None:
        """Why the job must stop, if it must. Two machines may keep one model in two folders."""
        for server, earlier in self._listed.items():
            if earlier != name and (server == url or _last_part(earlier) != _last_part(name)):
                return self._change(name, earlier)
        if url not in self._listed:
            self._listed[url], self._saved = name, False
        return None

    def change_in_reply(self, name: str | None) -> str | None:
        """The same for a reply. Nothing is recorded until there is one, so a slip binds no run."""
        earlier = self._replied
        if name and name != earlier:
            if earlier is None or _is_alias(earlier, name):
                self._replied, self._saved = name, False
            elif _last_part(name) != _last_part(earlier) and not _is_alias(name, earlier):
                return self._change(name, earlier)
        if self._path and not self._saved:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            replace_text(self._path, json.dumps({"listed": self._listed, "replied": self._replied}))
            self._saved = True
        return None

    def _change(self, name: str, earlier: str) -> str:
        same = f". If they are the same model, delete {self._path}" if self._path else ""
        return f"it serves {name}, but this run's model is {earlier}: use another --out{same}"


def _last_part(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].lower()


def _is_alias(alias: str, version: str) -> bool:
    """Whether the second name is a dated version of the first, which has no date."""
    stem, dated = _VERSION.subn("", _last_part(version))
    return bool(dated) and stem == _last_part(alias).removesuffix("-latest")
