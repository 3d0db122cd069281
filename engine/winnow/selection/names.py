"""Names of models, runs and files as an export gives them, without the folders they lie in."""

import re
from pathlib import Path

_IN_HUB_CACHE = re.compile(r"/models--([^/]+?)--([^/]+)/snapshots/[^/]+/?")
_REMOTE = re.compile(r"\w+:/")


def public_name(name: str) -> str:
    """A path's last part. A name on the Hub, such as Qwen/Qwen3-8B, stays whole."""
    if cached := _IN_HUB_CACHE.search(name):
        return f"{cached[1]}/{cached[2]}{name[cached.end() :]}"
    if "/" not in name or _REMOTE.match(name):
        return name
    local = name.startswith(("/", "~", ".")) or name.count("/") > 1 or _exists(name)
    return Path(name).name if local else name


def _exists(name: str) -> bool:
    """Also as `file.py:function`, or as the `model#2` of a second scorer."""
    try:
        return Path(re.split("[:#]", name)[0]).exists()
    except (OSError, ValueError):
        return False


class PublicNames:
    """As `public_name`, but different names stay different: model, model#2, ..."""

    def __init__(self) -> None:
        self._given: dict[str, str] = {}
        self._taken: dict[str, int] = {}

    def __call__(self, name: str) -> str:
        if name not in self._given:
            bare = public_name(name)
            count = self._taken[bare] = self._taken.get(bare, 0) + 1
            self._given[name] = bare if count == 1 else f"{bare}#{count}"
        return self._given[name]
