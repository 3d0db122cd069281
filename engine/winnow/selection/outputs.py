"""What --out may not name: a run's own files, and whatever a command or its runs have read."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from winnow.data import source_identity
from winnow.data.sources import holds_file
from winnow.errors import InputError
from winnow.store import Manifest
from winnow.store.manifest import NAME, OWN_NAMES
from winnow.store.schemas import SCHEMAS
from winnow.urls import Named, Place, Url, place_of


def check_output(out: Named, sources: Iterable[str | None] = (), runs: Iterable[Path] = ()) -> None:
    """Refuses to write inside any run's own files, or over a source of the command or its runs."""
    path = place_of(out).resolve()
    for place in path, *path.parents:
        own = place.name in SCHEMAS or place.name in OWN_NAMES
        if own and _is_run(place.parent):
            raise InputError(f"--out {out} is a part of the run {place.parent}: name another place")
    if not path.is_file():
        return
    if any(holds_file(source, path) for source in sources if source):
        raise InputError(f"--out {out} is also read by this command: name another file")
    for run in runs:
        if _is_source_of(run, path):
            raise InputError(f"--out {out} is a source of the run {run}: name another file")


def _is_source_of(run: Path, path: Place) -> bool:
    """A run records a source as it was named, from a working folder that it does not record."""
    manifest, folders = _manifest(run), [Path(), *run.resolve().parents]
    for source in manifest.sources if manifest else ():
        if source["name"] == str(path):
            return True
        name = str(Path(source["name"]).expanduser())
        if any(holds_file(str(folder / name), path) for folder in folders):
            return True
        same_name = Path(name).name == path.name
        if same_name and source_identity(path)["fingerprint"] == source["fingerprint"]:
            return True
    return False


def _is_run(folder: Place) -> bool:
    return (folder / NAME).is_file() if isinstance(folder, Url) else bool(_manifest(folder))


def _manifest(folder: Path) -> Manifest | None:
    with suppress(InputError):  # other software has files named manifest.json too
        return Manifest.load(folder)
    return None
